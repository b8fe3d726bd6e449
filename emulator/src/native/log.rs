//! The log through which generated code reports misses and mispredictions.
//!
//! Calling Rust means saving all of the guest's vector state, so generated code only appends a
//! record, and the engine replays the records in a batch at the next exit. What the models then
//! decide never changes what generated code does, so the delay is invisible.

mod sharing;
mod stages;

use emul_cachesim::{Access, AccessKind, Surprise};
use emul_callgraph::ContextId;
use emul_callgraph::layout::Frame;

pub(super) use self::sharing::Sharing;
use self::stages::Stages;
use super::header::Header;
use super::mode::{Caches, Mode};
use crate::meter::{Group, Meter, Occurrence, TICKS_PER_INSTRUCTION};
use crate::{GuestAddr, InstructionId, Optimisation};

/// Enough to pay for an exit, and little enough to leave the host's caches to the guest.
const BATCH: usize = 2 * stages::MOST_RECORDS - 8;
/// The most records that one instruction's data accesses make.
const RECORDS_PER_INSTRUCTION: usize = 4;
pub(super) const STACK_WORD: u64 = 8;

/// The first three are in the order of `AccessKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ProbeKind {
    Fetch,
    Read,
    Write,
    WrongDirection,
    WrongTarget,
    SurprisinglyTaken,
    SurprisinglyNotTaken,
    SurprisingTarget,
    Jump,
    Sharing,
    /// Announces a frame that has opened since the last record.
    NewFrame,
}

/// What a place in generated code tells the routine that it calls, and through it the engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Probe {
    instruction: u32,
    description: Description,
}

/// From the lowest bits: the kind (4), the accesses of a run that were not probed (4), the size
/// (8), and what the routine needs (16).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Description(pub u32);

impl Probe {
    /// Byte offsets.
    pub(super) const INSTRUCTION: usize = std::mem::offset_of!(Self, instruction);
    pub(super) const DESCRIPTION: usize = std::mem::offset_of!(Self, description);
}

impl Description {
    pub(super) const SIZE_SHIFT: u32 = 8;
    pub(super) const DETAIL_SHIFT: u32 = 16;

    pub(super) fn new(kind: ProbeKind, skipped: u8, size: u8, detail: u16) -> Self {
        Self(
            kind as u32
                | u32::from(skipped) << 4
                | u32::from(size) << Self::SIZE_SHIFT
                | u32::from(detail) << Self::DETAIL_SHIFT,
        )
    }

    fn kind(self) -> ProbeKind {
        use ProbeKind::*;
        const KINDS: [ProbeKind; 10] = [
            Fetch,
            Read,
            Write,
            WrongDirection,
            WrongTarget,
            SurprisinglyTaken,
            SurprisinglyNotTaken,
            SurprisingTarget,
            Jump,
            Sharing,
        ];
        KINDS.get(self.kind_number()).copied().unwrap_or(NewFrame)
    }

    fn access_kind(self) -> Option<AccessKind> {
        [AccessKind::Fetch, AccessKind::Read, AccessKind::Write].get(self.kind_number()).copied()
    }

    fn kind_number(self) -> usize {
        self.0 as usize & 15
    }

    fn is(self, kind: ProbeKind) -> bool {
        self.kind_number() == kind as usize
    }

    fn is_any(self, kinds: &[ProbeKind]) -> bool {
        kinds.iter().map(|&kind| 1 << kind as u32).sum::<u32>() >> self.kind_number() & 1 != 0
    }

    fn group(self) -> Group {
        match self.kind_number() {
            0 => Group::Fetch,
            1 => Group::Read,
            2 => Group::Write,
            _ => Group::Branch,
        }
    }

    fn is_access(self) -> bool {
        self.kind_number() <= ProbeKind::Write as usize
    }

    fn is_new_frame(self) -> bool {
        self.0 == ProbeKind::NewFrame as u32
    }

    fn skipped(self) -> u32 {
        self.0 >> 4 & 15
    }

