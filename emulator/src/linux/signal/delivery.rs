//! Takes the current thread into and out of its signal handlers.

use syscalls::Errno;

use super::{
    Action, AlternateStack, HandlerEntry, SA_RESTORER, SavedSignalState, SignalInfo, SignalSet,
    set_host_mask,
};
use crate::linux::host::{RESTART, SysResult};
use crate::linux::kernel::Kernel;
use crate::processor::Fault;
use crate::{Ending, GuestAddr, ProcessEvent};

/// The kernel's `MINSIGSTKSZ`.
const SMALLEST_ALTERNATE_STACK: u64 = 2048;

impl Kernel<'_> {
    /// Acts on every signal that the current thread can take now. That may end the thread.
    pub(in crate::linux) fn deliver_signals(&mut self) {
        while self.threads.get(self.threads.current).is_some() {
            if let Some(info) = self.next_signal() {
                self.act_on(info);
                continue;
            }
            let signals = &mut self.threads.current_mut().signals;
            signals.temporary_mask = None;
            let mask = signals.mask;
            if !signals.host_mask_is_stale || self.apply_mask(mask).is_err_and(|it| it != RESTART) {
                return;
            }
        }
    }

    fn next_signal(&mut self) -> Option<SignalInfo> {
        let thread = self.threads.current_mut();
        let signals = &mut thread.signals;
        if let Some(info) = signals.take_held(SignalSet::ALL.without(signals.blocked())) {
            return Some(info);
        }
        loop {
            let info = thread.carrier.take_signal()?;
            let signal = info.signal();
            // If the kernel had the right mask, its judgement stands: a call may have swapped it.
            let was_stale = std::mem::replace(&mut signals.host_mask_is_stale, true);
            let is_fault = SignalSet::FAULTS.contains(signal);
            if !(signals.blocked().contains(signal) && (was_stale || is_fault)) {
                return Some(info);
            }
            if !is_fault || signals.held.iter().all(|held| held.signal() != signal) {
                signals.held.push(info);
            }
        }
    }

    /// Sets the current thread's mask. Fails with `RESTART` if a signal must be delivered first.
    pub(in crate::linux) fn apply_mask(&mut self, mask: SignalSet) -> SysResult<()> {
        set_host_mask(self.carrier(), mask)?;
        let signals = &mut self.threads.current_mut().signals;
        signals.mask = mask.without(SignalSet::UNBLOCKABLE);
        signals.host_mask_is_stale = false;
        Ok(())
    }

    /// Like [`Self::apply_mask`], but leaves the kernel alone if it would notice no difference.
    pub(in crate::linux) fn change_mask(&mut self, mask: SignalSet) -> SysResult<()> {
        let mask = mask.without(SignalSet::UNBLOCKABLE);
        let signals = &mut self.threads.current_mut().signals;
        if SignalSet(signals.mask.0 ^ mask.0).without(SignalSet::FAULTS) == SignalSet::default() {
            signals.mask = mask;
            return Ok(());
        }
        self.apply_mask(mask)
    }

    /// Has the carrier's mask set again before the current thread runs on.
    pub(in crate::linux) fn invalidate_host_mask(&mut self) {
        self.threads.current_mut().signals.host_mask_is_stale = true;
    }

    pub(in crate::linux) fn raise_fault(&mut self, fault: Fault) {
        const PAGE_FAULT: u64 = 14;
        let last = &mut self.threads.current_mut().signals.last_fault;
        let address = if fault.trap_number == PAGE_FAULT { fault.address } else { last.address };
        *last = Fault { address, ..fault };
        self.force_signal(SignalInfo::new(fault.signal, fault.code, &[fault.address.0]));
    }

    /// Delivers a signal that the thread cannot run past: if it is not handled, it is fatal.
    pub(in crate::linux) fn force_signal(&mut self, info: SignalInfo) {
        let signal = info.signal();
        if self.action(signal).is_handler() && !self.threads.current().signals.mask.contains(signal)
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
        let info = if self.is_deterministic() { self.repeatable_signal_info(info) } else { info };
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
        let thread = self.threads.current_mut();
        let signals = &mut thread.signals;
        let interrupted_stack = thread.registers.stack_address();
        let below = interrupted_stack - thread.registers.red_zone();
        let alternate = signals.alternate_stack;
        let switches =
            action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.is_in_use(below);
        let entry = HandlerEntry {
            info,
            handler: action.handler,
            restorer: (action.flags & SA_RESTORER != 0).then_some(action.restorer),
            saved: SavedSignalState { mask: signals.mask, alternate_stack: alternate },
            last_fault: signals.last_fault,
            stack_top: if switches { alternate.base + alternate.size } else { below },
            stack_bottom: (switches || alternate.is_in_use(interrupted_stack))
                .then_some(alternate.base),
        };
        self.cpu.enter_handler(&mut thread.registers, &self.memory, &entry)?;

        if alternate.flags & AlternateStack::DISARMS != 0 {
            signals.alternate_stack = AlternateStack::NONE;
        }
        let mut mask = signals.blocked().with(action.mask);
        if !action.has(libc::SA_NODEFER) {
            mask = mask.with(SignalSet::of(&[info.signal()]));
        }
        let changed = SignalSet(signals.mask.0 ^ mask.0).without(SignalSet::FAULTS);
        signals.host_mask_is_stale |= changed != SignalSet::default();
        (signals.mask, signals.temporary_mask) = (mask, None);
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
        self.threads.current_mut().registers = registers;
        let _ = self.set_alternate_stack(saved.alternate_stack);
        self.notify(ProcessEvent::SignalReturned);
        Ok(())
    }

    pub(in crate::linux) fn set_alternate_stack(&mut self, stack: AlternateStack) -> SysResult<()> {
        let thread = self.threads.current_mut();
        if thread.signals.alternate_stack.is_in_use(thread.registers.stack_address()) {
            return Err(Errno::EPERM);
        }
        thread.signals.alternate_stack = match stack.flags & !AlternateStack::DISARMS {
            libc::SS_DISABLE => AlternateStack { flags: stack.flags, ..AlternateStack::NONE },
            0 | libc::SS_ONSTACK if stack.size < SMALLEST_ALTERNATE_STACK => {
                return Err(Errno::ENOMEM);
            }
            0 | libc::SS_ONSTACK => stack,
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}
