//! `CyBranch`: the cycles lost to branches that a modern predictor gets wrong.
//!
//! As in TAGE, the longest history that is known gives the prediction. The longest is the *path*
//! of the last 32 branches, two bits to each. Its tables are the *memos*, which the engine tests
//! itself, so that a branch that does what it always does on its path costs no call. Only the
//! rest come here, where tables of shorter histories stand in for a path that is new.
//!
//! A branch that has long gone one way is *steady*: while it keeps to that, it is predicted, and
//! takes no room in the path or the memo.
//!
//! An entry of the outcome memo is a byte: a tag, then [`Surprise::DOUBTED`], then the outcome.
//! The engine compares it with the byte it wants to find, which is never doubted:
//!
//! | They differ in       | The entry becomes | The branch is              |
//! |----------------------|-------------------|----------------------------|
//! | the outcome          | doubted           | mispredicted               |
//! | the doubt            | what was wanted   | predicted, and not sent on |
//! | both                 | what was wanted   | mispredicted               |
//! | the tag              | what was wanted   | on a new path              |
//!
//! An entry of the target memo is just the last target.

use std::hint::select_unpredictable;

use super::Machine;

const TABLE_BITS: u32 = 12;
/// The bits of the path that each shorter table looks at, longest first.
const HISTORY_BITS: [u32; 3] = [16, 6, 0];
const SURE: u8 = 2;
const MOST_CONFIDENCE: u8 = 3;

/// A branch that a memo did not foresee, and the path before it.
#[derive(Clone, Copy, Debug)]
pub enum Surprise {
    /// `difference` is the memo's entry XOR the one wanted.
    Direction {
        path: u64,
        taken: bool,
        difference: u8,
    },
    Target {
        path: u64,
        target: u64,
    },
}

impl Surprise {
    /// After this many outcomes that are the same, a branch is steady.
    pub const STEADY: u8 = 127;
    pub const TAKEN: u8 = 1;
    pub const DOUBTED: u8 = 2;
    pub const TAG: u8 = !(Self::TAKEN | Self::DOUBTED);
}

#[derive(Clone, Copy, Default)]
struct Entry {
    tag: u16,
    confidence: u8,
    outcome: u32,
}

#[derive(Clone)]
struct Table(Box<[Entry; 1 << TABLE_BITS]>);

impl Table {
    fn new() -> Self {
        Self(Box::new([Entry::default(); 1 << TABLE_BITS]))
    }

    /// Learns an outcome, and returns what was known before. It has no branch, since the host
    /// mispredicts just what comes here.
    #[inline(always)]
    fn train(&mut self, instruction: u64, history: u64, outcome: u32) -> Guess {
        let hash = (history.rotate_left(32) ^ instruction).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let entry = &mut self.0[(hash >> (u64::BITS - TABLE_BITS)) as usize];
        let (before, tag) = (*entry, (hash >> 36) as u16);
        let is_known = before.tag == tag;
        let level = select_unpredictable(is_known, before.confidence, 0);
        let is_right = is_known & (before.outcome == outcome);
        let raised = MOST_CONFIDENCE.min(level + 1);
        *entry = Entry {
            tag,
            confidence: select_unpredictable(is_right, raised, level.saturating_sub(1)),
            outcome: select_unpredictable(level == 0, outcome, before.outcome),
        };
        Guess { standing: level + u8::from(is_known), is_right }
    }
}

/// What a table knew of a branch.
#[derive(Clone, Copy, Default)]
struct Guess {
    /// Zero if it knew nothing, and else one more than its confidence.
    standing: u8,
    is_right: bool,
}

#[derive(Clone)]
pub struct BranchTiming {
    penalty: u32,
    shorter: [Table; HISTORY_BITS.len()],
    /// The target memo has no tags, so this tells a wrong entry from a new path.
    target_paths: Table,
}

impl BranchTiming {
    pub fn new(machine: &Machine) -> Self {
        let shorter = HISTORY_BITS.map(|_| Table::new());
        Self { penalty: machine.core.mispredict, shorter, target_paths: Table::new() }
    }

    /// The cycles that the branch at `instruction` loses.
    #[inline(always)]
    pub fn resolve(&mut self, instruction: u64, surprise: Surprise) -> u32 {
        let is_predicted = match surprise {
            Surprise::Direction { difference, .. } if difference & Surprise::TAG == 0 => false,
            Surprise::Direction { path, taken, .. } => {
                // A branch never seen is taken to fall through.
                let guess = self.guess(instruction, path, taken.into());
                guess.is_right | (guess.standing == 0) & !taken
            }
            Surprise::Target { path, target } => {
                let known = self.target_paths.train(instruction, path, target as u32);
                if known.standing != 0 {
                    known.is_right
                } else {
                    // The memo has had one guess already, and two would be right too often.
                    let guess = self.guess(instruction, path, target as u32);
                    guess.is_right & (guess.standing > SURE)
                }
            }
        };
        select_unpredictable(is_predicted, 0, self.penalty)
    }

    /// Trains the shorter histories, and returns what the best of them knew: the longest that has
    /// any confidence, or else the longest that knew anything.
    #[inline(always)]
    fn guess(&mut self, instruction: u64, path: u64, outcome: u32) -> Guess {
        let mut best = Guess::default();
        for (table, bits) in self.shorter.iter_mut().zip(HISTORY_BITS) {
            let known = table.train(instruction, path & ((1 << bits) - 1), outcome);
            best = select_unpredictable(known.standing.min(2) > best.standing, known, best);
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Mispredictions in 1,000 surprises, each on a path of which only the latest bits recur.
    fn mispredictions(surprise: impl Fn(u64) -> Surprise) -> usize {
        let mut timing = BranchTiming::new(&Machine::default());
        let paths = (1..=1000_u64).map(|step| step.wrapping_mul(0x2545_f491_4f6c_dd1d) >> 8);
        paths.filter(|&path| timing.resolve(0x1000, surprise(path)) != 0).count()
    }

    #[test]
    fn a_new_path_is_predicted_by_its_latest_branches() {
        let direction =
            |path, taken| Surprise::Direction { path, taken, difference: Surprise::TAG };
        assert_eq!(mispredictions(|path| direction(path, true)), 1);
        assert!(mispredictions(|path| direction(path, path & 4 != 0)) < 100);
        assert!(mispredictions(|path| Surprise::Target { path, target: path & 15 }) < 300);
    }

    #[test]
    fn a_known_path_that_goes_another_way_is_mispredicted() {
        let difference = Surprise::TAKEN;
        assert_eq!(
            mispredictions(|path| Surprise::Direction { path, taken: true, difference }),
            1000
        );
        assert_eq!(mispredictions(|target| Surprise::Target { path: 7, target }), 1000);
    }
}
