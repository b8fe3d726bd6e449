//! Joins an engine, the meter and a tool into the executor that the Linux layer drives.

mod shard;
mod view;

use std::convert::Infallible;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use emul_cachesim::Instructions;
use emul_callgraph::Site;

use self::shard::{Halt, Shard, position};
use self::view::View;
use crate::engine::{Budget, Engine};
use crate::execution::{Slice, SliceReport, Stop, Work};
use crate::linux::{self, AddressSpace, Executor};
use crate::meter::{Meter, Transfer};
use crate::native::NativeEngine;
use crate::registers::Registers;
use crate::{
    Activity, CodeEvent, ExecPlan, GuestAddr, Launch, LaunchError, Observation, Plan, ProcessEvent,
    ThreadId, Tool, ToolEvent,
};

/// Tools hear of progress after about this many instructions.
const PROGRESS_INTERVAL: Instructions = Instructions(100_000);

/// Runs a program in place of this process, which ends as the program does. Returns only if the
/// program cannot be started.
pub fn run(launch: Launch, plan: Plan, tool: &mut dyn Tool) -> Result<Infallible, LaunchError> {
    let loaded = linux::load(launch)?;
    let (engine, meter) = start_engine(&loaded, plan).map_err(LaunchError::Setup)?;
    let mut session = Session {
        shard: Shard::new(engine, meter),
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
    shard: Shard,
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
        self.shard.meter.switch_to(slice.thread);
        self.shard.meter.prevent_overflow();
        let length = Instructions(slice.instructions);
        if let Some(placement) = slice.placement {
            self.shard.meter.begin_on_core(placement, length);
        }
        let until = self.shard.meter.clock().instructions() + length;
        let stop = self.run_until(
            Budget { until, stop_at_pause: slice.others_runnable },
            registers,
            memory,
        );
        let mut report = SliceReport::default();
        if slice.placement.is_some() {
            (self.last_on_core, report) = (slice.thread, self.shard.meter.end_on_core());
        }
        self.hand_over_observations(registers, memory);
        for note in self.shard.meter.take_notes() {
            self.tell(ToolEvent::Process(ProcessEvent::Note(&note)), registers, memory);
        }
        if self.shard.meter.clock().instructions() >= self.next_progress {
            self.next_progress = self.shard.meter.clock().instructions() + PROGRESS_INTERVAL;
            self.tell(ToolEvent::Progress, registers, memory);
        }
        (stop, report)
    }

    fn work(&self, thread: ThreadId) -> Work {
        self.shard.meter.work(thread)
    }

    fn spent(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        span: [u64; 2],
        activity: Activity,
    ) {
        self.shard.meter.switch_to(thread);
        self.shard.meter.spent(
            span,
            activity,
            registers.program_counter(),
            self.last_on_core == thread,
        );
        self.hand_over_observations(registers, memory);
    }

    fn code_changed(&mut self, range: Range<GuestAddr>) {
        self.shard.engine.code_changed(range, &mut self.shard.meter);
    }

    fn notify(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        event: ProcessEvent<'_>,
    ) {
        self.shard.meter.switch_to(thread);
        let mut entered = None;
        match event {
            ProcessEvent::SignalDelivered { interrupted_stack }
                if self.shard.meter.tracks_calls() =>
            {
                let stack = interrupted_stack - registers.return_slot_offset();
                entered = self.shard.meter.calls_mut().enter_handler(
                    stack.0,
                    position(registers),
                    &mut *self.tool,
                );
                self.shard.copies.interrupted(&self.shard.meter);
            }
            ProcessEvent::SignalReturned if self.shard.meter.tracks_calls() => {
                self.shard.meter.leave_handler(position(registers), memory);
            }
            ProcessEvent::ThreadEnded => self.shard.meter.calls_mut().close_frames(),
            ProcessEvent::Forked => {
                self.shard.meter.end_other_threads();
                self.shard.copies.retain(|id| id == thread);
            }
            ProcessEvent::Ending(_) | ProcessEvent::Replacing { .. } => {
                self.shard.meter.finish_line_use()
            }
            _ => {}
        }
        if matches!(event, ProcessEvent::Ending(_)) {
            self.shard.engine.release(&mut self.shard.meter);
        }
        self.report_hooks(None, registers, memory);
        self.tell(ToolEvent::Process(event), registers, memory);
        self.report_hooks(entered, registers, memory);
        if matches!(event, ProcessEvent::ThreadEnded) {
            self.shard.meter.end_thread();
            self.shard.copies.retain(|id| id != thread);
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
            let halt = self.shard.run(budget, registers, &mut *self.tool, memory);
            if let Some(stop) = self.serve(halt, budget, registers, memory) {
                return stop;
            }
        }
    }

    /// Tells the tool what the thread has halted for. Gives `None` if its slice goes on.
    fn serve(
        &mut self,
        halt: Halt,
        budget: Budget,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> Option<Stop> {
        match halt {
            Halt::Stop(stop) => return Some(stop),
            Halt::Hooked(entered) => {
                if let Some(value) = self.report_hooks(entered, registers, memory) {
                    self.return_at_once(value, registers, memory);
                }
                return self.shard.has_spent(budget).then_some(Stop::SliceOver);
            }
            Halt::Crossed(event) => _ = self.tell(ToolEvent::Code(event), registers, memory),
            Halt::ClientRequest => self.answer_request(registers, memory),
        }
        None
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
            self.shard.meter.follow(transfer, position(registers), &mut *self.tool, memory);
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
        for left in self.shard.meter.calls_mut().take_left() {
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
        self.shard.meter.swap_observations(&mut observations);
        if !observations.is_empty() {
            self.dispatch(ToolEvent::Observed(&observations), registers, memory);
            observations.clear();
        }
        self.observations = observations;
        let mut calls = std::mem::take(&mut self.timed_calls);
        self.shard.meter.swap_timed_calls(&mut calls);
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
        let mut view =
            View { shard: &mut self.shard, registers, memory, just_entered, answer: None };
        self.tool.on(event, &mut view);
        view.answer
    }
}
