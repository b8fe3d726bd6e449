//! Keeps a run's counts and drives the models, whichever engine runs the guest.
//!
//! Most events are constants of a block, so only the block's executions are counted. The others
//! (misses, mispredictions) reach the meter in program order, one by one or through a [`Log`].
//!
//! | Part | Owns |
//! |---|---|
//! | [`Blocks`] | The guest code that has been seen, and its fixed costs. |
//! | [`Calls`] | The call graph and every thread's shadow stack: inclusive costs. |
//! | [`SimulatedMachine`] | Caches, predictors and cores. It says what an event costs. |
//! | [`Ledger`] | Self costs, by context and instruction. |
//!
//! The parts never change each other. [`Meter`] asks the machine for a cost, and charges it to the
//! ledger, the calls and the thread. All state is in the meter, so a process can have several.

mod allocations;
mod answers;
mod blocks;
mod branches;
mod calls;
mod clock;
mod columns;
mod dealing;
mod events;
mod exclusion;
mod ledger;
mod locks;
mod log;
mod machine;
mod reasons;
mod record;
mod sampling;
mod sharing;
mod snapshot;
#[cfg(test)]
mod tests;
mod threads;
mod timing;

use emul_cachesim::{Event, Instructions, PER_CYCLE, Ticks};

pub(crate) use self::allocations::Operand;
use self::answers::Answers;
pub(crate) use self::answers::{Answer, AnswerTable, Word};
pub(crate) use self::blocks::Blocks;
pub(crate) use self::branches::Branch;
pub(crate) use self::calls::{Calls, Owed, Position, Transfer};
pub(crate) use self::clock::Clock;
use self::columns::Columns;
pub(crate) use self::columns::MOST_FIXED_EVENTS;
pub(crate) use self::events::Occurrence;
use self::exclusion::Exclusions;
use self::ledger::Ledger;
use self::locks::LockDetector;
pub(crate) use self::log::{Log, Sharing};
pub(crate) use self::machine::SimulatedMachine;
use self::reasons::SampledMisses;
pub(crate) use self::record::{Description, Probe, ProbeKind, Record, STACK_WORD};
use self::sampling::Sampling;
use self::threads::{PerThread, Thread};
use self::timing::TimedCalls;
pub(crate) use self::timing::{FIXED_TIME, Repeats, TimingStep};
use crate::execution::Work;
use crate::linux::GuestMemory;
use crate::{
    BlockId, CodeEvent, CodeOracle, GuestAddr, InstructionId, Note, Observation, Plan, ThreadId,
};

/// Block counters have 32 bits; those past a quarter of that are emptied this often.
const SWEEP_INTERVAL: Instructions = Instructions(1 << 31);

pub(crate) struct Meter {
    plan: Plan,
    columns: Columns,
    blocks: Blocks,
    calls: Calls,
    machine: SimulatedMachine,
    ledger: Ledger,
    sampled_misses: SampledMisses,
    sampling: Option<Box<Sampling>>,
    clock: Clock,
    threads: PerThread<Thread>,
    locks: LockDetector,
    exclusions: Exclusions,
    timed: TimedCalls,
    answers: Answers,
    is_instrumenting: bool,
    next_sweep: Instructions,
    /// The current thread's, not yet told to the tool.
    observations: Vec<Observation>,
    /// Approximations not yet told to the tool.
    notes: Vec<Note>,
}

impl Meter {
    pub(crate) fn new(plan: Plan) -> Self {
        let columns = Columns::new(&plan);
        Self {
            blocks: Blocks::default(),
            calls: Calls::new(&plan, &columns),
            machine: SimulatedMachine::new(&plan),
            ledger: Ledger::default(),
            sampled_misses: SampledMisses::default(),
            sampling: plan.sample_period.map(Sampling::new).map(Box::new),
            clock: Clock::new(),
            threads: PerThread::new(Thread::default()),
            locks: LockDetector::default(),
            exclusions: Exclusions::default(),
            timed: TimedCalls::default(),
            answers: Answers::default(),
            is_instrumenting: plan.instrument_at_start,
            next_sweep: SWEEP_INTERVAL,
            observations: Vec::new(),
            notes: Vec::new(),
            columns,
            plan,
        }
    }

