//! The futex calls. On memory that another process may see, they go to the kernel.

use libc::*;
use syscalls::{Errno, Sysno};

use crate::linux::call::Call;
use crate::linux::clock::{Instant, from_timespec};
use crate::linux::futex::{self, ANY_BITS, FutexWait, Requeue};
use crate::linux::host::SysResult;
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::scheduler::{Cause, Restart, Wait};
use crate::{GuestAddr, Note};

const LOCK_PI2: i32 = 13;

pub(super) fn futex(kernel: &mut Kernel, call: &Call) -> Outcome {
    let outcome = operate(kernel, call);
    kernel.wake_futex_waiters();
    outcome
}

fn operate(kernel: &mut Kernel, call: &Call) -> Outcome {
    let (address, flags) = (call.address(0), call.int(1));
    let operation = flags & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME);
    if flags & FUTEX_PRIVATE_FLAG == 0 && kernel.memory.is_shared(address) {
        return match operation {
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                let woken = kernel.call_nearby(call)?;
                if woken > 0 && kernel.has_company() {
                    // Or else this process could take the lock again and again.
                    kernel.end_process_turn();
                }
                Ok(Progress::Done(woken))
            }
            _ => kernel.forward(call),
        };
    }
    let may_choose_clock =
        matches!(operation, FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | LOCK_PI2);
    if flags & FUTEX_CLOCK_REALTIME != 0 && !may_choose_clock {
        return Err(Errno::ENOSYS);
    }
    let (value, other, last) = (call.int(2) as u32, call.address(4), call.int(5) as u32);
    let bitset =
        if matches!(operation, FUTEX_WAIT_BITSET | FUTEX_WAKE_BITSET) { last } else { ANY_BITS };
    if bitset == 0 {
        return Err(Errno::EINVAL);
    }
    check_address(kernel, address, flags)?;
    if let FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_WAKE_OP = operation {
        check_address(kernel, other, flags)?;
    }
    // These read a word and then write it.
    if let FUTEX_LOCK_PI | LOCK_PI2 | FUTEX_TRYLOCK_PI | FUTEX_UNLOCK_PI | FUTEX_CMP_REQUEUE_PI
    | FUTEX_WAKE_OP = operation
    {
        kernel.bring_all_back();
    }
    let count = |index| call.int(index).max(1) as usize;
    let done = match operation {
        FUTEX_WAIT | FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI => {
            let deadline = deadline(kernel, call, operation)?;
            expect(kernel, address, value)?;
            let kind = match operation {
                FUTEX_WAIT_REQUEUE_PI if other == address => return Err(Errno::EINVAL),
                FUTEX_WAIT_REQUEUE_PI => FutexWait::Requeue { address, lock: other },
                _ => FutexWait::Word { address, bitset },
            };
            return wait(kernel, kind, deadline);
        }
        FUTEX_LOCK_PI | LOCK_PI2 => {
            let deadline = deadline(kernel, call, operation)?;
            if !try_lock(kernel, address)? {
                return wait(kernel, FutexWait::Lock { address }, deadline);
            }
            0
        }
        FUTEX_TRYLOCK_PI if try_lock(kernel, address)? => 0,
        FUTEX_TRYLOCK_PI => return Err(Errno::EAGAIN),
        FUTEX_UNLOCK_PI => unlock(kernel, address)?,
        FUTEX_WAKE | FUTEX_WAKE_BITSET => kernel.futexes.wake(address, count(2), bitset),
        FUTEX_WAKE_OP => {
            let also_other = modify(kernel, other, last)?;
            kernel.futexes.wake(address, count(2), ANY_BITS)
                + if also_other { kernel.futexes.wake(other, count(3), ANY_BITS) } else { 0 }
        }
        FUTEX_REQUEUE | FUTEX_CMP_REQUEUE | FUTEX_CMP_REQUEUE_PI => {
            requeue(kernel, call, operation)?
        }
        _ => return Err(Errno::ENOSYS),
    };
    Ok(Progress::Done(done))
}

/// Which argument of an operation is a deadline, and on which clock.
pub(super) fn deadline_argument(operation: i32) -> Option<(usize, i32)> {
    match operation & !FUTEX_PRIVATE_FLAG {
        FUTEX_WAIT_BITSET => Some((3, CLOCK_MONOTONIC)),
        _ if operation & FUTEX_CLOCK_REALTIME != 0 => Some((3, CLOCK_REALTIME)),
        _ => None,
    }
}

