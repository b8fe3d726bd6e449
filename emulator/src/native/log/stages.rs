//! Replays records one model at a time, instead of one record at a time.
//!
//! The kind of the next record is as good as random, and so is which way of a set it hits. Going
//! record by record therefore costs the host several mispredictions for each. But no model depends
//! on a later one, so each can take its own records in a loop that has almost no branches.

use emul_cachesim::{Access, AccessKind, NumberedLine};

use super::{ProbeKind, Record, Replay, is_same_access};
use crate::meter::Group;

/// A record's position fits a byte, and so needs no check against the arrays below.
pub(super) const MOST_RECORDS: usize = u8::MAX as usize;

const MOST_LINES: usize = 2 * (MOST_RECORDS + 1);

/// Some of a batch's records.
struct Selection {
    positions: [u8; MOST_RECORDS + 1],
    length: u8,
}

impl Selection {
    fn new() -> Self {
        Self { positions: [0; _], length: 0 }
    }

    #[inline(always)]
    fn add_if(&mut self, wanted: bool, position: usize) {
        self.positions[usize::from(self.length)] = position as u8;
        self.length += u8::from(wanted);
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = usize> {
        self.positions[..self.length.into()].iter().map(|&position| position.into())
    }
}

/// What the stages hand on to each other. It is kept only to save clearing it.
pub(super) struct Stages {
    lines: [NumberedLine; MOST_LINES],
    /// What each record adds to the events of its group.
    amounts: [[u32; 3]; MOST_RECORDS + 1],
    previous: Record,
}

impl Default for Stages {
    fn default() -> Self {
        Self { lines: [(0, 0); _], amounts: [[0; 3]; _], previous: Record::default() }
    }
}

fn access_of(record: &Record) -> Access {
    let description = record.probe.description;
    let kind = description.access_kind().unwrap_or(AccessKind::Read);
    Access { address: record.value, size: description.size(), kind }
}

/// Picks out the accesses and the surprises, and counts the mispredictions, which need no model.
#[inline(never)]
fn sort(batch: &[Record], stages: &mut Stages) -> [Selection; 2] {
    let [mut accesses, mut surprises] = [Selection::new(), Selection::new()];
    for (position, (record, amounts)) in batch.iter().zip(&mut stages.amounts).enumerate() {
        let description = record.probe.description;
        let is = |kind| description.is(kind);
        let is_direction = is(ProbeKind::SurprisinglyTaken) | is(ProbeKind::SurprisinglyNotTaken);
        accesses.add_if(description.is_access(), position);
        surprises.add_if(is_direction | is(ProbeKind::SurprisingTarget), position);
        *amounts = [is(ProbeKind::WrongDirection).into(), is(ProbeKind::WrongTarget).into(), 0];
    }
    [accesses, surprises]
}

impl<const CALLS: bool> Replay<'_, CALLS> {
    /// Takes only misses of inline caches, mispredictions, surprises and new frames.
    pub(super) fn in_stages(&mut self, records: &mut [Record], stages: &mut Stages, line: u64) {
        stages.previous = Record::default();
        for batch in records.chunks_mut(MOST_RECORDS) {
            let [accesses, surprises] = sort(batch, stages);
            let misses = self.last_level(batch, &accesses, stages, line);
            if self.meter.plan.cycles.is_some() {
                self.price(batch, &misses, &surprises, stages);
            }
            self.charge(batch, stages);
        }
    }

    #[inline(never)]
    fn last_level(
        &mut self,
        batch: &mut [Record],
        accesses: &Selection,
        stages: &mut Stages,
        line: u64,
    ) -> Selection {
        let (mut misses, mut previous) = (Selection::new(), stages.previous);
        let last_level = self.meter.models.last_level();
        let (line_bits, mut lines) = (last_level.line_bits(), 0);
        for position in accesses.iter() {
            let record = &mut batch[position];
            let (description, is_miss) =
                (record.probe.description, !is_same_access(record, &previous));
            previous = *record;
            if description.skipped() != 0 {
                record.move_to_first_in_line(line);
            }
            misses.add_if(is_miss, position);
            let last_byte = record.value.wrapping_add(description.size().into()).wrapping_sub(1);
            let [lower, upper] = [record.value, last_byte].map(|address| address >> line_bits);
            for (line, is_touched) in [(lower, is_miss), (upper, is_miss & (upper != lower))] {
                stages.lines[lines % MOST_LINES] = (line, position as u8);
                lines += usize::from(is_touched);
            }
            stages.amounts[position][0] = is_miss.into();
        }
        stages.previous = previous;
        last_level.touch_all(&mut stages.lines[..lines], |position, missed| {
            stages.amounts[usize::from(position)][1] |= u32::from(missed);
        });
        misses
    }

    #[inline(never)]
    fn price(
        &mut self,
        batch: &[Record],
        misses: &Selection,
        surprises: &Selection,
        stages: &mut Stages,
    ) {
        let length = |record: &Record| self.meter.code.instruction(record.instruction()).length;
        std::hint::black_box(batch.iter().map(length).fold(0, u8::wrapping_add));
        for position in misses.iter() {
            let (record, amounts) = (&batch[position], &mut stages.amounts[position]);
            let at = self.occurrence(record);
            amounts[2] = self.meter.memory_cycles(at, access_of(record), amounts[1] != 0);
        }
        for position in surprises.iter() {
            let record = &batch[position];
            stages.amounts[position][2] =
                self.meter.branch_cycles(record.instruction(), record.surprise());
        }
    }

    #[inline(never)]
    fn charge(&mut self, batch: &[Record], stages: &Stages) {
        let mut costly = Selection::new();
        for (position, (record, amounts)) in batch.iter().zip(&stages.amounts).enumerate() {
            let is_frame = CALLS && record.probe.description.is_new_frame();
            costly.add_if(is_frame | (amounts[0] | amounts[1] | amounts[2] != 0), position);
        }
        if CALLS {
            let peek = |it: &Record| self.meter.peek_ledger(self.context(it), it.instruction());
            std::hint::black_box(
                costly.iter().map(|it| peek(&batch[it])).fold(0, u32::wrapping_add),
            );
        }
        for position in costly.iter() {
            let record = &batch[position];
            let (at, description) = (self.occurrence(record), record.probe.description);
            if CALLS && description.is_new_frame() {
                self.meter.thread.strand.announce(at.depth as usize, record.probe.instruction);
            } else {
                let group = Group::ALL[description.kind_number().min(Group::Branch as usize)];
                self.meter.charge_group(at, group, stages.amounts[position]);
            }
        }
    }
}
