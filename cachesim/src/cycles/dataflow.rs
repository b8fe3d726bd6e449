//! Which operations wait for which, in a series of operations taken to repeat.
//!
//! Values pass through registers, and through memory where `forwarding` can tell that they do.

use super::forwarding::Forward;
use super::{Class, Machine, MemoryOperand, Operation, PER_CYCLE, Registers};

/// Rounds simulated before a chain's growth is measured, and while it is.
const SETTLING_ROUNDS: u32 = 2;
const MEASURED_ROUNDS: u32 = 2;

#[derive(Clone, Copy)]
struct Edge {
    producer: usize,
    consumer: usize,
    /// From the producer's result to the consumer's.
    latency: u32,
    /// The value is part of the consumer's address.
    is_address: bool,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// When its result is ready, given unlimited units.
    finish: u32,
    settled_finish: u32,
    /// Of its class.
    latency: u32,
    /// The edge that it waited for longest.
    critical_edge: Option<usize>,
    /// The loads that its result, and its address, derive from: bit `n` for the `n`th load.
    loads_behind: u64,
    loads_behind_address: u64,
    own_load: u64,
}

/// Kept between uses for its allocations.
#[derive(Default)]
pub(super) struct Dataflow {
    /// Ordered by consumer. One whose producer is not earlier is carried from the round before.
    edges: Vec<Edge>,
    nodes: Vec<Node>,
}

impl Dataflow {
    pub(super) fn build(
        &mut self,
        machine: &Machine,
        operations: &[Operation],
        forwards: &[Forward],
    ) {
        let mut forwards = forwards.iter().peekable();
        self.edges.clear();
        self.nodes.clear();
        let mut writers = [None::<u16>; Registers::COUNT];
        for (index, operation) in operations.iter().enumerate() {
            operation.outputs.numbers().for_each(|number| writers[number] = Some(index as u16));
        }
        for (consumer, operation) in operations.iter().enumerate() {
            let latency = operation.class.map_or(0, |class| machine.cost(class).latency);
            let mut finish = latency;
            for number in operation.inputs.numbers() {
                let Some(producer) = writers[number].map(usize::from) else { continue };
                let latency =
                    latency_from(machine, &operations[producer], number, operation, latency);
                self.edges.push(Edge { producer, consumer, latency, is_address: false });
            }
            if let Some(load) = operation.load() {
                finish += load_latency(machine, operation, load);
                let producers = load.registers.numbers().filter_map(|number| writers[number]);
                let edge = |it: u16| Edge {
                    producer: it.into(),
                    consumer,
                    latency: finish,
                    is_address: true,
                };
                self.edges.extend(producers.map(edge));
                if let Some(forward) = forwards.next_if(|it| it.load == consumer) {
                    let wait = latency + forwarding_latency(machine, operations, forward, load);
                    finish = wait.div_ceil(forward.places.into());
                    let producer = forward.store;
                    self.edges.push(Edge {
                        producer,
                        consumer,
                        latency: finish,
                        is_address: false,
                    });
                }
            }
            operation.outputs.numbers().for_each(|number| writers[number] = Some(consumer as u16));
            self.nodes.push(Node { finish, latency, ..Node::default() });
        }
    }

    /// Runs one round by itself. Call it first.
    pub(super) fn start(&mut self) {
        self.run_round(|edge| edge.producer < edge.consumer);
    }

    /// The cycles that an operation waits for its inputs. Call it after [`Self::start`].
    pub(super) fn wait(&self, operation: usize) -> u32 {
        let Node { finish, latency, .. } = self.nodes[operation];
        finish.saturating_sub(latency)
    }

    /// The cycles of the chain that ends at an operation. Call it after [`Self::start`].
    pub(super) fn chain_to(&self, operation: usize) -> u32 {
        self.nodes[operation].finish
    }

    /// How much later an operation's result is ready with each round, in hundredths of a cycle.
    /// Call it after [`Self::carried_chain`].
    pub(super) fn pace(&self, operation: usize) -> u32 {
        let Node { finish, settled_finish, .. } = self.nodes[operation];
        (finish - settled_finish) * PER_CYCLE / MEASURED_ROUNDS
    }

    fn run_round(&mut self, counts: impl Fn(&Edge) -> bool) {
        // An operation that feeds itself must see its result of the round before.
        let mut before = (usize::MAX, 0);
        for (index, edge) in self.edges.iter().enumerate().filter(|(_, edge)| counts(edge)) {
            if before.0 != edge.consumer {
                before = (edge.consumer, self.nodes[edge.consumer].finish);
            }
            let feeds_itself = edge.producer == edge.consumer;
            let ready = if feeds_itself { before.1 } else { self.nodes[edge.producer].finish };
            let consumer = &mut self.nodes[edge.consumer];
            if ready + edge.latency > consumer.finish {
                (consumer.finish, consumer.critical_edge) = (ready + edge.latency, Some(index));
            }
        }
    }

