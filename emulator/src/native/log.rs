//! The log through which generated code reports misses and mispredictions.
//!
//! Calling Rust means saving all of the guest's vector state, so generated code only appends a
//! record, and the engine replays the records in a batch at the next exit. What the models then
//! decide never changes what generated code does, so the delay is invisible.

use emul_cachesim::{Access, AccessKind, MemoryHint};
use emul_callgraph::layout::Frame;

use super::asm::CodeAddr;
use super::header::Header;
use super::mode::{Caches, Mode};
use crate::meter::{Meter, Occurrence, TICKS_PER_INSTRUCTION};
use crate::{GuestAddr, InstructionId};

/// Small enough to stay in the host's first-level cache.
const BATCH: usize = 512;
/// The most records that one instruction's data accesses make.
const RECORDS_PER_INSTRUCTION: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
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
}

/// A place in generated code that can call a routine and log a record.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Probe {
    pub resume: CodeAddr,
    pub instruction: InstructionId,
    /// What its routine needs: a code record, a table offset, a tag, or the ticks of a stamp.
    pub detail: u32,
    pub size: u8,
    pub kind: ProbeKind,
    /// The instructions from the clock's value to this one; negative once the block is clocked.
    pub index: i16,
    pub hint: MemoryHint,
}

impl Probe {
    pub(super) const RESUME: i32 = std::mem::offset_of!(Self, resume) as i32;
    pub(super) const DETAIL: i32 = std::mem::offset_of!(Self, detail) as i32;
    pub(super) const SIZE: i32 = std::mem::offset_of!(Self, size) as i32;

    fn is_data(self) -> bool {
        matches!(self.kind, ProbeKind::Read | ProbeKind::Write)
    }
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Record {
    /// A byte offset into the probes, or [`Record::NEW_FRAME`].
    probe: u32,
    /// The low half of the top frame's address.
    frame: u32,
    /// An address: of the data, or of a branch's target.
    value: u64,
    /// The clock; for a new frame, its edge.
    clock: u64,
    /// A branch's path history, or the line that a miss evicted with [`Record::UPPER_LINE`].
    extra: u64,
}

impl Record {
    pub(super) const PROBE: i32 = std::mem::offset_of!(Self, probe) as i32;
    pub(super) const FRAME: i32 = std::mem::offset_of!(Self, frame) as i32;
    pub(super) const VALUE: i32 = std::mem::offset_of!(Self, value) as i32;
    pub(super) const CLOCK: i32 = std::mem::offset_of!(Self, clock) as i32;
    pub(super) const EXTRA: i32 = std::mem::offset_of!(Self, extra) as i32;
    /// Announces a frame that has opened since the last record.
    pub(super) const NEW_FRAME: u32 = u32::MAX;
    /// The miss was on the second of two lines.
    pub(super) const UPPER_LINE: i32 = 1;

    fn probe(self, probes: &[Probe]) -> Option<Probe> {
        probes.get(self.probe as usize / size_of::<Probe>()).copied()
    }
}

#[derive(Default)]
pub(super) struct Log {
    records: Vec<Record>,
    length: usize,
    /// The low half of the shadow stack's address.
    frames: u32,
    /// The last miss, as (clock, instruction, kind, address): an access that missed on two lines
    /// has two records.
    last_miss: Option<(u64, InstructionId, ProbeKind, u64)>,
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
    pub(super) fn drain(&mut self, probes: &[Probe], mode: &Mode, meter: &mut Meter) {
        let inline = matches!(mode.caches, Caches::Inline(_));
        for index in 0..std::mem::take(&mut self.length) {
            let record = self.records[index];
            let depth = if mode.calls {
                record.frame.wrapping_sub(self.frames) / size_of::<Frame>() as u32
            } else {
                0
            };
            match record.probe(probes) {
                Some(probe) => self.replay(record, probe, depth, inline, meter),
                None => meter.thread.strand.announce(depth as usize, record.clock as u32),
            }
        }
    }

    /// Replays all but the accesses of the instruction in progress, which may yet fault.
    pub(super) fn drain_completed(&mut self, probes: &[Probe], mode: &Mode, meter: &mut Meter) {
        let last = self.records[self.length - 1];
        let pending = last
            .probe(probes)
            .map(|probe| self.take_accesses(probes, probe.instruction, last.clock));
        self.drain(probes, mode, meter);
        for record in pending.into_iter().flatten().rev() {
            self.records[self.length] = record;
            self.length += 1;
        }
    }

    /// Replays every record but those of the data accesses of an instruction that has faulted,
    /// whose misses are taken back.
    pub(super) fn drain_to_fault(
        &mut self,
        probes: &[Probe],
        mode: &Mode,
        meter: &mut Meter,
        instruction: InstructionId,
        clock: u64,
    ) {
        let taken = self.take_accesses(probes, instruction, clock);
        self.drain(probes, mode, meter);
        if let Caches::Inline(layout) = mode.caches {
            let line = u64::from(layout.d1.line());
            let lines = taken.iter().map(|record| {
                let upper = record.extra & Record::UPPER_LINE as u64;
                ((record.value & !(line - 1)).wrapping_add(upper * line), record.extra - upper)
            });
            meter.models.tables.undo_data_misses(&lines.collect::<Vec<_>>());
            return;
        }
        for record in taken.into_iter().rev() {
            let size = record.probe(probes).map_or(1, |probe| probe.size.into());
            meter.access_faulted(Access { address: record.value, size, kind: AccessKind::Read });
        }
    }

    /// Removes one instruction's data records from the end, latest first.
    fn take_accesses(
        &mut self,
        probes: &[Probe],
        instruction: InstructionId,
        clock: u64,
    ) -> Vec<Record> {
        let mut taken = Vec::new();
        while let Some(&record) = self.records[..self.length].last() {
            let is_its = |probe: Probe| probe.instruction == instruction && probe.is_data();
            if record.clock != clock || !record.probe(probes).is_some_and(is_its) {
                break;
            }
            taken.push(record);
            self.length -= 1;
        }
        taken
    }

    #[inline]
    fn replay(
        &mut self,
        record: Record,
        probe: Probe,
        depth: u32,
        inline: bool,
        meter: &mut Meter,
    ) {
        let since = (record.clock - meter.clock) / TICKS_PER_INSTRUCTION;
        let time = (meter.instructions + since).wrapping_add_signed(probe.index.into());
        let at = Occurrence { instruction: probe.instruction, depth, time, hint: probe.hint };
        let (address, kind) = match probe.kind {
            ProbeKind::Fetch => {
                (meter.code.instruction(probe.instruction).address.0, AccessKind::Fetch)
            }
            ProbeKind::Read => (record.value, AccessKind::Read),
            ProbeKind::Write => (record.value, AccessKind::Write),
            ProbeKind::WrongDirection => return meter.mispredicted(at, false),
            ProbeKind::WrongTarget => return meter.mispredicted(at, true),
            ProbeKind::SurprisinglyTaken => return meter.surprised(at, record.extra, 1, false),
            ProbeKind::SurprisinglyNotTaken => return meter.surprised(at, record.extra, 0, false),
            ProbeKind::SurprisingTarget => {
                return meter.surprised(at, record.extra, record.value, true);
            }
            ProbeKind::Jump => return meter.jumped(at, GuestAddr(record.value), 1),
        };
        let access = Access { address, size: probe.size.into(), kind };
        if !inline {
            meter.access(at, access);
            return;
        }
        let miss = Some((record.clock, probe.instruction, probe.kind, address));
        if std::mem::replace(&mut self.last_miss, miss) != miss {
            meter.first_level_missed(at, access);
        }
    }
}
