//! What generated code writes to the log, and what such an event costs.

use emul_cachesim::{Access, AccessKind, Event, Ticks};
use emul_callgraph::layout::Frame;

use crate::InstructionId;

/// What a push or a pop moves.
pub(crate) const STACK_WORD: u64 = 8;

/// The first three are in the order of `AccessKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    Fetch,
    Read,
    Write,
    /// Cachegrind's predictors were wrong.
    WrongDirection,
    WrongTarget,
    Jump,
    Sharing,
    /// Only announces its frame, which is under that of the next record.
    NewFrame,
    Allocator,
    Timing,
}

/// What a place in generated code tells the routine that it calls, and through it the meter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Probe {
    pub(super) instruction: u32,
    pub(super) description: Description,
}

impl Probe {
    /// Byte offsets.
    pub(crate) const INSTRUCTION: usize = std::mem::offset_of!(Self, instruction);
    pub(crate) const DESCRIPTION: usize = std::mem::offset_of!(Self, description);
}

/// From the lowest bits: the kind (4), the pushes or pops before this one that were not probed (4),
/// the size (8), and a detail that the routine needs (16).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Description(pub u32);

impl Description {
    pub(crate) const SIZE_SHIFT: u32 = 8;
    pub(crate) const DETAIL_SHIFT: u32 = 16;

    pub(crate) const NEW_FRAME: Self = Self::new(ProbeKind::NewFrame, 0, 0);

    pub(crate) const fn new(kind: ProbeKind, size: u8, detail: u16) -> Self {
        Self(
            kind as u32 | (size as u32) << Self::SIZE_SHIFT | (detail as u32) << Self::DETAIL_SHIFT,
        )
    }

    pub(crate) fn after_skipped(self, pushes_or_pops: u8) -> Self {
        Self(self.0 | u32::from(pushes_or_pops) << 4)
    }
}

/// One event. Its layout is shared with generated code.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Record {
    /// A record that has no instruction is left with that of an earlier one.
    pub(super) probe: Probe,
    /// The low half of the top frame's address.
    pub(super) frame: u32,
    pub(super) context: u32,
    /// That frame's edge and mark, as they were. If it had no mark, this record announces it.
    pub(super) edge: u32,
    /// An address: of the code or data, or of a branch's target.
    pub(super) value: u64,
    pub(super) clock: Ticks,
    /// The line that a miss evicted with [`Record::UPPER_LINE`].
    pub(super) extra: u64,
}

impl Record {
    pub(crate) const PROBE: i32 = std::mem::offset_of!(Self, probe) as i32;
    pub(crate) const FRAME: i32 = std::mem::offset_of!(Self, frame) as i32;
    pub(crate) const CONTEXT: i32 = std::mem::offset_of!(Self, context) as i32;
    pub(crate) const EDGE: i32 = std::mem::offset_of!(Self, edge) as i32;
    pub(crate) const VALUE: i32 = std::mem::offset_of!(Self, value) as i32;
    pub(crate) const CLOCK: i32 = std::mem::offset_of!(Self, clock) as i32;
    pub(crate) const EXTRA: i32 = std::mem::offset_of!(Self, extra) as i32;
    /// The miss was on the second of two lines.
    pub(crate) const UPPER_LINE: i32 = 1;

    #[inline(always)]
    fn kind_number(&self) -> usize {
        self.probe.description.0 as usize & 15
    }

    /// Has no branch.
    #[inline(always)]
    pub(super) fn is_any(&self, kinds: &[ProbeKind]) -> bool {
        kinds.iter().map(|&kind| 1 << kind as u32).sum::<u32>() >> self.kind_number() & 1 != 0
    }

    #[inline(always)]
    pub(super) fn is(&self, kind: ProbeKind) -> bool {
        self.kind_number() == kind as usize
    }

    #[inline(always)]
    pub(super) fn is_access(&self) -> bool {
        self.kind_number() <= ProbeKind::Write as usize
    }

    #[inline(always)]
    pub(super) fn size(&self) -> u32 {
        self.probe.description.0 >> Description::SIZE_SHIFT & 0xff
    }

    pub(super) fn detail(&self) -> u16 {
        (self.probe.description.0 >> Description::DETAIL_SHIFT) as u16
    }

    #[inline(always)]
    pub(super) fn instruction(&self) -> InstructionId {
        InstructionId(self.probe.instruction)
    }

