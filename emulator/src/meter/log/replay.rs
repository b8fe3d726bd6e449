//! Has the machine price the log's records, and charges each to its instruction and context.
//!
//! Where a record's price depends on what was charged before it, as with several cores, they go one
//! by one. Otherwise the machine prices them in batches, which is faster and gives the same costs.

use std::hint::select_unpredictable;

use emul_callgraph::{ContextId, Lazy};

use super::packing::Packing;
use super::sharing;
use crate::meter::machine::{Costs, MOST_RECORDS, Selection};
use crate::meter::record::{Cost, ProbeKind, Record};
use crate::meter::{Meter, Occurrence};
use crate::{GuestAddr, Optimisation};

/// Numbered from 1.
type Runs = [Lazy; MOST_RECORDS + 1];

/// Kept only to save allocating and clearing it.
pub(super) struct Scratch {
    costs: Box<Costs>,
    lazy: Box<Runs>,
}

impl Scratch {
    pub(super) fn new() -> Self {
        Self { costs: Box::new([Cost::default(); _]), lazy: Box::new([Lazy::default(); _]) }
    }
}

pub(super) struct Replay<'a, const CALLS: bool> {
    meter: &'a mut Meter,
    /// The low half of the shadow stack's address.
    frames: u32,
    /// The only context, without call tracking.
    root: ContextId,
}

impl<'a, const CALLS: bool> Replay<'a, CALLS> {
    pub(super) fn new(frames: u32, meter: &'a mut Meter) -> Self {
        Self { root: meter.calls.context(), meter, frames }
    }

    pub(super) fn all(mut self, records: &mut [Record], scratch: &mut Scratch) {
        let meter = &mut *self.meter;
        if !(meter.plan.jumps || meter.observes_misses())
            && meter.machine.can_price_batches()
            && meter.plan.uses(Optimisation::StagedReplay)
        {
            self.in_batches(records, scratch);
        } else {
            self.one_by_one(records);
        }
    }

    fn in_batches(&mut self, records: &mut [Record], Scratch { costs, lazy }: &mut Scratch) {
        let mut previous = Record::default();
        for batch in records.chunks_mut(MOST_RECORDS) {
            let Meter { machine, blocks, clock, .. } = &mut *self.meter;
            machine.price(batch, &previous, (blocks, *clock), costs);
            let start = self.meter.time();
            let cycles = if CALLS && batch.iter().all(|it| it.is_event_in(batch[0].frame)) {
                self.charge_one_frame(batch, costs)
            } else {
                let cycles = self.charge_self(batch, costs);
                if CALLS {
                    self.charge_inclusive(batch, costs, lazy);
                }
                cycles
            };
            self.meter.threads.current_mut().time = start + cycles;
            previous = batch[batch.len() - 1];
        }
    }

    /// A loop's misses have one stack and few instructions, so they need no runs and no prefetching.
    /// Gives the time that they take.
    #[inline(never)]
    fn charge_one_frame(&mut self, batch: &[Record], costs: &Costs) -> u64 {
        let (packing, mut rare) = (Packing::new(&self.meter.columns), Selection::new());
        let mut amounts = [0; 2];
        for (position, (record, &cost)) in batch.iter().zip(costs).enumerate() {
            self.add_to_ledger(record, cost);
            let [counts, cycles] = packing.pack(record.group(), cost);
            amounts = [amounts[0] + counts, amounts[1] + cycles];
            rare.add_if(cost.second != 0, position);
        }
        let run = Lazy { depth: self.depth(&batch[0]), edge: 0, amounts };
        self.meter.calls.charge_batch(&[run], |amounts, costs| packing.unpack(amounts, costs));
        rare.iter().for_each(|position| self.note_rare_event(&batch[position]));
        amounts[1]
    }

    #[inline(always)]
    fn add_to_ledger(&mut self, record: &Record, cost: Cost) {
        let context = self.context(record);
        self.meter.ledger.add_group(context, record.instruction(), record.group(), cost);
    }

    #[inline(always)]
    fn note_rare_event(&mut self, record: &Record) {
        let [_, column, _] = self.meter.columns.of_group(record.group());
        self.meter.calls.note_rare_event(self.depth(record), column);
    }

    /// Gives the time that the batch takes.
    #[inline(never)]
    fn charge_self(&mut self, batch: &[Record], costs: &Costs) -> u64 {
        let (mut charged, mut cycles, mut fetched) = (Selection::new(), 0, 0);
        for (position, (record, cost)) in batch.iter().zip(costs).enumerate() {
            charged.add_if(cost.first | cost.second != 0, position);
            cycles += u64::from(cost.cycles);
            if CALLS {
                fetched ^= self.prefetch_ledger(record);
            }
        }
        std::hint::black_box(fetched);
        charged.iter().for_each(|position| self.add_to_ledger(&batch[position], costs[position]));
        cycles
    }

