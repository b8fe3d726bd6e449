//! Carriers: the kernel threads that stand for guest threads.
//!
//! A carrier supplies its guest thread's id, signal mask and credentials, and makes its blocking
//! calls. It talks to the baton only through the atomics of its [`Record`].
//!
//! The carrier of a *vfork child* is a process of its own that shares our memory. It can be killed
//! at any moment and has other descriptors, so it never takes the baton by itself. It wakes a
//! carrier in our process instead, its *relay*.

mod errand;
mod serve;

use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use linux_raw_sys::general::{CLONE_CHILD_CLEARTID, CLONE_VM, FUTEX_WAKE_PRIVATE};
use syscalls::{Errno, Sysno};

pub use self::errand::Workspace;
use crate::baton;
use crate::call::{HostCall, SysResult, decode, map_stack, pointer};
use crate::signal::{SignalInfo, SignalSet};

/// A carrier's memory holds its record, its staging area, its alternate stack and its own stack,
/// in that order.
const RECORD_SIZE: u64 = 2 << 10;
pub const STAGING_SIZE: u64 = 6 << 10;
const ALTERNATE_STACK_OFFSET: u64 = RECORD_SIZE + STAGING_SIZE;
const ALTERNATE_STACK_SIZE: u64 = 52 << 10;
const MEMORY_SIZE: u64 = 68 << 10;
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
    /// A kernel thread has been started on its stacks.
    has_thread: AtomicBool,
    baton_offered: AtomicBool,
    dismissed: AtomicBool,
    listed: AtomicBool,
    next_listed: CarrierCell,
    relay: CarrierCell,
    /// Set if the posted call is the `clone` that starts this other carrier.
    offspring: CarrierCell,
    call: [AtomicU64; 7],
    /// What is posted is an errand, which has not begun.
    has_errand: AtomicBool,
    is_recalled: AtomicBool,
    interruptible: AtomicBool,
    /// A nudge ends the call that it is making.
    heeds_nudges: AtomicBool,
    /// One has come since that call began.
    was_nudged: AtomicBool,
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
pub struct Carrier(&'static Record);

impl PartialEq for Carrier {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
    }
}

/// An atomic `Option<Carrier>`.
pub(crate) struct CarrierCell(AtomicPtr<Record>);

impl CarrierCell {
    pub(crate) const fn empty() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> Option<Carrier> {
        Self::unpack(self.0.load(SeqCst))
    }

    pub(crate) fn set(&self, carrier: Option<Carrier>) {
        self.0.store(Self::pack(carrier), SeqCst);
    }

    pub(crate) fn take(&self) -> Option<Carrier> {
        Self::unpack(self.0.swap(core::ptr::null_mut(), SeqCst))
    }

    /// Makes `carrier` the head of a list, and stores the old head in `link`.
    pub(crate) fn push(&self, carrier: Carrier, link: &Self) {
        let _ = self.0.fetch_update(SeqCst, SeqCst, |head| {
            link.0.store(head, SeqCst);
            Some(Self::pack(Some(carrier)))
        });
    }

    fn pack(carrier: Option<Carrier>) -> *mut Record {
        carrier.map_or(core::ptr::null_mut(), |carrier| core::ptr::from_ref(carrier.0).cast_mut())
    }

    fn unpack(record: *mut Record) -> Option<Carrier> {
        // SAFETY: only `pack` makes these pointers, and records are never unmapped.
        unsafe { record.as_ref() }.map(Carrier)
    }
}

/// How to ask the kernel for a thread or process: the fields of `struct clone_args`. The addresses
/// are the guest's.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostClone {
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
    /// The child starts on the caller's stack.
    fn call(&self, storage: &'static [AtomicU64; 11]) -> HostCall {
        let Self { flags, pidfd, child_tid, parent_tid, exit_signal, .. } = *self;
        if !self.use_clone3 {
            return HostCall::for_guest(
                Sysno::clone.id() as u64,
                [flags | exit_signal, 0, parent_tid, child_tid, 0, 0],
            );
        }
        store_all(&storage[..5], &[flags, pidfd, child_tid, parent_tid, exit_signal]);
        store_all(&storage[8..], &[self.set_tid, self.set_tid_size, self.cgroup]);
        HostCall::for_guest(
            Sysno::clone3.id() as u64,
            [pointer(storage), size_of_val(storage) as u64, 0, 0, 0, 0],
        )
    }
}