    /// The hundredths of a cycle that each round must wait for the one before. Calls `on_chain` with each
    /// operation of the chain responsible, and the cycles that it adds.
    pub(super) fn carried_chain(&mut self, mut on_chain: impl FnMut(usize, u32)) -> u32 {
        (0..SETTLING_ROUNDS).for_each(|_| self.run_round(|_| true));
        self.nodes.iter_mut().for_each(|node| node.settled_finish = node.finish);
        (0..MEASURED_ROUNDS).for_each(|_| self.run_round(|_| true));
        let growth = |index: &usize| self.pace(*index);
        let Some(fastest_growing) = (0..self.nodes.len()).max_by_key(growth) else { return 0 };
        let waited_for = |node: usize| self.nodes[node].critical_edge.map(|edge| self.edges[edge]);
        let backwards =
            |from| std::iter::successors(waited_for(from), |it| waited_for(it.producer));
        // As many steps back as there are nodes must end inside the cycle, if there is one.
        let Some(inside) = backwards(fastest_growing).nth(self.nodes.len()) else { return 0 };
        let (mut cycles, mut rounds) = (0, 0);
        for edge in backwards(inside.consumer) {
            on_chain(edge.consumer, edge.latency);
            cycles += edge.latency;
            rounds += u32::from(edge.producer >= edge.consumer);
            if edge.producer == inside.consumer {
                break;
            }
        }
        cycles * PER_CYCLE / rounds.max(1)
    }

    /// Works out which loads each address derives from. Call it before the questions below.
    pub(super) fn trace_loads(&mut self, operations: &[Operation], repeats: bool) {
        let loads = self.nodes.iter_mut().zip(operations).filter(|(_, it)| it.load().is_some());
        for ((node, _), bit) in loads.zip(0..u64::BITS) {
            (node.own_load, node.loads_behind) = (1 << bit, 1 << bit);
        }
        for _ in 0..if repeats { 1 + SETTLING_ROUNDS } else { 1 } {
            for edge in self.edges.iter().filter(|edge| repeats || edge.producer < edge.consumer) {
                let loads = self.nodes[edge.producer].loads_behind;
                let consumer = &mut self.nodes[edge.consumer];
                consumer.loads_behind |= loads;
                consumer.loads_behind_address |= if edge.is_address { loads } else { 0 };
            }
        }
    }

    /// Its bit among the loads, if it is one.
    pub(super) fn own_load(&self, operation: usize) -> u64 {
        self.nodes[operation].own_load
    }

    pub(super) fn loads_behind_address(&self, operation: usize) -> u64 {
        self.nodes[operation].loads_behind_address
    }

    /// The loads whose address derives from what they loaded a round earlier.
    pub(super) fn chasing_loads(&self) -> u64 {
        self.nodes.iter().fold(0, |all, node| all | node.own_load & node.loads_behind_address)
    }

    /// The loads that an operation's result derives from.
    pub(super) fn loads_behind(&self, operation: usize) -> u64 {
        self.nodes[operation].loads_behind
    }

    /// Marks the operations that derive from this one's result, in its round and in the next two.
    pub(super) fn dependants(&self, operation: usize) -> Vec<bool> {
        let mut depends = vec![false; self.nodes.len()];
        for edge in (0..=SETTLING_ROUNDS).flat_map(|_| &self.edges) {
            depends[edge.consumer] |= edge.producer == operation || depends[edge.producer];
        }
        depends
    }
}

/// From the result of `producer`, in the register `number`, to that of `consumer`.
fn latency_from(
    machine: &Machine,
    producer: &Operation,
    number: usize,
    consumer: &Operation,
    usual: u32,
) -> u32 {
    let core = &machine.core;
    match consumer.class {
        Some(Class::FloatAdd) if producer.class == consumer.class => {
            usual.saturating_sub(core.float_add_bypass)
        }
        // One that only sets a register from the flags has fewer inputs.
        Some(Class::Select) if number >= Registers::FIRST_FLAG => {
            let flags = consumer.inputs.among(Registers::FLAGS).count();
            let moves = consumer.inputs.count() > flags + 1 || consumer.load().is_some();
            usual + if flags > 1 && moves { core.two_flags } else { 0 }
        }
        // The rest of the register is only merged in at the end.
        Some(Class::ToVector | Class::IntToFloat) if producer.vector_bits > 0 => {
            machine.cost(Class::Shuffle).latency
        }
        _ => usual,
    }
}

fn load_latency(machine: &Machine, operation: &Operation, load: &MemoryOperand) -> u32 {
    let core = &machine.core;
    let usual =
        if operation.vector_bits > 0 { core.vector_load_latency } else { core.load_latency };
    usual + if load.is_complex { core.complex_address } else { 0 }
}

/// Of a load from a store that is still in flight.
fn forwarding_latency(
    machine: &Machine,
    operations: &[Operation],
    forward: &Forward,
    load: &MemoryOperand,
) -> u32 {
    let (core, operation) = (&machine.core, &operations[forward.load]);
    match () {
        () if forward.fails => core.failed_forward,
        () if operation.vector_bits > 0 => core.vector_store_forward,
        // Neither is renamed like a register.
        () if load.bytes < 4 || forward.places > 1 => core.narrow_store_forward,
        () if look_alike(&operations[forward.store], operation) => core.store_forward,
        () => core.store_forward.max(core.load_latency),
    }
}

/// A core can forward faster than it can load only if it sees the match before it has the
/// addresses: they are written alike, or one is a push or a pop.
fn look_alike(store: &Operation, load: &Operation) -> bool {
    let address = |operation: &Operation| operation.memory.and_then(|memory| memory.address);
    address(store) == address(load) || store.sets.is_some() || load.sets.is_some()
}
