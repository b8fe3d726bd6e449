//! `--cores`, `--timeline` and `--data`: makes sense of what the emulator observes.
//!
//! While the guest runs, everything is kept by calling context and address, in bounded memory.
//! Names come when a part is written.

mod data;
mod lines;
mod locks;
mod objects;
mod regions;
mod roles;
mod sites;
mod threads;
mod timeline;
mod waits;

use emul_callgraph::FunctionId;
use emul_emulator::{AllocatorPart, Guest, GuestAddr, Observation, ThreadId};
use emul_profile::Companion;

use crate::Settings;
use crate::code::Code;
use data::DataMeter;
use objects::Objects;
use roles::{Role, Roles};
pub(crate) use sites::CallTree;
use sites::Namer;
pub(crate) use threads::Prediction;
use threads::Threads;

pub(crate) struct Observer {
    roles: Roles,
    objects: Objects,
    threads: Option<Threads>,
    data: Option<DataMeter>,
}

impl Observer {
    pub(crate) fn new(settings: &Settings) -> Option<Self> {
        let (simulation, measurements) = (&settings.simulation, &settings.measurements);
        let line = simulation.caches?.d1.line();
        let threads =
            simulation.cores.map(|it| Threads::new(it.get(), line, measurements.timeline));
        let data = measurements.data.then(DataMeter::default);
        (threads.is_some() || data.is_some()).then(|| Self {
            roles: Roles::new(threads.is_some()),
            objects: Objects::default(),
            threads,
            data,
        })
    }

    /// Returns whether the function needs a hook.
    pub(crate) fn choose(&mut self, function: FunctionId, code: &mut Code) -> bool {
        self.roles.choose(function, code)
    }

    pub(crate) fn allocator_part(
        &mut self,
        function: FunctionId,
        address: GuestAddr,
        code: &Code,
    ) -> Option<AllocatorPart> {
        self.roles.allocator_part(function, address, code)
    }

    pub(crate) fn note_tail_call(&mut self, from: FunctionId, to: FunctionId) {
        self.roles.note_tail_call(from, to);
    }

    pub(crate) fn code_mapped(&mut self, code: &Code) {
        self.objects.update_images(code);
    }

    pub(crate) fn thread_started(&mut self, parent: Option<ThreadId>, guest: &dyn Guest) {
        let threads = self.threads.as_mut();
        let number = threads.map_or(guest.thread().0, |it| it.started(guest.thread(), parent));
        self.objects.add_stack(guest.stack(), number);
    }

    pub(crate) fn thread_ended(&mut self, thread: ThreadId) {
        self.threads.iter_mut().for_each(|threads| threads.ended(thread));
    }

    pub(crate) fn forked(&mut self, survivor: ThreadId) {
        self.threads.iter_mut().for_each(|threads| threads.restart(survivor));
    }

    pub(crate) fn entered(&mut self, function: FunctionId, code: &mut Code, guest: &dyn Guest) {
        match (self.roles.of(function), &mut self.threads) {
            (Some(Role::Allocator(kind)), _) => self.objects.allocating(kind, guest),
            (Some(Role::Fork { body }), Some(threads)) => {
                let body = code.function_called_at(GuestAddr(guest.argument(body)));
                self.roles.add_body(body);
                threads.fork(body, guest);
            }
            (Some(role), Some(threads)) => threads.entered(role, function, guest),
            _ => {}
        }
    }

    pub(crate) fn left(&mut self, function: FunctionId, returned: bool, guest: &dyn Guest) {
        match (self.roles.of(function), &mut self.threads) {
            (Some(Role::Allocator(_)), _) => self.objects.allocated(returned, guest),
            (Some(role), Some(threads)) => threads.left(role, returned, guest),
            _ => {}
        }
    }

    pub(crate) fn observe(&mut self, thread: ThreadId, observations: &[Observation], code: &Code) {
        for observation in observations {
            match (*observation, &mut self.threads, &mut self.data) {
                (Observation::Allocating { size, place }, ..) => {
                    self.objects.begin_block(thread, size, place)
                }
                (Observation::Allocated { address }, ..) => self.objects.end_block(thread, address),
                (Observation::Missed { address, cost, place }, _, Some(data)) => {
                    data.missed(self.objects.find(address, code), cost, place)
                }
                (other, Some(threads), _) => threads.observe(thread, other, &self.objects, code),
                _ => {}
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.data.iter_mut().for_each(DataMeter::clear);
    }

    pub(crate) fn prediction(&self) -> Option<Prediction> {
        self.threads.as_ref().map(Threads::prediction)
    }

    /// Hands over the misses since the last time. The study is of the whole run, and goes in its
    /// last part, with the `command`.
    pub(crate) fn empty_into(
        &mut self,
        companion: &mut Companion,
        tree: &CallTree,
        code: &mut Code,
        command: Option<&str>,
    ) {
        let mut namer = Namer::new(tree, code);
        companion.data_misses =
            self.data.as_mut().map(|it| it.take(&mut namer)).unwrap_or_default();
        if let Some((threads, command)) = self.threads.as_mut().zip(command) {
            companion.studies.push(threads.study(command, &mut namer));
        }
    }
}

/// The `most` items with the greatest amounts, in an order that repeats.
fn largest<Key: Ord>(items: impl IntoIterator<Item = (Key, u64)>, most: usize) -> Vec<(Key, u64)> {
    let mut sums = std::collections::BTreeMap::<Key, u64>::new();
    items.into_iter().for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
    let mut items: Vec<_> = sums.into_iter().collect();
    items.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    items.truncate(most);
    items
}