    /// One for further threads of the same process. It has none yet.
    pub(crate) fn sibling(&self) -> Self {
        let mut sibling = Self::new(self.plan.clone());
        sibling.is_instrumenting = self.is_instrumenting;
        sibling.end_thread();
        sibling
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.plan
    }

    pub(crate) fn blocks(&self) -> &Blocks {
        &self.blocks
    }

    pub(crate) fn blocks_mut(&mut self) -> &mut Blocks {
        &mut self.blocks
    }

    pub(crate) fn calls(&self) -> &Calls {
        &self.calls
    }

    pub(crate) fn calls_mut(&mut self) -> &mut Calls {
        &mut self.calls
    }

    pub(crate) fn machine(&self) -> &SimulatedMachine {
        &self.machine
    }

    pub(crate) fn machine_mut(&mut self) -> &mut SimulatedMachine {
        &mut self.machine
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    /// The events that are constants of a block, in the order of the running totals.
    pub(crate) fn fixed_events(&self) -> &[Event] {
        self.columns.fixed()
    }

    pub(crate) fn is_instrumenting(&self) -> bool {
        self.is_instrumenting
    }

    /// Stopping closes all frames.
    pub(crate) fn set_instrumenting(&mut self, on: bool) {
        self.is_instrumenting = on;
        if !on {
            self.calls.close_frames_of_all_threads();
        }
    }

    pub(crate) fn tracks_calls(&self) -> bool {
        self.is_instrumenting && self.plan.calls.is_some()
    }

    /// Makes `id` the current thread, which starts it if it is new.
    pub(crate) fn switch_to(&mut self, id: ThreadId) {
        if id != self.thread() {
            self.withdraw_answers();
        }
        self.threads.switch_to(id, Thread::default);
        self.calls.switch_to(id);
    }

    pub(crate) fn end_thread(&mut self) {
        self.end_exclusion();
        self.threads.end_current();
        self.calls.end_thread();
    }

    pub(crate) fn thread(&self) -> ThreadId {
        self.threads.current_id()
    }

    pub(crate) fn work(&self, id: ThreadId) -> Work {
        self.threads.live(id).map_or_else(Work::default, |thread| Work {
            instructions: thread.instructions.0,
            cycles: thread.cycles().0,
        })
    }

    /// See [`crate::Guest::time`].
    pub(crate) fn time(&self) -> u64 {
        self.threads.current().time
    }

    /// The current thread makes a system call from this instruction.
    pub(crate) fn enter_syscall(&mut self, instruction: InstructionId) {
        self.threads.current_mut().last_syscall = Some(instruction);
    }

    pub(crate) fn charge_last_syscall(&mut self, event: Event, amount: u64) {
        let last_syscall = self.threads.current().last_syscall;
        if let Some(instruction) = last_syscall.filter(|_| self.is_instrumenting) {
            self.charge(instruction, event, amount);
        }
    }

    /// The current thread has executed more instructions.
    #[inline]
    pub(crate) fn advance(&mut self, instructions: Instructions) {
        self.clock.advance(instructions);
        self.calls.advance(instructions.ticks());
        if let Some(samples) = self.machine.miss_samples() {
            self.sampled_misses.take_in(samples, self.calls.mode(self.calls.context()).collecting);
        }
        let thread = self.threads.current_mut();
        thread.instructions += instructions;
        if self.plan.cycles.is_none() || !self.is_instrumenting {
            thread.time += instructions.0 * u64::from(PER_CYCLE);
        }
        if let Some(sampling) = self.sampling.as_mut().filter(|_| self.is_instrumenting) {
            let are_collected = self.calls.is_collecting(self.threads.current_id());
            self.threads.current_mut().time += sampling.advance(instructions, are_collected);
        }
    }

    /// Moves the clock past stamps that an engine used for instructions that then did not run.
    pub(crate) fn skip_stamps(&mut self, ticks: Ticks) {
        self.clock.skip(ticks);
    }

    /// Takes the running totals of the fixed events after Ir from an engine that keeps them.
    #[inline]
    pub(crate) fn store_totals(&mut self, totals: &[u64; MOST_FIXED_EVENTS]) {
        for event in FIXED_TIME {
            if let Some(column) = self.columns.of(event) {
                self.threads.current_mut().spend(event, totals[column] - self.calls.total(column));
            }
        }
        self.calls.set_fixed_totals(totals);
    }

    /// Changes a block's executions in the current context, and the running totals other than
    /// Ir with them.
    pub(crate) fn add_executions(&mut self, block: BlockId, count: i64) {
        self.ledger.add_executions(self.calls.context(), block, count);
        for (column, &event) in self.columns.fixed().iter().enumerate().skip(1) {
            // This wraps, so that a negative count takes the cost back.
            let amount = self.blocks.fixed_cost(block, event).wrapping_mul(count as u64);
            self.calls.add_to_total(column, amount);
            self.threads.current_mut().spend(event, amount);
        }
    }

    /// An execution of `block` has stopped after `executed` instructions, though the engine may
    /// have `counted` the whole.
    pub(crate) fn cut_short(&mut self, block: BlockId, executed: u32, counted: bool) {
        if counted {
            self.add_executions(block, -1);
        }
        if executed > 0 {
            let prefix = self.blocks.prefix(block, executed);
            self.add_executions(prefix, 1);
        }
    }

    /// Executions that an engine counted without contexts.
    #[inline]
    pub(crate) fn add_flat_executions(&mut self, block: BlockId, count: u64) {
        self.ledger.add_flat_executions(block, count);
    }

    /// Follows a transfer to `to`, and gives the hooked function that it entered, if any.
    pub(crate) fn follow(
        &mut self,
        transfer: Transfer,
        to: Position,
        tool: &mut dyn CodeOracle,
        memory: &dyn GuestMemory,
    ) -> Option<CodeEvent> {
        self.calls.follow(transfer, to, tool, &to.stack(&self.blocks, memory))
    }

    /// Gives a thread with no frames one for the function that it is in.
    pub(crate) fn ensure_frame(&mut self, at: Position, tool: &mut dyn CodeOracle) {
        let is_start = self.clock.instructions() == Instructions(0) && self.thread() == ThreadId(1);
        self.calls.ensure_frame(at, is_start, tool);
    }

    pub(crate) fn leave_handler(&mut self, at: Position, memory: &dyn GuestMemory) {
        self.calls.leave_handler(at, &at.stack(&self.blocks, memory));
    }

    /// The time by which an engine is to stop, so that the stack can be sampled.
    pub(crate) fn next_sample(&mut self) -> Option<Instructions> {
        let rest = self.calls.until_sample().filter(|_| self.is_instrumenting)?;
        Some(self.clock.instructions() + rest.instructions() + Instructions(1))
    }

    /// Samples the stack if that is due. The thread has stopped at `pc`, within its top frame.
    pub(crate) fn sample_at(&mut self, pc: GuestAddr) {
        self.calls.sample(|| pc);
    }

    /// Samples the stack if that is due, before a transfer that has been made changes it.
    #[inline]
    pub(crate) fn sample_before(&mut self, transfer: Transfer) {
        self.calls.sample(|| self.blocks.instruction(InstructionId(transfer.site().0)).address);
    }

    /// Must be called at least once a slice.
    pub(crate) fn prevent_overflow(&mut self) {
        if self.clock.instructions() >= self.next_sweep {
            self.next_sweep = self.clock.instructions() + SWEEP_INTERVAL;
            self.calls.take_block_counts(1 << 30, |context, block, count| {
                self.ledger.add_executions(context, block, count as i64);
            });
        }
    }

    /// Exchanges an empty buffer for what the current thread has been seen to do since the last time.
    pub(crate) fn swap_observations(&mut self, buffer: &mut Vec<Observation>) {
        std::mem::swap(&mut self.observations, buffer);
        self.exclusions.apply(self.threads.current_id(), buffer);
    }

    pub(crate) fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    pub(crate) fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes)
    }
}
