//! The kernel's `rt_sigframe`: a `siginfo`, then a `ucontext` that ends with the registers.

use syscalls::Errno;

use crate::linux::address_space::AddressSpace;
use crate::linux::host::SysResult;
use crate::linux::signal::{AlternateStack, HandlerEntry, SavedSignalState, SignalSet};
use crate::registers::ForeignRegisters;
use crate::{Foreign, GuestAddr};

/// The frame's fields, in words.
const CONTEXT: usize = 16;
const STACK: usize = CONTEXT + 2;
const MASK: usize = STACK + 3;
const MACHINE: usize = CONTEXT + 22;

mod arm {
    pub(super) const FAULT_ADDRESS: usize = super::MACHINE;
    pub(super) const GENERAL: usize = FAULT_ADDRESS + 1;
    pub(super) const PC: usize = GENERAL + 32;
    pub(super) const FLAGS: usize = PC + 1;
    /// The first and only one of a list of records, for which there are 4,096 bytes.
    pub(super) const FLOAT_RECORD: usize = FLAGS + 2;
    pub(super) const FLOAT_STATUS: usize = FLOAT_RECORD + 1;
    pub(super) const VECTORS: usize = FLOAT_RECORD + 2;
    /// The interrupted x29 and x30, for unwinders that follow frame pointers.
    pub(super) const FRAME_RECORD: usize = FLOAT_RECORD + 512;
    pub(super) const WORDS: usize = FRAME_RECORD + 2;

    /// The record's magic number and size.
    pub(super) const FLOAT_HEADER: u64 = 0x4650_8001 | 528 << 32;
    pub(super) const FRAME_POINTER: usize = 29;
    pub(super) const CONDITION_FLAGS: u64 = 0xf000_0000;
}

mod riscv {
    /// The program counter takes the place of x0.
    pub(super) const GENERAL: usize = super::MACHINE;
    pub(super) const FLOATS: usize = GENERAL + 32;
    pub(super) const FLOAT_STATUS: usize = FLOATS + 32;
    pub(super) const WORDS: usize = FLOATS + 66;
}

fn words(architecture: Foreign) -> usize {
    if architecture == Foreign::Aarch64 { arm::WORDS } else { riscv::WORDS }
}

/// The stack that a frame needs, whatever its alignment.
pub(super) fn largest_size(architecture: Foreign) -> u64 {
    words(architecture) as u64 * 8 + 16
}

pub(in crate::linux) fn push_signal_frame(
    registers: &mut ForeignRegisters,
    memory: &AddressSpace,
    entry: &HandlerEntry,
    signal_return: GuestAddr,
) -> SysResult<()> {
    let mut frame = vec![0; words(registers.architecture)];
    let address = GuestAddr((entry.stack_top - frame.len() as u64 * 8).0 & !15);
    if entry.stack_bottom.is_some_and(|bottom| address < bottom) {
        return Err(Errno::EFAULT);
    }
    frame[..CONTEXT].copy_from_slice(&entry.info.0);
    frame[STACK..MASK].copy_from_slice(&entry.saved.alternate_stack.to_words());
    frame[MASK] = entry.saved.mask.0;
    match registers.architecture {
        Foreign::Aarch64 => save_arm(registers, entry, &mut frame),
        Foreign::Riscv64 => save_riscv(registers, &mut frame),
    }
    memory.write(address, &Vec::from_iter(frame.iter().flat_map(|word| word.to_le_bytes())))?;

    let (roles, field) = (registers.roles(), |word: usize| address.0 + word as u64 * 8);
    let arguments = [entry.info.signal() as u64, address.0, field(CONTEXT)];
    registers.general[roles.argument..][..3].copy_from_slice(&arguments);
    registers.general[roles.stack] = address.0;
    registers.general[roles.link] = entry.restorer.unwrap_or(signal_return).0;
    registers.pc = entry.handler;
    if registers.architecture == Foreign::Aarch64 {
        registers.general[arm::FRAME_POINTER] = field(arm::FRAME_RECORD);
    }
    Ok(())
}

fn save_arm(registers: &ForeignRegisters, entry: &HandlerEntry, frame: &mut [u64]) {
    frame[arm::FAULT_ADDRESS] = entry.last_fault.address.0;
    frame[arm::GENERAL..arm::PC].copy_from_slice(&registers.general);
    frame[arm::PC] = registers.pc.0;
    frame[arm::FLAGS] = registers.flags;
    frame[arm::FLOAT_RECORD] = arm::FLOAT_HEADER;
    frame[arm::FLOAT_STATUS] = registers.float_status | registers.float_control << 32;
    let halves = registers.vector.map(|vector| [vector as u64, (vector >> 64) as u64]);
    frame[arm::VECTORS..][..64].copy_from_slice(halves.as_flattened());
    frame[arm::FRAME_RECORD..].copy_from_slice(&registers.general[arm::FRAME_POINTER..][..2]);
}

fn save_riscv(registers: &ForeignRegisters, frame: &mut [u64]) {
    frame[riscv::GENERAL..riscv::FLOATS].copy_from_slice(&registers.general);
    frame[riscv::GENERAL] = registers.pc.0;
    frame[riscv::FLOATS..][..32].copy_from_slice(&registers.vector.map(|float| float as u64));
    frame[riscv::FLOAT_STATUS] = registers.float_status;
}

pub(in crate::linux) fn read_signal_frame(
    current: &ForeignRegisters,
    memory: &AddressSpace,
) -> SysResult<(ForeignRegisters, SavedSignalState)> {
    let mut bytes = vec![[0; 8]; words(current.architecture)];
    memory.read(GuestAddr(current.general[current.roles().stack]), bytes.as_flattened_mut())?;
    let frame = Vec::from_iter(bytes.into_iter().map(u64::from_le_bytes));
    let mut registers = current.clone();
    match current.architecture {
        Foreign::Aarch64 if frame[arm::FLOAT_RECORD] != arm::FLOAT_HEADER => {
            return Err(Errno::EINVAL);
        }
        Foreign::Aarch64 => {
            registers.general.copy_from_slice(&frame[arm::GENERAL..arm::PC]);
            registers.pc = GuestAddr(frame[arm::PC]);
            registers.flags = frame[arm::FLAGS] & arm::CONDITION_FLAGS;
            registers.float_status = frame[arm::FLOAT_STATUS] & 0xffff_ffff;
            registers.float_control = frame[arm::FLOAT_STATUS] >> 32;
            let half = |index: usize| u128::from(frame[arm::VECTORS + index]);
            registers.vector = std::array::from_fn(|it| half(2 * it) | half(2 * it + 1) << 64);
        }
        Foreign::Riscv64 => {
            registers.general.copy_from_slice(&frame[riscv::GENERAL..riscv::FLOATS]);
            registers.pc = GuestAddr(std::mem::take(&mut registers.general[0]));
            registers.vector = std::array::from_fn(|index| frame[riscv::FLOATS + index].into());
            registers.float_status = frame[riscv::FLOAT_STATUS] & 0xff;
        }
    }
    let stack = AlternateStack::from_words([frame[STACK], frame[STACK + 1], frame[STACK + 2]]);
    Ok((registers, SavedSignalState { mask: SignalSet(frame[MASK]), alternate_stack: stack }))
}
