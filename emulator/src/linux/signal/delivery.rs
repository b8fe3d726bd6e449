//! Which signal a thread takes next, on which stack, and what that does to its mask.

use syscalls::Errno;

use super::{
    Action, AlternateStack, HandlerEntry, SA_RESTORER, SavedSignalState, SignalInfo, SignalSet,
};
use crate::GuestAddr;
use crate::execution::Fault;
use crate::linux::host::SysResult;

/// The kernel's `MINSIGSTKSZ`.
const SMALLEST_ALTERNATE_STACK: u64 = 2048;

/// A thread's part of the signal state.
pub(in crate::linux) struct ThreadSignals {
    mask: SignalSet,
    /// In force instead of `mask` during a call such as `sigsuspend`.
    temporary_mask: Option<SignalSet>,
    alternate_stack: AlternateStack,
    /// Caught by the host while the guest had them blocked.
    held: Vec<SignalInfo>,
    /// Every frame repeats the details of the last fault.
    last_fault: Fault,
    /// The carrier's mask is not the one that `mask` calls for.
    host_mask_is_stale: bool,
}

impl ThreadSignals {
    pub(in crate::linux) fn new(mask: SignalSet) -> Self {
        Self {
            mask,
            temporary_mask: None,
            alternate_stack: AlternateStack::NONE,
            held: Vec::new(),
            last_fault: Fault::default(),
            host_mask_is_stale: false,
        }
    }

    /// The state of a new thread. The child of a `vfork` keeps the alternate stack.
    pub(in crate::linux) fn for_child(&self, is_vfork: bool) -> Self {
        let alternate_stack = if is_vfork { self.alternate_stack } else { AlternateStack::NONE };
        Self { alternate_stack, ..Self::new(self.mask) }
    }

    pub(in crate::linux) fn after_fork(&mut self) {
        self.held.clear();
    }

    pub(in crate::linux) fn mask(&self) -> SignalSet {
        self.mask
    }

    /// The mask that is in force now.
    pub(in crate::linux) fn blocked(&self) -> SignalSet {
        self.temporary_mask.unwrap_or(self.mask)
    }

    pub(in crate::linux) fn temporary_mask(&self) -> Option<SignalSet> {
        self.temporary_mask
    }

    pub(in crate::linux) fn set_temporary_mask(&mut self, mask: Option<SignalSet>) {
        self.temporary_mask = mask.map(|mask| mask.without(SignalSet::UNBLOCKABLE));
    }

    /// Whether the carrier would need another mask if the thread had this one.
    pub(in crate::linux) fn would_change_host_mask(&self, mask: SignalSet) -> bool {
        let changed = SignalSet(self.mask.0 ^ mask.0);
        !changed.without(SignalSet::FAULTS).without(SignalSet::UNBLOCKABLE).is_empty()
    }

    pub(in crate::linux) fn set_mask(&mut self, mask: SignalSet) {
        self.mask = mask.without(SignalSet::UNBLOCKABLE);
    }

    pub(in crate::linux) fn host_mask_is_stale(&self) -> bool {
        self.host_mask_is_stale
    }

    pub(in crate::linux) fn set_host_mask_stale(&mut self, is_stale: bool) {
        self.host_mask_is_stale = is_stale;
    }

    /// The signals that are pending here, and so not in the host kernel.
    pub(in crate::linux) fn held(&self) -> SignalSet {
        self.held
            .iter()
            .fold(SignalSet::default(), |set, it| set.with(SignalSet::of(&[it.signal()])))
    }

    /// Removes the first of the held signals that is in `wanted`.
    pub(in crate::linux) fn take_held(&mut self, wanted: SignalSet) -> Option<SignalInfo> {
        let index = self.held.iter().position(|info| wanted.contains(info.signal()))?;
        Some(self.held.remove(index))
    }

    pub(in crate::linux) fn discard_held(&mut self, signal: i32) {
        self.held.retain(|info| info.signal() != signal);
    }

