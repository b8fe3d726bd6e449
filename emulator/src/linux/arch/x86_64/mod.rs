//! x86-64 guests.

mod cpuid;
mod features;
mod signal_frame;
mod xsave;

use syscalls::{Errno, Sysno};

use super::MachineState;
use crate::GuestAddr;
use crate::execution::Query;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::host::SysResult;
use crate::registers::{Gpr, Registers, X86Registers, XsaveArea};
pub(in crate::linux) use cpuid::{X86Cpu, fixed_caches};
pub(super) use signal_frame::{push_signal_frame, read_signal_frame};

/// The interrupt flag, and the bit that is always set.
const INITIAL_FLAGS: u64 = 0x202;
const CARRY_FLAG: u64 = 1;
const STATUS_FLAGS: u64 = 0x8d5;
const USER_SPACE_END: u64 = (1 << 47) - 4096;

pub(super) fn initial_registers(entry: GuestAddr, stack: GuestAddr) -> X86Registers {
    let mut registers = X86Registers {
        general: [0; 16],
        rip: entry,
        rflags: INITIAL_FLAGS,
        fs_base: 0,
        gs_base: 0,
        extended: Box::new(XsaveArea::initial()),
    };
    registers[Gpr::Rsp] = stack.0;
    registers
}

pub(super) fn pending_call(registers: &X86Registers) -> Call {
    let number = u64::from(registers[Gpr::Rax] as u32);
    let arguments = [Gpr::Rdi, Gpr::Rsi, Gpr::Rdx, Gpr::R10, Gpr::R8, Gpr::R9];
    Call {
        name: Sysno::new(number as usize),
        number,
        arguments: arguments.map(|register| registers[register]),
    }
}

/// A `struct user_regs_struct`.
pub(super) fn traced_registers(registers: &X86Registers) -> Vec<u8> {
    use Gpr::*;
    const CODE_SEGMENT: u64 = 0x33;
    const STACK_SEGMENT: u64 = 0x2b;
    let general = [R15, R14, R13, R12, Rbp, Rbx, R11, R10, R9, R8, Rax, Rcx, Rdx, Rsi, Rdi];
    let X86Registers { rip, rflags, fs_base, gs_base, .. } = *registers;
    let control = [u64::MAX, rip.0, CODE_SEGMENT, rflags, registers[Rsp], STACK_SEGMENT];
    let words = general.map(|register| registers[register]).into_iter().chain(control);
    words.chain([fs_base, gs_base, 0, 0, 0, 0]).flat_map(u64::to_le_bytes).collect()
}

/// If the guest has just called into the `vsyscall` page, returns from there and gives the system
/// call that it asked for.
pub(in crate::linux) fn take_vsyscall(
    registers: &mut Registers,
    memory: &AddressSpace,
) -> Option<Call> {
    let Registers::X86(registers) = registers else { return None };
    let name = match registers.rip.0 {
        0xffff_ffff_ff60_0000 => Sysno::gettimeofday,
        0xffff_ffff_ff60_0400 => Sysno::time,
        0xffff_ffff_ff60_0800 => Sysno::getcpu,
        _ => return None,
    };
    let [caller] = memory.read_words(GuestAddr(registers[Gpr::Rsp])).ok()?;
    registers.rip = GuestAddr(caller);
    registers[Gpr::Rsp] += 8;
    Some(Call { name: Some(name), number: name.id() as u64, ..pending_call(registers) })
}

/// Whether one of the next few instructions is `lock orq $0, (%rsp)`. That is GCC's fence, as for
/// `omp flush`, and a write that changes nothing.
pub(in crate::linux) fn is_before_fence(registers: &Registers, memory: &AddressSpace) -> bool {
    const FENCE: [u8; 6] = [0xf0, 0x48, 0x83, 0x0c, 0x24, 0];
    let mut code = [0; 24];
    memory.read(registers.program_counter(), &mut code).is_ok()
        && code.windows(FENCE.len()).any(|bytes| bytes == FENCE)
}

