//! The starts and ends of threads and processes.

use syscalls::Sysno;

use super::Kernel;
use crate::linux::host::{self, Carrier, HostCall};
use crate::linux::scheduler::State;
use crate::linux::signal::{self, SignalSet};
use crate::linux::thread::Thread;
use crate::linux::world::rota::Activity;
use crate::{Ending, GuestAddr, ProcessEvent, ThreadId};

impl Kernel<'_> {
    /// Adds a child of the current thread. It does not run until it is woken.
    pub(in crate::linux) fn add_thread(&mut self, child: Thread, state: State) {
        let id = child.id;
        self.threads.insert(child);
        self.scheduler.add(id, state);
        self.notify_of(id, ProcessEvent::ThreadStarted { parent: Some(self.threads.current_id()) });
        self.threads[id].work = self.executor.work(id);
    }

    /// Gives a new thread its id, which is also stored at `store_at` unless that is null.
    pub(in crate::linux) fn set_tid(&mut self, id: ThreadId, tid: i32, store_at: GuestAddr) {
        self.threads[id].tid = tid;
        if store_at.0 != 0 {
            let _ = self.memory.write_u32(store_at, tid as u32);
        }
    }

    /// In the child of a fork, where only the current thread is left.
    pub(in crate::linux) fn after_fork(&mut self, seed: u64) {
        self.threads.after_fork();
        self.carriers.after_fork();
        self.scheduler.after_fork();
        self.futexes.after_fork();
        self.roster.after_fork();
        self.reminder = Default::default();
        self.world.after_fork(seed);
        self.memory.after_fork();
    }

    /// Marks a dying thread's robust mutexes, passes on its locks, and tells whoever joins it.
    pub(in crate::linux) fn release_futexes(&mut self, id: ThreadId) {
        self.cancel_wait(id);
        if self.futexes.has_contended_locks() {
            self.bring_all_back();
        }
        let Thread { tid, robust_list, clear_tid, .. } = self.threads[id];
        self.futexes.release_all(tid as u32, robust_list, clear_tid, &self.memory);
        self.wake_futex_waiters();
    }

    /// Reports the waits that the end of the program cuts short.
    pub(in crate::linux) fn report_open_waits(&mut self) {
        self.scheduler.close_spans(self.threads.current_id());
        self.report_spans();
    }

    /// Whether the current thread is the only one in its process.
    pub(in crate::linux) fn is_last_thread(&self) -> bool {
        self.carrier().is_vfork_child()
            || self.threads.count() - self.carriers.vfork_children().len() == 1
    }

    /// Ends the current thread's process. If this returns, the thread does not run again.
    pub(in crate::linux) fn end_process(&mut self, ending: Ending) {
        let carrier = self.carrier();
        if carrier.is_vfork_child() {
            end_as(ending, carrier);
            self.await_vfork_child_s_end(self.threads.current().process.pid.get());
            self.remove_thread(self.threads.current_id());
        } else if !self.await_vfork_children(Some(ending)) {
            self.end_own_process(ending);
        }
    }

    /// Ends the process that emul itself is in, at once.
    pub(in crate::linux) fn end_own_process(&mut self, ending: Ending) {
        let carrier = host::current_carrier();
        let _ = signal::set_host_mask(carrier, SignalSet::ALL);
        self.threads.current().process.limits.borrow().lift(carrier);
        let ending = self.roster.begin_ending(ending);
        self.set_activity(Activity::Working);
        self.report_open_waits();
        self.notify(ProcessEvent::Ending(ending));
        self.begin_leaving();
        self.roster.leave(ending);
        self.dismiss_vfork_children();
        self.world.rota().inspect(|rota| rota.hand_over());
        end_as(ending, carrier);
        // Only the first process of a PID namespace outlives a fatal signal of its own.
        if let Ending::Signal(signal) = ending {
            end_as(Ending::Exit(128 + signal as u8), carrier);
        }
    }

    /// Ends this process if another of the run is waiting to kill it.
    pub(in crate::linux) fn die_if_doomed(&mut self) {
        if self.roster.is_doomed() {
            self.die_by_sigkill();
        }
    }

    /// Ends this process, even if the current thread is a vfork child's or is gone.
    pub(in crate::linux) fn die_by_sigkill(&mut self) {
        let current = self.threads.get(self.threads.current_id());
        let threads = current.into_iter().chain(self.threads.iter());
        let own = threads.filter(|it| !it.carrier.is_vfork_child()).map(|it| it.id).next();
        if let Some(id) = own {
            self.threads.switch_to(id);
            self.end_own_process(Ending::Signal(libc::SIGKILL));
        }
    }

    /// Forgets a thread that has exited, or whose process is gone.
    pub(in crate::linux) fn remove_thread(&mut self, id: ThreadId) {
        self.cancel_wait(id);
        self.world.determinism_mut().and_then(|it| it.take_deadline(id));
        self.scheduler.remove(id);
        self.notify_of(id, ProcessEvent::ThreadEnded);
        let Some(thread) = self.threads.remove(id) else { return };
        if thread.carrier.is_vfork_child() {
            for traced in self.threads.iter_mut().filter(|other| other.tracer == Some(id)) {
                traced.tracer = None;
                self.scheduler.resume(traced.id);
            }
            if self.carriers.vfork_children().all(|child| child == id) {
                self.last_vfork_child_left();
            }
        }
        if thread.tid == thread.process.pid.get() && !thread.carrier.is_vfork_child() {
            // If the first kernel thread exited, most of /proc/self would go with it.
            thread.carrier.set_owner(0);
        } else {
            self.carriers.retire(thread.carrier);
        }
    }
}

/// Ends the process that `carrier` is in.
fn end_as(ending: Ending, carrier: Carrier) {
    match ending {
        Ending::Exit(status) => {
            _ = carrier.call(&HostCall::new(Sysno::exit_group, [status.into()]))
        }
        Ending::Signal(signal) => _ = signal::raise_with_default_action(signal, carrier),
    }
}
