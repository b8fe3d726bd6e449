//! Joins an engine, the meter and a tool into the executor that the Linux layer drives.

mod errand;
mod joining;
mod loan;
mod shard;
mod shards;
mod trip;
mod view;

use std::convert::Infallible;
use std::ffi::OsString;
use std::ops::Range;
use std::path::Path;

use emul_cachesim::Instructions;
use emul_callgraph::Site;
use emul_carrier::Carrier;

use self::shard::{Halt, Shard, position};
use self::shards::Shards;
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

/// A run this long has left its start-up behind, and can spare the time to give memory back.
const LONG_RUN: Instructions = Instructions(10_000_000);

/// Runs a program in place of this process, which ends as the program does. Returns only if the
/// program cannot be started.
pub fn run(launch: Launch, plan: Plan, tool: &mut dyn Tool) -> Result<Infallible, LaunchError> {
    let loaded = linux::load(launch)?;
    let (engine, meter) = start_engine(&loaded, plan).map_err(LaunchError::Setup)?;
    let mut session = Session {
        shards: Shards::new(Shard::new(engine, meter), loaded.engine_setup()),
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
        let meter = Meter::new(plan.whole_and_serial());
        return Ok((Box::new(crate::unicorn::UnicornEngine::new(architecture, &meter)?), meter));
    }
    let meter = Meter::new(plan);
    Ok((Box::new(NativeEngine::new(loaded.engine_setup(), &meter)?), meter))
}

struct Session<'t> {
    shards: Shards,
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
        self.shards.switch_to(slice.thread);
        self.meter().prevent_overflow();
        let length = Instructions(slice.instructions);
        if let Some(placement) = slice.placement {
            self.meter().begin_on_core(placement, length);
        }
        let until = self.meter().clock().instructions() + length;
        let budget = Budget { until, stop_at_pause: slice.others_runnable };
        let stop = loop {
            let halt = self.shards.current_mut().run(budget, registers, &mut *self.tool, memory);
            match self.serve(halt, registers, memory) {
                Some(stop) => break stop,
                None if matches!(halt, Halt::Hooked(_))
                    && self.shards.current().has_spent(budget) =>
                {
                    break Stop::SliceOver;
                }
                None => {}
            }
        };
        let mut report = SliceReport::default();
        if slice.placement.is_some() {
            (self.last_on_core, report) = (slice.thread, self.meter().end_on_core());
        }
        self.report_slice(registers, memory);
        (stop, report)
    }

    fn work(&self, thread: ThreadId) -> Work {
        self.shards.of(thread).expect("the thread is not away").meter.work(thread)
    }

    fn spent(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        span: [u64; 2],
        activity: Activity,
    ) {
        self.shards.switch_to(thread);
        let was_last = self.last_on_core == thread;
        self.meter().spent(span, activity, registers.program_counter(), was_last);
        self.hand_over_observations(registers, memory);
    }

    fn code_changed(&mut self, range: Range<GuestAddr>, memory: &AddressSpace) {
        self.shards.change(move |shard| shard.engine.code_changed(range, &mut shard.meter));
        self.shards.await_changes(&mut *self.tool, memory);
    }

    fn notify(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        memory: &AddressSpace,
        event: ProcessEvent<'_>,
    ) {
        match event {
            ProcessEvent::ThreadStarted { parent } => self.shards.add_thread(thread, parent),
            ProcessEvent::Forked => {
                let others = self.shards.threads().into_iter().filter(|&other| other != thread);
                others.for_each(|other| self.shards.end_thread(other));
            }
            ProcessEvent::Replacing { .. } | ProcessEvent::Ending(_) => {
                self.shards.change(|shard| shard.meter.finish_line_use());
            }
            _ => {}
        }
        self.shards.switch_to(thread);
        let (Shard { meter, copies, .. }, mut entered) = (self.shards.current_mut(), None);
        match event {
            ProcessEvent::SignalDelivered { interrupted_stack } if meter.tracks_calls() => {
                let (stack, at) =
                    (interrupted_stack - registers.return_slot_offset(), position(registers));
                entered = meter.calls_mut().enter_handler(stack.0, at, &mut *self.tool);
                copies.interrupted(meter);
            }
            ProcessEvent::SignalReturned if meter.tracks_calls() => {
                meter.leave_handler(position(registers), memory);
            }
            ProcessEvent::ThreadEnded => meter.calls_mut().close_frames(),
            ProcessEvent::Ending(_) => {
                self.shards.change(|shard| shard.engine.release(&mut shard.meter));
            }
            _ => {}
        }
        self.report_hooks(None, registers, memory);
        self.tell(ToolEvent::Process(event), registers, memory);
        self.report_hooks(entered, registers, memory);
        if matches!(event, ProcessEvent::ThreadEnded) {
            self.shards.end_thread(thread);
        }
    }

    fn plan_exec(&mut self, program: &Path, arguments: &[OsString], can_follow: bool) -> ExecPlan {
        self.tool.plan_exec(program, arguments, can_follow)
    }

    fn can_send_off(&mut self, thread: ThreadId) -> bool {
        self.shards.can_send_off(thread)
    }

    fn send_off(
        &mut self,
        thread: ThreadId,
        registers: &Registers,
        carrier: Carrier,
        yields: bool,
    ) {
        self.shards.send_off(thread, registers.clone(), carrier, yields);
    }

    fn bring_back(&mut self, thread: ThreadId, memory: &AddressSpace) -> (Registers, u64) {
        let arrival = self.shards.bring_back(thread, &mut *self.tool, memory);
        self.hand_over_observations(&arrival.0, memory);
        arrival
    }

    fn finish_slice(
        &mut self,
        thread: ThreadId,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> Stop {
        self.shards.switch_to(thread);
        let halt = self.shards.take_halt();
        let stop = self.serve(halt, registers, memory);
        self.report_slice(registers, memory);
        stop.unwrap_or(Stop::SliceOver)
    }

    fn answer_while(&mut self, memory: &AddressSpace, wait: fn()) {
        self.shards.answer_while(&mut *self.tool, memory, wait);
    }
}

