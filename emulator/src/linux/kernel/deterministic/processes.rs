//! Keeps the rota up to date as processes start, signal each other and end.

use syscalls::Errno;

use crate::linux::host::SysResult;
use crate::linux::kernel::Kernel;
use crate::linux::resume::RotaLink;
use crate::linux::world::rota::{Activity, SeatId};
use crate::linux::world::{Rota, is_rank};

const CROWDED: &str = "the timing of processes that emul could not make take turns";

impl Kernel<'_> {
    pub(in crate::linux::kernel) fn join_rota(&mut self) {
        let Some(rota) = self.world.rota() else { return };
        rota.set_activity(Activity::Working);
        let is_stray = rota.has_strays() && !rota.has_company();
        self.scheduler.set_present(self.clock().cycles());
        if is_stray && is_rank(&self.launch) {
            self.note_leak("the timing of the other ranks of its MPI job");
        }
    }

    /// Called before a `fork`. `None` if the child is not to take turns.
    pub(in crate::linux) fn reserve_seat(&mut self) -> Option<SeatId> {
        let seat = self.world.rota()?.reserve_seat();
        if seat.is_none() {
            self.rota().expect_stray();
            self.note_leak(CROWDED);
        }
        seat
    }

    /// In the parent. It keeps the turn, and waits until the child is ready to take one.
    pub(in crate::linux) fn await_child(&mut self, seat: Option<SeatId>, pid: SysResult) {
        match (seat, pid) {
            (None, _) => {}
            (Some(seat), Err(_)) => self.rota().free_seat(seat),
            (Some(seat), Ok(pid)) => {
                self.rota().seat_process(seat, pid as i32);
                self.rota().await_start(seat).into_iter().for_each(|leak| self.note_leak(leak));
            }
        }
    }

    /// In the child, once the tool knows of it.
    pub(in crate::linux) fn take_seat(&mut self, seat: Option<SeatId>) {
        let is_rank = is_rank(&self.launch);
        let Some(rota) = self.world.rota_mut() else { return };
        // In a PID namespace of its own, it could not tell which processes the others are.
        let has_other_ids = std::os::unix::process::parent_id() == 0;
        match seat {
            Some(seat) if !has_other_ids => return rota.take_seat(seat),
            Some(seat) => rota.stray(seat),
            None => {}
        }
        *rota = Rota::of_stray(is_rank).expect("there is memory for a table");
        self.note_leak(CROWDED);
    }

    /// Called before an `exec` that is followed: the seat for the new emul, and how it finds that.
    pub(in crate::linux) fn seat_for_exec(&mut self) -> Option<(SeatId, RotaLink)> {
        let own = self.world.rota()?.own_seat();
        if self.rota().link(own).is_none() {
            self.note_leak(CROWDED);
            return None;
        }
        let seat = if self.carrier().is_vfork_child() { self.reserve_seat()? } else { own };
        Some((seat, self.rota().link(seat)?))
    }

    /// Makes an `exec`, which only returns if it fails, or in a vfork child. Without a `seat`, the
    /// new program takes no turns.
    pub(in crate::linux) fn exec_in_seat(
        &mut self,
        seat: Option<SeatId>,
        exec: impl FnOnce() -> SysResult,
    ) -> SysResult {
        let (carrier, pid) = (self.carrier(), self.threads.current().process.pid.get());
        if !self.is_deterministic() {
            return exec();
        }
        self.share_time();
        let rota = self.rota_mut();
        rota.set_activity(Activity::Calling);
        match seat {
            Some(_) => {}
            None if carrier.is_vfork_child() => rota.expect_stray(),
            None => rota.stray(rota.own_seat()),
        }
        let result = exec();
        if carrier.is_vfork_child() {
            let pid = self.world.ids().to_host(pid) as u64;
            self.await_child(seat, carrier.is_gone().then_some(pid).ok_or(Errno::ENOEXEC));
        } else if seat.is_none() {
            let seat = self.reserve_seat();
            self.take_seat(seat);
        }
        result
    }

    /// Waits until a signal that the current thread has sent has had its effect. `target` is the
    /// guest's id of a process, if the signal is for one alone.
    pub(in crate::linux) fn await_signal(&self, signal: i32, target: Option<i32>) {
        if self.has_company() && signal != 0 && self.rota().holds_turn() {
            self.rota().await_signal(signal, target.map(|pid| self.world.ids().to_host(pid)));
        }
    }

    /// The kernel says that a vfork child is gone before it has closed its files.
    pub(in crate::linux::kernel) fn await_vfork_child_s_end(&self, pid: i32) {
        if let Some(rota) = self.world.rota() {
            rota.await_end(self.world.ids().to_host(pid), std::process::id() as i32);
        }
    }

    pub(in crate::linux::kernel) fn begin_leaving(&self) {
        if let Some(rota) = self.world.rota() {
            self.share_time();
            rota.begin_leaving();
        }
    }
}
