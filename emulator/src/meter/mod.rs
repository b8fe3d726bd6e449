//! Keeps a run's counts and drives the models, whichever engine runs the guest.
//!
//! Most events are constants of a block, so only the block's executions are counted. The others
//! reach the meter one by one, in program order, each with the depth of the shadow stack at which
//! it happened.

mod calls;
mod code;
mod cores;
mod group_table;
mod ledger;
mod models;
mod snapshot;

use emul_cachesim::Event;
use emul_callgraph::{CallGraph, Limits, Mode, Strand};

pub(crate) use calls::{Position, Transfer};
use code::CodeTable;
use cores::Cores;
pub(crate) use cores::Exchange;
pub(crate) use group_table::Group;
use ledger::Ledger;
use models::Models;
pub(crate) use models::Occurrence;

use crate::processor::Work;
use crate::{BlockId, GuestAddr, InstructionId, Observation, Plan, ThreadId};

/// The clock that stamps cache lines runs this much faster than instructions: each can make two
/// accesses of two lines.
pub(crate) const TICKS_PER_INSTRUCTION: u64 = 4;
/// The most events that are constants of a block.
pub(crate) const MOST_FIXED_EVENTS: usize = 7;

/// Memory for the calling contexts that come first. The larger the program, the more it gets.
const CONTEXT_BYTES: usize = 6 << 20;
const CONTEXT_BYTES_PER_BLOCK: usize = 48;
const DEFAULT_DEPTH_LIMIT: u32 = 512;
/// Block counters have 32 bits; those past a quarter of that are emptied this often.
const SWEEP_INTERVAL: u64 = 1 << 31;

pub(crate) struct Meter {
    pub plan: Plan,
    pub code: CodeTable,
    pub graph: CallGraph,
    pub thread: ThreadMeter,
    pub models: Models,
    cores: Option<Box<Cores>>,
    /// Whether a data miss takes more than counting.
    observes_misses: bool,
    /// The current thread's, not yet told to the tool.
    pub observations: Vec<Observation>,
    /// Executed by all threads.
    pub instructions: u64,
    /// In ticks.
    pub clock: u64,
    pub instrumenting: bool,
    /// Those that are constants of a block come first, from Ir on.
    events: Vec<Event>,
    fixed_events: usize,
    /// Each event's place in `events`.
    columns: [Option<u8>; Event::COUNT],
    /// The same for each group's events; those not counted go to the spare total after the last.
    group_columns: [[u8; 3]; Group::ALL.len()],
    /// The threads other than the current one, by number.
    waiting: Vec<Option<ThreadMeter>>,
    ledger: Ledger,
    /// Executions by block, where there are no contexts.
    flat_executions: Vec<u64>,
    next_sweep: u64,
    /// Approximations not yet told to the tool.
    notes: Vec<String>,
}

pub(crate) struct ThreadMeter {
    pub id: ThreadId,
    /// Its totals hold Ir in ticks.
    pub strand: Strand,
    pub last_syscall: Option<InstructionId>,
    /// What it last had to get from another core.
    last_shared: GuestAddr,
    work: Work,
    ended: bool,
}

impl Meter {
    pub(crate) fn new(plan: Plan) -> Self {
        let (mut events, varying) = plan.events();
        let fixed_events = events.len();
        events.extend(varying);
        let mut columns = [None; Event::COUNT];
        for (column, &event) in events.iter().enumerate() {
            columns[event as usize] = Some(column as u8);
        }
        let column = |event: Event| columns[event as usize].unwrap_or(events.len() as u8);
        let group_columns = Group::ALL.map(|group| group.events().map(column));
        let depth = plan.calls.and_then(|calls| calls.depth_limit).unwrap_or(DEFAULT_DEPTH_LIMIT);
        let mut graph =
            CallGraph::new(events.len(), fixed_events, Limits { depth, bytes: CONTEXT_BYTES });
        Self {
            thread: ThreadMeter::new(ThreadId(1), &plan, &mut graph),
            models: Models::new(&plan),
            cores: Cores::new(&plan),
            observes_misses: plan.cores || plan.data_misses,
            observations: Vec::new(),
            instrumenting: plan.instrument_at_start,
            plan,
            code: CodeTable::default(),
            graph,
            instructions: 0,
            // Leaves room below the first stamp for undoing misses.
            clock: 1 << 32,
            events,
            fixed_events,
            columns,
            group_columns,
            waiting: Vec::new(),
            ledger: Ledger::default(),
            flat_executions: Vec::new(),
            next_sweep: SWEEP_INTERVAL,
            notes: Vec::new(),
        }
    }

