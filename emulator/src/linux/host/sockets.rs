//! Questions about a socket of the guest's.

#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::RawFd;

use emul_carrier::{HostCall, SysResult, pointer, pointer_mut};
use syscalls::Sysno;
use zerocopy::{Immutable, IntoBytes};

use super::queries::ask;

#[derive(Clone, Copy)]
pub(in crate::linux) struct Socket(pub RawFd);

/// An address of the internet's.
#[derive(Clone, Copy)]
pub(in crate::linux) struct Endpoint {
    pub host: IpAddr,
    pub port: u16,
}

impl Endpoint {
    /// Where both kinds of `sockaddr` have the port.
    pub(in crate::linux) const PORT: usize = 2;

    pub(in crate::linux) fn parse(address: &[u8]) -> Option<Self> {
        let host = match i32::from(u16::from_ne_bytes(*address.first_chunk()?)) {
            libc::AF_INET => IpAddr::from(*address.get(4..)?.first_chunk::<4>()?),
            libc::AF_INET6 => {
                Ipv6Addr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical()
            }
            _ => return None,
        };
        Some(Self { host, port: u16::from_be_bytes(*address[Self::PORT..].first_chunk()?) })
    }
}

impl Socket {
    pub(in crate::linux) fn local(self) -> Option<Endpoint> {
        self.endpoint(Sysno::getsockname)
    }

    pub(in crate::linux) fn peer(self) -> Option<Endpoint> {
        self.endpoint(Sysno::getpeername)
    }

    /// Of a local socket: the process that connected, or that listened.
    pub(in crate::linux) fn peer_process(self) -> Option<u32> {
        self.option(libc::SOL_SOCKET, libc::SO_PEERCRED).map(|[pid, _, _]| pid).ok()
    }

    pub(in crate::linux) fn is_stream(self) -> bool {
        self.option(libc::SOL_SOCKET, libc::SO_TYPE) == Ok([libc::SOCK_STREAM as u32])
    }

    /// `SO_RCVTIMEO` or `SO_SNDTIMEO` in nanoseconds, if it is set.
    pub(in crate::linux) fn timeout(self, name: i32) -> Option<u64> {
        let [seconds, _, microseconds, _] = self.option(libc::SOL_SOCKET, name).ok()?;
        Some(u64::from(seconds) * 1_000_000_000 + u64::from(microseconds) * 1000)
            .filter(|&it| it > 0)
    }

    /// The bytes that TCP has taken but not sent yet.
    pub(in crate::linux) fn unsent(self) -> u64 {
        const SIOCOUTQNSD: u64 = 0x894b;
        // SAFETY: the answer is an `int`.
        unsafe { ask(None, Sysno::ioctl, [self.0 as u64, SIOCOUTQNSD, 0, 0], 2) }
            .map_or(0, |[bytes]| bytes)
    }

    /// Whether TCP waits for segments to be acknowledged.
    pub(in crate::linux) fn awaits_acknowledgement(self) -> bool {
        self.option::<7>(libc::IPPROTO_TCP, libc::TCP_INFO).is_ok_and(|[.., count]| count > 0)
    }

    /// Sets an option, if the socket has it.
    pub(in crate::linux) fn set<T: IntoBytes + Immutable>(self, level: i32, name: i32, value: T) {
        let size = size_of::<T>() as u64;
        let arguments = [self.0 as u64, level as u64, name as u64, pointer(&value), size];
        let _ = HostCall::new(Sysno::setsockopt, arguments).run();
    }

    /// Gives TCP's receive buffer the size that it could grow to, unless the guest has chosen one.
    /// `SO_RCVBUF` has a far lower limit, but the kernel also makes room for a low-water mark.
    pub(in crate::linux) fn enlarge_receive_buffer(self) {
        if let Ok([mark]) = self.option(libc::SOL_SOCKET, libc::SO_RCVLOWAT) {
            self.set(libc::SOL_SOCKET, libc::SO_RCVLOWAT, i32::MAX);
            self.set(libc::SOL_SOCKET, libc::SO_RCVLOWAT, mark);
        }
    }

    fn endpoint(self, name: Sysno) -> Option<Endpoint> {
        let (mut address, mut size) = ([0_u32; 7], 28_u32);
        let arguments = [self.0 as u64, pointer_mut(&mut address), pointer_mut(&mut size)];
        // SAFETY: both calls write the size, and at most that many bytes of the address.
        unsafe { HostCall::unchecked(name, arguments) }.run().ok()?;
        Endpoint::parse(address.as_bytes())
    }

    fn option<const WORDS: usize>(self, level: i32, name: i32) -> SysResult<[u32; WORDS]> {
        let (mut value, mut size) = ([0; WORDS], 4 * WORDS as u32);
        let (value_at, size_at) = (pointer_mut(&mut value), pointer_mut(&mut size));
        let arguments = [self.0 as u64, level as u64, name as u64, value_at, size_at];
        // SAFETY: for the options above, the kernel writes the size and at most that many bytes.
        unsafe { HostCall::unchecked(Sysno::getsockopt, arguments) }.run().map(|_| value)
    }
}
