//! What generated code does to the predictors' tables, for an engine that generates none.

use crate::{CoreTables, Surprise, TableLayout};

const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

impl CoreTables {
    /// Runs Cachegrind's indirect predictor, and says whether it was wrong.
    #[inline]
    pub fn mispredicts_target(&mut self, address: u64, target: u64) -> bool {
        let entry = TableLayout::target_entry(address);
        let last = u64::from_le_bytes(self.get(entry));
        self.set(entry, target.to_le_bytes());
        last != target
    }

    /// Tests a conditional branch against its streak and the outcome memo.
    #[inline]
    pub fn direction_surprise(&mut self, address: u64, taken: bool) -> Option<Surprise> {
        let [streak] = self.get(TableLayout::streak(address, taken));
        if streak == Surprise::STEADY {
            return None;
        }
        self.set(TableLayout::streak(address, taken), [streak + 1]);
        self.set(TableLayout::streak(address, !taken), [0]);
        let path = self.extend_path(hash(address) & !1 | u64::from(taken));
        let entry =
            TableLayout::OUTCOME_MEMO + index(path, address, TableLayout::OUTCOME_MEMO_BITS);
        let wanted = (hash(address) >> 8) as u8 & Surprise::TAG | u8::from(taken);
        let [found] = self.get(entry);
        let difference = found ^ wanted;
        self.set(
            entry,
            [if difference == Surprise::TAKEN { found | Surprise::DOUBTED } else { wanted }],
        );
        (difference & !Surprise::DOUBTED != 0).then_some(Surprise::Direction {
            path,
            taken,
            difference,
        })
    }

    /// Tests an indirect branch against the target memo.
    #[inline]
    pub fn target_surprise(&mut self, address: u64, target: u64) -> Option<Surprise> {
        let path = self.extend_path(target);
        let entry =
            TableLayout::TARGET_MEMO + 4 * index(path, address, TableLayout::TARGET_MEMO_BITS);
        let last = u32::from_le_bytes(self.get(entry));
        self.set(entry, (target as u32).to_le_bytes());
        (last != target as u32).then_some(Surprise::Target { path, target })
    }

    /// Gives the path as it was.
    #[inline]
    fn extend_path(&mut self, step: u64) -> u64 {
        let path = u64::from_le_bytes(self.get(TableLayout::PATH));
        self.set(TableLayout::PATH, (path << 2).wrapping_add(step).to_le_bytes());
        path
    }
}

fn hash(address: u64) -> u64 {
    address.wrapping_mul(HASH_MULTIPLIER) >> 33
}

fn index(path: u64, address: u64, bits: u32) -> u32 {
    (path.wrapping_add(hash(address)).wrapping_mul(HASH_MULTIPLIER) >> (u64::BITS - bits)) as u32
}
