//! Code that all translations share: the way in and out, and look-ups.

use emul_callgraph::layout::PAGE_FUNCTION;

use super::arena::Host;
use super::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size, System};
use super::buffer::CodeBuffer;
use super::exits::{Exit, ExitId};
use super::header::{T0, T1, slot};
use super::map::{self, Entry, KIND_BITS, Lookup};
use super::masm::{ContestRoutines, FrameRoutines, Spilled, emit_contest_routines};
use super::miss_routines::MissRoutines;
use super::mode::Mode;
use crate::registers::Gpr::{self, Rax, Rcx, Rdi, Rdx, Rsi, Rsp};
use crate::registers::XsaveArea;

/// Just past the header, where the fault handler can find it.
pub(super) const EXIT_ROUTINE: CodeAddr = CodeAddr(4096);

/// The bytes that a `ret` without an operand pops.
pub(super) const PLAIN_RETURN: u32 = 8;

const ARCH_SET_GS: u64 = 0x1001;
const ARCH_SET_FS: u64 = 0x1002;

/// Emits the exit routine, which must be at [`EXIT_ROUTINE`], and gives the entry routine.
pub(super) fn emit_gate(asm: &mut Asm, host: Host) -> CodeAddr {
    let each_register = || {
        Gpr::ALL
            .into_iter()
            .map(|register| (register, slot!(registers).plus(register as usize * 8)))
    };
    let vector_state = |asm: &mut Asm, instruction| {
        asm.mov(Rcx, slot!(xsave_area));
        asm.constant(Rax, host.xcr0 & XsaveArea::COMPONENTS);
        asm.constant(Rdx, 0);
        asm.system(instruction, Mem::at(Rcx, 0));
    };

    each_register().for_each(|(register, place)| asm.save(place, register));
    asm.mov(Rsp, slot!(host_stack));
    asm.push_flags();
    asm.system(System::Pop, slot!(rflags));
    asm.system(System::Push, slot!(engine_rflags));
    asm.pop_flags();
    vector_state(asm, System::Xsave);
    if host.xcr0 & 4 != 0 {
        asm.zero_upper_vectors();
    }
    asm.system(System::LoadMxcsr, slot!(engine_mxcsr));
    set_segment_base(asm, host, System::WriteFsBase, slot!(host_fs));
    asm.system(System::Pop, Rax);
    asm.jump_through(Rax);

    asm.align(16);
    let entry = asm.here();
    asm.save(slot!(host_stack), Rsp);
    // Any host thread may be running the engine, so both are set every time.
    set_segment_base(asm, host, System::WriteFsBase, slot!(guest_fs));
    set_segment_base(asm, host, System::WriteGsBase, slot!(core_tables));
    vector_state(asm, System::Xrstor);
    asm.system(System::Push, slot!(rflags));
    asm.pop_flags();
    each_register().for_each(|(register, place)| asm.mov(register, place));
    asm.jump_through(slot!(resume));
    entry
}

fn set_segment_base(asm: &mut Asm, host: Host, instruction: System, base: Mem) {
    asm.mov(Rsi, base);
    if host.fsgsbase {
        return asm.system(instruction, Rsi);
    }
    asm.constant(
        Rdi,
        if matches!(instruction, System::WriteFsBase) { ARCH_SET_FS } else { ARCH_SET_GS },
    );
    asm.constant(Rax, libc::SYS_arch_prctl as u64);
    asm.syscall();
}

/// Gives where the code starts.
pub(super) fn emit_exit(asm: &mut Asm, exit: ExitId) -> CodeAddr {
    let start = asm.here();
    asm.store_constant(Size::Dword, slot!(exit), exit.0 as i32);
    asm.jump(EXIT_ROUTINE);
    start
}

pub(super) struct Routines {
    /// By [`Lookup`]: searches the map for `T0`, and updates the direct-mapped table.
    pub lookup: [CodeAddr; 3],
    /// What fills each direct-mapped table at first.
    pub empty_entry: [CodeAddr; 3],
    pub frames: FrameRoutines,
    pub timed_return: Option<CodeAddr>,
    pub contests: ContestRoutines,
    pub misses: MissRoutines,
}

impl Routines {
    pub(super) fn emit(code: &mut CodeBuffer, mode: &Mode) -> Self {
        let entries = Lookup::ALL.map(|lookup| {
            let empty_entry = code.cold.here();
            if lookup == Lookup::Return {
                code.cold.mov(Rsp, T1);
            }
            (emit_lookup(code, mode, lookup), empty_entry)
        });
        Self {
            lookup: entries.map(|entry| entry.0),
            empty_entry: entries.map(|entry| entry.1),
            frames: FrameRoutines::emit(code, mode),
            timed_return: mode.times_calls.then(|| super::masm::emit_timed_return(code, mode)),
            contests: emit_contest_routines(&mut code.cold, mode),
            misses: MissRoutines::emit(code, mode),
        }
    }
}

