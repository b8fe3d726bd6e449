//! Hangs the stacks of an OpenMP team's workers from the call that opened their region.
//!
//! A worker joins when it enters the region's body, and stays until the region ends. So its part
//! includes the barrier after the body, where it runs the tasks that are left, and does not include
//! its wait for the next region.

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, Place, ProcessEvent, ThreadId, ToolEvent};
use rustc_hash::FxHashMap;

use super::{Analysis, Run};
use crate::Settings;
use crate::code::Code;

/// A function that opens a parallel region, by the positions of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fork {
    pub body: usize,
    /// The first thing that the body is given to share, here and among the body's own arguments.
    shared: (usize, usize),
    /// If not, it returns at once and the region lasts until `GOMP_parallel_end`.
    pub waits: bool,
}

impl Fork {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "__kmpc_fork_call" | "__kmpc_fork_teams" => {
                Some(Self { body: 2, shared: (3, 2), waits: true })
            }
            "__kmpc_fork_call_if" => Some(Self { body: 2, shared: (4, 2), waits: true }),
            _ if name.starts_with("GOMP_parallel") && name != END => {
                Some(Self { body: 0, shared: (1, 0), waits: !name.ends_with("_start") })
            }
            _ => None,
        }
    }
}

const END: &str = "GOMP_parallel_end";

#[derive(Clone, Copy)]
enum Role {
    Fork(Fork),
    End,
    Body,
}

impl Role {
    fn of(function: FunctionId, code: &Code) -> Option<Self> {
        code.by_exported_name(function, |name, _| match name {
            END => Some(Self::End),
            // Clang calls a body directly when its `if` clause is false, perhaps before any fork.
            _ if name.contains(".omp_outlined") && !name.contains("debug__") => Some(Self::Body),
            _ => Fork::named(name).map(Self::Fork),
        })
    }
}

struct Region {
    opener: ThreadId,
    place: Place,
    body: FunctionId,
    /// Which of the body's arguments tells this region from others with the same body, and how.
    shared: (usize, u64),
    workers: Vec<ThreadId>,
}

#[derive(Default)]
pub(super) struct Teams {
    /// Of the hooked functions that have run, and of the bodies that were given to a fork.
    roles: FxHashMap<FunctionId, Option<Role>>,
    /// The oldest first.
    open: Vec<Region>,
}

impl Teams {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.plan().ok()?.calls.is_some_and(|calls| calls.stacks).then(Self::default)
    }

    fn role(&mut self, function: FunctionId, code: &Code) -> Option<Role> {
        *self.roles.entry(function).or_insert_with(|| Role::of(function, code))
    }

    fn open(&mut self, fork: Fork, run: &mut Run<'_>) {
        let body = run.code.function_called_at(GuestAddr(run.guest.argument(fork.body)));
        self.roles.insert(body, Some(Role::Body));
        let shared = (fork.shared.1, run.guest.argument(fork.shared.0));
        let (opener, place) = (run.guest.thread(), run.guest.place());
        self.open.push(Region { opener, place, body, shared, workers: Vec::new() });
    }

    fn join(&mut self, body: FunctionId, run: &mut Run<'_>) {
        let thread = run.guest.thread();
        if self.open.iter().any(|it| it.opener == thread || it.workers.contains(&thread)) {
            return;
        }
        let candidates = self.open.iter_mut().filter(|region| region.body == body);
        if let Some(region) =
            candidates.max_by_key(|it| run.guest.argument(it.shared.0) == it.shared.1)
        {
            region.workers.push(thread);
            run.guest.set_parent(thread, Some(region.place));
        }
    }

    fn close(&mut self, run: &mut Run<'_>) {
        if let Some(index) = self.open.iter().rposition(|it| it.opener == run.guest.thread()) {
            self.open
                .remove(index)
                .workers
                .into_iter()
                .for_each(|it| run.guest.set_parent(it, None));
        }
    }
}

impl Analysis for Teams {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.roles.get(&function).copied().unwrap_or_else(|| Role::of(function, code)).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let thread = run.guest.thread();
        match event {
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => {
                match self.role(function, run.code) {
                    Some(Role::Fork(fork)) => self.open(fork, run),
                    Some(Role::Body) => self.join(function, run),
                    Some(Role::End) | None => {}
                }
            }
            ToolEvent::Code(CodeEvent::Left { function, .. }) => {
                if let Some(Role::Fork(Fork { waits: true, .. }) | Role::End) =
                    self.role(function, run.code)
                {
                    self.close(run);
                }
            }
            // Its id may go to another thread.
            ToolEvent::Process(ProcessEvent::ThreadEnded) => {
                self.open.iter_mut().for_each(|region| region.workers.retain(|&it| it != thread));
            }
            ToolEvent::Process(ProcessEvent::Forked) => self.open.retain(|it| it.opener == thread),
            _ => {}
        }
    }
}
