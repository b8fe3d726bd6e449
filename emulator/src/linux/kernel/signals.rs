//! Takes the current thread into and out of its signal handlers.

use super::Kernel;
use crate::execution::Fault;
use crate::linux::host::{RESTART, SysResult};
use crate::linux::signal::{Action, SignalInfo, SignalSet, set_host_mask};
use crate::linux::thread::Thread;
use crate::{Ending, GuestAddr, ProcessEvent};

impl Kernel<'_> {
    /// Acts on every signal that the current thread can take now. That may end the thread.
    pub(in crate::linux) fn deliver_signals(&mut self) {
        while self.scheduler.can_run(self.threads.current_id()) {
            let Thread { signals, carrier, .. } = self.threads.current_mut();
            if let Some(info) = signals.next(|| carrier.take_signal()) {
                self.act_on(info);
                continue;
            }
            signals.set_temporary_mask(None);
            let mask = signals.mask();
            if !signals.host_mask_is_stale() || self.apply_mask(mask).is_err_and(|it| it != RESTART)
            {
                return;
            }
        }
    }

    /// Sets the current thread's mask. Fails with `RESTART` if a signal must be delivered first.
    pub(in crate::linux) fn apply_mask(&mut self, mask: SignalSet) -> SysResult<()> {
        set_host_mask(self.carrier(), mask)?;
        let signals = &mut self.threads.current_mut().signals;
        signals.set_mask(mask);
        signals.set_host_mask_stale(false);
        Ok(())
    }

    /// Like [`Self::apply_mask`], but leaves the kernel alone if it would notice no difference.
    pub(in crate::linux) fn change_mask(&mut self, mask: SignalSet) -> SysResult<()> {
        let signals = &mut self.threads.current_mut().signals;
        if signals.would_change_host_mask(mask) {
            return self.apply_mask(mask);
        }
        signals.set_mask(mask);
        Ok(())
    }

    /// Has the carrier's mask set again before the current thread runs on.
    pub(in crate::linux) fn invalidate_host_mask(&mut self) {
        self.threads.current_mut().signals.set_host_mask_stale(true);
    }

    pub(in crate::linux) fn raise_fault(&mut self, fault: Fault) {
        let info = self.threads.current_mut().signals.record_fault(fault);
        self.force_signal(info);
    }

    /// Delivers a signal that the thread cannot run past: if it is not handled, it is fatal.
    pub(in crate::linux) fn force_signal(&mut self, info: SignalInfo) {
        let signal = info.signal();
        if self.action(signal).is_handler()
            && !self.threads.current().signals.mask().contains(signal)
        {
            self.act_on(info);
        } else {
            self.end_process(Ending::Signal(signal));
        }
    }

    pub(in crate::linux) fn action(&self, signal: i32) -> Action {
        self.threads.current().process.actions.borrow().get(signal)
    }

    pub(in crate::linux) fn set_action(&mut self, signal: i32, action: Action) -> SysResult<()> {
        let carrier = self.nearest_carrier();
        self.threads.current().process.actions.borrow_mut().set(signal, action, carrier)
    }

    fn act_on(&mut self, info: SignalInfo) {
        let signal = info.signal();
        let id = self.threads.current_id();
        let info =
            self.with_determinism(id, |it, _| it.repeatable_signal_info(info)).unwrap_or(info);
        let action = self.action(signal);
        if action.is_fatal(signal) {
            self.end_process(Ending::Signal(signal));
        } else if action.is_handler() && self.enter_handler(info, action).is_err() {
            match signal {
                libc::SIGSEGV => self.end_process(Ending::Signal(signal)),
                _ => self.force_signal(SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, &[])),
            }
        }
    }

    fn enter_handler(&mut self, info: SignalInfo, action: Action) -> SysResult<()> {
        let Thread { signals, registers, .. } = self.threads.current_mut();
        let interrupted_stack = registers.stack_pointer();
        let entry = signals.handler_entry(info, action, interrupted_stack, registers.red_zone());
        self.cpu.enter_handler(registers, &self.memory, &entry)?;
        signals.enter_handler(info.signal(), action);
        if action.has(libc::SA_RESETHAND) {
            self.set_action(info.signal(), Action { handler: GuestAddr(0), ..action })?;
        }
        self.notify(ProcessEvent::SignalDelivered { interrupted_stack });
        Ok(())
    }

    /// `rt_sigreturn`.
    pub(in crate::linux) fn leave_handler(&mut self) -> SysResult<()> {
        let frame = self.cpu.leave_handler(&self.threads.current().registers, &self.memory);
        let Ok((registers, saved)) = frame else {
            self.force_signal(SignalInfo::new(libc::SIGSEGV, libc::SI_KERNEL, &[]));
            return Ok(());
        };
        self.change_mask(saved.mask)?;
        let thread = self.threads.current_mut();
        let _ =
            thread.signals.set_alternate_stack(saved.alternate_stack, registers.stack_pointer());
        thread.registers = registers;
        self.notify(ProcessEvent::SignalReturned);
        Ok(())
    }

    /// Those of our threads that a signal to a process, or to one of its threads, may go to.
    pub(in crate::linux) fn recipients(
        &self,
        pid: i32,
        tid: Option<i32>,
    ) -> impl Iterator<Item = &Thread> {
        self.threads.iter().filter(move |thread| match tid {
            Some(tid) => thread.tid == tid,
            None => thread.process.pid.get() == pid,
        })
    }

    /// Natively a signal interrupts a running thread at once. Here that thread's carrier is asleep,
    /// so a visit makes sure that it has caught the signal.
    pub(in crate::linux) fn await_receiver(&self, signal: i32, pid: i32, tid: Option<i32>) {
        // The kernel prefers the first thread, and may pick any other if that one declines.
        let willing = self.recipients(pid, tid).filter(|it| !it.signals.blocked().contains(signal));
        for Thread { carrier, tid, .. } in willing {
            if !carrier.is_busy() && !carrier.is_vfork_child() {
                carrier.take_over();
            }
            if *tid == pid || carrier.caught_signal().is_some() {
                break;
            }
        }
    }
}
