//! `--cores` and `--timeline`: where each thread's time goes, and what the threads fight over.

mod account;
mod lines;
mod locks;
mod regions;
mod roles;
mod timeline;
mod waits;

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, ProcessEvent, ToolEvent};
use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::sites::Namer;
use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use account::Account;
pub(crate) use account::Prediction;
use roles::Role;
pub(super) use roles::kind_of_wait;

pub(super) struct Threads {
    account: Account,
    /// Of the hooked functions that have been entered, and of the bodies of parallel regions.
    roles: FxHashMap<FunctionId, Option<Role>>,
}

impl Threads {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let (cores, caches) = settings.simulation.cores.zip(settings.simulation.caches)?;
        let account = Account::new(cores.get(), caches.d1.line(), settings.measurements.timeline);
        Some(Self { account, roles: FxHashMap::default() })
    }

    pub(super) fn prediction(&self) -> Prediction {
        self.account.prediction()
    }

    fn entered(&mut self, function: FunctionId, run: &mut Run<'_>) {
        match *self.roles.entry(function).or_insert_with(|| Role::of(function, run.code)) {
            Some(Role::Fork { body }) => {
                let body = run.code.function_called_at(GuestAddr(run.guest.argument(body)));
                self.roles.insert(body, Some(Role::Body));
                self.account.fork(body, run.guest);
            }
            Some(role) => self.account.entered(role, function, run.guest),
            None => {}
        }
    }
}

impl Analysis for Threads {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.roles.get(&function).copied().unwrap_or_else(|| Role::of(function, code)).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        let thread = run.guest.thread();
        match event {
            ToolEvent::Process(ProcessEvent::ThreadStarted { parent }) => {
                // Its number is never used again, unlike the id that its stack was given.
                let number = self.account.started(thread, parent);
                if let Some(objects) = run.earlier.get::<Objects>() {
                    objects.add_stack(run.guest.stack(), number);
                }
            }
            ToolEvent::Process(ProcessEvent::ThreadEnded) => self.account.ended(thread),
            ToolEvent::Process(ProcessEvent::Forked) => self.account.restart(thread),
            ToolEvent::Code(CodeEvent::Entered { function, .. }) => self.entered(function, run),
            ToolEvent::Code(CodeEvent::Left { function, returned, .. }) => {
                if let Some(&Some(role)) = self.roles.get(&function) {
                    self.account.left(role, returned, run.guest);
                }
            }
            ToolEvent::Observed(observations) => {
                let Some(objects) = run.earlier.get::<Objects>() else { return };
                for &observation in observations {
                    self.account.observe(thread, observation, objects, run.code);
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
            companion
                .measurements
                .thread_profiles
                .push(self.account.named(command, &mut Namer::new(tree, dump.code)));
        }
    }
}
