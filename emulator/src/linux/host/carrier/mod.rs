//! Carriers: the kernel threads that stand for guest threads.
//!
//! A carrier supplies its guest thread's id, signal mask and credentials, and makes its blocking
//! calls. It is a raw `clone` that shares emul's thread-local storage, so the code in
//! [`Carrier::serve`] must not use that storage, the C library or the allocator. It talks to the
//! baton only through the atomics of its [`Record`].
//!
//! The carrier of a *vfork child* is a process of its own that shares our memory. It can be killed
//! at any moment and has other descriptors, so it never takes the baton by itself. It wakes a
//! carrier in our process instead, its *relay*.

#![allow(unsafe_code)]

mod pool;
mod serve;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use syscalls::{Errno, Sysno};

pub(in crate::linux) use self::pool::CarrierPool;
use super::baton;
use super::call::{HostCall, SysResult, decode, pointer};
use crate::linux::signal::{SignalInfo, SignalSet};

/// A carrier's memory holds its record, its alternate stack and its own stack, in that order.
const RECORD_SIZE: u64 = 4 << 10;
const ALTERNATE_STACK_SIZE: u64 = 52 << 10;
const MEMORY_SIZE: u64 = 64 << 10;
const _: () = assert!(size_of::<Record>() as u64 <= RECORD_SIZE);

/// One for each fault signal, which is never blocked, and one for all the others.
const SIGNAL_SLOTS: usize = 6;

/// The values of [`Record::status`].
mod status {
    /// Written by the kernel when the carrier exits or execs.
    pub(super) const GONE: u32 = 0;
    pub(super) const IDLE: u32 = 1;
    pub(super) const CALLING: u32 = 2;
    pub(super) const FINISHED: u32 = 3;
}

/// All zeroes is a valid record.
#[repr(C)]
struct Record {
    status: AtomicU32,
    /// The futex that `serve` sleeps on. It is incremented after any change that `serve` must see.
    wakeups: AtomicU32,
    baton_offered: AtomicBool,
    dismissed: AtomicBool,
    listed: AtomicBool,
    next_listed: CarrierCell,
    relay: CarrierCell,
    /// Set if the posted call is the `clone` that starts this other carrier.
    offspring: CarrierCell,
    call: [AtomicU64; 7],
    interruptible: AtomicBool,
    result: AtomicU64,
    /// When to ask for attention, on the monotonic clock; 0 for never.
    alarm: AtomicU64,
    /// A bit for each slot of `signals` that is in use.
    caught: AtomicU32,
    signals: [[AtomicU64; 16]; SIGNAL_SLOTS],
    /// The carrier's own stack pointer while it runs the baton.
    suspended_at: AtomicU64,
    initial_mask: AtomicU64,
    clone_arguments: [AtomicU64; 11],
    owner: AtomicU32,
}