impl Session<'_> {
    fn meter(&mut self) -> &mut Meter {
        &mut self.shards.current_mut().meter
    }

    fn report_slice(&mut self, registers: &Registers, memory: &AddressSpace) {
        self.hand_over_observations(registers, memory);
        for note in self.meter().take_notes() {
            self.tell(ToolEvent::Process(ProcessEvent::Note(&note)), registers, memory);
        }
        if self.shards.instructions() >= self.next_progress {
            let next = self.shards.instructions() + PROGRESS_INTERVAL;
            if std::mem::replace(&mut self.next_progress, next) < LONG_RUN && next >= LONG_RUN {
                crate::host_memory::release_program();
            }
            self.tell(ToolEvent::Progress, registers, memory);
        }
    }

    /// Tells the tool what the thread has halted for. Gives `None` if its slice goes on.
    fn serve(
        &mut self,
        halt: Halt,
        registers: &mut Registers,
        memory: &AddressSpace,
    ) -> Option<Stop> {
        match halt {
            Halt::Stop(stop) => return Some(stop),
            Halt::Hooked(entered) => {
                if let Some(value) = self.report_hooks(entered, registers, memory) {
                    self.return_at_once(value, registers, memory);
                }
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
            let meter = &mut self.shards.current_mut().meter;
            meter.follow(transfer, position(registers), &mut *self.tool, memory);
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
        for left in self.meter().calls_mut().take_left() {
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
        self.meter().swap_observations(&mut observations);
        for place in observations.iter_mut().filter_map(Observation::place_mut) {
            place.context = self.shards.number(place.context);
        }
        self.observations =
            self.drain(observations, |it| ToolEvent::Observed(it), registers, memory);
        let mut calls = std::mem::take(&mut self.timed_calls);
        self.meter().swap_timed_calls(&mut calls);
        self.timed_calls = self.drain(calls, |it| ToolEvent::Timed(it), registers, memory);
    }

    /// Tells the tool of the items, if there are any, and gives their buffer back empty.
    fn drain<Item>(
        &mut self,
        mut items: Vec<Item>,
        event: impl FnOnce(&[Item]) -> ToolEvent<'_>,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> Vec<Item> {
        if !items.is_empty() {
            self.dispatch(event(&items), registers, memory);
            items.clear();
        }
        items
    }

    fn dispatch(
        &mut self,
        event: ToolEvent<'_>,
        registers: &Registers,
        memory: &AddressSpace,
    ) -> Option<u64> {
        let just_entered = matches!(event, ToolEvent::Code(CodeEvent::Entered { .. }));
        let mut view =
            View { shards: &mut self.shards, registers, memory, just_entered, answer: None };
        self.tool.on(event, &mut view);
        let answer = view.answer;
        self.shards.await_changes(&mut *self.tool, memory);
        answer
    }
}
