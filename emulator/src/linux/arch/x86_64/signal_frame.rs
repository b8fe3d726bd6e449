//! The kernel's `rt_sigframe`: a return address, a `ucontext` and a `siginfo`, with the `xsave`
//! area above them.

use std::mem::offset_of;

use syscalls::Errno;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::xsave::xsave_size;
use crate::linux::address_space::AddressSpace;
use crate::linux::host::SysResult;
use crate::linux::signal::{AlternateStack, HandlerEntry, SavedSignalState, SignalSet};
use crate::registers::{Gpr, X86Registers, XsaveArea};
use crate::{GuestAddr, HostCpu};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: Context,
    info: [u64; 16],
}

/// The kernel's `ucontext`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    stack: [u64; 3],
    /// In [`GENERAL_ORDER`].
    general: [u64; 16],
    rip: u64,
    rflags: u64,
    segments: u64,
    error_code: u64,
    trap_number: u64,
    old_mask: u64,
    fault_address: u64,
    xsave_area: u64,
    reserved: [u64; 8],
    mask: u64,
}

const FRAME_SIZE: u64 = size_of::<Frame>() as u64;
const _: () = assert!(FRAME_SIZE == 440);

const GENERAL_ORDER: [Gpr; 16] = {
    use Gpr::*;
    [R8, R9, R10, R11, R12, R13, R14, R15, Rdi, Rsi, Rbp, Rbx, Rdx, Rax, Rcx, Rsp]
};
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// cs and ss.
const USER_SEGMENTS: u64 = 0x002b_0000_0000_0033;
/// The status, trap, direction and alignment-check flags.
const RESTORED_FLAGS: u64 = 0x4_0dd5;
/// The trap, direction and resume flags.
const FLAGS_CLEARED_FOR_HANDLER: u64 = 0x1_0500;

/// The bytes of the area in which the kernel says how long it is.
const DESCRIPTION: usize = 464;
const START_MAGIC: u32 = 0x4650_5853;
const END_MAGIC: u32 = 0x4650_5845;
const RESERVED_MXCSR_BITS: u32 = 0xffff_0000;
const X87_REGISTERS: usize = 32;
const X87_AND_SSE: u64 = 3;

/// A guest can use AVX without asking, so its registers are saved whatever `xcr0` says.
fn saved_components(xcr0: u64) -> u64 {
    (xcr0 | 7) & HostCpu::get().kept_components()
}

/// The stack that a frame needs, whatever its alignment.
pub(super) fn largest_size(xcr0: u64) -> u64 {
    let area = u64::from(xsave_size(saved_components(xcr0))) + 4;
    (FRAME_SIZE + 15 + area + 63).next_multiple_of(16)
}

pub(in crate::linux) fn push_signal_frame(
    registers: &mut X86Registers,
    memory: &AddressSpace,
    entry: &HandlerEntry,
    xcr0: u64,
) -> SysResult<()> {
    let area = export(&registers.extended, saved_components(xcr0));
    let area_address = GuestAddr((entry.stack_top - area.len() as u64).0 & !63);
    let address = GuestAddr((area_address - FRAME_SIZE).0 & !15) - 8;
    if entry.stack_bottom.is_some_and(|bottom| address <= bottom) {
        return Err(Errno::EFAULT);
    }

    let context = Context {
        flags: CONTEXT_FLAGS,
        stack: entry.saved.alternate_stack.to_words(),
        general: GENERAL_ORDER.map(|register| registers[register]),
        rip: registers.rip.0,
        rflags: registers.rflags,
        segments: USER_SEGMENTS,
        error_code: entry.last_fault.error_code,
        trap_number: entry.last_fault.trap_number,
        old_mask: entry.saved.mask.0,
        fault_address: entry.last_fault.address.0,
        xsave_area: area_address.0,
        mask: entry.saved.mask.0,
        ..Context::default()
    };
    let return_address = entry.restorer.ok_or(Errno::EFAULT)?.0;
    memory.write(area_address, &area)?;
    memory.write(address, Frame { return_address, context, info: entry.info.0 }.as_bytes())?;

    registers[Gpr::Rdi] = entry.info.signal() as u64;
    registers[Gpr::Rsi] = address.0 + offset_of!(Frame, info) as u64;
    registers[Gpr::Rdx] = address.0 + offset_of!(Frame, context) as u64;
    registers[Gpr::Rax] = 0;
    registers[Gpr::Rsp] = address.0;
    registers.rip = entry.handler;
    registers.rflags &= !FLAGS_CLEARED_FOR_HANDLER;
    *registers.extended = XsaveArea::initial();
    Ok(())
}

