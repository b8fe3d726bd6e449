//! Paths through [trees](crate::native::planner::tree), on which counting and the clock are put off.
//!
//! On a path the clock is itself the stamp. It moves on just enough to keep the order of the lines in
//! each set, and so never passes the end of the current block: an instruction has four ticks, and
//! needs two for each access or one for each line of code.

use super::inlining::Inlined;
use super::{Masm, Position, State};
use crate::meter::Owed;
use crate::native::asm::{Asm, Branch, Mem, Size};
use crate::native::exits::{Arrears, Uncounted};
use crate::native::header::{CLOCK, TICKS_PER_INSTRUCTION};
use crate::native::planner::Count;
use crate::{BlockId, InstructionId};

/// The tick between two accesses' stamps is for the lower line of one that straddles two.
const TICKS_PER_ACCESS: u16 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct PathState {
    pub arrears: Arrears,
    /// Whether the current block is on a path.
    pub defers: bool,
    pub inlined: Inlined,
    /// The ticks since the last stamp of data, or else since the path began.
    since_data: u16,
    has_stamped_data: bool,
    has_moved: bool,
}

impl PathState {
    pub(super) const START: Self = Self {
        arrears: Arrears::NONE,
        defers: false,
        inlined: Inlined::NONE,
        since_data: 0,
        has_stamped_data: false,
        has_moved: false,
    };
}

/// Branches to code that is still to be emitted, and the state in which they are taken.
pub(in crate::native) struct Fork {
    branches: Vec<Branch>,
    state: State,
    at: Position,
}

/// Leaves the flags alone.
pub(super) fn shift_clock(asm: &mut Asm, ticks: i32) {
    if ticks != 0 {
        asm.lea(Size::Qword, CLOCK, Mem::at(CLOCK, ticks));
    }
}

impl Masm<'_> {
    pub(in crate::native) fn fork(&self, branches: Vec<Branch>) -> Fork {
        Fork { branches, state: self.state, at: self.at }
    }

    /// Goes on with the code that only the fork's branches lead to.
    pub(in crate::native) fn resume_at(&mut self, Fork { branches, state, at }: Fork) {
        branches.into_iter().for_each(|branch| self.code.hot.bind(branch));
        (self.state, self.at) = (state, at);
    }

    pub(in crate::native) fn begin_block_on_path(
        &mut self,
        id: BlockId,
        first: InstructionId,
        length: usize,
    ) {
        self.at = Position::start_of(id, first);
        self.state.path.defers = true;
        self.state.path.arrears.ticks += length as u16 * TICKS_PER_INSTRUCTION as u16;
    }

    /// The current block has run, and is left for the end of the path to count.
    pub(in crate::native) fn defer_count(&mut self) {
        if self.mode.counts {
            self.owe(Owed::Block(self.at.block));
        }
    }

    pub(super) fn owe(&mut self, owed: Owed) {
        let uncounted = &mut self.state.path.arrears.uncounted;
        *uncounted = self.code.add_uncounted(*uncounted, owed);
    }

    /// Moves the clock to the end of the current block.
    pub(in crate::native) fn settle_clock(&mut self) {
        self.borrow(CLOCK);
        self.tick(self.state.path.arrears.ticks);
    }

    /// Ends the path with its `counts`. The flags that are `live` are kept, and so is `T0` if they
    /// are free.
    pub(in crate::native) fn settle(&mut self, counts: &[Count], live: u8) {
        if live == 0 && !counts.is_empty() {
            self.free_flags(0);
        }
        self.add_counts(counts);
        (self.state.path.arrears.uncounted, self.at.counted) = (Uncounted::NONE, true);
        self.settle_clock();
        self.open_inlined_frames(live);
    }

    /// Makes the clock a stamp for one of the `lines` of code that an instruction fetches.
    pub(super) fn tick_for_code(&mut self, follows_rival: bool, lines: u16) {
        if follows_rival || !self.state.path.has_moved {
            // An access will often find that the clock has moved enough.
            self.tick(TICKS_PER_ACCESS / lines);
        }
    }

    /// Makes the clock a stamp for an access. Gives how far it is from the end of the block.
    pub(super) fn tick_for_data(&mut self, shares_stamp: bool) -> u16 {
        if !(shares_stamp && self.state.path.has_stamped_data) {
            self.tick(TICKS_PER_ACCESS.saturating_sub(self.state.path.since_data));
        }
        (self.state.path.since_data, self.state.path.has_stamped_data) = (0, true);
        self.state.path.arrears.ticks
    }

    fn tick(&mut self, ticks: u16) {
        shift_clock(&mut self.code.hot, ticks.into());
        let path = &mut self.state.path;
        path.arrears.ticks = path.arrears.ticks.checked_sub(ticks).expect("a block has the ticks");
        path.since_data += ticks;
        path.has_moved |= ticks > 0;
    }
}
