//! Repeated string instructions. Each runs natively, and is accounted for afterwards, when it can no
//! longer fault. Compilers clear and copy small structs this way, so generated code does that
//! itself where it can. The rest goes to the engine's [`Accounting`](crate::native::bulk).

use emul_cachesim::AccessKind;

use super::liveness::LiveOut;
use super::{BlockPlan, Draft, InlineRepeat, RoundCounts};
use crate::Optimisation;
use crate::native::accesses;
use crate::native::bulk::Round;
use crate::native::decode::GuestInstruction;
use crate::native::mode::CacheMode;
use crate::registers::Gpr::Rdi;

impl Draft<'_, '_> {
    pub(super) fn plan_repeat(&mut self, block: &BlockPlan, live: LiveOut) -> Option<InlineRepeat> {
        let (repeat, mode) = (block.code.last(), &self.cache.mode);
        let round = Round::of(&repeat.decoded);
        if round.compares || round.narrow || mode.logs() && !self.can_retrace(repeat, round) {
            return None;
        }
        let counts = mode.counts.then(|| self.round_counts(block));
        Some(InlineRepeat { counts, next: self.fall(block, live) })
    }

    fn can_retrace(&self, repeat: &GuestInstruction, round: Round) -> bool {
        let mode = &self.cache.mode;
        mode.uses(Optimisation::ShortRepeats)
            && !(mode.cores || mode.jumps || matches!(mode.caches, CacheMode::Logged))
            && round.accesses.contains(&(Rdi, AccessKind::Write))
            && accesses::segment(repeat.decoded.memory_segment()).is_none()
    }

    fn round_counts(&mut self, block: &BlockPlan) -> RoundCounts {
        let bulk = self.cache.bulk[&block.id];
        RoundCounts { end: self.count(bulk.block, true), round: self.count(bulk.round, true) }
    }
}
