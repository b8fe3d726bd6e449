//! What is left of a blocking call that emul has cut short, where the guest must not notice.
//!
//! That happens when a nudge interrupts the call, and when a deterministic run makes it without
//! waiting. A write then goes on after the bytes that it has written, and a wait with the time
//! that it has left.

use syscalls::{Errno, Sysno};

use super::address_space::AddressSpace;
use super::call::{Call, Signature, Timeout};
use super::clock::Clock;
use super::host::{self, Carrier, FileStatus, Socket, SysResult};
use super::scheduler::Restart;
use crate::GuestAddr;

#[derive(Clone, Copy, Default)]
pub(super) struct Remainder {
    /// The whole call, with the host's ids.
    call: Call,
    /// The bytes of the goes so far.
    transferred: u64,
    /// Its timeout, and when that ends on the host's clock.
    timeout: Option<(Timeout, u64)>,
    /// A nudge has interrupted it.
    pub is_resumed: bool,
}

impl Remainder {
    pub(super) fn of(call: Call) -> Self {
        Self { call, ..Self::default() }
    }

    /// For a call that is about to wait in real time.
    pub(super) fn timed(call: Call, signature: &Signature, memory: &AddressSpace) -> Self {
        let sleep = match call.name {
            Some(Sysno::nanosleep) => Some(Timeout::Timespec(0)),
            Some(Sysno::clock_nanosleep)
                if call.int(1) & libc::TIMER_ABSTIME == 0 && Clock::is_wall_clock(call.int(0)) =>
            {
                Some(Timeout::Timespec(2))
            }
            _ => None,
        };
        let timeout = signature.timeout.or(sleep).or(call.patience()).and_then(|timeout| {
            let length = timeout.nanoseconds(&call, memory).ok()??;
            Some((timeout, host::monotonic_time().saturating_add(length)))
        });
        Self { timeout, ..Self::of(call) }
    }

    pub(super) fn call(&self) -> &Call {
        &self.call
    }

    pub(super) fn has_begun(&self) -> bool {
        self.transferred > 0
    }

    /// Counts the bytes of a go, if the call would have gone on after them. Says whether it would.
    pub(super) fn advance(&mut self, bytes: u64, memory: &AddressSpace) -> bool {
        let goes_on = bytes > 0
            && self.buffer_at(self.transferred + bytes, memory).is_some()
            && self.takes_every_byte();
        self.transferred += if goes_on { bytes } else { 0 };
        goes_on
    }

    /// The call for the next go.
    pub(super) fn next(&self, memory: &AddressSpace, carrier: Carrier) -> Call {
        let Self { call, transferred, timeout, .. } = *self;
        if let Some((timeout, end)) = timeout {
            let left = end.saturating_sub(host::monotonic_time());
            timeout.update(&call, left, memory);
            return match timeout {
                Timeout::UpdatedTimespec(_) | Timeout::UpdatedTimeval(_) => call,
                _ => timeout.replace(&call, left, carrier),
            };
        }
        let rest = self.has_begun().then(|| self.buffer_at(transferred, memory)).flatten();
        let Some((address, length)) = rest else { return call };
        let (name, flags) = match call.name {
            Some(Sysno::writev) => (Some(Sysno::write), 0),
            Some(Sysno::sendmsg) => (Some(Sysno::sendto), call.arguments[2]),
            Some(Sysno::recvmsg) => (Some(Sysno::recvfrom), call.arguments[2]),
            name => (name, call.arguments[3]),
        };
        Call { name, arguments: [call.arguments[0], address.0, length, flags, 0, 0], ..call }
    }

    /// The whole call's result, given that of its last go.
    pub(super) fn finish(&mut self, result: SysResult) -> SysResult {
        self.is_resumed = false;
        match std::mem::take(&mut self.transferred) {
            0 => result,
            transferred => Ok(transferred + result.unwrap_or(0)),
        }
    }

    /// What a signal handler does to the call.
    pub(super) fn restart(&self) -> Restart {
        let call = &self.call;
        let is_lock = matches!(call.name, Some(Sysno::flock | Sysno::fcntl));
        let is_untimed_futex = call.name == Some(Sysno::futex) && call.arguments[3] == 0;
        let is_open = matches!(call.name, Some(Sysno::open | Sysno::openat | Sysno::openat2));
        let is_transfer = (call.receives() || call.sends()) && self.socket_timeout().is_none();
        match is_transfer || call.awaits_child() || is_lock || is_untimed_futex || is_open {
            true => Restart::IfAsked,
            false => Restart::Never,
        }
    }

    /// How long a transfer waits before it fails with [`Errno::EAGAIN`].
    pub(super) fn socket_timeout(&self) -> Option<u64> {
        let name = if self.call.sends() { libc::SO_SNDTIMEO } else { libc::SO_RCVTIMEO };
        Socket(self.call.int(0)).timeout(name)
    }

    /// Whether the call returns early only for a signal or an error.
    fn takes_every_byte(&self) -> bool {
        let (call, descriptor) = (&self.call, self.call.int(0));
        let waits_for_all = |flags| {
            flags & (libc::MSG_WAITALL | libc::MSG_PEEK) == libc::MSG_WAITALL
                && Socket(descriptor).is_stream()
        };
        match call.name {
            Some(Sysno::read) => FileStatus::of(descriptor).is_ok_and(|it| it.is_memory_device()),
            Some(Sysno::recvfrom) => waits_for_all(call.int(3)),
            Some(Sysno::recvmsg) => waits_for_all(call.int(2)),
            _ => call.sends(),
        }
    }

    /// The rest of the buffer that holds the call's byte number `offset`.
    fn buffer_at(&self, mut offset: u64, memory: &AddressSpace) -> Option<(GuestAddr, u64)> {
        let [_, first, second, ..] = self.call.arguments;
        let [vector, count] = match self.call.name? {
            Sysno::read | Sysno::write | Sysno::recvfrom | Sysno::sendto => {
                return (offset < second).then(|| (GuestAddr(first) + offset, second - offset));
            }
            Sysno::writev => [first, second],
            Sysno::recvmsg | Sysno::sendmsg => {
                let field = std::mem::offset_of!(libc::msghdr, msg_iov) as u64;
                memory.read_words(GuestAddr(first) + field).ok()?
            }
            _ => return None,
        };
        for index in 0..count {
            let [address, length] = memory.read_words(GuestAddr(vector) + index * 16).ok()?;
            match offset.checked_sub(length) {
                Some(beyond) => offset = beyond,
                None => return Some((GuestAddr(address) + offset, length - offset)),
            }
        }
        None
    }
}

/// Whether a call has stopped waiting because its carrier got a signal or a nudge.
pub(super) fn is_interruption(result: SysResult) -> bool {
    result == Err(Errno::EINTR) || result == Err(host::RESTART)
}
