//! Makes connections between the sockets of a deterministic run repeat, and names all others.
//!
//! On loopback the kernel delivers a segment within the call that sends it, unless TCP holds it
//! back for a timer or for room. So pacing and Nagle's algorithm are turned off, the receiver gets
//! all the room that it may have, and a send is not over until its data has arrived. A connection
//! that fills up all the same is a leak.

use std::os::fd::RawFd;
use std::time::Duration;

use syscalls::Errno;
use syscalls::Sysno::*;

use super::channels::Channel;
use super::determinism::{Caller, Determinism};
use crate::GuestAddr;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::host::{Endpoint, Socket, SysResult};
use crate::linux::remainder::Remainder;

const OUTSIDE: &str = "a socket";
const FULL: &str = "how fast TCP empties a connection that is full";
/// The longest that Linux delays an acknowledgement, in steps of this length.
const ACKNOWLEDGEMENT: (u32, Duration) = (400, Duration::from_micros(500));

impl Determinism {
    pub(super) fn after_socket_call(&mut self, caller: &Caller, call: &Call, result: SysResult) {
        let (first, memory) = (Socket(call.int(0)), caller.memory);
        match (call.name, result) {
            (Some(socket), Ok(new)) => self.channels().record(new as RawFd, Some(Channel::Open)),
            (Some(listen), Ok(_)) => first.local().into_iter().for_each(|it| {
                self.channels().listen(it.port);
                remove_limits(first);
            }),
            (Some(connect), Ok(_) | Err(Errno::EINPROGRESS)) => {
                if let (Some(client), Some(server)) = (first.local(), first.peer())
                    && client.host.is_loopback()
                    && first.is_stream()
                    && self.channels().has_listener(server.port)
                {
                    self.channels().connect(client.port, server.port);
                }
                // One that is still in progress may yet be refused.
                if !self.connected(first) && result.is_ok() {
                    self.note_leak(OUTSIDE);
                }
            }
            (Some(accept | accept4), Ok(new)) => match self.connected(Socket(new as RawFd)) {
                true => self.show_port(Socket(new as RawFd), call, memory),
                false => self.note_leak(OUTSIDE),
            },
            (Some(write | writev | sendto | sendmsg | sendfile), Ok(sent)) => {
                let is_loopback = self.channels().of(first.0) == Some(Channel::Loopback);
                if is_loopback && Remainder::of(*call).advance(sent, memory) {
                    self.note_leak(FULL);
                }
                if is_loopback {
                    self.await_delivery(first.0);
                }
            }
            (Some(getsockname | getpeername), Ok(_)) => self.show_port(first, call, memory),
            _ => {}
        }
    }

    /// Waits until what has been sent on a connection within the run has arrived.
    pub(in crate::linux) fn await_delivery(&mut self, descriptor: RawFd) {
        let (sender, (steps, step)) = (Socket(descriptor), ACKNOWLEDGEMENT);
        if self.channels().of(descriptor) != Some(Channel::Loopback) || sender.unsent() == 0 {
            return;
        }
        (0..steps)
            .take_while(|_| sender.awaits_acknowledgement() && sender.unsent() > 0)
            .for_each(|_| std::thread::sleep(step));
        if sender.unsent() > 0 {
            // From now on the kernel moves its data in its own time.
            self.channels().record(descriptor, Some(Channel::Closed));
            self.rota.expect_stray();
            self.note_leak(FULL);
        }
    }

    /// Records where a new connection leads, and says whether that is within the run.
    fn connected(&self, connection: Socket) -> bool {
        let channel = if self.client_ports(connection).is_some() {
            connection.set(libc::IPPROTO_TCP, libc::TCP_NODELAY, 1);
            remove_limits(connection);
            Some(Channel::Loopback)
        } else {
            connection.peer_process().filter(|&pid| self.rota.has_had(pid)).map(|_| Channel::Closed)
        };
        self.channels().record(connection.0, channel);
        channel.is_some()
    }

    /// The client's real port and the one that is shown, of a TCP connection within the run.
    fn client_ports(&self, connection: Socket) -> Option<(u16, u16)> {
        let local = connection.local()?;
        let peer = connection.peer().filter(|peer| peer.host.is_loopback())?;
        let find = |client, server| Some((client, self.channels().shown_port(client, server)?));
        find(local.port, peer.port).or_else(|| find(peer.port, local.port))
    }

    /// Replaces a client's port in the address that a call has stored.
    fn show_port(&self, connection: Socket, call: &Call, memory: &AddressSpace) {
        let (port, mut stored): (GuestAddr, _) = (call.address(1) + Endpoint::PORT as u64, [0; 2]);
        if call.address(1).0 != 0
            && let Some((real, shown)) = self.client_ports(connection)
            && memory.read(port, &mut stored).is_ok()
            && stored == real.to_be_bytes()
        {
            let _ = memory.write(port, &shown.to_be_bytes());
        }
    }
}

fn remove_limits(tcp: Socket) {
    tcp.set(libc::IPPROTO_TCP, libc::TCP_CONGESTION, *b"reno");
    tcp.enlarge_receive_buffer();
}
