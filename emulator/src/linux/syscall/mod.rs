//! System calls. [`table`] decides about each one; the handlers are filed by family.

mod clone;
mod cores;
mod descriptors;
mod exec;
mod foreign;
mod futex;
mod memory;
mod paths;
mod process;
mod sandbox;
mod signals;
mod stored_ids;
mod table;
mod time;
mod tracing;

use std::time::Duration;

use syscalls::Errno;

use self::table::Route;
pub(super) use self::time::thread_of_clock;
use super::arch::{Call, x86_64};
use super::clock::host_clock;
use super::host::{self, HostCall, RESTART, SysResult};
use super::kernel::Kernel;
use crate::{ProcessEvent, SyscallRecord, ThreadId};

/// What a system call adds to its thread's simulated clock.
const CYCLES_PER_CALL: u64 = 300;

/// How far a handler has got with a call.
pub(super) enum Progress {
    Done(u64),
    /// The thread is blocked, and gets its result when it is woken.
    Blocked,
    /// The call has no result: the thread is gone, or has other registers.
    NoReturn,
}

pub(super) type Outcome = SysResult<Progress>;

impl Call {
    pub(super) fn with_argument(mut self, index: usize, value: u64) -> Self {
        self.arguments[index] = value;
        self
    }
}

impl Kernel<'_> {
    /// Handles a system call instruction. A signal that came before it is delivered first.
    pub(super) fn system_call(&mut self, call: Call) {
        if self.carrier().caught_signal().is_none() {
            return self.make_call(call);
        }
        self.threads.current_mut().call = call;
        self.finish_call(self.threads.current, Err(RESTART));
    }

    pub(super) fn make_call(&mut self, call: Call) {
        let id = self.threads.current;
        let thread = self.threads.current_mut();
        thread.call = call;
        if self.launch.time_syscalls {
            thread.call_started = call_times();
        }
        self.scheduler.count_call();
        let outcome = self.dispatch(&call);
        if self.threads.get(id).is_some() {
            self.conclude(outcome);
        }
        if self.is_deterministic() && !table::is_self_contained(&call) {
            self.settle();
        }
    }

    fn conclude(&mut self, outcome: Outcome) {
        let id = self.threads.current;
        self.spend(CYCLES_PER_CALL);
        self.report_code_changes();
        match outcome {
            Ok(Progress::Done(value)) => self.finish_call(id, Ok(value)),
            Ok(Progress::Blocked | Progress::NoReturn) => {}
            Err(error) => self.finish_call(id, Err(error)),
        }
        if self.carrier().is_gone() {
            self.release_futexes(id);
            self.remove_thread(id);
        }
    }

    pub(super) fn legacy_system_call(&mut self) {
        match x86_64::pending_legacy_call(self.threads.current_mut().registers.x86()) {
            Some(call) => self.system_call(call),
            None => {
                self.note("a 32-bit system call (int $0x80) was refused with ENOSYS");
                let refusal = -i64::from(libc::ENOSYS) as u64;
                self.threads.current_mut().registers.set_call_result(refusal);
            }
        }
    }

    fn dispatch(&mut self, call: &Call) -> Outcome {
        if let Some(outcome) = sandbox::intercept(self, call) {
            return outcome;
        }
        match self.cpu.foreign() {
            Some(architecture) => foreign::translate(self, architecture, call),
            None => self.route(call),
        }
    }

    /// Makes a call that is in the host's terms.
    fn route(&mut self, call: &Call) -> Outcome {
        let Some(name) = call.name else { return self.forward(call) };
        let first_argument = call.arguments[0];
        self.notify(ProcessEvent::SyscallStarting { name: name.name(), first_argument });
        descriptors::refuse_hidden(call, table::descriptor_arguments(name))?;
        if self.is_deterministic() {
            self.lend_host_ids(call);
        }
        let simulated = self.is_deterministic().then(|| table::simulated_route(name)).flatten();
        match simulated.unwrap_or_else(|| table::route(name)) {
            Route::Anywhere => self.call_nearby(call).map(Progress::Done),
            Route::Own => self.call_own(call).map(Progress::Done),
            Route::Blocking => self.forward(call),
            Route::Handled(handler) => handler(self, call).map(Progress::Done),
            Route::MayBlock(handler) => handler(self, call),
            Route::Refused(error) => Err(error),
        }
    }

    /// The same call, for the host kernel.
    pub(super) fn host_call(&self, call: &Call) -> HostCall {
        let mut arguments = call.arguments;
        if self.identities.are_simulated() {
            for &index in table::id_arguments(call) {
                arguments[index] = i64::from(self.identities.to_host(call.int(index))) as u64;
            }
        }
        HostCall { number: call.name.map_or(call.number, |name| name.id() as u64), arguments }
    }

    /// Passes on a call that does not block, and does not care which of our threads makes it.
    pub(super) fn call_nearby(&self, call: &Call) -> SysResult {
        self.nearest_carrier().call(&self.host_call(call))
    }

    /// Passes on a call that does not block, as the current thread.
    fn call_own(&self, call: &Call) -> SysResult {
        self.carrier().call_unless_signalled(&self.host_call(call))
    }

    /// Passes on any call, as the current thread, without stalling the others.
    pub(super) fn forward(&mut self, call: &Call) -> Outcome {
        let call = &if self.is_deterministic() { self.with_real_deadline(call)? } else { *call };
        if self.may_block_in_place() {
            return self.call_own(call).map(Progress::Done);
        }
        if self.is_deterministic() {
            self.watch_blocking_call(call);
        }
        self.block_in_kernel(&self.host_call(call));
        Ok(Progress::Blocked)
    }

    pub(super) fn finish_call(&mut self, id: ThreadId, mut result: SysResult) {
        if self.cpu.foreign().is_some() {
            result = result.and_then(|value| foreign::finish(self, &self.threads[id].call, value));
        }
        if self.is_deterministic() {
            result = self.account_for_deadline(id, result);
            let call = self.threads[id].call;
            self.restore_guest_ids(&call, result);
            result = self.make_repeatable(id, &call, result);
        }
        let thread = &mut self.threads[id];
        if result != Err(Errno::EINTR) {
            thread.signals.temporary_mask = None;
        }
        let registers = &mut thread.registers;
        if result == Err(RESTART) {
            registers
                .set_resume_address(registers.resume_address() - registers.call_instruction_size());
            if registers.pending_call() == thread.call {
                thread.restart_at = Some(thread.position());
            }
            return;
        }
        let result = result.map_or_else(|error| -i64::from(error.into_raw()), |value| value as i64);
        registers.set_call_result(result as u64);

        let (started, ended) = match self.launch.time_syscalls {
            true => (thread.call_started, call_times()),
            false => Default::default(),
        };
        let record = SyscallRecord {
            name: thread.call.name.map_or("unknown", |name| name.name()),
            arguments: thread.call.arguments,
            result,
            elapsed: Duration::from_nanos(ended.0.saturating_sub(started.0)),
            cpu_time: Duration::from_nanos(ended.1.saturating_sub(started.1)),
        };
        self.notify_of(id, ProcessEvent::Syscall(&record));
    }
}

/// The elapsed and the CPU time.
fn call_times() -> (u64, u64) {
    (host::monotonic_time(), host_clock(libc::CLOCK_PROCESS_CPUTIME_ID))
}