impl Carrier {
    /// A carrier that has no kernel thread yet.
    pub fn new() -> SysResult<Self> {
        // SAFETY: the memory is zeroed and aligned, and is never unmapped.
        let carrier = Self(unsafe { &*(map_stack(MEMORY_SIZE)? as *const Record) });
        carrier.reuse();
        Ok(carrier)
    }

    /// Makes a carrier whose kernel thread is gone as good as new. Says whether it was gone.
    pub fn reuse(self) -> bool {
        let is_gone = self.change_status(status::GONE, status::IDLE);
        if is_gone {
            self.0.has_thread.store(false, SeqCst);
            self.0.dismissed.store(false, SeqCst);
            self.0.caught.store(0, SeqCst);
            self.0.offspring.set(None);
            self.after_fork();
        }
        is_gone
    }

    /// Makes its kernel thread exit, once that has finished its call and left the baton.
    pub fn dismiss(self) {
        self.set_owner(0);
        self.0.dismissed.store(true, SeqCst);
        self.wake();
    }

    /// In the child of a fork, for the carrier that made it.
    pub fn after_fork(self) {
        self.0.relay.set(None);
        self.0.alarm.store(0, SeqCst);
    }

    /// The address of [`STAGING_SIZE`] bytes that no Rust object lives in. Arguments that stand in
    /// for the guest's go there, and last as long as the call does.
    pub fn staging_area(self) -> u64 {
        pointer(self.0) + RECORD_SIZE
    }

    /// A number by which the baton knows whose carrier this is; 0 for nobody's.
    pub fn owner(self) -> u32 {
        self.0.owner.load(SeqCst)
    }

    pub fn set_owner(self, owner: u32) {
        self.0.owner.store(owner, SeqCst);
    }

    pub fn is_gone(self) -> bool {
        self.0.status.load(SeqCst) == status::GONE
    }

    pub fn is_vfork_child(self) -> bool {
        self.0.relay.get().is_some()
    }

    /// Whether its kernel thread has something else to do than run the baton.
    pub fn is_busy(self) -> bool {
        self.0.status.load(SeqCst) == status::CALLING || self.0.dismissed.load(SeqCst)
    }

    /// Continues the caller on this carrier, once that is not busy.
    pub fn take_over(self) {
        if self != baton::current_carrier() {
            baton::leave(Some(self));
        }
    }

    /// Makes a call on this carrier and waits for it. Fails with `ESRCH` if the carrier is gone.
    pub fn call(self, call: &HostCall) -> SysResult {
        self.call_and_wait(call, false)
    }

    /// Like [`Self::call`], but fails with `RESTART` if the carrier catches a signal first.
    pub fn call_unless_signalled(self, call: &HostCall) -> SysResult {
        self.call_and_wait(call, true)
    }

    /// Like [`Self::call_unless_signalled`], but a nudge interrupts the call too.
    pub fn block_in(self, call: &HostCall) -> SysResult {
        self.heed_nudges();
        let result = self.call_and_wait(call, true);
        self.0.heeds_nudges.store(false, Release);
        result
    }

    /// Whether a nudge has come since the last [`Self::block_in`] or [`Self::post`] began.
    pub fn was_nudged(self) -> bool {
        self.0.was_nudged.load(SeqCst)
    }

    fn heed_nudges(self) {
        self.0.was_nudged.store(false, Release);
        self.0.heeds_nudges.store(true, Release);
    }

    fn call_and_wait(self, call: &HostCall, interruptible: bool) -> SysResult {
        if !self.is_vfork_child() || self == baton::current_carrier() {
            self.take_over();
            return if interruptible { call.run_unless(&self.0.caught) } else { call.run() };
        }
        self.post_as(call, interruptible);
        self.await_result();
        self.take_result().unwrap_or(Err(Errno::ESRCH))
    }

    /// Has the carrier make a call, unless a signal or a nudge comes first, and then ask for
    /// attention. If it is running the baton, the call starts when the baton leaves.
    pub fn post(self, call: &HostCall) {
        self.heed_nudges();
        self.post_as(call, true);
    }

    fn post_as(self, call: &HostCall, interruptible: bool) {
        self.0.interruptible.store(interruptible, SeqCst);
        self.0.call[0].store(call.number, SeqCst);
        store_all(&self.0.call[1..], &call.arguments);
        self.start_posted();
    }