    /// The next signal that the thread can take. `caught` gives those that its carrier has caught.
    pub(in crate::linux) fn next(
        &mut self,
        mut caught: impl FnMut() -> Option<SignalInfo>,
    ) -> Option<SignalInfo> {
        if let Some(info) = self.take_held(SignalSet::ALL.without(self.blocked())) {
            return Some(info);
        }
        loop {
            let info = caught()?;
            let signal = info.signal();
            // If the kernel had the right mask, its judgement stands: a call may have swapped it.
            let was_stale = std::mem::replace(&mut self.host_mask_is_stale, true);
            let is_fault = SignalSet::FAULTS.contains(signal);
            if !(self.blocked().contains(signal) && (was_stale || is_fault)) {
                return Some(info);
            }
            if !is_fault || !self.held().contains(signal) {
                self.held.push(info);
            }
        }
    }

    /// Returns the signal that a fault raises.
    pub(in crate::linux) fn record_fault(&mut self, fault: Fault) -> SignalInfo {
        const PAGE_FAULT: u64 = 14;
        let is_page_fault = fault.trap_number == PAGE_FAULT;
        let address = if is_page_fault { fault.address } else { self.last_fault.address };
        self.last_fault = Fault { address, ..fault };
        SignalInfo::new(fault.signal, fault.code, &[fault.address.0])
    }

    /// What goes in the frame for a handler that interrupts code with this stack pointer.
    pub(in crate::linux) fn handler_entry(
        &self,
        info: SignalInfo,
        action: Action,
        stack_pointer: GuestAddr,
        red_zone: u64,
    ) -> HandlerEntry {
        let (below, alternate) = (stack_pointer - red_zone, self.alternate_stack);
        let switches =
            action.has(libc::SA_ONSTACK) && alternate.size != 0 && !alternate.is_in_use(below);
        HandlerEntry {
            info,
            handler: action.handler,
            restorer: (action.flags & SA_RESTORER != 0).then_some(action.restorer),
            saved: SavedSignalState { mask: self.mask, alternate_stack: alternate },
            last_fault: self.last_fault,
            stack_top: if switches { alternate.base + alternate.size } else { below },
            stack_bottom: (switches || alternate.is_in_use(stack_pointer))
                .then_some(alternate.base),
        }
    }

    /// Called once that frame has been written.
    pub(in crate::linux) fn enter_handler(&mut self, signal: i32, action: Action) {
        if self.alternate_stack.flags & AlternateStack::DISARMS != 0 {
            self.alternate_stack = AlternateStack::NONE;
        }
        let mut mask = self.blocked().with(action.mask);
        if !action.has(libc::SA_NODEFER) {
            mask = mask.with(SignalSet::of(&[signal]));
        }
        self.host_mask_is_stale |= self.would_change_host_mask(mask);
        (self.mask, self.temporary_mask) = (mask, None);
    }

    /// The alternate stack as `sigaltstack` reports it.
    pub(in crate::linux) fn alternate_stack(&self, stack_pointer: GuestAddr) -> AlternateStack {
        let stack = self.alternate_stack;
        let state = match stack.size {
            0 => libc::SS_DISABLE,
            _ if stack.is_in_use(stack_pointer) => libc::SS_ONSTACK,
            _ => 0,
        };
        AlternateStack { flags: state | stack.flags & AlternateStack::DISARMS, ..stack }
    }

