//! Waits for descriptors and signals whose timeouts follow the simulated clock.
//!
//! Such a call is tried without a timeout between turns, until it succeeds or its deadline passes.

use std::os::fd::RawFd;

use syscalls::{Errno, Sysno};

use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::scheduler::{Cause, State, Wait};
use crate::linux::signal::set_host_mask;
use crate::linux::thread::Thread;
use crate::linux::world::Determinism;
use crate::{GuestAddr, ThreadId};

impl Kernel<'_> {
    /// `poll`, `select`, `epoll_wait`, `pause`, `rt_sigtimedwait` and their variants.
    pub(in crate::linux) fn poll(&mut self, call: &Call) -> Outcome {
        let Thread { id, signature, .. } = *self.threads.current();
        let timeout =
            signature.timeout.map_or(Ok(None), |it| it.nanoseconds(call, &self.memory))?;
        if timeout.is_none()
            && (self.may_block_in_place() || call.name == Some(Sysno::rt_sigtimedwait))
        {
            return self.forward(call);
        }
        let temporary_mask = self.threads[id].signals.temporary_mask();
        if timeout == Some(0) && temporary_mask.is_some() {
            // The mask may let a pending signal in.
            return self.call_own(call).map(Progress::Done);
        }
        if let Some(result) = self.attempt(id, timeout == Some(0)) {
            return result.map(Progress::Done);
        }
        if let Some(mask) = temporary_mask {
            set_host_mask(self.carrier(), mask)?;
            self.invalidate_host_mask();
        }
        if let Some(determinism) = self.world.determinism_mut() {
            determinism.begin_poll(id, polled_descriptors(call, &self.memory));
        }
        let deadline = timeout.map(|timeout| self.clock().after(timeout));
        self.scheduler.wait(Wait { cause: Cause::Poll, deadline });
        Ok(Progress::Blocked)
    }

    pub(in crate::linux::kernel) fn retry_polls(&mut self) {
        for id in self.world.determinism().map(Determinism::pollers).unwrap_or_default() {
            self.retry_poll(id, false);
        }
    }

    /// Wakes the thread if something is ready, or if its time is up.
    pub(in crate::linux::kernel) fn retry_poll(&mut self, id: ThreadId, is_due: bool) {
        let Thread { call, signature, .. } = self.threads[id];
        let result = match signature.timeout.is_some() || call.awaits_signal() {
            true => self.attempt(id, is_due),
            false => self.retry_transfer(id, is_due),
        };
        if let Some(result) = result {
            self.rota().count_event();
            self.report_time_left(id);
            self.wake(id, result);
        }
    }

    pub(in crate::linux::kernel) fn report_time_left(&self, id: ThreadId) {
        let Thread { call, signature, .. } = self.threads[id];
        if let State::Waiting(Wait { deadline: Some(deadline), .. }) = self.scheduler.state(id)
            && let Some(timeout) = signature.timeout
        {
            timeout.update(&call, deadline.saturating_sub(self.clock().now()), &self.memory);
        }
    }

    /// Makes a thread's call without waiting. `None` if nothing is ready and that is not `last`.
    fn attempt(&self, id: ThreadId, last: bool) -> Option<SysResult> {
        let Thread { call, signature, carrier, .. } = self.threads[id];
        let at_once = signature.timeout?.replace(&call, 0, carrier);
        let at_once = signature.mask.map_or(at_once, |mask| at_once.with_argument(mask.index(), 0));
        let sets = descriptor_sets(&call, &self.memory);
        let is_personal = call.name == Some(Sysno::rt_sigtimedwait);
        let carrier = if is_personal { carrier } else { self.carriers.nearest(carrier) };
        let result = carrier.call(&at_once.for_host());
        if last || !matches!(result, Ok(0) | Err(Errno::EAGAIN | Errno::EINTR)) {
            return Some(result);
        }
        sets.iter().for_each(|(address, set)| _ = self.memory.write(*address, set));
        None
    }
}

/// The sets that `select` is about to overwrite.
fn descriptor_sets(call: &Call, memory: &AddressSpace) -> Vec<(GuestAddr, Vec<u8>)> {
    const MOST_DESCRIPTORS: i32 = 1 << 20;
    if !matches!(call.name, Some(Sysno::select | Sysno::pselect6)) {
        return Vec::new();
    }
    let read = |address| {
        let mut set = vec![0; (call.int(0).clamp(0, MOST_DESCRIPTORS) as usize).div_ceil(8)];
        memory.read(address, &mut set).ok().map(|()| (address, set))
    };
    (1..=3).map(|index| call.address(index)).filter(|it| it.0 != 0).filter_map(read).collect()
}

fn polled_descriptors(call: &Call, memory: &AddressSpace) -> Vec<RawFd> {
    if let Some(Sysno::poll | Sysno::ppoll) = call.name {
        let entries = (0..call.arguments[1]).map(|index| call.address(0) + index * 8);
        return entries
            .map_while(|entry| memory.read_u32(entry).ok())
            .map(|it| it as RawFd)
            .collect();
    }
    let sets = descriptor_sets(call, memory);
    let members = sets
        .iter()
        .flat_map(|(_, set)| (0..set.len() * 8).filter(|bit| set[bit / 8] >> (bit % 8) & 1 != 0));
    members.map(|member| member as RawFd).collect()
}