    pub(crate) fn tracks_calls(&self) -> bool {
        self.instrumenting && self.plan.calls.is_some()
    }

    /// The events that are constants of a block, in the order of a strand's totals.
    pub(crate) fn fixed_events(&self) -> &[Event] {
        &self.events[..self.fixed_events]
    }

    /// Makes `id` the current thread, which starts it if it is new.
    pub(crate) fn switch_to(&mut self, id: ThreadId) {
        if self.thread.id == id && !self.thread.ended {
            return;
        }
        let next = self.waiting.get_mut(id.0 as usize).and_then(Option::take);
        let next = next.unwrap_or_else(|| ThreadMeter::new(id, &self.plan, &mut self.graph));
        let previous = std::mem::replace(&mut self.thread, next);
        if !previous.ended {
            let index = previous.id.0 as usize;
            if self.waiting.len() <= index {
                self.waiting.resize_with(index + 1, || None);
            }
            self.waiting[index] = Some(previous);
        }
    }

    pub(crate) fn end_thread(&mut self) {
        self.graph.close_all(&mut self.thread.strand);
        self.graph.settle(&mut self.thread.strand);
        self.thread.ended = true;
    }

    pub(crate) fn threads(&self) -> impl Iterator<Item = &ThreadMeter> {
        self.waiting.iter().flatten().chain([&self.thread]).filter(|thread| !thread.ended)
    }

    fn find_thread(&self, id: ThreadId) -> Option<&ThreadMeter> {
        if id == self.thread.id {
            Some(&self.thread)
        } else {
            self.waiting.get(id.0 as usize)?.as_ref()
        }
    }

    pub(crate) fn work(&self, id: ThreadId) -> Work {
        self.find_thread(id)
            .filter(|thread| !thread.ended)
            .map(|thread| thread.work)
            .unwrap_or_default()
    }

    pub(crate) fn is_collecting(&self, id: ThreadId) -> bool {
        self.find_thread(id).is_some_and(|thread| thread.strand.is_collecting())
    }

    /// The current thread has executed more instructions.
    pub(crate) fn advance(&mut self, instructions: u64) {
        self.instructions += instructions;
        self.clock += instructions * TICKS_PER_INSTRUCTION;
        self.thread.strand.totals()[0] += instructions * TICKS_PER_INSTRUCTION;
        self.thread.work.instructions += instructions;
        if self.plan.cycles.is_none() || !self.instrumenting {
            self.thread.work.cycles += instructions;
        }
    }

    /// Takes the running totals of the fixed events after Ir from an engine that keeps them.
    pub(crate) fn store_totals(&mut self, totals: &[u64; MOST_FIXED_EVENTS]) {
        let kept = self.thread.strand.totals();
        if let Some(column) = self.columns[Event::CyExec as usize].map(usize::from) {
            self.thread.work.cycles += totals[column] - kept[column];
        }
        for (kept, total) in kept.iter_mut().zip(totals).take(self.fixed_events).skip(1) {
            *kept = *total;
        }
    }

    /// Changes a block's executions in the current context, and the running totals other than
    /// Ir with them.
    pub(crate) fn add_executions(&mut self, block: BlockId, count: i64) {
        let context = self.graph.context(&self.thread.strand);
        *self.ledger.executions.entry((context, block)).or_default() += count;
        for column in 1..self.fixed_events {
            let event = self.events[column];
            let cost: u64 = self
                .code
                .instructions_of(block)
                .iter()
                .map(|instruction| instruction.fixed_cost(event))
                .sum();
            self.thread.add_to_total(column, event, cost.wrapping_mul(count as u64));
        }
    }

