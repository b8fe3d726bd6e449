//! Prices a batch of records one model at a time, instead of one record at a time.
//!
//! The kind of the next record is as good as random, and so is which way of a set it hits. Going
//! record by record therefore costs the host several mispredictions for each. But no model depends
//! on a later one, so each can take its own records in a loop that has almost no branches.

use std::cell::Cell;
use std::hint::select_unpredictable;

use emul_cachesim::{Batch, Hierarchy};

use super::{SimulatedMachine, Site, Timing};
use crate::InstructionId;
use crate::meter::blocks::Blocks;
use crate::meter::clock::Clock;
use crate::meter::record::{Cost, ProbeKind, Record};

/// A record's position fits a byte, and so needs no check against the arrays below.
pub(in crate::meter) const MOST_RECORDS: usize = u8::MAX as usize;

/// By position in a batch.
pub(in crate::meter) type Costs = [Cost; MOST_RECORDS + 1];

/// Some of a batch's records.
pub(in crate::meter) struct Selection {
    positions: [u8; MOST_RECORDS + 1],
    length: u8,
}

impl Selection {
    pub(in crate::meter) fn new() -> Self {
        Self { positions: [0; _], length: 0 }
    }

    #[inline(always)]
    pub(in crate::meter) fn add_if(&mut self, wanted: bool, position: usize) {
        self.positions[usize::from(self.length)] = position as u8;
        self.length += u8::from(wanted);
    }

    #[inline(always)]
    pub(in crate::meter) fn iter(&self) -> impl Iterator<Item = usize> + Clone {
        self.positions().iter().map(|&position| position.into())
    }

    #[inline(always)]
    pub(in crate::meter) fn positions(&self) -> &[u8] {
        &self.positions[..self.length.into()]
    }
}

/// Picks out the accesses, and counts what needs no model.
#[inline(never)]
fn sort(batch: &[Record], costs: &mut Costs) -> Selection {
    let mut accesses = Selection::new();
    for (position, (record, cost)) in batch.iter().zip(costs).enumerate() {
        accesses.add_if(record.is_access(), position);
        *cost = record.known_cost();
    }
    accesses
}

impl SimulatedMachine {
    /// Whether a first-level miss needs only a simple LL and the cycle model.
    pub(in crate::meter) fn can_price_batches(&mut self) -> bool {
        let last_level = self.hierarchy.as_mut().and_then(Hierarchy::packed_last_level);
        last_level.is_some() && self.has_inline_caches && self.cores.is_none()
    }

    /// Gives each record its cost. `previous` is the record before the batch, and `clock` is from
    /// before both. Needs [`Self::can_price_batches`].
    #[inline(always)]
    pub(in crate::meter) fn price(
        &mut self,
        batch: &mut [Record],
        previous: &Record,
        (blocks, clock): (&Blocks, Clock),
        costs: &mut Costs,
    ) {
        let accesses = sort(batch, costs);
        self.run_last_level(batch, previous, &accesses, costs);
        if self.timing.is_some() {
            self.run_timing(batch, &accesses, (blocks, clock), costs);
        }
    }

    #[inline(never)]
    fn run_last_level(
        &mut self,
        batch: &mut [Record],
        previous: &Record,
        accesses: &Selection,
        costs: &mut Costs,
    ) {
        let line = self.tables.layout().d1.line().into();
        let costs = Cell::from_mut(costs).as_array_of_cells();
        let fill = |lines: &mut Batch| {
            let mut last_address = previous.value;
            for position in accesses.iter() {
                batch[position].move_to_first_in_line(line);
                let record = &batch[position];
                if std::mem::replace(&mut last_address, record.value) == record.value
                    && record.repeats(batch[..position].last().unwrap_or(previous))
                {
                    costs[position].set(Cost::default());
                } else {
                    lines.touch(record.value, record.size(), position as u8);
                }
            }
        };
        let last_level = self.hierarchy.as_mut().and_then(Hierarchy::packed_last_level);
        last_level.expect("batches need a packed LL").touch_all(fill, |position, missed| {
            costs[usize::from(position)]
                .update(|cost| Cost { second: cost.second | u32::from(missed), ..cost });
        });
    }

    #[inline(never)]
    fn run_timing(
        &mut self,
        batch: &[Record],
        accesses: &Selection,
        (blocks, clock): (&Blocks, Clock),
        costs: &mut Costs,
    ) {
        let Some(Timing { memory, .. }) = &mut self.timing else { return };
        // Reading the instructions first lets the host's own misses overlap. A fetch needs none.
        let instruction = |record: &Record| {
            let is_fetch = record.is(ProbeKind::Fetch);
            blocks.instruction(select_unpredictable(
                is_fetch,
                InstructionId(0),
                record.instruction(),
            ))
        };
        let lengths = accesses.iter().map(|position| instruction(&batch[position]).length);
        std::hint::black_box(lengths.fold(0, u8::wrapping_add));
        for position in accesses.iter() {
            let (record, cost) = (&batch[position], &mut costs[position]);
            if cost.first != 0 {
                let instruction = blocks.instruction(InstructionId(record.probe.instruction));
                let site = Site { instruction, time: clock.instructions_at(record.clock) };
                cost.cycles = memory.miss(site.miss(record.access(), cost.second != 0));
            }
        }
    }
}
