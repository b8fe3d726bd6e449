//! Carriers: the kernel threads that stand for guest threads.
//!
//! A carrier supplies its guest thread's id, signal mask and credentials, and makes its blocking
//! calls. It is a raw `clone` that shares emul's thread-local storage, so the code in
//! [`Carrier::serve`] must not use that storage, the C library or the allocator. It talks to the
//! baton only through the atomics of its [`Record`].
//!
//! A *borrower* is a carrier in a process of its own that shares our memory, such as a `vfork`
//! child. It can be killed at any moment and has other descriptors, so it never takes the baton by
//! itself; it wakes its *sponsor*, a carrier in our process, instead.

#![allow(unsafe_code)]

use std::arch::naked_asm;
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use syscalls::{Errno, Sysno};

use super::baton;
use super::call::{HostCall, SysResult, decode, encode, monotonic_time, pointer, pointer_mut};
use crate::linux::signal::{SignalInfo, SignalSet};

/// A carrier's memory holds its record, its alternate stack and its own stack, in that order.
const RECORD_SIZE: u64 = 4 << 10;
const ALTERNATE_STACK_SIZE: u64 = 52 << 10;
const MEMORY_SIZE: u64 = 64 << 10;
const _: () = assert!(size_of::<Record>() as u64 <= RECORD_SIZE);

/// One for each fault signal, which is never blocked, and one for all the others.
const SIGNAL_SLOTS: usize = 6;
const NANOSECONDS: u64 = 1_000_000_000;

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
    /// Changed after anything that `serve` should look at, which sleeps on it.
    doorbell: AtomicU32,
    baton_offered: AtomicBool,
    dismissed: AtomicBool,
    listed: AtomicBool,
    next_listed: CarrierCell,
    sponsor: CarrierCell,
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

/// Reuses the memory of carriers that are gone.
#[derive(Default)]
pub(in crate::linux) struct CarrierPool {
    retired: std::collections::VecDeque<Carrier>,
}

impl CarrierPool {
    /// A carrier that has no kernel thread yet.
    pub(in crate::linux) fn allocate(&mut self) -> SysResult<Carrier> {
        let reusable = self.retired.iter().position(|carrier| carrier.is_gone());
        let carrier = match reusable.and_then(|index| self.retired.remove(index)) {
            Some(carrier) => carrier,
            None => Self::map()?,
        };
        let record = carrier.0;
        record.status.store(status::IDLE, SeqCst);
        record.dismissed.store(false, SeqCst);
        record.caught.store(0, SeqCst);
        record.alarm.store(0, SeqCst);
        record.sponsor.set(None);
        record.offspring.set(None);
        Ok(carrier)
    }

    /// Makes the carrier's kernel thread exit, once it has finished its call and left the baton.
    pub(in crate::linux) fn retire(&mut self, carrier: Carrier) {
        carrier.set_owner(0);
        carrier.0.dismissed.store(true, SeqCst);
        carrier.ring();
        self.retired.push_back(carrier);
    }

    /// Starts afresh in the child of a fork, where only the current carrier has a kernel thread.
    pub(in crate::linux) fn after_fork(&mut self) {
        self.retired.clear();
        let survivor = baton::current_carrier();
        survivor.0.sponsor.set(None);
        survivor.0.alarm.store(0, SeqCst);
        baton::drain_attention();
    }

    fn map() -> SysResult<Carrier> {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK) as u64;
        let base =
            HostCall::new(Sysno::mmap, [0, MEMORY_SIZE, protection, flags, u64::MAX]).run()?;
        // SAFETY: the memory is zeroed and aligned, and is never unmapped.
        Ok(Carrier(unsafe { &*(base as *const Record) }))
    }
}

