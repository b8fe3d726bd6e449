//! Joins an engine, the meter and a tool into the executor that the Linux layer drives.

use std::convert::Infallible;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use emul_cachesim::{Event, Instructions};
use emul_callgraph::{FunctionId, Site};

use crate::engine::{Budget, Engine, Outcome, RunContext};
use crate::execution::{Slice, SliceReport, Stop, Work};
use crate::inlined::InlinedCopies;
use crate::linux::{self, AddressSpace, Executor};
use crate::meter::{Meter, Position, Transfer};
use crate::native::NativeEngine;
use crate::registers::Registers;
use crate::{
    Activity, CodeEvent, Counts, ExecPlan, Guest, GuestAddr, GuestControl, InstructionId, Launch,
    LaunchError, Observation, Place, Plan, ProcessEvent, ThreadId, Tool, ToolEvent,
};

/// Tools hear of progress after about this many instructions.
const PROGRESS_INTERVAL: Instructions = Instructions(100_000);

/// Runs a program in place of this process, which ends as the program does. Returns only if the
/// program cannot be started.
pub fn run(launch: Launch, plan: Plan, tool: &mut dyn Tool) -> Result<Infallible, LaunchError> {
    let loaded = linux::load(launch)?;
    let (engine, meter) = start_engine(&loaded, plan).map_err(LaunchError::Setup)?;
    let mut session = Session {
        engine,
        copies: InlinedCopies::default(),
        meter,
        tool,
        observations: Vec::new(),
        timed_calls: Vec::new(),
        next_progress: PROGRESS_INTERVAL,
        last_on_core: ThreadId(1),
    };
    loaded.run(&mut session, crate::native::intercept_fault)
}

fn start_engine(loaded: &linux::Loaded, plan: Plan) -> Result<(Box<dyn Engine>, Meter), String> {
    #[cfg(feature = "unicorn")]
    if let Some(architecture) = loaded.architecture_for_unicorn() {
        // The inline caches are for generated code, and only cores cannot do without them.
        let plan = plan.without(crate::Optimisation::InlineCaches).map_err(
            |_| "--cores and --timeline need the native engine, and so an x86-64 program",
        )?;
        let meter = Meter::new(plan.unsampled());
        return Ok((Box::new(crate::unicorn::UnicornEngine::new(architecture, &meter)?), meter));
    }
    let meter = Meter::new(plan);
    Ok((Box::new(NativeEngine::new(loaded.engine_setup(), &meter)?), meter))
}

struct Session<'t> {
    engine: Box<dyn Engine>,
    meter: Meter,
    copies: InlinedCopies,
    tool: &'t mut dyn Tool,
    /// Empty buffers, to swap for the meter's.
    observations: Vec<Observation>,
    timed_calls: Vec<crate::TimedCall>,
    next_progress: Instructions,
    /// The thread that the current core's models last ran.
    last_on_core: ThreadId,
}

impl Executor for Session<'_> {
    fn run(
        &mut self,
        slice: Slice,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> (Stop, SliceReport) {
        self.meter.switch_to(slice.thread);
        self.meter.prevent_overflow();
        let length = Instructions(slice.instructions);
        if let Some(placement) = slice.placement {
            self.meter.begin_on_core(placement, length);
        }
        let until = self.meter.clock().instructions() + length;
        let stop = self.run_until(
            Budget { until, stop_at_pause: slice.others_runnable },
            registers,
            memory,
        );
        let mut report = SliceReport::default();
        if slice.placement.is_some() {
            (self.last_on_core, report) = (slice.thread, self.meter.end_on_core());
        }
        self.hand_over_observations(registers, memory);
        for note in self.meter.take_notes() {
            self.tell(ToolEvent::Process(ProcessEvent::Note(&note)), registers, memory);
        }
        if self.meter.clock().instructions() >= self.next_progress {
            self.next_progress = self.meter.clock().instructions() + PROGRESS_INTERVAL;
            self.tell(ToolEvent::Progress, registers, memory);
        }
        (stop, report)
    }

    fn work(&self, thread: ThreadId) -> Work {
        self.meter.work(thread)
    }

    fn spent(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        span: [u64; 2],
        activity: Activity,
    ) {
        self.meter.switch_to(thread);
        self.meter.spent(span, activity, registers.program_counter(), self.last_on_core == thread);
        self.hand_over_observations(registers, memory);
    }

    fn code_changed(&mut self, range: Range<GuestAddr>) {
        self.engine.code_changed(range, &mut self.meter);
    }

    fn notify(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        event: ProcessEvent<'_>,
    ) {
        self.meter.switch_to(thread);
        let mut entered = None;
        match event {
            ProcessEvent::SignalDelivered { interrupted_stack } if self.meter.tracks_calls() => {
                let stack = interrupted_stack - registers.return_slot_offset();
                entered = self.meter.calls_mut().enter_handler(
                    stack.0,
                    position(registers),
                    &mut *self.tool,
                );
                self.copies.interrupted(&self.meter);
            }
            ProcessEvent::SignalReturned if self.meter.tracks_calls() => {
                self.meter.leave_handler(position(registers), memory);
            }
            ProcessEvent::ThreadEnded => self.meter.calls_mut().close_frames(),
            ProcessEvent::Forked => {
                self.meter.end_other_threads();
                self.copies.retain(|id| id == thread);
            }
            ProcessEvent::Ending(_) | ProcessEvent::Replacing { .. } => {
                self.meter.finish_line_use()
            }
            _ => {}
        }
        if matches!(event, ProcessEvent::Ending(_)) {
            self.engine.release(&mut self.meter);
        }
        self.report_hooks(None, registers, memory);
        self.tell(ToolEvent::Process(event), registers, memory);
        self.report_hooks(entered, registers, memory);
        if matches!(event, ProcessEvent::ThreadEnded) {
            self.meter.end_thread();
            self.copies.retain(|id| id != thread);
        }
    }

    fn plan_exec(&mut self, program: &Path, arguments: &[OsString], can_follow: bool) -> ExecPlan {
        self.tool.plan_exec(program, arguments, can_follow)
    }
}