pub(super) fn lookup_table(lookup: Lookup) -> Mem {
    slot!(lookup_tables).plus(lookup as usize * 8)
}

/// Returns to `T0`. The host's `ret` takes its target straight from the table, so that the
/// guest's stack is left as it is.
pub(super) fn emit_return(asm: &mut Asm, popped: u32) {
    asm.lea(Size::Qword, T1, Mem::at(Rsp, popped as i32));
    return_entry(asm, Rsp);
    asm.ret();
}

fn return_entry(asm: &mut Asm, into: Gpr) {
    asm.lea(Size::Dword, into, Mem::absolute(0).indexed(T0, 8));
    asm.alu_constant(Alu::And, Size::Dword, into, (8 << Lookup::Return.index_bits()) - 1);
    asm.alu(Alu::Add, Size::Qword, into, lookup_table(Lookup::Return));
}

/// Turns the product of the target and its multiplier, in `T1`, into its table entry's address.
pub(super) fn jump_entry(asm: &mut Asm, lookup: Lookup) {
    asm.shift(Shift::Right, Size::Dword, T1, u32::BITS - lookup.index_bits());
    asm.shift(Shift::Left, Size::Dword, T1, 3);
    asm.alu(Alu::Add, Size::Qword, T1, lookup_table(lookup));
}

fn emit_lookup(buffer: &mut CodeBuffer, mode: &Mode, lookup: Lookup) -> CodeAddr {
    let asm = &mut buffer.cold;
    let start = asm.here();
    let (position, tag) = (Rax, Rcx);
    let spilled = Spilled::NONE.extend(asm, Spilled::UP_TO_RCX);
    if mode.calls && lookup != Lookup::Call {
        asm.mov(tag, slot!(page));
        asm.load(Size::Dword, tag, Mem::at(tag, PAGE_FUNCTION));
        asm.shift(Shift::Left, Size::Dword, tag, KIND_BITS);
        asm.alu_constant(Alu::Add, Size::Dword, tag, (1 << KIND_BITS) + lookup.entry_kind() as i32);
    } else {
        asm.constant(tag, map::tag(lookup.entry_kind(), None).into());
    }
    asm.mov(position, T0);
    asm.shift(Shift::Right, Size::Qword, position, map::NEIGHBOUR_BITS);
    asm.lea(
        Size::Qword,
        position,
        Mem::at(position, -(lookup.entry_kind() as i32)).indexed(tag, 1),
    );
    asm.multiply(Size::Qword, position, slot!(hash_multiplier));
    asm.shift(Shift::Right, Size::Qword, position, 32);

    let next = asm.here();
    asm.alu(Alu::And, Size::Dword, position, slot!(map_mask));
    asm.multiply_constant(T1, position, size_of::<Entry>() as u32);
    asm.alu(Alu::Add, Size::Qword, T1, slot!(map));
    asm.alu_constant(Alu::Add, Size::Dword, position, 1);
    asm.alu_constant(Alu::Cmp, Size::Dword, Mem::at(T1, Entry::TAG), 0);
    let absent = asm.skip_if(Condition::EQUAL);
    asm.alu(Alu::Cmp, Size::Qword, T0, Mem::at(T1, 0));
    asm.jump_if(Condition::NOT_EQUAL, next);
    asm.alu(Alu::Cmp, Size::Dword, tag, Mem::at(T1, Entry::TAG));
    asm.jump_if(Condition::NOT_EQUAL, next);

    let code = Rax;
    asm.load(Size::Dword, code, Mem::at(T1, Entry::CODE));
    asm.alu_constant(Alu::Cmp, Size::Dword, code, 0);
    let discarded = asm.skip_if(Condition::EQUAL);
    asm.alu(Alu::Add, Size::Qword, code, slot!(arena));
    asm.save(slot!(resume), code);
    if lookup == Lookup::Return {
        return_entry(asm, T1);
    } else {
        asm.multiply_constant(T1, tag, Lookup::MULTIPLIER_STEP);
        asm.alu_constant(Alu::Add, Size::Dword, T1, Lookup::FIRST_MULTIPLIER as i32);
        asm.multiply(Size::Dword, T1, T0);
        jump_entry(asm, lookup);
    }
    asm.save(Mem::at(T1, 0), code);
    spilled.restore(asm);
    asm.mov(T1, Rsp);
    asm.jump_through(slot!(resume));

    asm.bind(absent);
    asm.bind(discarded);
    spilled.restore(asm);
    buffer.stub(Exit::Lookup { lookup, retry: start });
    start
}
