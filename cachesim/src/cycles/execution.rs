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
use super::hint::Loads;
use super::pipeline::{self, Bounds, Condition};
use super::{BranchSite, Cause, Class, Machine, MemoryHint, Operation, PER_CYCLE, Stride};

/// A block much longer than this is most likely an unrolled loop, or part of a round too long to
/// follow, so a chain that it would carry if it repeated is taken to be carried.
const LONG_BLOCK: u64 = 72;
/// One this short is not even tested for that.
const SHORT_BLOCK: u64 = 24;
/// The cycles to step a counter, compare it and branch.
const COUNTING: u32 = 3;
/// After this many operations, a store has reached the cache.
const STORE_LIFE: usize = 64;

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
}

/// The rounds of a loop that start before the core is full, because its branch does not wait for
/// its chain. The code after the loop then runs beside those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lead {
    pub rounds: u8,
    /// The slowest operation on the chain.
    pub on_chain: usize,
    /// What limits those rounds.
    pub cause: Cause,
}

/// Prices operations on one machine. [`Self::analyse`] comes first, and the other methods tell
/// more about the same operations.
pub struct Core {
    machine: Machine,
    forwarding: Forwarding,
    dataflow: Dataflow,
    demands: Vec<Demand>,
    /// Each operation's part in the limit.
    weights: Vec<u64>,
    /// The cycles of the chain that ends at each operation, within one round.
    chains: Vec<u32>,
    repeats: bool,
    bounds: Bounds,
    analysis: Analysis,
    loads: Loads,
}

