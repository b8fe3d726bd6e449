//! `CyExec`: the cycles that a block of code takes when every access hits and every branch is
//! predicted.
//!
//! Code takes as long as its tightest [`Limit`]. The time goes to the operations in proportion to
//! their part in that limit, so that a profile blames the division and not the add beside it.

use std::ops::Range;

use super::class::Unit;
use super::dataflow::Dataflow;
use super::demand::{
    BLOCKED_LOADS, Demand, INTEGER_UNITS, ISSUE, LOADS, RESOURCES, STORES, VECTOR_UNITS, demand,
};
use super::forwarding::Forwarding;
use super::memory::Dependence;
use super::{
    BranchSite, Cause, Class, Machine, MemoryHint, Operation, PER_CYCLE, Stride, Transfer,
};

/// A block much longer than this is most likely an unrolled loop, or part of a round too long to
/// follow, so a chain that it would carry if it repeated is taken to be carried.
const LONG_BLOCK: u64 = 96;
/// One this short is not even tested for that.
const SHORT_BLOCK: u64 = 24;
/// After this many operations, a store has reached the cache.
const STORE_LIFE: usize = 64;

// The rest were fitted to the accuracy benchmark. Times are in hundredths of a cycle.

/// What the front end loses at a taken branch, at a call or return, and at an indirect transfer.
const BRANCH_GAP: u64 = 30;
const CALL_GAP: u64 = 90;
const INDIRECT_GAP: u64 = 175;
/// A queue of this length for one unit half drains while the next block issues.
const SHORT_QUEUE: u64 = 200;
/// What an indirect branch adds to a misprediction.
const LATE_TARGET: u32 = 400;
/// In cycles. A longer chain to a branch was mostly under way before the branch was fetched.
const LONGEST_CONDITION: u32 = 40;

/// What keeps code from running faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Limit {
    /// The issue width or the busiest unit, as an index into a [`Demand`].
    Resource(usize),
    /// The chain that one round hands to the next.
    CarriedChain,
    /// A chain within the code, too long for the scheduler to see past.
    LongChain,
}

/// Times are in hundredths of a cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    pub total: u64,
    /// What it would take if no round waited for the one before.
    pub unchained: u64,
    /// The chain that one round hands to the next.
    pub carried: u64,
    /// What a misprediction of the last wanted operation loses.
    pub penalty: u32,
    /// For a loop that waits for its chain while its last branch does not: how many rounds start
    /// before the scheduler is full. The code after the loop then runs beside those.
    pub rounds_ahead: Option<u8>,
    /// Of `total`, and of `unchained`.
    pub cause: Cause,
    pub unchained_cause: Cause,
}

/// Prices operations on one machine.
pub struct Core {
    machine: Machine,
    forwarding: Forwarding,
    dataflow: Dataflow,
    demands: Vec<Demand>,
    /// Each operation's part in the limit.
    weights: Vec<u64>,
    /// The loads that chase pointers, if the operations are a round.
    chasing: Option<u64>,
    prefetches: bool,
    /// The time of an average operation.
    pace: u64,
}

