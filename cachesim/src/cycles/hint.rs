//! What the code around an access says about the cost of its misses.

use super::dataflow::Dataflow;
use super::machine::CoreParameters;
use super::{Class, Operation};

/// What waits for an access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Dependence {
    /// It is in no loop that we can see, or in one that branches on what it loads. A misprediction
    /// may then throw away the work behind it.
    #[default]
    Uncertain,
    /// The next round of its loop can start without it.
    Independent,
    /// It yields the next address, as `node->next` does in a walk along a list. Outside a loop, its
    /// own address has just been loaded.
    Chasing,
    /// Its address comes from such a load, as that of `node->value` does.
    BesideChase,
    /// It only stores. The kind of an access cannot say so, since the tools disagree on that of a
    /// read-modify-write.
    Store,
    /// It stores past the caches.
    NonTemporal,
    /// Its loop prefetches. That is taken to be for this load, and in time.
    Prefetched,
}

/// It is part of every instruction, so it is packed.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct MemoryHint {
    /// The dependence, below the reach in [`Self::REACH_STEP`]s.
    nibbles: u8,
    pace: u8,
    /// Stands for the instruction's address, which would move with the layout.
    pub(super) key: u8,
}

impl MemoryHint {
    const REACH_STEP: u32 = 28;

    pub(super) fn new(dependence: Dependence, reach: u32, pace: u64, key: u8) -> Self {
        let steps = ((reach + Self::REACH_STEP / 2) / Self::REACH_STEP).min(15) as u8;
        Self { nibbles: steps << 4 | dependence as u8, pace: 0, key }.at_pace(pace)
    }

    pub fn at_pace(self, pace: u64) -> Self {
        Self { pace: u8::try_from(pace).unwrap_or(u8::MAX), ..self }
    }

    #[inline(always)]
    pub(super) fn is(self, dependence: Dependence) -> bool {
        self.nibbles & 15 == dependence as u8
    }

    /// The instructions that get under way behind a miss.
    #[inline(always)]
    pub(super) fn reach(self) -> u32 {
        u32::from(self.nibbles >> 4) * Self::REACH_STEP
    }

    /// The hundredths of a cycle that an instruction takes around here.
    #[inline(always)]
    pub(super) fn pace(self) -> u32 {
        self.pace.into()
    }
}

impl std::fmt::Debug for MemoryHint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        use Dependence::*;
        let all = [Uncertain, Independent, Chasing, BesideChase, Store, NonTemporal, Prefetched];
        let dependence = all.into_iter().find(|&it| self.is(it)).unwrap_or_default();
        write!(f, "{dependence:?} with a reach of {} at {}", self.reach(), self.pace)
    }
}

/// That of a load which nothing waits for.
pub(super) fn furthest_reach(core: &CoreParameters) -> u32 {
    core.window * 9 / 16
}

/// What the loads of some operations lead to. A set of them is as [`Dataflow`] gives it.
#[derive(Clone, Copy, Default)]
pub(super) struct Loads {
    /// Those that chase pointers, if the operations are a round.
    chasing: Option<u64>,
    decide_branches: bool,
    are_prefetched: bool,
}

impl Loads {
    pub(super) fn of(operations: &[Operation], dataflow: &Dataflow, repeats: bool) -> Self {
        let decides = |(index, it): (usize, &Operation)| {
            it.class == Some(Class::Branch) && dataflow.loads_behind(index) != 0
        };
        Self {
            chasing: repeats.then(|| dataflow.chasing_loads()),
            decide_branches: operations.iter().enumerate().any(decides),
            are_prefetched: operations.iter().any(|it| it.prefetches),
        }
    }

    /// Also gives the reach. Its shares of the window were fitted to the accuracy benchmark.
    pub(super) fn of_access(
        self,
        core: &CoreParameters,
        operations: &[Operation],
        dataflow: &Dataflow,
        index: usize,
    ) -> (Dependence, u32) {
        use Dependence::*;
        let (own, behind) = (dataflow.own_load(index), dataflow.loads_behind_address(index));
        match (operations[index].memory, self.chasing) {
            (Some(memory), _) if memory.is_non_temporal => (NonTemporal, 0),
            (memory, _) if !memory.is_some_and(|it| it.loads) => (Store, core.window),
            (_, Some(chasing)) if own & chasing != 0 => (Chasing, 0),
            (_, Some(chasing)) if behind & chasing != 0 => (BesideChase, 0),
            _ if self.are_prefetched => (Prefetched, 0),
            (_, Some(_)) if !self.decide_branches => {
                // The window fills, or before that the scheduler with what waits for the load.
                let waiting =
                    (0..operations.len()).filter(|&it| dataflow.loads_behind(it) & own != 0);
                let room = core.scheduler * 9 * operations.len() as u32 / 16;
                (Independent, furthest_reach(core).min(room / waiting.count().max(1) as u32))
            }
            (_, None) if behind != 0 => (Chasing, 0),
            _ => (Uncertain, core.window / 8),
        }
    }
}