/// The call that `int $0x80` makes, if it is one whose arguments mean the same in 64-bit code.
pub(in crate::linux) fn pending_legacy_call(registers: &X86Registers) -> Option<Call> {
    use Sysno::*;
    let name = syscalls::x86::Sysno::new(registers[Gpr::Rax] as u32 as usize)?.name();
    let portable = [
        exit,
        exit_group,
        read,
        write,
        open,
        close,
        unlink,
        chdir,
        getpid,
        getppid,
        gettid,
        getuid,
        getgid,
        geteuid,
        getegid,
        kill,
        dup,
        dup2,
        pipe,
        sched_yield,
    ];
    let name = portable.into_iter().find(|call| call.name() == name)?;
    let arguments = [Gpr::Rbx, Gpr::Rcx, Gpr::Rdx, Gpr::Rsi, Gpr::Rdi, Gpr::Rbp];
    Some(Call {
        name: Some(name),
        number: name.id() as u64,
        arguments: arguments.map(|register| u64::from(registers[register] as u32)),
    })
}

/// The segment bases are the guest's own, and features that need permission are hidden.
pub(in crate::linux) fn arch_prctl(
    call: &Call,
    registers: &mut X86Registers,
    xcr0: u64,
    memory: &AddressSpace,
) -> SysResult {
    const SET_GS: i32 = 0x1001;
    const SET_FS: i32 = 0x1002;
    const GET_FS: i32 = 0x1003;
    const GET_GS: i32 = 0x1004;
    const GET_CPUID: i32 = 0x1011;
    const SET_CPUID: i32 = 0x1012;
    const GET_XCOMP_SUPP: i32 = 0x1021;
    const GET_XCOMP_PERM: i32 = 0x1022;
    const REQ_XCOMP_PERM: i32 = 0x1023;

    let argument = call.address(1);
    match call.int(0) {
        SET_FS | SET_GS if argument.0 >= USER_SPACE_END => return Err(Errno::EPERM),
        SET_FS => registers.fs_base = argument.0,
        SET_GS => registers.gs_base = argument.0,
        GET_FS => memory.write_words(argument, [registers.fs_base])?,
        GET_GS => memory.write_words(argument, [registers.gs_base])?,
        GET_XCOMP_SUPP | GET_XCOMP_PERM => memory.write_words(argument, [xcr0])?,
        GET_CPUID => return Ok(1),
        SET_CPUID => return Err(Errno::ENODEV),
        REQ_XCOMP_PERM => return Err(Errno::EOPNOTSUPP),
        _ => return Err(Errno::EINVAL),
    }
    Ok(0)
}

pub(super) fn answer(
    cpu: &mut X86Cpu,
    query: Query,
    registers: &mut X86Registers,
    state: MachineState,
) {
    let (cycles, core) = (state.clock.cycles(), state.core);
    let selector = registers[Gpr::Rcx] as u32;
    let mut set_pair = |value: u64| {
        registers[Gpr::Rax] = value & 0xffff_ffff;
        registers[Gpr::Rdx] = value >> 32;
    };
    match query {
        Query::Cpuid => {
            let words = cpu.cpuid(registers[Gpr::Rax] as u32, selector);
            for (register, word) in [Gpr::Rax, Gpr::Rbx, Gpr::Rcx, Gpr::Rdx].into_iter().zip(words)
            {
                registers[register] = word.into();
            }
        }
        // Selector 1 asks which components are in use, and may overstate that.
        Query::Xgetbv => set_pair(cpu.xcr0()),
        Query::Rdtsc => set_pair(cycles),
        Query::Rdtscp => {
            set_pair(cycles);
            registers[Gpr::Rcx] = core.into();
        }
        Query::Rdpid(register) => registers[register] = core.into(),
        Query::Random { into, bytes } => {
            let value = (state.random)();
            registers[into] = match bytes {
                2 => registers[into] & !0xffff | value & 0xffff,
                4 => value & 0xffff_ffff,
                _ => value,
            };
            registers.rflags = registers.rflags & !STATUS_FLAGS | CARRY_FLAG;
        }
        #[cfg(feature = "unicorn")]
        Query::SystemRegister { .. } => {}
    }
}