impl Core {
    pub fn new(machine: &Machine) -> Self {
        Self {
            machine: machine.clone(),
            forwarding: Forwarding::default(),
            dataflow: Dataflow::default(),
            demands: Vec::new(),
            weights: Vec::new(),
            chains: Vec::new(),
            repeats: false,
            bounds: Bounds::default(),
            analysis: Analysis::default(),
            loads: Loads::default(),
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// With `repeats`, the operations are one round of a loop.
    pub fn analyse(&mut self, operations: &[Operation], repeats: bool) -> Analysis {
        let count = operations.len() as u64;
        let may_repeat = repeats || count > SHORT_BLOCK;
        self.forwarding.find(operations, may_repeat);
        self.dataflow.build(&self.machine, operations, &self.forwarding.found);
        let busy = self.add_demands(operations, repeats);
        self.dataflow.start();
        self.bounds = Bounds::new(&self.machine.core, operations, &busy, &self.dataflow, repeats);
        self.chains.clear();
        self.chains.extend((0..operations.len()).map(|it| self.dataflow.chain_to(it)));

        self.weights.clear();
        self.weights.resize(operations.len(), 0);
        let on_chain = |index: usize, cycles| self.weights[index] = u64::from(cycles);
        let carried = if may_repeat { self.dataflow.carried_chain(on_chain).into() } else { 0 };
        let doubt = if repeats { 0 } else { LONG_BLOCK.pow(2) };
        let carried = carried * count.pow(2) / (count.pow(2) + doubt);

        let unchained = self.bounds.time(repeats);
        (self.repeats, self.analysis) =
            (repeats, Analysis { total: unchained.max(carried), unchained, carried });
        self.weigh(operations);
        self.dataflow.trace_loads(operations, repeats);
        self.loads = Loads::of(operations, &self.dataflow, repeats);
        self.analysis
    }

    /// Whether the result of an operation in a round reaches the same operation in a later one.
    /// This ends what is known of the operations last analysed.
    pub fn feeds_itself(&mut self, operations: &[Operation], index: usize) -> bool {
        self.forwarding.find(operations, true);
        self.dataflow.build(&self.machine, operations, &self.forwarding.found);
        self.dataflow.dependants(index)[index]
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
        let (dependence, reach) =
            self.loads.of_access(&self.machine.core, operations, &self.dataflow, index);
        MemoryHint::new(dependence, reach, self.analysis.total / operations.len() as u64, key)
    }

    /// What a misprediction of a branch loses.
    pub fn penalty(&self, operations: &[Operation], branch: usize) -> u32 {
        let condition = match () {
            () if self.dataflow.loads_behind(branch) != 0 => Condition::Load,
            () if !self.repeats => Condition::Earlier,
            // The time that such a loop saves is taken off its first rounds instead.
            () if self.runs_ahead(branch) => Condition::Computed,
            () if self.dataflow.pace(branch) <= PER_CYCLE && self.chains[branch] <= COUNTING => {
                Condition::Counter
            }
            () => Condition::Computed,
        };
        pipeline::penalty(&self.machine.core, &operations[branch], condition, self.chains[branch])
    }

    /// For a round that ends in its only branch. `None` if it gains nothing by one.
    pub fn lead(&self, operations: &[Operation]) -> Option<Lead> {
        let (core, count) = (&self.machine.core, operations.len());
        self.runs_ahead(count - 1).then_some(())?;
        let on_chain = (0..count).max_by_key(|&it| self.weights[it])?;
        let waiting = self.dataflow.dependants(on_chain).into_iter().filter(|&it| it).count();
        let rounds = (core.scheduler as usize / 4 / waiting.max(1))
            .min(core.window as usize * 3 / 4 / count);
        let rounds = rounds.min(BranchSite::STEADY.into()) as u8;
        let cause = self.cause_of(operations, self.unchained_limit());
        (rounds > 1).then_some(Lead { rounds, on_chain, cause })
    }

    pub fn cause(&self, operations: &[Operation]) -> Cause {
        self.cause_of(operations, self.limit())
    }

    /// Of a round.
    pub fn stride(&self, operations: &[Operation]) -> Stride {
        Stride::of_round(operations, &self.dataflow)
    }

    fn runs_ahead(&self, branch: usize) -> bool {
        let Analysis { carried, unchained, .. } = self.analysis;
        self.repeats
            && u64::from(self.dataflow.pace(branch)) < carried
            && carried > unchained * 5 / 4
    }

    fn limit(&self) -> Limit {
        match self.analysis.carried > self.analysis.unchained {
            true if self.repeats => Limit::CarriedChain,
            true => Limit::LongChain,
            false => self.unchained_limit(),
        }
    }

    fn unchained_limit(&self) -> Limit {
        let Bounds { front_end, throughput, waiting, busiest, .. } = self.bounds;
        match front_end.max(throughput).max(waiting) {
            most if most == throughput => Limit::Resource(busiest),
            most if most == front_end => Limit::Resource(ISSUE),
            _ => Limit::LongChain,
        }
    }

    fn cause_of(&self, operations: &[Operation], limit: Limit) -> Cause {
        let Bounds { issue, front_end, throughput, .. } = self.bounds;
        let queuing = |resource: usize| {
            let demands = operations
                .iter()
                .zip(&self.demands)
                .map(move |(it, demand)| (it.class, demand[resource]));
            demands.filter_map(|(class, time)| Some((Cause::queuing_for(class?), u64::from(time))))
        };
        let microcode = || queuing(Unit::Microcode as usize);
        match limit {
            // Nothing else keeps it from more than a round a cycle.
            Limit::Resource(_)
                if self.repeats && front_end.max(throughput) < u64::from(PER_CYCLE) * 3 / 4 =>
            {
                Cause::Jumps
            }
            Limit::Resource(ISSUE) if issue * 2 < front_end => Cause::Jumps,
            Limit::Resource(ISSUE) if microcode().map(|it| it.1).sum::<u64>() * 2 > issue => {
                Cause::heaviest(microcode())
            }
            Limit::Resource(ISSUE) => Cause::Issue,
            Limit::Resource(LOADS) => Cause::Loads,
            Limit::Resource(STORES) => Cause::Stores,
            Limit::Resource(BLOCKED_LOADS) => Cause::FailedForwarding,
            Limit::Resource(INTEGER_UNITS) => Cause::IntegerUnits,
            Limit::Resource(VECTOR_UNITS) => Cause::VectorUnits,
            Limit::Resource(unit) => Cause::heaviest(queuing(unit)),
            Limit::CarriedChain | Limit::LongChain => self.cause_of_chain(operations),
        }
    }

    /// An operation's weight is its own latency, and the rest is that of its load.
    fn cause_of_chain(&self, operations: &[Operation]) -> Cause {
        let parts = |(index, operation): (usize, &Operation)| {
            let is_forwarded = self.forwarding.found.iter().any(|it| it.load == index);
            // An update in place is all a matter of memory.
            let class = operation
                .class
                .filter(|it| !is_forwarded || operation.store().is_none() || *it == Class::Atomic);
            let weight = self.weights[index];
            let own = weight.min(class.map_or(0, |class| self.machine.cost(class).latency.into()));
            let loading = if is_forwarded { Cause::MemoryChain } else { Cause::LoadChain };
            let loading = operation.load().map(|_| (loading, weight - own));
            loading.into_iter().chain(class.map(|class| (Cause::waiting_for(class), own)))
        };
        Cause::heaviest(operations.iter().enumerate().flat_map(parts))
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

    fn weigh(&mut self, operations: &[Operation]) {
        let limit = self.limit();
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
