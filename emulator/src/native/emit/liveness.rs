//! Which flags are live at each instruction of a stretch.

use iced_x86::Mnemonic;

use super::Emitter;
use crate::native::decode::{End, Stretch};
use crate::native::flags::{ALL_FLAGS, Lookahead};
use crate::{GuestAddr, Optimisation};

#[derive(Default)]
pub(super) struct Liveness {
    /// Before each instruction, and then after the last.
    before: Vec<u8>,
    /// At a direct transfer's target, and at the next instruction.
    pub taken: u8,
    pub not_taken: u8,
}

impl Liveness {
    fn solve(&mut self, stretch: &Stretch, live_out: u8) {
        self.before.clear();
        self.before.resize(stretch.instructions.len() + 1, live_out);
        for (index, instruction) in stretch.instructions.iter().enumerate().rev() {
            self.before[index] = instruction.flags.live_before(self.before[index + 1]);
        }
    }

    /// No compiler emits a comparison that nothing reads, so whoever wrote one wants its flags for
    /// a signal handler.
    fn keep_unread_comparisons(&mut self, stretch: &Stretch) {
        use Mnemonic::*;
        let mut kept = 0;
        for (index, instruction) in stretch.instructions.iter().enumerate() {
            self.before[index] |= kept;
            let effects = instruction.flags;
            let only_sets_flags = matches!(
                instruction.decoded.mnemonic(),
                Cmp | Test | Bt | Stc | Clc | Cmc | Sahf | Popfq
            );
            if only_sets_flags && self.before[index + 1] & effects.changed == 0 {
                kept |= effects.changed;
            } else {
                kept &= !effects.changed;
            }
        }
    }
}

impl Emitter<'_, '_> {
    pub(super) fn live_before(&self, index: usize) -> u8 {
        self.translator.liveness.before[index]
    }

    pub(super) fn live_at(&mut self, pc: GuestAddr) -> u8 {
        let memory = self.context.memory;
        match self
            .translator
            .decoder
            .region(pc, memory)
            .filter(|_| self.cache.mode.uses(Optimisation::FlagLookahead))
        {
            Some(region) => Lookahead::live_at(pc, memory, &region, &mut self.translator.pages),
            None => ALL_FLAGS,
        }
    }

    pub(super) fn analyse_flags(&mut self, stretch: &Stretch, end: End) {
        let next = stretch.instructions.last().expect("a stretch is never empty").next();
        let (taken, not_taken) = match end {
            _ if !self.wants_lookahead(stretch, end) => (ALL_FLAGS, ALL_FLAGS),
            End::Branch(target) => (self.live_at(target), self.live_at(next)),
            End::Jump(target) | End::Call(target) => (self.live_at(target), 0),
            End::Falls | End::Bulk(_) | End::Pause => (0, self.live_at(next)),
            _ => (ALL_FLAGS, ALL_FLAGS),
        };
        let liveness = &mut self.translator.liveness;
        (liveness.taken, liveness.not_taken) = (taken, not_taken);
        liveness.solve(stretch, taken | not_taken);
        liveness.keep_unread_comparisons(stretch);
    }

    /// Looking ahead costs time, and helps only if instrumentation needs the flags after the
    /// stretch has last overwritten them all. In code that can change, so can the stretch.
    fn wants_lookahead(&self, stretch: &Stretch, end: End) -> bool {
        let mode = &self.cache.mode;
        let Some(killer) = stretch
            .instructions
            .iter()
            .rposition(|instruction| instruction.flags.killed == ALL_FLAGS)
        else {
            return true;
        };
        let probed_later = || {
            stretch.instructions[killer + 1..]
                .iter()
                .any(|instruction| instruction.accesses[0].is_some())
        };
        (mode.predicts() || mode.jumps) && matches!(end, End::Branch(_))
            || mode.simulates_caches() && probed_later()
    }
}
