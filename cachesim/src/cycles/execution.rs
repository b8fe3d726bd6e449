//! `CyExec`: the cycles that a stretch of code takes when every access hits and every branch is
//! predicted.
//!
//! Code takes as long as its tightest limit: issue width, the busiest unit, the chain that a loop
//! carries from round to round, or a chain too long for the scheduler to see past. The time goes
//! to the operations in proportion to their part in that limit, so that a profile blames the
//! division and not the add beside it.

use std::ops::Range;

use super::class::Unit;
use super::dataflow::Dataflow;
use super::memory::Dependence;
use super::{Machine, MemoryHint, Operation, TICKS_PER_CYCLE, Transfer};

/// Beyond the [`Unit`]s, indices into a [`Demand`].
const ISSUE: usize = Unit::COUNT;
const INTEGER_UNITS: usize = ISSUE + 1;
const VECTOR_UNITS: usize = ISSUE + 2;
const LOADS: usize = ISSUE + 3;
const STORES: usize = ISSUE + 4;
const RESOURCES: usize = ISSUE + 5;

/// A stretch much longer than this is most likely an unrolled loop, or part of a round too long to
/// follow, so a chain that it would carry if it repeated is taken to be carried.
const LONG_STRETCH: u64 = 48;

/// The ticks for which each resource is busy.
type Demand = [u32; RESOURCES];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OperationCost {
    pub cycles: u16,
    pub hint: MemoryHint,
}

/// Prices operations on one machine.
pub struct Core {
    machine: Machine,
    dataflow: Dataflow,
    demands: Vec<Demand>,
    /// Each operation's part of the total, in ticks.
    shares: Vec<u64>,
}