    fn size(self) -> u32 {
        self.0 >> Self::SIZE_SHIFT & 0xff
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Record {
    /// For a new frame, its edge takes the place of the instruction.
    probe: Probe,
    /// The low half of the top frame's address.
    frame: u32,
    context: u32,
    /// An address: of the code or data, or of a branch's target.
    value: u64,
    clock: u64,
    /// The rest of a [`Surprise`], or the line that a miss evicted with [`Record::UPPER_LINE`].
    extra: u64,
}

impl Record {
    pub(super) const PROBE: i32 = std::mem::offset_of!(Self, probe) as i32;
    pub(super) const FRAME: i32 = std::mem::offset_of!(Self, frame) as i32;
    pub(super) const CONTEXT: i32 = std::mem::offset_of!(Self, context) as i32;
    pub(super) const VALUE: i32 = std::mem::offset_of!(Self, value) as i32;
    pub(super) const CLOCK: i32 = std::mem::offset_of!(Self, clock) as i32;
    pub(super) const EXTRA: i32 = std::mem::offset_of!(Self, extra) as i32;
    /// The miss was on the second of two lines.
    pub(super) const UPPER_LINE: i32 = 1;

    /// A new frame has none, and gives the first.
    #[inline(always)]
    fn instruction(&self) -> InstructionId {
        let is_new_frame = self.probe.description.is_new_frame();
        InstructionId(std::hint::select_unpredictable(is_new_frame, 0, self.probe.instruction))
    }

    /// The last of a run has missed, so the miss is that of the first to reach its line.
    fn move_to_first_in_line(&mut self, line: u64) {
        let pushes = self.probe.description.is(ProbeKind::Write);
        let room = if pushes { !self.value } else { self.value + STACK_WORD - 1 } & (line - 1);
        let earlier = (room / STACK_WORD).min(self.probe.description.skipped().into());
        self.probe.instruction -= earlier as u32;
        self.value = if pushes {
            self.value + earlier * STACK_WORD
        } else {
            self.value - earlier * STACK_WORD
        };
    }

    #[inline(always)]
    fn surprise(&self) -> Surprise {
        if self.probe.description.is(ProbeKind::SurprisingTarget) {
            return Surprise::Target { path: self.extra, target: self.value };
        }
        let taken = self.probe.description.is(ProbeKind::SurprisinglyTaken);
        Surprise::Direction { path: self.value, taken, difference: self.extra as u8 }
    }
}

#[derive(Default)]
pub(super) struct Log {
    records: Vec<Record>,
    length: usize,
    /// The low half of the shadow stack's address.
    frames: u32,
    stages: Box<Stages>,
}

impl Log {
    /// One event may announce every frame on the stack, so there is room for them past the end.
    pub(super) fn open(
        &mut self,
        header: &mut Header,
        frames: *const Frame,
        frame_capacity: usize,
    ) {
        let needed = BATCH + frame_capacity + RECORDS_PER_INSTRUCTION;
        if self.records.len() < needed {
            self.records.resize(needed, Record::default());
        }
        self.frames = frames as usize as u32;
        let start = self.records.as_mut_ptr();
        header.log_cursor = start.wrapping_add(self.length) as u64;
        header.log_end = start.wrapping_add(BATCH) as u64;
    }

    pub(super) fn close(&mut self, header: &Header) {
        self.length =
            (header.log_cursor - self.records.as_ptr() as u64) as usize / size_of::<Record>();
    }

    /// Replays every record. The meter's clock must be as it was when the first was made.
    pub(super) fn drain(&mut self, mode: &Mode, meter: &mut Meter) {
        let records = &mut self.records[..std::mem::take(&mut self.length)];
        match mode.calls {
            _ if records.is_empty() => {}
            true => Replay::<true>::new(self.frames, mode, meter).all(records, &mut self.stages),
            false => Replay::<false>::new(self.frames, mode, meter).all(records, &mut self.stages),
        }
    }

    /// Replays all but the accesses of the instruction in progress, which may yet fault, or miss
    /// on a second line.
    pub(super) fn drain_completed(&mut self, mode: &Mode, meter: &mut Meter) {
        let last = self.records[self.length - 1];
        let pending = self.accesses_at_end(last.probe.instruction, last.clock, |_| true);
        self.length = pending.start;
        self.drain(mode, meter);
        self.length = pending.len();
        self.records.copy_within(pending, 0);
    }

    /// Replays every record but those of the data accesses of an instruction that has faulted,
    /// whose misses are taken back.
    pub(super) fn drain_to_fault(
        &mut self,
        mode: &Mode,
        meter: &mut Meter,
        instruction: InstructionId,
        clock: u64,
    ) {
        let taken = self.accesses_at_end(instruction.0, clock, |kind| kind != AccessKind::Fetch);
        self.length = taken.start;
        self.drain(mode, meter);
        let taken = &self.records[taken];
        if let Caches::Inline(layout) = mode.caches {
            let line = u64::from(layout.d1.line());
            let lines = taken.iter().rev().map(|record| {
                let upper = record.extra & Record::UPPER_LINE as u64;
                ((record.value & !(line - 1)).wrapping_add(upper * line), record.extra - upper)
            });
            meter.models.tables.undo_data_misses(&lines.collect::<Vec<_>>());
            return;
        }
        for record in taken {
            let size = record.probe.description.size();
            meter.access_faulted(Access { address: record.value, size, kind: AccessKind::Read });
        }
    }

    fn accesses_at_end(
        &self,
        instruction: u32,
        clock: u64,
        wanted: impl Fn(AccessKind) -> bool,
    ) -> std::ops::Range<usize> {
        let is_its = |record: &&Record| {
            (record.probe.instruction, record.clock) == (instruction, clock)
                && record.probe.description.access_kind().is_some_and(&wanted)
        };
        self.length - self.records[..self.length].iter().rev().take_while(is_its).count()
            ..self.length
    }
}

struct Replay<'a, const CALLS: bool> {
    meter: &'a mut Meter,
    frames: u32,
    /// The only context, without call tracking.
    root: ContextId,
    /// D1's line length, if only misses are logged.
    inline_line: Option<u64>,
    has_stages: bool,
}

impl<'a, const CALLS: bool> Replay<'a, CALLS> {
    fn new(frames: u32, mode: &Mode, meter: &'a mut Meter) -> Self {
        let inline_line = if let Caches::Inline(layout) = mode.caches {
            Some(layout.d1.line().into())
        } else {
            None
        };
        let has_stages =
            !mode.jumps && meter.has_plain_misses() && mode.uses(Optimisation::StagedReplay);
        let root = meter.graph.context(&meter.thread.strand);
        Self { root, meter, frames, inline_line, has_stages }
    }