    /// An execution of `block` has stopped after `executed` instructions, though the engine may
    /// have `counted` the whole.
    pub(crate) fn cut_short(&mut self, block: BlockId, executed: u32, counted: bool) {
        if counted {
            self.add_executions(block, -1);
        }
        if executed > 0 {
            let prefix = self.code.prefix(block, executed);
            self.add_executions(prefix, 1);
        }
    }

    /// Executions that an engine counted without contexts.
    pub(crate) fn add_flat_executions(&mut self, block: BlockId, count: u64) {
        self.flat_executions.resize(self.code.blocks.len(), 0);
        self.flat_executions[block.0 as usize] += count;
    }

    /// Charges an event that happens now. One that is not being counted is ignored.
    pub(crate) fn charge(&mut self, instruction: InstructionId, event: Event, amount: u64) {
        if let Some(column) = self.columns[event as usize].filter(|_| amount != 0) {
            let context = self.now(instruction).context;
            self.thread.add_to_total(column.into(), event, amount);
            self.ledger.add(context, instruction, event, amount);
        }
    }

    /// An execution of an instruction that has just happened.
    pub(crate) fn now(&mut self, instruction: InstructionId) -> Occurrence {
        let strand = &mut self.thread.strand;
        self.graph.prepare_current_charge(strand);
        Occurrence {
            instruction,
            context: self.graph.context(strand),
            depth: strand.depth() as u32,
            time: self.instructions,
        }
    }

    pub(crate) fn jumped(&mut self, at: Occurrence, to: GuestAddr, times: u64) {
        self.ledger.add_jump(at.context, at.instruction, to, times);
    }

    /// Upkeep between slices.
    pub(crate) fn end_slice(&mut self) {
        if !self.tracks_calls() {
            return;
        }
        let allowance = self.code.blocks.len() * CONTEXT_BYTES_PER_BLOCK;
        self.graph.set_memory(CONTEXT_BYTES + allowance, self.ledger.bytes());
        self.graph.sample(&mut self.thread.strand);
    }

    /// Must be called at least once a slice.
    pub(crate) fn prevent_overflow(&mut self) {
        if self.instructions >= self.next_sweep {
            self.next_sweep = self.instructions + SWEEP_INTERVAL;
            self.graph.take_block_counts(1 << 30, |context, block, count| {
                *self.ledger.executions.entry((context, BlockId(block))).or_default() +=
                    count as i64;
            });
        }
    }

    pub(crate) fn note(&mut self, text: String) {
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        std::mem::take(&mut self.notes)
    }

    #[inline(always)]
    pub(crate) fn charge_group(&mut self, at: Occurrence, group: Group, amounts: [u32; 3]) {
        self.ledger.add_group(at.context, at.instruction, group, amounts);
        self.thread.work.cycles += u64::from(amounts[2]);
        if self.plan.calls.is_some() {
            self.graph.prepare_charge(&mut self.thread.strand, at.depth as usize);
            let totals = self.thread.strand.totals();
            for (column, amount) in self.group_columns[group as usize].into_iter().zip(amounts) {
                totals[usize::from(column)] += u64::from(amount);
            }
        }
    }
}

impl ThreadMeter {
    fn new(id: ThreadId, plan: &Plan, graph: &mut CallGraph) -> Self {
        let separate = plan.calls.is_some_and(|calls| calls.separate_threads);
        let collecting = plan.collect_at_start || plan.calls.is_none();
        let strand = graph.new_strand(Mode { collecting, thread: separate.then_some(id.0) });
        Self {
            id,
            strand,
            last_syscall: None,
            last_shared: GuestAddr(0),
            work: Work::default(),
            ended: false,
        }
    }

    /// Wraps, so that an amount can be taken back.
    fn add_to_total(&mut self, column: usize, event: Event, amount: u64) {
        let total = &mut self.strand.totals()[column];
        *total = total.wrapping_add(amount);
        if event == Event::CyExec {
            self.work.cycles = self.work.cycles.wrapping_add(amount);
        }
    }
}