#[derive(Clone, Copy)]
pub(in crate::linux) struct Carrier(&'static Record);

impl PartialEq for Carrier {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

/// An atomic `Option<Carrier>`.
pub(super) struct CarrierCell(AtomicPtr<Record>);

impl CarrierCell {
    pub(super) const fn empty() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub(super) fn get(&self) -> Option<Carrier> {
        Self::unpack(self.0.load(SeqCst))
    }

    pub(super) fn set(&self, carrier: Option<Carrier>) {
        self.0.store(Self::pack(carrier), SeqCst);
    }

    pub(super) fn take(&self) -> Option<Carrier> {
        Self::unpack(self.0.swap(std::ptr::null_mut(), SeqCst))
    }

    /// Makes `carrier` the head of a list, and stores the old head in `link`.
    pub(super) fn push(&self, carrier: Carrier, link: &Self) {
        let _ = self.0.fetch_update(SeqCst, SeqCst, |head| {
            link.0.store(head, SeqCst);
            Some(Self::pack(Some(carrier)))
        });
    }

    fn pack(carrier: Option<Carrier>) -> *mut Record {
        carrier.map_or(std::ptr::null_mut(), |carrier| std::ptr::from_ref(carrier.0).cast_mut())
    }

    fn unpack(record: *mut Record) -> Option<Carrier> {
        // SAFETY: only `pack` makes these pointers, and records are never unmapped.
        unsafe { record.as_ref() }.map(Carrier)
    }
}

/// How to ask the kernel for a thread or process: the fields of `struct clone_args`.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::linux) struct HostClone {
    pub use_clone3: bool,
    pub flags: u64,
    pub pidfd: u64,
    pub child_tid: u64,
    pub parent_tid: u64,
    pub exit_signal: u64,
    pub set_tid: u64,
    pub set_tid_size: u64,
    pub cgroup: u64,
}

impl HostClone {
    /// The child starts on the caller's stack. `storage` must outlive the call.
    pub(in crate::linux) fn call(&self, storage: &[AtomicU64; 11]) -> HostCall {
        let Self { flags, pidfd, child_tid, parent_tid, exit_signal, .. } = *self;
        if !self.use_clone3 {
            return HostCall::new(Sysno::clone, [flags | exit_signal, 0, parent_tid, child_tid]);
        }
        store_all(&storage[..5], &[flags, pidfd, child_tid, parent_tid, exit_signal]);
        store_all(&storage[8..], &[self.set_tid, self.set_tid_size, self.cgroup]);
        HostCall::new(Sysno::clone3, [pointer(storage), size_of_val(storage) as u64])
    }
}

impl Carrier {
    /// A number by which the baton knows whose carrier this is; 0 for nobody's.
    pub(in crate::linux) fn owner(self) -> u32 {
        self.0.owner.load(SeqCst)
    }

    pub(in crate::linux) fn set_owner(self, owner: u32) {
        self.0.owner.store(owner, SeqCst);
    }

    pub(in crate::linux) fn is_gone(self) -> bool {
        self.0.status.load(SeqCst) == status::GONE
    }

    pub(in crate::linux) fn is_vfork_child(self) -> bool {
        self.0.relay.get().is_some()
    }

    /// Whether its kernel thread has something else to do than run the baton.
    pub(in crate::linux) fn is_busy(self) -> bool {
        self.0.status.load(SeqCst) == status::CALLING || self.0.dismissed.load(SeqCst)
    }

    /// Continues the caller on this carrier, which must not be busy.
    pub(in crate::linux) fn take_over(self) {
        if self != baton::current_carrier() {
            baton::leave(Some(self));
        }
    }

    /// Makes a call on this carrier and waits for it. Fails with `ESRCH` if the carrier is gone.
    pub(in crate::linux) fn call(self, call: &HostCall) -> SysResult {
        self.call_and_wait(call, false)
    }

    /// Like [`Self::call`], but fails with `RESTART` if the carrier catches a signal first.
    pub(in crate::linux) fn call_unless_signalled(self, call: &HostCall) -> SysResult {
        self.call_and_wait(call, true)
    }

    fn call_and_wait(self, call: &HostCall, interruptible: bool) -> SysResult {
        if !self.is_vfork_child() || self == baton::current_carrier() {
            self.take_over();
            return if interruptible { call.run_unless(&self.0.caught) } else { call.run() };
        }
        self.post_as(call, interruptible);
        while self.0.status.load(SeqCst) == status::CALLING {
            let wait = [pointer(&self.0.status), libc::FUTEX_WAIT as u64, status::CALLING.into()];
            let _ = HostCall::new(Sysno::futex, wait).run();
        }
        self.take_result().unwrap_or(Err(Errno::ESRCH))
    }

    /// Has the carrier make a call, unless it catches a signal first, and then ask for attention.
    /// If it is running the baton, the call starts when the baton leaves.
    pub(in crate::linux) fn post(self, call: &HostCall) {
        self.post_as(call, true);
    }

    fn post_as(self, call: &HostCall, interruptible: bool) {
        self.0.interruptible.store(interruptible, SeqCst);
        self.0.call[0].store(call.number, SeqCst);
        store_all(&self.0.call[1..], &call.arguments);
        self.change_status(status::IDLE, status::CALLING);
        if self != baton::current_carrier() {
            self.wake();
        }
    }

    pub(in crate::linux) fn take_result(self) -> Option<SysResult> {
        self.change_status(status::FINISHED, status::IDLE)
            .then(|| decode(self.0.result.load(SeqCst)))
    }

    /// Has an idle carrier ask for attention no later than `deadline` on the monotonic clock.
    pub(in crate::linux) fn set_alarm(self, deadline: u64) {
        let earlier = self.0.alarm.load(SeqCst);
        if earlier == 0 || deadline < earlier {
            self.0.alarm.store(deadline.max(1), SeqCst);
            if self != baton::current_carrier() {
                self.wake();
            }
        }
    }

    /// The number of the signal that [`Self::take_signal`] would return.
    pub(in crate::linux) fn caught_signal(self) -> Option<i32> {
        let slot = self.0.caught.load(SeqCst).trailing_zeros() as usize;
        Some(self.0.signals.get(slot)?[0].load(SeqCst) as i32)
    }

    /// After a signal has been caught, the carrier blocks the others until its mask is set again.
    pub(in crate::linux) fn take_signal(self) -> Option<SignalInfo> {
        let slot = self.0.caught.load(SeqCst).trailing_zeros() as usize;
        let info = SignalInfo(self.0.signals.get(slot)?.each_ref().map(|word| word.load(SeqCst)));
        self.0.caught.fetch_and(!(1 << slot), SeqCst);
        Some(info)
    }

    /// Gives this carrier a kernel thread, as a copy of the current one. Returns its id.
    pub(in crate::linux) fn start_thread(self, clone: HostClone, mask: SignalSet) -> SysResult {
        self.be_cloned(&self.prepare(clone, mask))
    }

    /// Posts to `parent` the call that gives this carrier a process. Once that runs, it finishes a
    /// call of its own whose result is its id.
    pub(in crate::linux) fn start_vfork_child(
        self,
        clone: HostClone,
        mask: SignalSet,
        parent: Self,
        relay: Self,
    ) {
        let call = self.prepare(clone, mask);
        self.0.relay.set(Some(relay));
        self.post_as(&HostCall::new(Sysno::gettid, []), false);
        parent.0.offspring.set(Some(self));
        parent.post(&call);
    }

    fn prepare(self, mut clone: HostClone, mask: SignalSet) -> HostCall {
        self.0.initial_mask.store(mask.0, SeqCst);
        clone.flags |= libc::CLONE_CHILD_CLEARTID as u64;
        clone.child_tid = pointer(&self.0.status);
        clone.call(&self.0.clone_arguments)
    }

    fn change_status(self, from: u32, to: u32) -> bool {
        self.0.status.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn wake(self) {
        self.0.wakeups.fetch_add(1, SeqCst);
        let wake = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64;
        let _ = HostCall::new(Sysno::futex, [pointer(&self.0.wakeups), wake, 1]).run();
    }

    pub(super) fn offer_baton(self) {
        self.0.baton_offered.store(true, SeqCst);
        self.wake();
    }

    pub(super) fn suspended_at(self) -> &'static AtomicU64 {
        &self.0.suspended_at
    }

    pub(super) fn attention_link(self) -> (&'static AtomicBool, &'static CarrierCell) {
        (&self.0.listed, &self.0.next_listed)
    }
}

fn store_all(cells: &[AtomicU64], values: &[u64]) {
    for (cell, &value) in cells.iter().zip(values) {
        cell.store(value, std::sync::atomic::Ordering::Release);
    }
}