    fn start_posted(self) {
        self.change_status(status::IDLE, status::CALLING);
        if self != baton::current_carrier() {
            self.wake();
        }
    }

    pub fn take_result(self) -> Option<SysResult> {
        self.change_status(status::FINISHED, status::IDLE)
            .then(|| decode(self.0.result.load(SeqCst)))
    }

    /// Has an idle carrier ask for attention no later than `deadline` on the monotonic clock.
    pub fn set_alarm(self, deadline: u64) {
        let earlier = self.0.alarm.load(SeqCst);
        if earlier == 0 || deadline < earlier {
            self.0.alarm.store(deadline.max(1), SeqCst);
            if self != baton::current_carrier() {
                self.wake();
            }
        }
    }

    /// The number of the signal that [`Self::take_signal`] would return.
    pub fn caught_signal(self) -> Option<i32> {
        let slot = self.0.caught.load(SeqCst).trailing_zeros() as usize;
        Some(self.0.signals.get(slot)?[0].load(SeqCst) as i32)
    }

    /// After a signal has been caught, the carrier blocks the others until its mask is set again.
    pub fn take_signal(self) -> Option<SignalInfo> {
        let slot = self.0.caught.load(SeqCst).trailing_zeros() as usize;
        let info = SignalInfo(self.0.signals.get(slot)?.each_ref().map(|word| word.load(SeqCst)));
        self.0.caught.fetch_and(!(1 << slot), SeqCst);
        Some(info)
    }

    /// Gives this carrier a kernel thread, as a copy of the current one. Returns its id.
    pub fn start_thread(self, clone: HostClone, mask: SignalSet) -> SysResult {
        let call = self.prepare(clone, mask);
        // SAFETY: `prepare` has made the call for this carrier.
        unsafe { self.be_cloned(&call) }
    }

    /// Forks on this carrier's kernel thread, where the caller continues: the kernel copies no
    /// other. Fails with `RESTART` if the carrier catches a signal first.
    pub fn fork(self, clone: HostClone) -> SysResult {
        assert_eq!(clone.flags & u64::from(CLONE_VM), 0, "a fork copies memory");
        self.take_over();
        self.call_unless_signalled(&clone.call(&self.0.clone_arguments))
    }

    /// Posts to `parent` the call that gives this carrier a process. Once that runs, it finishes a
    /// call of its own whose result is its id.
    pub fn start_vfork_child(self, clone: HostClone, mask: SignalSet, parent: Self, relay: Self) {
        let call = self.prepare(clone, mask);
        self.0.relay.set(Some(relay));
        self.post_as(&HostCall::new(Sysno::gettid, []), false);
        parent.0.offspring.set(Some(self));
        parent.post(&call);
    }

    fn prepare(self, mut clone: HostClone, mask: SignalSet) -> HostCall {
        assert_ne!(clone.flags & u64::from(CLONE_VM), 0, "a carrier shares memory");
        assert!(!self.0.has_thread.swap(true, SeqCst), "a carrier has one kernel thread");
        self.0.initial_mask.store(mask.0, SeqCst);
        clone.flags |= u64::from(CLONE_CHILD_CLEARTID);
        clone.child_tid = pointer(&self.0.status);
        clone.call(&self.0.clone_arguments)
    }

    fn change_status(self, from: u32, to: u32) -> bool {
        self.0.status.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn wake(self) {
        self.0.wakeups.fetch_add(1, SeqCst);
        let _ =
            HostCall::new(Sysno::futex, [pointer(&self.0.wakeups), FUTEX_WAKE_PRIVATE.into(), 1])
                .run();
    }

    pub(crate) fn offer_baton(self) {
        self.0.baton_offered.store(true, SeqCst);
        self.wake();
    }

    pub(crate) fn suspended_at(self) -> &'static AtomicU64 {
        &self.0.suspended_at
    }

    pub(crate) fn attention_link(self) -> (&'static AtomicBool, &'static CarrierCell) {
        (&self.0.listed, &self.0.next_listed)
    }
}

fn store_all(cells: &[AtomicU64], values: &[u64]) {
    for (cell, &value) in cells.iter().zip(values) {
        cell.store(value, Release);
    }
}