pub(in crate::linux) fn read_signal_frame(
    current: &X86Registers,
    memory: &AddressSpace,
    xcr0: u64,
) -> SysResult<(X86Registers, SavedSignalState)> {
    // The handler's `ret` has popped the return address.
    let context: Context = memory.read_struct(GuestAddr(current[Gpr::Rsp]))?;
    let mut registers = current.clone();
    for (register, value) in GENERAL_ORDER.into_iter().zip(context.general) {
        registers[register] = value;
    }
    registers.rip = GuestAddr(context.rip);
    registers.rflags = current.rflags & !RESTORED_FLAGS | context.rflags & RESTORED_FLAGS;
    *registers.extended = match context.xsave_area {
        0 => XsaveArea::initial(),
        address => import(memory, GuestAddr(address), saved_components(xcr0))?,
    };
    let state = SavedSignalState {
        mask: SignalSet(context.mask),
        alternate_stack: AlternateStack::from_words(context.stack),
    };
    Ok((registers, state))
}

/// The area as a handler sees it, with the x87 and SSE state always filled in.
fn export(state: &XsaveArea, components: u64) -> Vec<u8> {
    let size = xsave_size(components);
    let mut area = state.0[..size as usize].to_vec();
    let in_use = u64::from(area[XsaveArea::HEADER]) & components;
    if in_use & 1 == 0 {
        area[..XsaveArea::MXCSR].copy_from_slice(&XsaveArea::initial().0[..XsaveArea::MXCSR]);
        area[X87_REGISTERS..XsaveArea::XMM].fill(0);
    }
    if in_use & 2 == 0 {
        area[XsaveArea::XMM..DESCRIPTION].fill(0);
    }
    area[DESCRIPTION..XsaveArea::HEADER + 64].fill(0);
    area[XsaveArea::HEADER] = (in_use | X87_AND_SSE) as u8;
    let description = [START_MAGIC, size + 4, components as u32, 0, size].map(u32::to_le_bytes);
    area[DESCRIPTION..][..20].copy_from_slice(description.as_flattened());
    area.extend(END_MAGIC.to_le_bytes());
    area
}

/// Reads an area that the guest may have edited or made up, and makes it fit for `xrstor`.
fn import(memory: &AddressSpace, address: GuestAddr, components: u64) -> SysResult<XsaveArea> {
    let word =
        |area: &XsaveArea, offset: usize| u32::from_le_bytes(area.0[offset..].as_chunks().0[0]);
    let mut area = XsaveArea::initial();
    memory.read(address, &mut area.0[..XsaveArea::HEADER])?;

    let size = word(&area, DESCRIPTION + 16) as usize;
    let is_extended = word(&area, DESCRIPTION) == START_MAGIC
        && (XsaveArea::HEADER + 64..=XsaveArea::SIZE).contains(&size)
        && memory.read_u32(address + size as u64)? == END_MAGIC;
    let mut in_use = X87_AND_SSE as u8;
    if is_extended {
        memory.read(address, &mut area.0[..size])?;
        in_use = area.0[XsaveArea::HEADER] & area.0[DESCRIPTION + 8] & components as u8;
    }
    area.0[XsaveArea::HEADER..][..64].fill(0);
    area.0[XsaveArea::HEADER] = in_use;
    if word(&area, XsaveArea::MXCSR) & RESERVED_MXCSR_BITS != 0 {
        return Err(Errno::EFAULT);
    }
    Ok(area)
}
