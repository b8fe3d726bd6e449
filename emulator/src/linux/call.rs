//! A system call, and what its arguments mean.

use syscalls::Sysno;

use super::address_space::AddressSpace;
use super::clock::{from_timespec, from_timeval, to_timespec, to_timeval};
use super::host::{self, Carrier, HostCall, SysResult};
use super::signal::SignalSet;
use crate::GuestAddr;

/// A system call as the guest made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Call {
    /// The host's name for it; `None` for one that is newer than emul.
    pub name: Option<Sysno>,
    /// In the guest's numbering.
    pub number: u64,
    pub arguments: [u64; 6],
}

impl Call {
    pub(super) fn address(&self, index: usize) -> GuestAddr {
        GuestAddr(self.arguments[index])
    }

    pub(super) fn with_argument(mut self, index: usize, value: u64) -> Self {
        self.arguments[index] = value;
        self
    }

    pub(super) fn with_address(self, index: usize, address: GuestAddr) -> Self {
        self.with_argument(index, address.0)
    }

    pub(super) fn for_host(&self) -> HostCall {
        HostCall::for_guest(self.name.map_or(self.number, |name| name.id() as u64), self.arguments)
    }

    /// An argument that the kernel declares as `int`.
    pub(super) fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// Whether it takes data or a connection from the descriptor in its first argument.
    pub(super) fn receives(&self) -> bool {
        use Sysno::*;
        matches!(self.name, Some(read | readv | recvfrom | recvmsg | accept | accept4))
    }

    /// Whether it gives data to that descriptor.
    pub(super) fn sends(&self) -> bool {
        matches!(self.name, Some(Sysno::write | Sysno::writev | Sysno::sendto | Sysno::sendmsg))
    }

    pub(super) fn is_clone(&self) -> bool {
        matches!(self.name, Some(Sysno::clone | Sysno::clone3 | Sysno::vfork))
    }

    pub(super) fn awaits_child(&self) -> bool {
        matches!(self.name, Some(Sysno::wait4 | Sysno::waitid))
    }

    pub(super) fn awaits_signal(&self) -> bool {
        matches!(self.name, Some(Sysno::pause | Sysno::rt_sigsuspend | Sysno::rt_sigtimedwait))
    }

    /// The argument that limits how long a wait in the host kernel lasts, unless it is null.
    pub(super) fn patience(&self) -> Option<Timeout> {
        match self.name? {
            Sysno::futex if self.int(1) & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT => {
                Some(Timeout::Timespec(3))
            }
            Sysno::semtimedop => Some(Timeout::Timespec(3)),
            Sysno::io_getevents | Sysno::io_pgetevents => Some(Timeout::Timespec(4)),
            _ => None,
        }
    }
}

/// What emul needs to know of a call's arguments, whoever makes the call. Each is given by its index.
#[derive(Clone, Copy, Default)]
pub(super) struct Signature {
    /// The descriptors, in the calls by which a program would notice one of emul's.
    pub descriptors: &'static [usize],
    /// The process, thread and group ids.
    pub ids: &'static [usize],
    /// Of a call that waits for descriptors or signals.
    pub timeout: Option<Timeout>,
    /// The signal mask that is in force during the call.
    pub mask: Option<Mask>,
    /// A time on this clock until which the host kernel is to wait.
    pub deadline: Option<(usize, i32)>,
}

#[derive(Clone, Copy)]
pub(super) enum Timeout {
    Milliseconds(usize),
    Timespec(usize),
    /// The kernel writes back the time that is left.
    UpdatedTimespec(usize),
    UpdatedTimeval(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Mask {
    Pointer(usize),
    /// A pointer to a pointer and a size.
    Indirect(usize),
}

impl Timeout {
    /// `None` for a call that may wait for ever.
    pub(super) fn nanoseconds(self, call: &Call, memory: &AddressSpace) -> SysResult<Option<u64>> {
        const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;
        let read = |index| memory.read_optional(call.address(index));
        match self {
            Self::Milliseconds(index) => {
                Ok(u64::try_from(call.int(index)).ok().map(|it| it * NANOSECONDS_PER_MILLISECOND))
            }
            Self::Timespec(index) | Self::UpdatedTimespec(index) => {
                read(index)?.map(from_timespec).transpose()
            }
            // `select` alone allows a million microseconds or more.
            Self::UpdatedTimeval(index) => {
                let carried = |[seconds, part]: [u64; 2]| match part as i64 {
                    ..0 => [seconds, part],
                    _ => [seconds.saturating_add(part / 1_000_000), part % 1_000_000],
                };
                read(index)?.map(carried).map(from_timeval).transpose()
            }
        }
    }

    /// The call with `left` nanoseconds as its timeout. The guest's memory stays as it is.
    pub(super) fn replace(self, call: &Call, left: u64, carrier: Carrier) -> Call {
        match self {
            Self::Milliseconds(index) => call.with_argument(index, left.div_ceil(1_000_000)),
            Self::Timespec(index) | Self::UpdatedTimespec(index) => {
                call.with_address(index, host::stage(carrier, &to_timespec(left)))
            }
            Self::UpdatedTimeval(index) => {
                call.with_address(index, host::stage(carrier, &to_timeval(left)))
            }
        }
    }

    /// Writes back the time that is left, if the call does that.
    pub(super) fn update(self, call: &Call, left: u64, memory: &AddressSpace) {
        let _ = match self {
            Self::UpdatedTimespec(index) => {
                memory.write_words(call.address(index), to_timespec(left))
            }
            Self::UpdatedTimeval(index) => {
                memory.write_words(call.address(index), to_timeval(left))
            }
            Self::Milliseconds(_) | Self::Timespec(_) => Ok(()),
        };
    }
}

impl Mask {
    pub(super) fn index(self) -> usize {
        let (Self::Pointer(index) | Self::Indirect(index)) = self;
        index
    }

    /// `None` if the call leaves the mask as it is.
    pub(super) fn read(self, call: &Call, memory: &AddressSpace) -> SysResult<Option<SignalSet>> {
        let mut address = call.address(self.index());
        if let Self::Indirect(_) = self {
            address = GuestAddr(memory.read_optional(address)?.map_or(0, |[mask]| mask));
        }
        Ok(memory.read_optional(address)?.map(|[mask]| SignalSet(mask)))
    }
}
