//! What a deterministic run needs of the threads and their carriers, beside the world's own state.

mod deadlines;
mod polls;
mod processes;
mod settling;
mod timers;
mod transfers;
mod turns;

use super::Kernel;
use crate::linux::world::{Caller, Determinism, FileSystem};
use crate::{Note, ThreadId};

impl Kernel<'_> {
    pub(in crate::linux) fn is_deterministic(&self) -> bool {
        self.world.determinism().is_some()
    }

    /// Says that something that differs from run to run has reached the guest.
    pub(in crate::linux) fn note_leak(&mut self, source: &'static str) {
        if self.is_deterministic() {
            self.note(Note::DependsOn(source));
        }
    }

    /// In a deterministic run, does something on a thread's behalf, and names what that lets in.
    pub(in crate::linux) fn with_determinism<T>(
        &mut self,
        id: ThreadId,
        action: impl FnOnce(&mut Determinism, &Caller) -> T,
    ) -> Option<T> {
        let (determinism, thread) = (self.world.determinism_mut()?, &self.threads[id]);
        let has_separate_view = !self.carriers.is_interchangeable(thread.carrier);
        let caller = Caller {
            memory: &self.memory,
            now: self.scheduler.clock().now(),
            pid: thread.process.pid.get(),
            separate_view: has_separate_view.then_some(thread.tid),
        };
        let result = action(determinism, &caller);
        determinism.take_leaks().into_iter().for_each(|source| self.note_leak(source));
        Some(result)
    }

    /// The same, if the run keeps track of its files.
    pub(in crate::linux) fn with_files(
        &mut self,
        id: ThreadId,
        action: impl FnOnce(&mut FileSystem),
    ) {
        self.with_determinism(id, |determinism, caller| determinism.with_files(caller, action));
    }
}