    pub(in crate::linux) fn set_alternate_stack(
        &mut self,
        stack: AlternateStack,
        stack_pointer: GuestAddr,
    ) -> SysResult<()> {
        if self.alternate_stack.is_in_use(stack_pointer) {
            return Err(Errno::EPERM);
        }
        self.alternate_stack = match stack.flags & !AlternateStack::DISARMS {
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

#[cfg(test)]
mod tests {
    use libc::{SA_NODEFER, SA_ONSTACK, SIGSEGV, SIGTERM, SIGUSR1, SIGUSR2};

    use super::*;

    const STACK: GuestAddr = GuestAddr(0x9000);
    const ALTERNATE: AlternateStack =
        AlternateStack { base: GuestAddr(0x1000), flags: 0, size: 0x1000 };

    fn blocking(signals: &[i32]) -> ThreadSignals {
        ThreadSignals::new(SignalSet::of(signals))
    }

    fn info(signal: i32) -> SignalInfo {
        SignalInfo::new(signal, libc::SI_USER, &[])
    }

    fn handler(flags: i32, mask: &[i32]) -> Action {
        Action::from_words([0x4000, flags as u64, 0, SignalSet::of(mask).0])
    }

    /// The signals that are delivered when the carrier has caught these.
    fn delivered(signals: &mut ThreadSignals, caught: &[i32]) -> Vec<i32> {
        let mut caught = caught.iter().copied().map(info);
        std::iter::from_fn(|| signals.next(|| caught.next())).map(|it| it.signal()).collect()
    }

    #[test]
    fn a_blocked_fault_signal_is_held_once_until_it_is_unblocked() {
        let mut signals = blocking(&[SIGSEGV]);
        assert_eq!(delivered(&mut signals, &[SIGSEGV, SIGSEGV, SIGTERM]), [SIGTERM]);
        signals.set_mask(SignalSet::default());
        assert_eq!(delivered(&mut signals, &[]), [SIGSEGV]);
    }

    #[test]
    fn a_blocked_signal_is_delivered_only_if_the_host_had_the_right_mask() {
        let mut signals = blocking(&[SIGUSR1]);
        assert_eq!(delivered(&mut signals, &[SIGUSR1]), [SIGUSR1]);
        assert!(signals.host_mask_is_stale());
        assert_eq!(delivered(&mut signals, &[SIGUSR1]), []);
        signals.set_temporary_mask(Some(SignalSet::default()));
        assert_eq!(delivered(&mut signals, &[]), [SIGUSR1]);
    }

    #[test]
    fn a_child_of_a_fork_has_no_pending_signals() {
        let mut signals = blocking(&[SIGSEGV]);
        delivered(&mut signals, &[SIGSEGV]);
        signals.after_fork();
        assert!(signals.held().is_empty());
    }

    #[test]
    fn a_handler_blocks_its_signal_and_its_mask() {
        for (flags, expected) in [(0, &[SIGUSR1, SIGUSR2][..]), (SA_NODEFER, &[SIGUSR2])] {
            let mut signals = blocking(&[]);
            signals.enter_handler(SIGUSR1, handler(flags, &[SIGUSR2]));
            assert_eq!(signals.mask(), SignalSet::of(expected));
            assert!(signals.host_mask_is_stale());
        }
    }

    #[test]
    fn a_handler_in_sigsuspend_returns_to_the_lasting_mask() {
        let mut signals = blocking(&[SIGUSR1]);
        signals.set_temporary_mask(Some(SignalSet::of(&[SIGTERM])));
        let entry = signals.handler_entry(info(SIGUSR1), handler(0, &[]), STACK, 128);
        signals.enter_handler(SIGUSR1, handler(0, &[]));
        assert_eq!(entry.saved.mask, SignalSet::of(&[SIGUSR1]));
        assert_eq!(signals.blocked(), SignalSet::of(&[SIGUSR1, SIGTERM]));
    }

    #[test]
    fn a_frame_goes_on_the_alternate_stack_if_asked_and_not_there_already() {
        let mut signals = blocking(&[]);
        signals.set_alternate_stack(ALTERNATE, STACK).unwrap();
        let place = |flags, stack| {
            let entry = signals.handler_entry(info(SIGUSR1), handler(flags, &[]), stack, 128);
            (entry.stack_top.0, entry.stack_bottom)
        };
        assert_eq!(place(0, STACK), (0x9000 - 128, None));
        assert_eq!(place(SA_ONSTACK, STACK), (0x2000, Some(ALTERNATE.base)));
        assert_eq!(place(SA_ONSTACK, GuestAddr(0x1800)), (0x1800 - 128, Some(ALTERNATE.base)));
    }

    #[test]
    fn an_alternate_stack_cannot_be_tiny_or_replaced_while_in_use() {
        let mut signals = blocking(&[]);
        let tiny = AlternateStack { size: 100, ..ALTERNATE };
        assert_eq!(signals.set_alternate_stack(tiny, STACK), Err(Errno::ENOMEM));
        signals.set_alternate_stack(ALTERNATE, STACK).unwrap();
        let inside = GuestAddr(0x1800);
        assert_eq!(signals.alternate_stack(inside).flags, libc::SS_ONSTACK);
        assert_eq!(signals.set_alternate_stack(AlternateStack::NONE, inside), Err(Errno::EPERM));
    }
}