/// A futex that is not private is known by its page, so it must have one.
fn check_address(kernel: &Kernel, address: GuestAddr, flags: i32) -> SysResult<()> {
    if !address.0.is_multiple_of(4) {
        return Err(Errno::EINVAL);
    }
    if flags & FUTEX_PRIVATE_FLAG == 0 { kernel.memory.read_u32(address).map(drop) } else { Ok(()) }
}

fn deadline(kernel: &Kernel, call: &Call, operation: i32) -> SysResult<Option<Instant>> {
    let time = kernel.memory.read_optional(call.address(3))?.map(from_timespec).transpose()?;
    let is_date = call.int(1) & FUTEX_CLOCK_REALTIME != 0 || operation == FUTEX_LOCK_PI;
    Ok(time.map(|time| match operation {
        FUTEX_WAIT => kernel.clock().after(time),
        _ if is_date => kernel.clock().when(CLOCK_REALTIME, time),
        _ => time,
    }))
}

fn expect(kernel: &Kernel, address: GuestAddr, value: u32) -> SysResult<()> {
    if kernel.memory.read_u32(address)? == value { Ok(()) } else { Err(Errno::EAGAIN) }
}

fn wait(kernel: &mut Kernel, kind: FutexWait, deadline: Option<Instant>) -> Outcome {
    let (address, restart) = match kind {
        FutexWait::Word { address, .. } if deadline.is_some() => (address, Restart::Never),
        FutexWait::Word { address, .. } => (address, Restart::IfAsked),
        FutexWait::Vector(_) => (GuestAddr(0), Restart::IfAsked),
        FutexWait::Lock { address } | FutexWait::Requeue { address, .. } => {
            (address, Restart::Always)
        }
    };
    let thread = kernel.threads.current();
    kernel.futexes.wait(thread.id, thread.tid as u32, kind);
    kernel.scheduler.wait(Wait { cause: Cause::Futex { address, restart }, deadline });
    Ok(Progress::Blocked)
}

fn try_lock(kernel: &Kernel, address: GuestAddr) -> SysResult<bool> {
    let exists = |tid| kernel.threads.with_tid(tid as i32).is_some();
    futex::try_lock(address, kernel.threads.current().tid as u32, &kernel.memory, exists)
}

fn unlock(kernel: &mut Kernel, address: GuestAddr) -> SysResult {
    let tid = kernel.threads.current().tid as u32;
    kernel.futexes.unlock(address, tid, &kernel.memory).map(|()| 0)
}

/// Returns how many threads were woken or moved.
fn requeue(kernel: &mut Kernel, call: &Call, operation: i32) -> SysResult {
    let (from, to) = (call.address(0), call.address(4));
    let (Ok(wakes), Ok(moves)) = (usize::try_from(call.int(2)), usize::try_from(call.int(3)))
    else {
        return Err(Errno::EINVAL);
    };
    if operation != FUTEX_REQUEUE {
        expect(kernel, from, call.int(5) as u32)?;
    }
    let request = Requeue { from, to, wakes, moves, is_lock: operation == FUTEX_CMP_REQUEUE_PI };
    let exists = |tid| kernel.threads.with_tid(tid as i32).is_some();
    kernel.futexes.requeue(request, &kernel.memory, exists)
}

/// Carries out `FUTEX_WAKE_OP`'s encoded operation, and returns the result of its comparison.
fn modify(kernel: &Kernel, address: GuestAddr, encoded: u32) -> SysResult<bool> {
    let encoded = encoded as i32;
    let (operation, comparison) = (encoded >> 28 & 15, encoded >> 24 & 15);
    let (mut operand, limit) = (encoded << 8 >> 20, encoded << 20 >> 20);
    if operation & FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let old = kernel.memory.read_u32(address)? as i32;
    let new = match operation & !FUTEX_OP_OPARG_SHIFT {
        FUTEX_OP_SET => operand,
        FUTEX_OP_ADD => old.wrapping_add(operand),
        FUTEX_OP_OR => old | operand,
        FUTEX_OP_ANDN => old & !operand,
        FUTEX_OP_XOR => old ^ operand,
        _ => return Err(Errno::ENOSYS),
    };
    kernel.memory.write_u32(address, new as u32)?;
    Ok(match comparison {
        FUTEX_OP_CMP_EQ => old == limit,
        FUTEX_OP_CMP_NE => old != limit,
        FUTEX_OP_CMP_LT => old < limit,
        FUTEX_OP_CMP_LE => old <= limit,
        FUTEX_OP_CMP_GT => old > limit,
        FUTEX_OP_CMP_GE => old >= limit,
        _ => return Err(Errno::ENOSYS),
    })
}