/// What the baton does with a carrier.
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

    pub(in crate::linux) fn is_borrower(self) -> bool {
        self.0.sponsor.get().is_some()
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
        if !self.is_borrower() || self == baton::current_carrier() {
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
            self.ring();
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
                self.ring();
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
    pub(in crate::linux) fn start_borrower(
        self,
        clone: HostClone,
        mask: SignalSet,
        parent: Self,
        sponsor: Self,
    ) {
        let call = self.prepare(clone, mask);
        self.0.sponsor.set(Some(sponsor));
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

    fn ring(self) {
        self.0.doorbell.fetch_add(1, SeqCst);
        let wake = (libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG) as u64;
        let _ = HostCall::new(Sysno::futex, [pointer(&self.0.doorbell), wake, 1]).run();
    }

    pub(super) fn offer_baton(self) {
        self.0.baton_offered.store(true, SeqCst);
        self.ring();
    }

    pub(super) fn suspended_at(self) -> &'static AtomicU64 {
        &self.0.suspended_at
    }

    pub(super) fn attention_link(self) -> (&'static AtomicBool, &'static CarrierCell) {
        (&self.0.listed, &self.0.next_listed)
    }
}

/// What a carrier's kernel thread does by itself.
impl Carrier {
    /// # Safety
    ///
    /// `base` must be that of a stack from [`Self::install_alternate_stack`].
    pub(super) unsafe fn with_alternate_stack(base: *mut c_void) -> Self {
        // SAFETY: the record comes just before that stack.
        Self(unsafe { &*((base as u64 - RECORD_SIZE) as *const Record) })
    }

    pub(super) fn install_alternate_stack(self) {
        let stack = [pointer(self.0) + RECORD_SIZE, 0, ALTERNATE_STACK_SIZE];
        let _ = HostCall::new(Sysno::sigaltstack, [pointer(&stack)]).run();
    }

    /// Called by the signal handler.
    pub(super) fn record_signal(self, info: &SignalInfo) {
        let faults = SignalSet::FAULTS.iter().position(|signal| signal == info.signal());
        let slot = faults.unwrap_or(SIGNAL_SLOTS - 1);
        store_all(&self.0.signals[slot], &info.0);
        self.0.caught.fetch_or(1 << slot, SeqCst);
        self.0.doorbell.fetch_add(1, SeqCst);
        self.report();
    }

    pub(super) fn serve(self) -> ! {
        let record = self.0;
        let parent = HostCall::new(Sysno::getppid, []).run();
        loop {
            let doorbell = record.doorbell.load(SeqCst);
            if record.baton_offered.swap(false, SeqCst)
                || (!self.is_borrower() && baton::claim_if_needed())
            {
                baton::hold(self);
            } else if record.status.load(SeqCst) == status::CALLING {
                self.make_posted_call();
            } else if record.dismissed.load(SeqCst) {
                let _ = HostCall::new(Sysno::exit, [0]).run();
            } else if !self.is_borrower() {
                self.sleep_until_rung_or_alarm(doorbell);
            } else if self.sleep(doorbell, monotonic_time() + NANOSECONDS) == Err(Errno::ETIMEDOUT)
                && HostCall::new(Sysno::getppid, []).run() != parent
            {
                // The process that ran our guest code has been killed.
                record.dismissed.store(true, SeqCst);
            }
        }
    }

    fn make_posted_call(self) {
        let [number, arguments @ ..] = self.0.call.each_ref().map(|word| word.load(SeqCst));
        let call = HostCall { number, arguments };
        let result = match self.0.offspring.take() {
            Some(offspring) => offspring.be_cloned(&call),
            None if self.0.interruptible.load(SeqCst) => call.run_unless(&self.0.caught),
            None => call.run(),
        };
        self.0.result.store(encode(result), SeqCst);
        self.0.status.store(status::FINISHED, SeqCst);
        if self.is_borrower() {
            let wake = [pointer(&self.0.status), libc::FUTEX_WAKE as u64, 1];
            let _ = HostCall::new(Sysno::futex, wake).run();
        }
        self.report();
    }

    fn report(self) {
        baton::request_attention(self);
        if let Some(sponsor) = self.0.sponsor.get() {
            sponsor.ring();
        }
    }

    fn sleep_until_rung_or_alarm(self, doorbell: u32) {
        let alarm = self.0.alarm.load(SeqCst);
        if self.sleep(doorbell, alarm) == Err(Errno::ETIMEDOUT) {
            let _ = self.0.alarm.compare_exchange(alarm, 0, SeqCst, SeqCst);
            self.report();
        }
    }

    fn sleep(self, doorbell: u32, deadline: u64) -> SysResult {
        let time = [deadline / NANOSECONDS, deadline % NANOSECONDS];
        let timeout = if deadline == 0 { 0 } else { pointer(&time) };
        let wait = (libc::FUTEX_WAIT_BITSET | libc::FUTEX_PRIVATE_FLAG) as u64;
        let arguments = [pointer(&self.0.doorbell), wait, doorbell.into(), timeout, 0, u64::MAX];
        HostCall::new(Sysno::futex, arguments).run()
    }

    /// Makes the `clone` call, on the parent's kernel thread.
    fn be_cloned(self, call: &HostCall) -> SysResult {
        // The child has no stack for a handler yet.
        let mask = swap_mask(SignalSet::ALL.0);
        // SAFETY: the call is a `clone` that shares memory, and the stack is this carrier's own.
        let result = decode(unsafe { clone_onto(call, pointer(self.0) + MEMORY_SIZE, self.0) });
        swap_mask(mask);
        if result.is_err() {
            self.0.status.store(status::GONE, SeqCst);
        }
        result
    }
}

extern "C" fn carrier_main(record: &'static Record) -> ! {
    let carrier = Carrier(record);
    carrier.install_alternate_stack();
    swap_mask(record.initial_mask.load(SeqCst));
    carrier.serve()
}

/// Makes a `clone` call whose child runs `carrier_main(record)` on `stack`.
#[unsafe(naked)]
unsafe extern "C" fn clone_onto(call: &HostCall, stack: u64, record: &'static Record) -> u64 {
    naked_asm!(
        "mov r8, rsi",
        "mov r9, rdx",
        "mov rax, [rdi]",
        "mov rsi, [rdi + 16]",
        "mov rdx, [rdi + 24]",
        "mov r10, [rdi + 32]",
        "mov rdi, [rdi + 8]",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2:",
        "mov rsp, r8",
        "mov rdi, r9",
        "xor ebp, ebp",
        "call {main}",
        main = sym carrier_main,
    )
}

fn swap_mask(mut mask: u64) -> u64 {
    let both = pointer_mut(&mut mask);
    let _ = HostCall::new(Sysno::rt_sigprocmask, [libc::SIG_SETMASK as u64, both, both, 8]).run();
    mask
}

fn store_all(cells: &[AtomicU64], values: &[u64]) {
    for (cell, &value) in cells.iter().zip(values) {
        cell.store(value, std::sync::atomic::Ordering::Release);
    }
}