impl Session<'_> {
    fn run_until(
        &mut self,
        budget: Budget,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> Stop {
        loop {
            if self.meter.tracks_calls() {
                self.meter.ensure_frame(position(registers), &mut *self.tool);
            }
            if self.meter.plan().watches_inlined_copies() {
                let pc = registers.program_counter();
                if let Some(event) = self.copies.update(pc, &mut self.meter, &mut *self.tool) {
                    self.tell(ToolEvent::Code(event), registers, memory);
                }
            }
            if self.meter.stretch_ends() == Some(self.meter.clock().instructions()) {
                self.engine.flush_counts(&mut self.meter);
                self.meter.next_stretch();
            }
            let stops = [self.meter.next_sample(), self.meter.stretch_ends()];
            let until = stops.into_iter().flatten().fold(budget.until, Ord::min);
            let mut context = RunContext { meter: &mut self.meter, tool: &mut *self.tool, memory };
            let outcome = self.engine.run(registers, Budget { until, ..budget }, &mut context);
            match outcome {
                Outcome::Transfer(transfer) => self.meter.sample_before(transfer),
                _ => self.meter.sample_at(registers.program_counter()),
            }
            let entered = match outcome {
                Outcome::Stop(Stop::SliceOver) => None,
                Outcome::Stop(stop) => return stop,
                Outcome::Transfer(transfer) => {
                    self.meter.follow(transfer, position(registers), &mut *self.tool, memory)
                }
                #[cfg(feature = "unicorn")]
                Outcome::Hooked(entered) => entered,
                Outcome::ClientRequest => {
                    self.answer_request(registers, memory);
                    continue;
                }
            };
            if let Some(value) = self.report_hooks(entered, registers, memory) {
                self.return_at_once(value, registers, memory);
            }
            if self.meter.clock().instructions() >= budget.until {
                return Stop::SliceOver;
            }
        }
    }

    fn answer_request(&mut self, registers: &mut Registers, memory: &AddressSpace) {
        let mut bytes = [[0; 8]; 6];
        if memory.read(registers.client_request(), bytes.as_flattened_mut()).is_ok() {
            let words = bytes.map(u64::from_le_bytes);
            if let Some(answer) = self.tell(ToolEvent::ClientRequest(words), registers, memory) {
                registers.answer_client_request(answer);
            }
            self.report_hooks(None, registers, memory);
        }
    }

    fn return_at_once(&mut self, value: u64, registers: &mut Registers, memory: &AddressSpace) {
        let return_slot = position(registers).stack_pointer;
        if registers.return_from_entry(value, memory) {
            let transfer = Transfer::Return { site: Site::NONE, return_slot };
            self.meter.follow(transfer, position(registers), &mut *self.tool, memory);
            self.report_hooks(None, registers, memory);
        }
    }

    /// Tells the tool of the hooked frames that have closed, and then of one that has opened.
    /// Gives the value that the tool wants that one to return without running.
    fn report_hooks(
        &mut self,
        entered: Option<CodeEvent>,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> Option<u64> {
        for left in self.meter.calls_mut().take_left() {
            let event = CodeEvent::Left {
                function: left.function,
                outermost: left.outermost,
                returned: left.returned,
            };
            self.tell(ToolEvent::Code(event), registers, memory);
        }
        self.tell(ToolEvent::Code(entered?), registers, memory)
    }

    /// Gives the tool's answer.
    fn tell(
        &mut self,
        event: ToolEvent<'_>,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> Option<u64> {
        self.hand_over_observations(registers, memory);
        self.dispatch(event, registers, memory)
    }

    fn hand_over_observations(&mut self, registers: &Registers, memory: &AddressSpace) {
        let mut observations = std::mem::take(&mut self.observations);
        self.meter.swap_observations(&mut observations);
        if !observations.is_empty() {
            self.dispatch(ToolEvent::Observed(&observations), registers, memory);
            observations.clear();
        }
        self.observations = observations;
        let mut calls = std::mem::take(&mut self.timed_calls);
        self.meter.swap_timed_calls(&mut calls);
        if !calls.is_empty() {
            self.dispatch(ToolEvent::Timed(&calls), registers, memory);
            calls.clear();
        }
        self.timed_calls = calls;
    }

    fn dispatch(
        &mut self,
        event: ToolEvent<'_>,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> Option<u64> {
        let just_entered = matches!(event, ToolEvent::Code(CodeEvent::Entered { .. }));
        let (engine, meter) = (&mut *self.engine, &mut self.meter);
        let mut view = View { engine, meter, registers, memory, just_entered, answer: None };
        self.tool.on(event, &mut view);
        view.answer
    }
}

fn position(registers: &Registers) -> Position {
    let offset = registers.return_slot_offset();
    Position {
        pc: registers.program_counter(),
        stack_pointer: (registers.stack_pointer() - offset).0,
        has_link_register: offset != 0,
    }
}

/// The stopped guest, as a tool sees it.
struct View<'a> {
    engine: &'a mut dyn Engine,
    meter: &'a mut Meter,
    registers: &'a Registers,
    memory: &'a AddressSpace,
    just_entered: bool,
    answer: Option<u64>,
}