    #[inline(never)]
    fn charge_inclusive(&mut self, batch: &[Record], costs: &Costs, lazy: &mut Runs) {
        let packing = Packing::new(&self.meter.columns);
        let (mut notable, mut opening) = (Selection::new(), Selection::new());
        // The events that follow each other in one frame are summed first.
        let (mut run, mut runs) = (Lazy { depth: u32::MAX, ..Lazy::default() }, 0);
        for (position, (record, &cost)) in batch.iter().zip(costs).enumerate() {
            let needs_stack = record.is_any(&[ProbeKind::Allocator, ProbeKind::Timing]);
            notable.add_if(needs_stack | (cost.second != 0), position);
            let edge = record.new_edge();
            opening.add_if(edge != 0, position);
            // Most records of timing name no frame.
            let has_none = record.is(ProbeKind::Timing) & (edge == 0);
            let depth = select_unpredictable(has_none, 0, self.depth(record));
            let starts = (edge != 0) | (depth != run.depth);
            let [counts, cycles] = run.amounts.map(|sum| select_unpredictable(starts, 0, sum));
            let [more_counts, more_cycles] = packing.pack(record.group(), cost);
            let amounts = [counts + more_counts, cycles + more_cycles];
            run = Lazy { depth, edge: select_unpredictable(starts, edge, run.edge), amounts };
            runs += u8::from(starts);
            lazy[usize::from(runs)] = run;
        }
        let unpack = |amounts, costs: &mut [u64]| packing.unpack(amounts, costs);
        self.meter.calls.charge_batch(&lazy[1..=runs.into()], unpack);
        let (mut timed, mut opening) = (0, opening.positions());
        for position in notable.iter() {
            let earlier = opening.iter().take_while(|&&it| usize::from(it) <= position).count();
            self.announce_all(batch, opening.split_off(..earlier).expect("they were counted"));
            let record = &batch[position];
            if record.is(ProbeKind::Timing) {
                let before = &costs[std::mem::replace(&mut timed, position)..position];
                self.meter.threads.current_mut().time +=
                    before.iter().map(|it| u64::from(it.cycles)).sum::<u64>();
            }
            if costs[position].second == 0 {
                self.charge(record, Cost::default());
            } else {
                self.note_rare_event(record);
            }
        }
        self.announce_all(batch, opening);
    }

    #[inline(always)]
    fn announce_all(&mut self, batch: &[Record], positions: &[u8]) {
        let (records, frames) = (positions.iter().map(|&it| &batch[usize::from(it)]), self.frames);
        self.meter.calls.announce(records.map(|record| (record.depth(frames), record.edge)));
    }

    /// Takes note of the frame that a record announces, if any.
    #[inline(always)]
    pub(super) fn announce(&mut self, record: &Record) {
        if CALLS && record.new_edge() != 0 {
            self.announce_all(std::slice::from_ref(record), &[0]);
        }
    }

    #[inline(never)]
    fn one_by_one(&mut self, records: &[Record]) {
        std::hint::black_box(records.iter().fold(0, |sum, record| sum ^ self.prefetch(record)));
        let line = self.meter.machine.inline_layout().map(|layout| layout.d1.line().into());
        let mut previous = &Record::default();
        for record in records {
            self.announce(record);
            match line {
                _ if record.is(ProbeKind::NewFrame) => {}
                _ if !record.is_access() => self.other(record),
                None => _ = self.meter.access(self.occurrence(record), record.access()),
                Some(_) if record.repeats(previous) => {}
                Some(line) => {
                    let mut record = *record;
                    record.move_to_first_in_line(line);
                    self.meter.first_level_missed(self.occurrence(&record), record.access());
                }
            }
            previous = record;
        }
    }

    #[inline(always)]
    fn other(&mut self, record: &Record) {
        let at = self.occurrence(record);
        if record.is(ProbeKind::Sharing) {
            sharing::replay(record, at, self.meter);
        } else if record.is(ProbeKind::Jump) {
            self.meter.jumped(at, GuestAddr(record.value), 1);
        } else {
            self.charge(record, record.known_cost());
        }
    }

    #[inline(always)]
    fn charge(&mut self, record: &Record, cost: Cost) {
        let at = self.occurrence(record);
        if CALLS && record.is_any(&[ProbeKind::Allocator, ProbeKind::Timing]) {
            self.call_logged(at, record);
        } else {
            self.meter.charge_group(at, record.group(), cost);
        }
    }

    #[inline(never)]
    fn call_logged(&mut self, at: Occurrence, record: &Record) {
        if record.is(ProbeKind::Timing) {
            self.meter.timing_logged(at, record);
        } else {
            self.meter.allocator_logged(at, record.detail(), record.value);
        }
    }

    /// Doing this for all records first lets the host's own misses overlap.
    #[inline(always)]
    fn prefetch(&self, record: &Record) -> u32 {
        let address = std::hint::select_unpredictable(record.is_access(), record.value, 0);
        let instruction = self.meter.blocks.instruction(record.instruction());
        self.meter.machine.prefetch(address, instruction) ^ self.prefetch_ledger(record)
    }

    #[inline(always)]
    fn prefetch_ledger(&self, record: &Record) -> u32 {
        self.meter.ledger.prefetch(self.context(record), record.instruction())
    }

    #[inline(always)]
    fn context(&self, record: &Record) -> ContextId {
        if CALLS { ContextId(record.context) } else { self.root }
    }

    #[inline(always)]
    fn depth(&self, record: &Record) -> u32 {
        if CALLS { record.depth(self.frames) } else { 0 }
    }

    #[inline(always)]
    fn occurrence(&self, record: &Record) -> Occurrence {
        Occurrence {
            instruction: record.instruction(),
            context: self.context(record),
            depth: self.depth(record),
            time: self.meter.clock.instructions_at(record.clock),
        }
    }
}
