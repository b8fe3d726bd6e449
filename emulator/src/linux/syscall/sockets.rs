//! Ports that are the same in every deterministic run.

use std::ops::Range;

use syscalls::Errno;

use crate::linux::call::Call;
use crate::linux::host::{self, Endpoint, Socket, SysResult};
use crate::linux::kernel::Kernel;

/// Below those that the kernel gives to clients, so that they are seldom in use.
const PORTS: Range<u64> = 20000..32768;
const ATTEMPTS: usize = 8;

/// Picks a real port from the seed, for a program that asks for any. It may tell it to the outside.
pub(super) fn bind(kernel: &mut Kernel, call: &Call) -> SysResult {
    let mut address = [0; size_of::<libc::sockaddr_in6>()];
    let given = address.get_mut(..call.int(2) as usize).and_then(|given| {
        kernel.memory.read(call.address(1), given).ok().and_then(|()| Endpoint::parse(given))
    });
    let is_repeatable = kernel.world.ids().are_simulated()
        && kernel.world.rota().is_some_and(|rota| !rota.has_strays())
        && !kernel.carrier().is_vfork_child();
    let Some(Endpoint { port, .. }) = given.filter(|_| is_repeatable) else {
        return kernel.call_nearby(call);
    };
    kernel.nearest_carrier().take_over();
    // The last run's connections to the port may still be in TIME_WAIT.
    let socket = Socket(call.int(0));
    let was_picked = kernel.world.determinism().is_some_and(|it| it.channels().is_picked(port));
    if (port == 0 || was_picked) && socket.is_stream() {
        socket.set(libc::SOL_SOCKET, libc::SO_REUSEADDR, 1);
    }
    for _ in (0..ATTEMPTS).filter(|_| port == 0) {
        // The process's id depends on the command, so different commands get different ports.
        let number = kernel.world.random() ^ kernel.threads.current().process.pid.get() as u64;
        let port = (PORTS.start + number % (PORTS.end - PORTS.start)) as u16;
        if kernel.world.determinism().is_some_and(|it| it.channels().pick(port)) {
            address[Endpoint::PORT..][..2].copy_from_slice(&port.to_be_bytes());
            match kernel.call_nearby(&call.with_address(1, host::stage(kernel.carrier(), &address)))
            {
                Err(Errno::EADDRINUSE) => kernel.note_leak("which ports are in use"),
                result => return result,
            }
        }
    }
    if port == 0 {
        kernel.note_leak("which ports are in use");
    }
    kernel.call_nearby(call)
}
