//! `--cores` and `--timeline`: where the cores' time goes, and what the threads fight over.
//!
//! The `tracker` follows each thread, and enters its time in the `books`. Those have the `sweep`
//! share out the time of idle cores. `regions` and `phases` find out why OpenMP teams wait, and at
//! the end the `settlement` makes an account of it all. The rest fill the report's tables.

mod books;
mod lines;
mod locks;
mod phases;
mod regions;
mod roles;
mod settlement;
mod sweep;
mod tasks;
mod thread;
mod timeline;
mod tracker;
mod waits;
mod window;

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, ProcessEvent, ToolEvent};
use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::sites::Namer;
use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use crate::process_tree::Counter;
use roles::Role;
pub(super) use roles::kind_of_wait;
pub(crate) use tracker::Prediction;
use tracker::{Setup, Surroundings, Tracker};

pub(super) struct Threads {
    tracker: Tracker,
    has_region: bool,
    /// Of the hooked functions that have been entered, and of the bodies of regions and tasks.
    roles: FxHashMap<FunctionId, Option<Role>>,
    /// Those bodies, by the address that the runtime was given.
    bodies: FxHashMap<u64, Option<FunctionId>>,
}

impl Threads {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let simulation = &settings.simulation;
        let has_region = !settings.collection.regions.is_empty();
        let tracker = Tracker::new(Setup {
            cores: simulation.cores?.get(),
            line_length: simulation.caches?.d1.line(),
            costs: simulation.cycles.as_ref()?.threads,
            has_timeline: settings.measurements.timeline,
            has_region,
        });
        let (roles, bodies) = Default::default();
        Some(Self { tracker, has_region, roles, bodies })
    }

    pub(super) fn prediction(&self) -> Prediction {
        self.tracker.prediction()
    }

    fn entered(&mut self, function: FunctionId, run: &mut Run<'_>) {
        let role = self.roles.entry(function).or_insert_with(|| Role::of(function, run.code));
        let Some(role) = *role else { return };
        if role == Role::Task {
            run.guest.note_progress();
        }
        let body = match role {
            Role::Fork { body } => Some((body, Role::Body)),
            Role::Spawn { body, .. } => body.map(|body| (body, Role::Task)),
            _ => None,
        };
        let body = body.and_then(|(argument, role)| {
            let address = run.guest.argument(argument);
            *self.bodies.entry(address).or_insert_with(|| {
                let body = run.code.function_called_at(GuestAddr(address));
                // libomp divides a large `taskloop` with tasks of its own.
                let is_wanted = role == Role::Body || !run.code.is_in_openmp(body);
                is_wanted.then_some(body).inspect(|&body| _ = self.roles.insert(body, Some(role)))
            })
        });
        self.tracker.entered((function, role), body, run.guest);
    }

    /// The profiler closes a region after it has told us of the return, so that shows at the next
    /// event. The thread's time is then still that of the return.
    fn follow_region(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let is_open = run.processes.get(Counter::OpenRegions) > 0;
        if let ToolEvent::Code(CodeEvent::Left { .. }) = event {
            self.tracker.follow_region(run.guest.thread(), is_open);
        }
        if let ToolEvent::Code(_) = event {
            self.tracker.at_hook(run.guest);
        }
        self.tracker.follow_region(run.guest.thread(), is_open);
    }
}

impl Analysis for Threads {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.roles.get(&function).copied().unwrap_or_else(|| Role::of(function, code)).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        if self.has_region {
            self.follow_region(event, run);
        }
        match event {
            ToolEvent::Observed(observations) => {
                let Some(objects) = run.earlier.get::<Objects>() else { return };
                let mut around = Surroundings { guest: run.guest, code: run.code, objects };
                self.tracker.observe(observations, &mut around);
            }
            ToolEvent::Process(ProcessEvent::ThreadStarted { parent }) => {
                // Its number is never used again, unlike the id that its stack was given.
                let number = self.tracker.started(run.guest.thread(), parent);
                if let Some(objects) = run.earlier.get::<Objects>() {
                    objects.add_stack(run.guest.stack(), number);
                }
            }
            ToolEvent::Process(ProcessEvent::ThreadEnded) => self.tracker.ended(run.guest.thread()),
            ToolEvent::Process(ProcessEvent::Forked) => self.tracker.restart(run.guest.thread()),
            ToolEvent::Process(ProcessEvent::CodeMapped(_)) => self.bodies.clear(),
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => self.entered(function, run),
            ToolEvent::Code(CodeEvent::Left { function, returned, .. }) => {
                if let Some(&Some(role)) = self.roles.get(&function) {
                    self.tracker.left((function, role), returned, run.guest);
                }
            }
            _ => {}
        }
    }

    fn add_to(&mut self, part: &mut Part, dump: &mut Dump<'_>) {
        if let (Some(companion), Some(tree), true) =
            (&mut part.companion, dump.call_tree, dump.concludes)
        {
            let command = &part.flat.header.command;
            let named = self.tracker.named(command, &mut Namer::new(tree, dump.code));
            companion.measurements.thread_profiles.push(named);
        }
    }
}
