//! Repeated string instructions. Each runs natively, and is accounted for afterwards, when it can no
//! longer fault. Compilers clear and copy small structs this way, so generated code does that
//! itself where it can. The rest goes to the engine's [`Accounting`](crate::native::bulk).

use emul_cachesim::{AccessKind, Machine};

use super::liveness::LiveOut;
use super::{BlockPlan, Count, Draft, InlineRepeat, RoundCounts};
use crate::native::accesses;
use crate::native::bulk::Round;
use crate::native::decode::GuestInstruction;
use crate::native::mode::CacheMode;
use crate::pricing::Pricer;
use crate::registers::Gpr::Rdi;
use crate::{Instruction, Optimisation};

impl Draft<'_, '_> {
    pub(super) fn plan_repeat(&mut self, block: &BlockPlan, live: LiveOut) -> Option<InlineRepeat> {
        let (repeat, mode) = (block.code.last(), &self.cache.mode);
        let round = Round::of(&repeat.decoded);
        if round.compares || round.narrow || mode.logs() && !self.can_retrace(repeat, round) {
            return None;
        }
        let counts = mode.counts.then(|| self.round_counts(block, round));
        Some(InlineRepeat { counts, next: self.fall(block, live) })
    }

    fn can_retrace(&self, repeat: &GuestInstruction, round: Round) -> bool {
        let (mode, pricer) = (&self.cache.mode, self.planner.pricer());
        mode.uses(Optimisation::ShortRepeats)
            && !(mode.cores || mode.jumps || matches!(mode.caches, CacheMode::Logged))
            && round.accesses.contains(&(Rdi, AccessKind::Write))
            && accesses::segment(repeat.decoded.memory_segment()).is_none()
            && pricer.is_none_or(|it| it.machine().string_bytes_per_cycle() >= round.size)
    }

    fn round_counts(&mut self, block: &BlockPlan, Round { size, .. }: Round) -> RoundCounts {
        let (bulk, blocks) = (self.cache.bulk[&block.id], self.context.meter.blocks());
        let [end, round] = [bulk.block, bulk.round].map(|it| blocks.instructions_of(it)[0]);
        let machine = self.planner.pricer().map(Pricer::machine);
        let cycles = machine.map_or(0, |machine| machine.string_cycles(0) as u16);
        let share = machine
            .map(Machine::string_bytes_per_cycle)
            .map(|bytes| (size << RoundCounts::FRACTION_BITS).div_ceil(bytes));
        RoundCounts {
            end: self.count_many(Instruction { cycles, ..end }),
            slow_round: share
                .map(|share| (self.count_many(Instruction { cycles: 1, ..round }), share)),
            free_round: self.count_many(round),
        }
    }

    fn count_many(&mut self, instruction: Instruction) -> Count {
        let block = self.context.meter.blocks_mut().intern(&[instruction]);
        self.count(block, true)
    }
}
