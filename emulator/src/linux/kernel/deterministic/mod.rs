//! What a deterministic run needs of the threads and their carriers, beside the world's own state.

mod polls;
mod settling;
mod timers;

use syscalls::Errno;

use super::Kernel;
use crate::linux::call::Call;
use crate::linux::clock::{Instant, from_timespec, to_timespec};
use crate::linux::host::{self, RESTART, SysResult};
use crate::linux::thread::Thread;
use crate::linux::world::{Caller, Determinism, FileSystem};
use crate::{Note, ThreadId};

impl Kernel<'_> {
    pub(in crate::linux) fn is_deterministic(&self) -> bool {
        self.world.determinism().is_some()
    }

    /// Says that something that differs from run to run has reached the guest.
    pub(in crate::linux) fn note_leak(&mut self, source: &'static str) {
        if let Some(determinism) = self.world.determinism_mut() {
            determinism.allow_variation();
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
            is_alone: self.threads.count() == 1,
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

    /// For a call that only the host kernel can wait in, such as one on a shared futex: the call with
    /// a deadline that is as far off in real time as the guest's is in simulated time.
    pub(super) fn with_real_deadline(&mut self, call: &Call) -> SysResult<Call> {
        let Thread { id, signature, carrier, .. } = *self.threads.current();
        let (Some(determinism), Some((index, clock_id))) =
            (self.world.determinism_mut(), signature.deadline)
        else {
            return Ok(*call);
        };
        let Some(time) = self.memory.read_optional(call.address(index))? else { return Ok(*call) };
        let clock = self.scheduler.clock();
        let simulated = clock.when(clock_id, from_timespec(time)?);
        determinism.set_deadline(id, simulated);
        let real = host::clock_time(clock_id).saturating_add(simulated - clock.now());
        Ok(call.with_address(index, host::stage(carrier, &to_timespec(real))))
    }

    /// If such a call has timed out, so much simulated time has passed too. But the clock must not
    /// leave behind threads that can run, so while there are any, the call waits again.
    pub(super) fn account_for_deadline(&mut self, id: ThreadId, result: SysResult) -> SysResult {
        let deadline = self.world.determinism_mut().and_then(|it| it.take_deadline(id));
        if let Some(deadline) = deadline.filter(|_| result == Err(Errno::ETIMEDOUT)) {
            if self.clock().now() < deadline && !self.are_others_waiting(id) {
                self.note_leak("a timeout that passes in real time");
                return Err(RESTART);
            }
            self.jump_to_deadline(deadline);
        }
        result
    }

    /// Whether no thread but this one can run.
    pub(super) fn are_others_waiting(&self, id: ThreadId) -> bool {
        let current = self.threads.current_id();
        self.scheduler.ready_count() == 0 && (current == id || !self.scheduler.can_run(current))
    }

    fn jump_to_deadline(&mut self, deadline: Instant) {
        self.scheduler.jump_to(deadline);
        if let Some(determinism) = self.world.determinism_mut() {
            determinism.has_waited_until(deadline);
        }
    }

    /// Called when something outside has ended a wait in which no thread ran.
    pub(super) fn catch_up_with_relatives(&mut self) {
        let now = self.clock().now();
        if let Some(end) = self.world.determinism_mut().and_then(|it| it.end_of_wait(now)) {
            self.scheduler.jump_to(end);
        }
    }
}
