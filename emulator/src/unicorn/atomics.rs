//! Atomic instructions on memory that other processes share.
//!
//! Unicorn makes each a load and then a store, which is enough while one guest thread runs at a
//! time. Other processes do run meanwhile, so on shared memory the host's own atomics do the work.
//! A conditional store succeeds if the memory still has the value that was reserved.

#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use super::decode::atomic::{Action, Atomic, Register, Registers};
use super::run::Run;
use crate::{Architecture, Foreign, GuestAddr};

/// Aligned guest memory that can be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    address: u64,
    bytes: u8,
}

impl Place {
    /// Gives the value that was there.
    fn compare_and_swap(self, old: u128, new: u128) -> u128 {
        macro_rules! swap {
            ($atomic:ty) => {
                <$atomic>::from_ptr(self.address as _)
                    .compare_exchange(old as _, new as _, SeqCst, SeqCst)
                    .unwrap_or_else(|found| found)
                    .into()
            };
        }
        // SAFETY: a place is aligned, and mapped for writing until the guest's next system call.
        // Every processor with `xsave`, which emul needs, has `cmpxchg16b`.
        unsafe {
            match self.bytes {
                1 => swap!(AtomicU8),
                2 => swap!(AtomicU16),
                4 => swap!(AtomicU32),
                8 => swap!(AtomicU64),
                _ => swap_pair(self.address as _, old, new),
            }
        }
    }
}

/// The intrinsic for this needs a library that is not linked.
unsafe fn swap_pair(place: *mut u128, old: u128, new: u128) -> u128 {
    let (mut low, mut high) = (old as u64, (old >> 64) as u64);
    // SAFETY: the caller has a valid place, and rbx, which cannot be an operand, is put back.
    unsafe {
        asm!(
            "xchg rsi, rbx", "lock cmpxchg16b [rdi]", "mov rbx, rsi",
            in("rdi") place, inout("rsi") new as u64 => _, in("rcx") (new >> 64) as u64,
            inout("rax") low, inout("rdx") high,
        );
    }
    u128::from(high) << 64 | u128::from(low)
}

impl Run<'_, '_> {
    /// Gives the address that it worked on, or `None` if Unicorn can run the instruction.
    pub(super) fn run_on_shared_memory(&mut self, atomic: Atomic) -> Option<u64> {
        let (cpu, file, bits) = (self.cpu, self.file, u32::from(atomic.bytes) * 8);
        let read = |register: Register| register.map_or(0, |it| cpu.read(file.general[it]));
        let mask = u64::MAX >> (64 - bits);
        let join = |[low, high]: Registers| {
            u128::from(read(low) & mask) | u128::from(read(high) & mask) << bits
        };
        let signed = |value: u128| (value as i64) << (64 - bits) >> (64 - bits);

        let (address, bytes) =
            (self.untagged(read(atomic.address)), atomic.bytes << u8::from(atomic.is_pair));
        let is_shared = self.context.memory.rights(GuestAddr(address))?.is_shared;
        if !is_shared
            || !address.is_multiple_of(bytes.into())
            || self.pages.rights(address, libc::PROT_WRITE, self.context.memory).is_none()
        {
            return None;
        }
        let (place, source) = (Place { address, bytes }, join(atomic.source));
        let result = match atomic.action {
            Action::Reserve => self.reservation.insert((place, place.compare_and_swap(0, 0))).1,
            Action::StoreIfReserved => {
                let reserved = self.reservation.take().filter(|it| it.0 == place);
                u128::from(
                    reserved.is_none_or(|(_, old)| place.compare_and_swap(old, source) != old),
                )
            }
            Action::CompareAndSwap => place.compare_and_swap(join(atomic.result), source),
            Action::Update(update) => {
                let mut old = 0;
                loop {
                    let found =
                        place.compare_and_swap(old, update(signed(old), signed(source)) as u128);
                    if std::mem::replace(&mut old, found) == found {
                        break old;
                    }
                }
            }
        };
        let extends_sign = file.architecture == Architecture::Foreign(Foreign::Riscv64);
        for (register, part) in atomic.result.into_iter().zip([result, result >> bits]) {
            let value = if extends_sign { signed(part) as u64 } else { part as u64 & mask };
            register.into_iter().for_each(|register| cpu.write(file.general[register], value));
        }
        Some(address)
    }
}