impl Guest for View<'_> {
    fn architecture(&self) -> crate::Architecture {
        self.registers.architecture()
    }

    fn thread(&self) -> ThreadId {
        self.meter.thread()
    }

    fn threads(&self) -> Vec<ThreadId> {
        self.meter.threads()
    }

    fn read(&self, address: GuestAddr, bytes: &mut [u8]) -> bool {
        self.memory.read(address, bytes).is_ok()
    }

    fn argument(&self, index: usize) -> u64 {
        self.registers.argument(index).unwrap_or_else(|slot| {
            let mut word = [0; 8];
            if self.read(slot, &mut word) { u64::from_le_bytes(word) } else { 0 }
        })
    }

    fn return_value(&self) -> u64 {
        self.registers.return_value()
    }

    fn backtrace(&self, depth: usize) -> Vec<(FunctionId, Option<GuestAddr>)> {
        let address = |site: Site| {
            (site != Site::NONE)
                .then(|| self.meter.blocks().instruction(InstructionId(site.0)).address)
        };
        let frames = self.meter.calls().backtrace();
        frames.take(depth).map(|(function, site)| (function, address(site))).collect()
    }

    fn instructions(&self) -> u64 {
        self.meter.clock().instructions().0
    }

    fn time(&self) -> u64 {
        self.meter.time()
    }

    fn clock(&self) -> u64 {
        self.meter.shown_clock()
    }

    fn place(&mut self) -> Place {
        let context = self.meter.calls_mut().place();
        Place { context, address: self.registers.program_counter() }
    }

    fn stack_pointer(&self) -> GuestAddr {
        self.registers.stack_pointer()
    }

    fn stack(&self) -> Range<GuestAddr> {
        self.memory.stack_around(self.registers.stack_pointer())
    }

    fn is_collecting(&self, thread: ThreadId) -> bool {
        self.meter.is_collecting(thread)
    }

    fn is_instrumenting(&self) -> bool {
        self.meter.is_instrumenting()
    }

    fn observes_allocations(&self) -> bool {
        self.engine.observes_allocations()
    }
}

impl GuestControl for View<'_> {
    fn write(&mut self, address: GuestAddr, bytes: &[u8]) -> bool {
        self.memory.write(address, bytes).is_ok()
    }

    fn answer(&mut self, value: u64) {
        self.answer = Some(value);
    }

    fn take_counts(&mut self, thread: Option<ThreadId>) -> Counts {
        self.engine.flush_counts(self.meter);
        self.meter.take_counts(thread, self.just_entered)
    }

    fn count_open_calls(&mut self) {
        self.meter.calls_mut().count_open();
    }

    fn discard_counts(&mut self) {
        self.engine.flush_counts(self.meter);
        self.meter.discard_counts();
    }

    fn finish_counting(&mut self) {
        self.meter.release();
    }

    fn set_collecting(&mut self, thread: ThreadId, on: bool) {
        self.meter.set_collecting(thread, on, self.just_entered);
    }

    fn set_excluded(&mut self, on: bool) {
        match on {
            true => self.meter.exclude(true),
            false => self.meter.include(self.registers.program_counter()),
        }
    }

    fn exclude_thread(&mut self) {
        self.meter.exclude(false);
    }

    fn set_instrumenting(&mut self, on: bool) {
        self.meter.set_instrumenting(on);
    }

    fn set_parent(&mut self, thread: ThreadId, parent: Option<Place>) {
        let context = parent.map(|place| place.context);
        self.meter.calls_mut().set_parent(thread, context, self.just_entered);
    }

    fn empty_caches(&mut self) {
        self.meter.empty_caches();
    }

    fn note_progress(&mut self) {
        self.meter.machine_mut().note_progress();
    }

    fn charge(&mut self, event: Event, amount: u64) {
        self.meter.charge_last_syscall(event, amount);
    }
}
