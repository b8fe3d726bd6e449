//! `CyBranch`: the cycles lost to branches that a modern predictor gets wrong.

use super::Machine;

const TABLE_BITS: u32 = 12;
/// The bits of history that each table looks at, longest first.
const HISTORY_BITS: [u32; 3] = [24, 8, 0];

/// A branch that did not go as it last did after the same history.
#[derive(Clone, Copy, Debug)]
pub struct Surprise {
    pub instruction: u64,
    /// Before this branch.
    pub history: u64,
    /// 0 or 1, or the target of an indirect branch.
    pub outcome: u64,
    pub indirect: bool,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u16,
    confident: bool,
    outcome: u32,
}

#[derive(Clone)]
pub struct BranchTiming {
    penalty: u32,
    tables: [Vec<Entry>; HISTORY_BITS.len()],
}

impl BranchTiming {
    pub fn new(machine: &Machine) -> Self {
        let tables = HISTORY_BITS.map(|_| vec![Entry::default(); 1 << TABLE_BITS]);
        Self { penalty: machine.core.mispredict, tables }
    }

    /// The cycles that the branch loses: none if a shorter history predicts it.
    pub fn resolve(&mut self, branch: Surprise) -> u32 {
        let outcome = branch.outcome as u32;
        let mut prediction = None;
        for (table, bits) in self.tables.iter_mut().zip(HISTORY_BITS) {
            let context = (branch.history & ((1 << bits) - 1)).rotate_left(32) ^ branch.instruction;
            let hash = context.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let entry = &mut table[(hash >> (u64::BITS - TABLE_BITS)) as usize];
            let tag = (hash >> 32) as u16;
            if entry.tag != tag {
                *entry = Entry { tag, confident: false, outcome };
                continue;
            }
            if entry.confident || bits == 0 {
                prediction.get_or_insert(entry.outcome);
            }
            let agrees = entry.outcome == outcome;
            if !agrees && !entry.confident {
                entry.outcome = outcome;
            }
            entry.confident = agrees;
        }
        if prediction.unwrap_or(0) == outcome { 0 } else { self.penalty }
    }
}