    fn all(mut self, records: &mut [Record], stages: &mut Stages) {
        match self.inline_line.filter(|_| self.has_stages) {
            Some(line) => self.in_stages(records, stages, line),
            None => self.one_by_one(records),
        }
    }

    #[inline(never)]
    fn one_by_one(&mut self, records: &[Record]) {
        std::hint::black_box(records.iter().fold(0, |sum, record| sum ^ self.peek(record)));
        let mut previous = &Record::default();
        for record in records {
            match record.probe.description.access_kind() {
                // An access that missed on two lines has two records, and is one miss.
                Some(_) if self.inline_line.is_some() && is_same_access(record, previous) => {}
                Some(kind) => self.access(record, kind),
                None => self.other(record),
            }
            previous = record;
        }
    }

    #[inline(always)]
    fn peek(&self, record: &Record) -> u32 {
        let is_access = record.probe.description.is_access();
        let address = std::hint::select_unpredictable(is_access, record.value, 0);
        self.meter.peek(self.context(record), record.instruction(), address)
    }

    #[inline(always)]
    fn context(&self, record: &Record) -> ContextId {
        if CALLS { ContextId(record.context) } else { self.root }
    }

    #[inline(always)]
    fn occurrence(&self, record: &Record) -> Occurrence {
        Occurrence {
            instruction: InstructionId(record.probe.instruction),
            context: self.context(record),
            depth: if CALLS {
                record.frame.wrapping_sub(self.frames) / size_of::<Frame>() as u32
            } else {
                0
            },
            time: self.meter.instructions
                + record.clock.wrapping_sub(self.meter.clock) / TICKS_PER_INSTRUCTION,
        }
    }

    #[inline(always)]
    fn access(&mut self, record: &Record, kind: AccessKind) {
        let (mut record, description) = (*record, record.probe.description);
        if let Some(line) = self.inline_line.filter(|_| description.skipped() != 0) {
            record.move_to_first_in_line(line);
        }
        let at = self.occurrence(&record);
        let access = Access { address: record.value, size: description.size(), kind };
        match self.inline_line {
            Some(_) => self.meter.first_level_missed(at, access),
            None => _ = self.meter.access(at, access),
        }
    }

    #[inline(always)]
    fn other(&mut self, record: &Record) {
        let (at, kind) = (self.occurrence(record), record.probe.description.kind());
        match kind {
            ProbeKind::NewFrame => {
                self.meter.thread.strand.announce(at.depth as usize, record.probe.instruction)
            }
            ProbeKind::WrongDirection | ProbeKind::WrongTarget => {
                self.meter.mispredicted(at, kind == ProbeKind::WrongTarget)
            }
            ProbeKind::Sharing => sharing::replay(record, at, self.meter),
            ProbeKind::Jump => self.meter.jumped(at, GuestAddr(record.value), 1),
            _ => self.meter.surprised(at, record.surprise()),
        }
    }
}

#[inline(always)]
fn is_same_access(record: &Record, previous: &Record) -> bool {
    (record.value == previous.value)
        & (record.clock == previous.clock)
        & (record.probe == previous.probe)
}