    /// Only for an access.
    #[inline(always)]
    pub(super) fn access(&self) -> Access {
        let kind = match self.kind_number() {
            0 => AccessKind::Fetch,
            1 => AccessKind::Read,
            _ => AccessKind::Write,
        };
        Access { address: self.value, size: self.size(), kind }
    }

    /// Kinds come in no order that the host could predict, so this must have no branch.
    #[inline(always)]
    pub(super) fn group(&self) -> Group {
        Group::ALL[self.kind_number().min(Group::Branch as usize)]
    }

    /// Given the low half of the shadow stack's address.
    #[inline(always)]
    pub(super) fn depth(&self, frames: u32) -> u32 {
        self.frame.wrapping_sub(frames) / size_of::<Frame>() as u32
    }

    /// Whether it is a miss or a misprediction in this frame, which has been announced.
    #[inline(always)]
    pub(super) fn is_event_in(&self, frame: u32) -> bool {
        let is_event = self.kind_number() <= ProbeKind::WrongTarget as usize;
        is_event & (self.frame == frame) & (self.edge & Frame::MARK != 0)
    }

    /// The edge of the frame that it announces, or zero.
    #[inline(always)]
    pub(super) fn new_edge(&self) -> u32 {
        std::hint::select_unpredictable(self.edge & Frame::MARK == 0, self.edge, 0)
    }

    /// The part of its cost that needs no model.
    #[inline(always)]
    pub(super) fn known_cost(&self) -> Cost {
        use ProbeKind::*;
        let first = self.is_any(&[Fetch, Read, Write, WrongDirection]).into();
        Cost { first, second: self.is(WrongTarget).into(), cycles: 0 }
    }

    /// An access that missed on two lines has two records, and is one miss.
    #[inline(always)]
    pub(super) fn repeats(&self, previous: &Self) -> bool {
        (self.value == previous.value)
            & (self.clock == previous.clock)
            & (self.probe == previous.probe)
    }

    /// Of a run of pushes or pops, only the first and the last are probed. When the last misses,
    /// this gives the miss to the one that first reached its line.
    #[inline(always)]
    pub(super) fn move_to_first_in_line(&mut self, line: u64) {
        let skipped = u64::from(self.probe.description.0 >> 4 & 15);
        if skipped == 0 {
            return;
        }
        let pushes = self.is(ProbeKind::Write);
        let room = if pushes { !self.value } else { self.value + STACK_WORD - 1 } & (line - 1);
        let earlier = (room / STACK_WORD).min(skipped);
        self.probe.instruction -= earlier as u32;
        self.value = if pushes {
            self.value + earlier * STACK_WORD
        } else {
            self.value - earlier * STACK_WORD
        };
    }
}

/// Events that an instruction usually has together, so that one look-up serves a whole miss.
/// The first three are in the order of `AccessKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    Fetch,
    Read,
    Write,
    Branch,
}

impl Group {
    pub(super) const ALL: [Self; 4] = [Self::Fetch, Self::Read, Self::Write, Self::Branch];

    #[inline(always)]
    pub(super) fn of(kind: AccessKind) -> Self {
        Self::ALL[kind as usize]
    }

    /// In the order of [`Cost::amounts`].
    pub(super) fn events(self) -> [Event; 3] {
        use Event::*;
        [[I1mr, ILmr, CyMem], [D1mr, DLmr, CyMem], [D1mw, DLmw, CyMem], [Bcm, Bim, CyMem]]
            [self as usize]
    }
}

/// What one event adds to the three events of its [`Group`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Cost {
    /// First-level misses, or mispredicted conditional branches.
    pub first: u32,
    /// Last-level misses, or mispredicted indirect branches.
    pub second: u32,
    /// Hundredths of a cycle, for a miss.
    pub cycles: u32,
}

impl Cost {
    pub(super) const WRONG_DIRECTION: Self = Self { first: 1, second: 0, cycles: 0 };
    #[cfg(feature = "unicorn")]
    pub(super) const WRONG_TARGET: Self = Self { first: 0, second: 1, cycles: 0 };

    #[inline(always)]
    pub(super) fn miss(missed_last_level: bool, cycles: u32) -> Self {
        Self { first: 1, second: missed_last_level.into(), cycles }
    }

    #[inline(always)]
    pub(super) fn cycles(cycles: u32) -> Self {
        Self { first: 0, second: 0, cycles }
    }

    #[inline(always)]
    pub(super) fn amounts(self) -> [u32; 3] {
        [self.first, self.second, self.cycles]
    }
}