impl Core {
    pub fn new(machine: &Machine) -> Self {
        let dataflow = Dataflow::default();
        Self { machine: machine.clone(), dataflow, demands: Vec::new(), shares: Vec::new() }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The costs of `operations[wanted]`, which come to at least a cycle if they end with a
    /// taken branch, so that every loop takes time. With `repeats`, the operations are one round of
    /// a loop.
    pub fn price(
        &mut self,
        operations: &[Operation],
        wanted: Range<usize>,
        repeats: bool,
    ) -> impl Iterator<Item = OperationCost> {
        self.dataflow.build(&self.machine, operations);
        let total = self.share_out(operations, repeats);
        self.dataflow.trace_loads(operations, repeats);
        let chasing = self.dataflow.chasing_loads();
        let ticks_each = total / operations.len().max(1) as u64;

        // Rounding the running total keeps the sum over a loop's stretches right.
        let round =
            |ticks: u64| (ticks + u64::from(TICKS_PER_CYCLE / 2)) / u64::from(TICKS_PER_CYCLE);
        let mut elapsed: u64 = self.shares[..wanted.start].iter().sum();
        let own: u64 = self.shares[wanted.clone()].iter().sum();
        let is_taken = operations[wanted.clone()].iter().any(|it| it.transfer == Transfer::Taken);
        let may_be_free = self.machine.core.taken_branches > 1 && !is_taken;
        let mut owed = u64::from(round(elapsed + own) == round(elapsed) && !may_be_free);
        wanted.map(move |index| {
            let before = round(elapsed);
            elapsed += self.shares[index];
            let cycles = round(elapsed) - before + std::mem::take(&mut owed);
            let dependence = match operations[index].load() {
                Some(_) => self.dataflow.dependence(index, repeats.then_some(chasing)),
                None => Dependence::Store,
            };
            let cycles = u16::try_from(cycles).unwrap_or(u16::MAX);
            OperationCost { cycles, hint: MemoryHint::new(dependence, ticks_each) }
        })
    }

    /// Fills `shares`, and returns their sum.
    fn share_out(&mut self, operations: &[Operation], repeats: bool) -> u64 {
        self.demands.clear();
        self.demands.extend(operations.iter().map(|operation| demand(&self.machine, operation)));
        let mut busy = [0; RESOURCES];
        for demand in &self.demands {
            busy.iter_mut().zip(demand).for_each(|(busy, &ticks)| *busy += u64::from(ticks));
        }
        let busiest = (0..RESOURCES).max_by_key(|&resource| busy[resource]).unwrap_or(ISSUE);
        let throughput = busy[busiest];

        let count = operations.len() as u64;
        let longest = ticks(self.dataflow.longest_chain());
        let exposed = longest * count / (count + u64::from(self.machine.core.scheduler));
        self.shares.clear();
        self.shares.resize(operations.len(), 0);
        let on_chain = |index: usize, cycles| self.shares[index] = ticks(cycles);
        let carried = ticks(self.dataflow.carried_chain(on_chain));
        let doubt = if repeats { 0 } else { LONG_STRETCH.pow(2) };
        let carried = carried * count.pow(2) / (count.pow(2) + doubt).max(1);

        if throughput > carried.max(exposed) {
            let busy = self.demands.iter().map(|demand| demand[busiest].into());
            self.shares.iter_mut().zip(busy).for_each(|(share, ticks)| *share = ticks);
        } else if exposed > carried || !repeats {
            let latency = |it: &Operation| it.class.map_or(0, |it| self.machine.cost(it).latency);
            let latencies = operations.iter().map(|operation| ticks(1 + latency(operation)));
            self.shares.iter_mut().zip(latencies).for_each(|(share, ticks)| *share = ticks);
        }
        let mut total = throughput.max(exposed).max(carried);
        if repeats || count > LONG_STRETCH {
            let units = busy[INTEGER_UNITS].max(busy[VECTOR_UNITS]);
            total = total.max(jointly(busy[ISSUE], units)).max(jointly(throughput, carried));
        }
        if repeats {
            // A round's last group of issue slots is half empty on average.
            let width = u64::from(self.machine.core.width);
            total = total.max(busy[ISSUE] + ticks(1) * (width - 1) / (2 * width));
        }
        scale_to(&mut self.shares, total);
        total
    }
}

fn ticks(cycles: u32) -> u64 {
    u64::from(cycles) * u64::from(TICKS_PER_CYCLE)
}

/// No scheduler is perfect, so two limits that are both nearly reached cost more than either.
fn jointly(one: u64, other: u64) -> u64 {
    (one + other) * 5 / 8
}

fn scale_to(shares: &mut [u64], total: u64) {
    let weight = shares.iter().sum::<u64>().max(1);
    let (mut weight_so_far, mut given) = (0, 0);
    for share in shares {
        weight_so_far += *share;
        *share = total * weight_so_far / weight - given;
        given += *share;
    }
}

fn demand(machine: &Machine, operation: &Operation) -> Demand {
    let core = &machine.core;
    let passes = u32::from(operation.vector_bits).div_ceil(core.vector_bits).max(1);
    let mut demand = [0; RESOURCES];
    let mut slots = 1;
    if let Some(class) = operation.class {
        let (cost, unit) = (machine.cost(class), class.unit());
        slots = cost.uops;
        if unit == Unit::Microcode {
            let lanes = u32::from(operation.vector_bits / 128).max(1);
            (demand[ISSUE], demand[unit as usize]) = (cost.interval * lanes, cost.interval * lanes);
            return demand;
        }
        demand[unit as usize] = cost.interval * passes;
        match unit.is_vector() {
            true => demand[VECTOR_UNITS] = TICKS_PER_CYCLE * passes / core.vector_units,
            false if operation.fused => {}
            false => demand[INTEGER_UNITS] = TICKS_PER_CYCLE / core.integer_units,
        }
    }
    demand[ISSUE] =
        if operation.fused { 0 } else { (TICKS_PER_CYCLE * slots).div_ceil(core.width) };
    if operation.transfer == Transfer::Taken {
        let brancher = &mut demand[Unit::Brancher as usize];
        *brancher = (TICKS_PER_CYCLE / core.taken_branches).max(*brancher);
    }
    let (loads, stores) = match operation.vector_bits {
        0 => (core.loads, core.stores),
        _ => (core.vector_loads, core.vector_stores),
    };
    demand[LOADS] = operation.load().map_or(0, |_| TICKS_PER_CYCLE * passes / loads);
    demand[STORES] = operation.store().map_or(0, |_| TICKS_PER_CYCLE * passes / stores);
    demand
}
