//! The guest's signal actions, and the host dispositions that mirror them.

use libc::*;
use syscalls::{Errno, Sysno};

use super::{HIGHEST_SIGNAL, SignalSet, mask_call};
use crate::GuestAddr;
use crate::linux::host::{self, Carrier, Disposition, HostCall, SysResult};

/// The flags that the kernel keeps.
const KNOWN_FLAGS: u64 = 0xdc00_0807;
/// The flags that take effect before a handler runs.
const HOST_FLAGS: u64 = (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT) as u64;
/// The signals whose default action leaves the process alive.
const HARMLESS: SignalSet =
    SignalSet::of(&[SIGCHLD, SIGCONT, SIGURG, SIGWINCH, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU]);

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::linux) struct Action {
    pub handler: GuestAddr,
    pub flags: u64,
    pub restorer: GuestAddr,
    pub mask: SignalSet,
}

impl Action {
    const IGNORE: Self = Self::from_words([SIG_IGN as u64, 0, 0, 0]);

    pub(in crate::linux) const fn from_words([handler, flags, restorer, mask]: [u64; 4]) -> Self {
        Self {
            handler: GuestAddr(handler),
            flags: flags & KNOWN_FLAGS,
            restorer: GuestAddr(restorer),
            mask: SignalSet(mask & !SignalSet::UNBLOCKABLE.0),
        }
    }

    pub(in crate::linux) fn to_words(self) -> [u64; 4] {
        [self.handler.0, self.flags, self.restorer.0, self.mask.0]
    }

    pub(in crate::linux) fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub(in crate::linux) fn is_handler(&self) -> bool {
        self.handler.0 > SIG_IGN as u64
    }

    pub(in crate::linux) fn is_ignore(&self) -> bool {
        self.handler.0 == SIG_IGN as u64
    }

    pub(in crate::linux) fn is_fatal(&self, signal: i32) -> bool {
        self.handler.0 == SIG_DFL as u64 && !HARMLESS.contains(signal)
    }

    /// What the host must do, and with which flags, for this action to have its effect.
    fn mirror(&self, signal: i32) -> (Disposition, u64) {
        if self.is_handler() {
            (Disposition::Catch, self.flags & HOST_FLAGS)
        } else if self.is_fatal(signal) || SignalSet::FAULTS.contains(signal) {
            (Disposition::Catch, SA_RESTART as u64)
        } else {
            (self.after_exec(), self.flags & HOST_FLAGS)
        }
    }

    fn after_exec(&self) -> Disposition {
        if self.is_ignore() { Disposition::Ignore } else { Disposition::Default }
    }
}

#[derive(Clone)]
pub(in crate::linux) struct Actions([Action; HIGHEST_SIGNAL as usize]);

impl Actions {
    /// The actions that emul inherited, with the host's changed to mirror them.
    pub(in crate::linux) fn take_over_from_host() -> Self {
        let mut actions = Self([Action::default(); _]);
        for signal in SignalSet::ALL.without(SignalSet::UNBLOCKABLE).iter() {
            let is_ignored = host::is_ignored(signal);
            let action = if is_ignored { Action::IGNORE } else { Action::default() };
            actions.0[signal as usize - 1] = action;
            let (disposition, flags) = action.mirror(signal);
            // Setting the default again would discard a pending signal.
            if disposition != Disposition::Default {
                let _ = host::set_disposition(signal, disposition, flags, None);
            }
        }
        actions
    }

    pub(in crate::linux) fn get(&self, signal: i32) -> Action {
        self.0[signal as usize - 1]
    }

    /// `carrier` is any in the process that has these actions.
    pub(in crate::linux) fn set(
        &mut self,
        signal: i32,
        action: Action,
        carrier: Carrier,
    ) -> SysResult<()> {
        if SignalSet::UNBLOCKABLE.contains(signal) {
            return Err(Errno::EINVAL);
        }
        let mirror = action.mirror(signal);
        // Ignoring a signal again has an effect: it discards a pending one.
        if mirror != self.get(signal).mirror(signal) || mirror.0 != Disposition::Catch {
            install(signal, mirror, carrier)?;
        }
        self.0[signal as usize - 1] = action;
        Ok(())
    }

    /// `CLONE_CLEAR_SIGHAND`.
    pub(in crate::linux) fn clear_handlers(&mut self, carrier: Carrier) {
        for signal in SignalSet::ALL.iter() {
            if self.get(signal).is_handler() {
                let _ = self.set(signal, Action::default(), carrier);
            }
        }
    }

    /// Gives some signals the host dispositions that the guest's actions become in a new program.
    pub(in crate::linux) fn prepare_for_exec(&self, signals: SignalSet, carrier: Carrier) {
        for signal in signals.iter() {
            let _ = install(signal, (self.get(signal).after_exec(), 0), carrier);
        }
    }

    /// Undoes [`Self::prepare_for_exec`].
    pub(in crate::linux) fn mirror_again(&self, signals: SignalSet, carrier: Carrier) {
        for signal in signals.iter() {
            let _ = install(signal, self.get(signal).mirror(signal), carrier);
        }
    }
}

fn install(signal: i32, (disposition, flags): (Disposition, u64), carrier: Carrier) -> SysResult {
    host::set_disposition(signal, disposition, flags, Some(carrier))
}

/// Lets the host kernel do to `carrier`'s process what `signal` does by default.
pub(in crate::linux) fn raise_with_default_action(signal: i32, carrier: Carrier) -> SysResult {
    if signal != SIGKILL {
        install(signal, (Disposition::Default, 0), carrier)?;
    }
    let tid = carrier.call(&HostCall::new(Sysno::gettid, []))?;
    carrier.call(&mask_call(&SignalSet::ALL.without(SignalSet::of(&[signal]))))?;
    carrier.call(&HostCall::new(Sysno::tkill, [tid, signal as u64]))
}
