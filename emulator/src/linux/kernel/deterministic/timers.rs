//! Tells the guest of the simulated timers that expire.

use syscalls::Sysno;

use crate::linux::clock::Instant;
use crate::linux::host::{self, HostCall, pointer};
use crate::linux::kernel::Kernel;
use crate::linux::procfs;
use crate::linux::signal::SignalInfo;
use crate::linux::world::timers::{Expiry, Notice};

impl Kernel<'_> {
    /// When the next timer on a wall clock expires, or the next call in the host kernel.
    pub(in crate::linux::kernel) fn next_timer(&self) -> Option<Instant> {
        let determinism = self.world.determinism()?;
        let deadline = determinism.first_deadline().map(|(deadline, _)| deadline);
        deadline.into_iter().chain(determinism.timers().next_expiry(self.clock())).min()
    }

    pub(in crate::linux::kernel) fn fire_timers(&mut self) {
        while let Some(expiry) =
            self.world.determinism_mut().and_then(|it| it.take_expiry(self.scheduler.clock()))
        {
            self.rota().count_event();
            self.give_notice(expiry);
            self.settle();
        }
    }

    fn give_notice(&mut self, Expiry { notice, id, count }: Expiry) {
        match notice {
            Notice::None => {}
            Notice::Readable(descriptor) => {
                if let Some(unread) = procfs::unread_expirations(descriptor) {
                    host::expire_timer(descriptor, unread.saturating_add(count));
                }
            }
            Notice::Signal { signal, value, thread } => {
                let info = SignalInfo::new(signal, libc::SI_TIMER, &[(id as u32).into(), value]);
                let (pid, number) = (std::process::id(), signal as u64);
                let call = match thread.map(|tid| self.world.ids().to_host(tid) as u64) {
                    Some(tid) => HostCall::new(
                        Sysno::rt_tgsigqueueinfo,
                        [pid.into(), tid, number, pointer(&info.0)],
                    ),
                    None => HostCall::new(
                        Sysno::rt_sigqueueinfo,
                        [pid.into(), number, pointer(&info.0)],
                    ),
                };
                let _ = call.run();
                self.await_receiver(signal, self.world.ids().to_guest(pid as i32), thread);
            }
        }
    }
}