/// `futex_wait`, `futex_wake` and `futex_requeue`, each of which is an operation of `futex`.
pub(super) fn futex2(kernel: &mut Kernel, call: &Call) -> Outcome {
    // As an argument, the flags have 32 bits. In a struct, the word after them must be zero.
    let flags = u64::from(call.int(3) as u32);
    let (flags, arguments) = match (call.name, call.arguments) {
        (Some(Sysno::futex_wake), [address, bits, count, ..]) => {
            if count as i32 <= 0 {
                return operation_flags(flags).map(|_| Progress::Done(0));
            }
            (flags, [address, FUTEX_WAKE_BITSET as u64, count, 0, 0, bits])
        }
        (Some(Sysno::futex_wait), [address, value, bits, _, timeout, _]) => {
            let operation = FUTEX_WAIT_BITSET | clock_flag(timeout, call.int(5))?;
            (flags, [address, operation as u64, value, timeout, 0, bits])
        }
        (_, [pair, _, wakes, moves, ..]) => {
            let [value, from, flags, _, to, _] = kernel.memory.read_words(GuestAddr(pair))?;
            (flags, [from, FUTEX_CMP_REQUEUE as u64, wakes, moves, to, value])
        }
    };
    let classic = Call { name: Some(Sysno::futex), arguments, ..*call };
    let classic = classic.with_argument(1, arguments[1] | operation_flags(flags)? as u64);
    kernel.threads.current_mut().signature.deadline = deadline_argument(classic.int(1));
    futex(kernel, &classic)
}

pub(super) fn futex_waitv(kernel: &mut Kernel, call: &Call) -> Outcome {
    const MOST_FUTEXES: u64 = 128;
    let ([vector, _, _, timeout, ..], count) = (call.arguments, u64::from(call.int(1) as u32));
    if call.int(2) != 0 || vector == 0 || !(1..=MOST_FUTEXES).contains(&count) {
        return Err(Errno::EINVAL);
    }
    let operation = FUTEX_WAIT_BITSET | clock_flag(timeout, call.int(4))?;
    let deadline = deadline(kernel, &call.with_argument(1, operation as u64), FUTEX_WAIT_BITSET)?;
    let (mut addresses, mut shared) = (Vec::new(), 0);
    for index in 0..count {
        let [value, address, flags] = kernel.memory.read_words(GuestAddr(vector) + index * 24)?;
        let (address, flags) = (GuestAddr(address), operation_flags(flags)?);
        check_address(kernel, address, flags)?;
        shared += u64::from(flags == 0 && kernel.memory.is_shared(address));
        expect(kernel, address, value.try_into().map_err(|_| Errno::EINVAL)?)?;
        addresses.push(address);
    }
    if shared == count {
        return kernel.forward(call);
    }
    if shared > 0 {
        kernel.note(Note::Refusal(
            "futex_waitv on both shared and private memory was refused with ENOSYS".into(),
        ));
        return Err(Errno::ENOSYS);
    }
    wait(kernel, FutexWait::Vector(addresses), deadline)
}

/// The newer calls' flags as those of an operation. Only 32-bit futexes exist.
fn operation_flags(flags: u64) -> SysResult<i32> {
    const SIZE_32_BITS: i32 = 2;
    let private = flags as i32 & FUTEX_PRIVATE_FLAG;
    if flags == (SIZE_32_BITS | private) as u64 { Ok(private) } else { Err(Errno::EINVAL) }
}

fn clock_flag(timeout: u64, clock: i32) -> SysResult<i32> {
    match clock {
        CLOCK_REALTIME => Ok(FUTEX_CLOCK_REALTIME),
        _ if clock == CLOCK_MONOTONIC || timeout == 0 => Ok(0),
        _ => Err(Errno::EINVAL),
    }
}