impl Core {
    pub fn new(machine: &Machine) -> Self {
        Self {
            machine: machine.clone(),
            forwarding: Forwarding::default(),
            dataflow: Dataflow::default(),
            demands: Vec::new(),
            weights: Vec::new(),
            chasing: None,
            prefetches: false,
            pace: 0,
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// Works out the time of `operations`, which [`Self::shares`] and [`Self::hint`] then go into.
    /// With `repeats`, they are one round of a loop. `branch` is the one whose penalty is wanted.
    pub fn analyse(&mut self, operations: &[Operation], branch: usize, repeats: bool) -> Analysis {
        let count = operations.len() as u64;
        let may_repeat = repeats || count > SHORT_BLOCK;
        self.forwarding.find(operations, may_repeat);
        self.dataflow.build(&self.machine, operations, &self.forwarding.found);
        let busy = self.add_demands(operations, repeats);
        let busiest = (0..RESOURCES).max_by_key(|&resource| busy[resource]).unwrap_or(ISSUE);
        let throughput = busy[busiest];

        let longest = u64::from(self.dataflow.longest_chain() * PER_CYCLE);
        let scheduler = u64::from(self.machine.core.scheduler);
        let exposed = longest * count / (count + scheduler * 7 / 10);
        let penalty = self.penalty(&operations[branch], self.dataflow.chain_to(branch));
        self.weights.clear();
        self.weights.resize(operations.len(), 0);
        let on_chain = |index: usize, cycles| self.weights[index] = u64::from(cycles);
        let carried = if may_repeat { self.dataflow.carried_chain(on_chain).into() } else { 0 };
        let doubt = if repeats { 0 } else { LONG_BLOCK.pow(2) };
        let carried = carried * count.pow(2) / (count.pow(2) + doubt);

        let front_end = front_end(operations, &busy);
        // No scheduler is perfect, so units that are nearly full slow the issue too.
        let crowded = (busy[ISSUE] + busy[INTEGER_UNITS].max(busy[VECTOR_UNITS])) * 3 / 5;
        let drained = if repeats { 0 } else { SHORT_QUEUE };
        let queued =
            throughput.saturating_sub(front_end) * throughput / (throughput + drained).max(1);
        let least = if repeats { PER_CYCLE.into() } else { 0 };
        let unchained = (front_end + queued).max(crowded).max(exposed).max(least);
        let total = unchained.max(carried);

        let limit = match throughput > carried.max(exposed) {
            true => Limit::Resource(busiest),
            false if repeats && carried >= exposed => Limit::CarriedChain,
            false => Limit::LongChain,
        };
        let unchained_cause = match throughput >= front_end {
            true => self.cause(operations, Limit::Resource(busiest)),
            false if busy[ISSUE] * 2 > front_end => Cause::Issue,
            false => Cause::Jumps,
        };
        self.weigh(operations, limit);
        let is_chained = carried.max(exposed) >= throughput.max(front_end);
        let cause = if is_chained { self.cause(operations, limit) } else { unchained_cause };
        let runs_ahead = repeats && u64::from(self.dataflow.pace(branch)) < carried;
        let rounds_ahead = (scheduler / 4 / count).min(BranchSite::STEADY.into()) as u8;
        let is_worth_it = runs_ahead && rounds_ahead > 1 && total > unchained * 5 / 4;

        self.dataflow.trace_loads(operations, repeats);
        self.chasing = repeats.then(|| self.dataflow.chasing_loads());
        self.prefetches = operations.iter().any(|it| it.prefetches);
        self.pace = total / count;
        let rounds_ahead = is_worth_it.then_some(rounds_ahead);
        Analysis { total, unchained, carried, penalty, rounds_ahead, cause, unchained_cause }
    }

    /// Of the round that has just been analysed.
    pub fn stride(&self, operations: &[Operation]) -> Stride {
        Stride::of_round(operations, &self.dataflow)
    }

    /// That of a chain needs the weights.
    fn cause(&self, operations: &[Operation], limit: Limit) -> Cause {
        let indices = 0..operations.len();
        match limit {
            Limit::Resource(ISSUE)
                if operations
                    .iter()
                    .all(|it| it.class.is_none_or(|it| it.unit() != Unit::Microcode)) =>
            {
                Cause::Issue
            }
            Limit::Resource(LOADS) => Cause::Loads,
            Limit::Resource(STORES) => Cause::Stores,
            Limit::Resource(BLOCKED_LOADS) => Cause::FailedForwarding,
            Limit::Resource(INTEGER_UNITS) => Cause::IntegerUnits,
            Limit::Resource(VECTOR_UNITS) => Cause::VectorUnits,
            Limit::Resource(resource) => Cause::heaviest(indices.filter_map(|it| {
                Some((Cause::queuing_for(operations[it].class?), self.demands[it][resource].into()))
            })),
            _ => Cause::heaviest(indices.flat_map(|it| {
                let class = operations[it].class;
                let own = class.map_or(0, |it| self.machine.cost(it).latency.into());
                let own = self.weights[it].min(own);
                let is_forwarded = self.forwarding.found.iter().any(|forward| forward.load == it);
                let loading = if is_forwarded { Cause::MemoryChain } else { Cause::LoadChain };
                let loading = operations[it].load().map(|_| (loading, self.weights[it] - own));
                loading.into_iter().chain(class.map(|class| (Cause::waiting_for(class), own)))
            })),
        }
    }

    /// Divides `total` among the operations, and gives the shares of some. Rounding the running sum
    /// keeps the shares of a loop's blocks adding up.
    pub fn shares(&self, total: u64, wanted: Range<usize>) -> impl Iterator<Item = u32> {
        let whole = self.weights.iter().sum::<u64>().max(1);
        let mut so_far: u64 = self.weights[..wanted.start].iter().sum();
        let mut given = total * so_far / whole;
        self.weights[wanted].iter().map(move |weight| {
            so_far += weight;
            let before = std::mem::replace(&mut given, total * so_far / whole);
            (given - before) as u32
        })
    }

    /// `key` tells the operation from others, wherever it lies.
    pub fn hint(&self, operations: &[Operation], index: usize, key: u8) -> MemoryHint {
        let dependence = match operations[index].memory {
            Some(memory) if memory.loads => match self.dataflow.dependence(index, self.chasing) {
                Dependence::Independent | Dependence::Unknown if self.prefetches => {
                    Dependence::Prefetched
                }
                dependence => dependence,
            },
            Some(memory) if memory.is_non_temporal => Dependence::NonTemporal,
            _ => Dependence::Store,
        };
        MemoryHint::new(dependence, self.pace, key)
    }

    fn add_demands(&mut self, operations: &[Operation], repeats: bool) -> [u64; RESOURCES] {
        self.demands.clear();
        self.demands.extend(operations.iter().map(|operation| demand(&self.machine, operation)));
        for forward in self.forwarding.found.iter().filter(|it| it.fails) {
            let distance = (forward.load + operations.len() - forward.store - 1) % operations.len();
            if distance < STORE_LIFE && (repeats || forward.store < forward.load) {
                self.demands[forward.load][BLOCKED_LOADS] =
                    self.machine.core.failed_forward * PER_CYCLE;
            }
        }
        let mut busy = [0; RESOURCES];
        for demand in &self.demands {
            busy.iter_mut().zip(demand).for_each(|(busy, &time)| *busy += u64::from(time));
        }
        busy
    }

    /// A misprediction shows only once the condition is known, and `chain` leads to that.
    fn penalty(&self, branch: &Operation, chain: u32) -> u32 {
        let core = &self.machine.core;
        // `mispredict` has a load, a comparison and the branch in it.
        let cycles = core.mispredict + chain.min(LONGEST_CONDITION);
        let late = if branch.transfer == Transfer::Indirect { LATE_TARGET } else { 0 };
        match core.mispredict {
            0 => 0,
            _ => cycles.saturating_sub(core.load_latency + 2) * PER_CYCLE + late,
        }
    }

    fn weigh(&mut self, operations: &[Operation], limit: Limit) {
        let latency = |it: &Operation| it.class.map_or(0, |it| self.machine.cost(it).latency);
        for ((weight, demand), operation) in
            self.weights.iter_mut().zip(&self.demands).zip(operations)
        {
            *weight = match limit {
                Limit::Resource(resource) => demand[resource].into(),
                Limit::LongChain => (1 + latency(operation)).into(),
                Limit::CarriedChain => *weight,
            };
        }
    }
}

/// The time to issue, with the slots that stay empty where control is transferred.
fn front_end(operations: &[Operation], busy: &[u64; RESOURCES]) -> u64 {
    let gaps = operations.iter().map(|it| match it.transfer {
        Transfer::None | Transfer::Either => 0,
        Transfer::Taken if it.class == Some(Class::Call) => CALL_GAP,
        Transfer::Taken => BRANCH_GAP,
        Transfer::Indirect => INDIRECT_GAP,
    });
    (busy[ISSUE] + gaps.sum::<u64>()).max(busy[Unit::Brancher as usize])
}
