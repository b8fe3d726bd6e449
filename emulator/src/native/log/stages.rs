//! Replays records one model at a time, instead of one record at a time.
//!
//! The kind of the next record is as good as random, and so is which way of a set it hits. Going
//! record by record therefore costs the host several mispredictions for each. But no model depends
//! on a later one, so each can take its own records in a loop that has almost no branches.

use std::cell::Cell;

use emul_cachesim::{Access, AccessKind, Batch};

use super::{ProbeKind, Record, Replay, is_same_access};

/// A record's position fits a byte, and so needs no check against the arrays below.
pub(super) const MOST_RECORDS: usize = u8::MAX as usize;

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
    fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.positions[..self.length.into()].iter().map(|&position| position.into())
    }
}

/// What the stages hand on to each other. It is kept only to save clearing it.
pub(super) struct Stages {
    /// What each record adds to the events of its group.
    amounts: [[u32; 3]; MOST_RECORDS + 1],
    /// The last of the batch before.
    previous: Record,
}

impl Default for Stages {
    fn default() -> Self {
        Self { amounts: [[0; 3]; _], previous: Record::default() }
    }
}

fn access_of(record: &Record) -> Access {
    let description = record.probe.description;
    let kind = description.access_kind().unwrap_or(AccessKind::Read);
    Access { address: record.value, size: description.size(), kind }
}

/// Picks out the accesses and the surprises, and counts what needs no model.
#[inline(never)]
fn sort(batch: &[Record], stages: &mut Stages) -> [Selection; 2] {
    let [mut accesses, mut surprises] = [Selection::new(), Selection::new()];
    for (position, (record, amounts)) in batch.iter().zip(&mut stages.amounts).enumerate() {
        use ProbeKind::*;
        let is = |kinds: &[ProbeKind]| record.probe.description.is_any(kinds);
        accesses.add_if(is(&[Fetch, Read, Write]), position);
        surprises
            .add_if(is(&[SurprisinglyTaken, SurprisinglyNotTaken, SurprisingTarget]), position);
        *amounts = [is(&[Fetch, Read, Write, WrongDirection]).into(), is(&[WrongTarget]).into(), 0];
    }
    [accesses, surprises]
}

/// Picks out the new frames, and the records that have cost something.
#[inline(never)]
fn costly(batch: &[Record], stages: &Stages) -> Selection {
    let mut costly = Selection::new();
    for (position, (record, amounts)) in batch.iter().zip(&stages.amounts).enumerate() {
        let is_frame = record.probe.description.is_new_frame();
        costly.add_if(is_frame | (amounts[0] | amounts[1] | amounts[2] != 0), position);
    }
    costly
}

impl<const CALLS: bool> Replay<'_, CALLS> {
    /// Takes only misses of inline caches, mispredictions, surprises and new frames.
    pub(super) fn in_stages(&mut self, records: &mut [Record], stages: &mut Stages, line: u64) {
        stages.previous = Record::default();
        for batch in records.chunks_mut(MOST_RECORDS) {
            let [accesses, surprises] = sort(batch, stages);
            self.last_level(batch, &accesses, stages, line);
            if self.meter.plan.cycles.is_some() {
                self.price(batch, &accesses, &surprises, stages);
                self.charge(batch, costly(batch, stages).iter(), stages);
            } else {
                self.charge(batch, 0..batch.len(), stages);
            }
            stages.previous = batch[batch.len() - 1];
        }
    }

    #[inline(never)]
    fn last_level(
        &mut self,
        batch: &mut [Record],
        accesses: &Selection,
        stages: &mut Stages,
        line: u64,
    ) {
        let amounts = Cell::from_mut(&mut stages.amounts).as_array_of_cells();
        let fill = |lines: &mut Batch| {
            let mut last_address = stages.previous.value;
            for position in accesses.iter() {
                if batch[position].probe.description.skipped() != 0 {
                    batch[position].move_to_first_in_line(line);
                }
                let (record, previous) = (&batch[position], || batch[..position].last());
                // An access that missed on two lines has two records, and is one miss.
                if std::mem::replace(&mut last_address, record.value) == record.value
                    && is_same_access(record, previous().unwrap_or(&stages.previous))
                {
                    amounts[position].set([0; 3]);
                } else {
                    lines.touch(record.value, record.probe.description.size(), position as u8);
                }
            }
        };
        self.meter.models.last_level().touch_all(fill, |position, missed| {
            let of_last_level = &amounts[usize::from(position)].as_array_of_cells()[1];
            of_last_level.update(|amount| amount | u32::from(missed));
        });
    }

    #[inline(never)]
    fn price(
        &mut self,
        batch: &[Record],
        accesses: &Selection,
        surprises: &Selection,
        stages: &mut Stages,
    ) {
        let length = |record: &Record| self.meter.code.instruction(record.instruction()).length;
        std::hint::black_box(batch.iter().map(length).fold(0, u8::wrapping_add));
        for position in accesses.iter() {
            let (record, amounts) = (&batch[position], &mut stages.amounts[position]);
            if amounts[0] != 0 {
                let at = self.occurrence(record);
                amounts[2] = self.meter.memory_cycles(at, access_of(record), amounts[1] != 0);
            }
        }
        for position in surprises.iter() {
            let record = &batch[position];
            stages.amounts[position][2] =
                self.meter.branch_cycles(record.instruction(), record.surprise());
        }
    }

    #[inline(never)]
    fn charge(
        &mut self,
        batch: &[Record],
        positions: impl Iterator<Item = usize> + Clone,
        stages: &Stages,
    ) {
        let records = positions.map(|it| (&batch[it], stages.amounts[usize::from(it as u8)]));
        if CALLS {
            let peek = |it: &Record| self.meter.peek_ledger(self.context(it), it.instruction());
            std::hint::black_box(records.clone().map(|it| peek(it.0)).fold(0, u32::wrapping_add));
        }
        for (record, amounts) in records {
            let (at, description) = (self.occurrence(record), record.probe.description);
            if CALLS && description.is_new_frame() {
                self.meter.thread.strand.announce(at.depth as usize, record.probe.instruction);
            } else {
                self.meter.charge_group(at, description.group(), amounts);
            }
        }
    }
}
