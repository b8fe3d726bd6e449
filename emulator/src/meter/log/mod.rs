//! The log through which generated code reports misses and mispredictions.
//!
//! Calling Rust means saving all of the guest's vector state, so generated code only appends a
//! record, and the records are replayed in a batch at the next exit. What the models then decide
//! never changes what generated code does, so the delay is invisible.

mod packing;
mod replay;
mod sharing;
#[cfg(test)]
mod tests;

use std::ops::Range;

use emul_cachesim::Ticks;
use emul_callgraph::layout::Frame;

use self::replay::{Replay, Scratch};
pub(crate) use self::sharing::Sharing;
use super::Meter;
use super::machine::MOST_RECORDS;
use super::record::{ProbeKind, Record};
use crate::InstructionId;

/// Replay and generated code push each other out of the host's caches, so they take long turns. A
/// longer log would itself take too much of those caches.
const CAPACITY: usize = 8 * MOST_RECORDS - 8;
/// The most records that one instruction's data accesses make.
const RECORDS_PER_INSTRUCTION: usize = 4;

pub(crate) struct Log {
    records: Vec<Record>,
    length: usize,
    /// The low half of the shadow stack's address.
    frames: u32,
    scratch: Scratch,
}

impl Log {
    pub(crate) fn new() -> Self {
        Self { records: Vec::new(), length: 0, frames: 0, scratch: Scratch::new() }
    }

    /// Gives the room in which to append records, until [`Self::close`]. Its end is to be tested
    /// after each event, which may announce `frame_capacity` frames; there is room for those past it.
    pub(crate) fn open(
        &mut self,
        frames: *const Frame,
        frame_capacity: usize,
    ) -> Range<*mut Record> {
        let needed = CAPACITY + frame_capacity + RECORDS_PER_INSTRUCTION;
        if self.records.len() < needed {
            self.records.resize(needed, Record::default());
        }
        self.frames = frames as usize as u32;
        let start = self.records.as_mut_ptr();
        start.wrapping_add(self.length)..start.wrapping_add(CAPACITY)
    }

    /// `cursor` is the address after the last record.
    pub(crate) fn close(&mut self, cursor: u64) {
        self.length = (cursor - self.records.as_ptr() as u64) as usize / size_of::<Record>();
    }

    /// Replays every record. The meter's clock must be as it was when the first was made.
    pub(crate) fn drain(&mut self, meter: &mut Meter) {
        let records = &mut self.records[..std::mem::take(&mut self.length)];
        match meter.tracks_calls() {
            _ if records.is_empty() => {}
            true => Replay::<true>::new(self.frames, meter).all(records, &mut self.scratch),
            false => Replay::<false>::new(self.frames, meter).all(records, &mut self.scratch),
        }
    }

    /// Replays all but the accesses of the instruction in progress, which may yet fault, or miss
    /// on a second line.
    pub(crate) fn drain_completed(&mut self, meter: &mut Meter) {
        use ProbeKind::*;
        let last = self.records[self.length - 1];
        let pending = self.at_end(last.instruction(), last.clock, &[Fetch, Read, Write]);
        self.length = pending.start;
        self.drain(meter);
        self.length = pending.len();
        self.records.copy_within(pending, 0);
    }

    /// Replays every record but those of the data accesses of an instruction that has faulted,
    /// whose misses are taken back.
    pub(crate) fn drain_to_fault(
        &mut self,
        meter: &mut Meter,
        faulted: InstructionId,
        clock: Ticks,
    ) {
        let taken = self.at_end(faulted, clock, &[ProbeKind::Read, ProbeKind::Write]);
        self.length = taken.start;
        self.drain(meter);
        if meter.tracks_calls() {
            let mut replay = Replay::<true>::new(self.frames, meter);
            self.records[taken.clone()].iter().for_each(|record| replay.announce(record));
        }
        let (taken, machine) = (&self.records[taken], meter.machine_mut());
        let Some(layout) = machine.inline_layout() else {
            return taken.iter().for_each(|record| machine.access_faulted(record.access()));
        };
        let line = u64::from(layout.d1.line());
        let lines = taken.iter().rev().map(|record| {
            let upper = record.extra & Record::UPPER_LINE as u64;
            ((record.value & !(line - 1)).wrapping_add(upper * line), record.extra - upper)
        });
        machine.undo_data_misses(&lines.collect::<Vec<_>>());
    }

    /// The last records, as far back as they are of these kinds and of one execution.
    fn at_end(
        &self,
        instruction: InstructionId,
        clock: Ticks,
        kinds: &[ProbeKind],
    ) -> Range<usize> {
        let is_its = |record: &&Record| {
            record.is_any(kinds) && (record.instruction(), record.clock) == (instruction, clock)
        };
        let count = self.records[..self.length].iter().rev().take_while(is_its).count();
        self.length - count..self.length
    }
}
