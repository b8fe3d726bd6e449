//! Code that all translations share: the way in and out, look-ups and tracked returns.

use emul_callgraph::layout::{EDGE, Frame, PAGE_FUNCTION};

use super::arena::Host;
use super::asm::{Alu, Asm, CodeAddr, Condition, Mem, Shift, Size, System};
use super::exits::Exit;
use super::header::{CLOCK, T0, T1, slot};
use super::map::{self, ARRIVAL_BITS, Entry, Lookup};
use super::miss_routines::MissRoutines;
use super::mode::Mode;
use crate::registers::Gpr::{self, Rax, Rcx, Rdi, Rdx, Rsi, Rsp};
use crate::registers::XsaveArea;

/// Just past the header, where the fault handler can find it.
pub(super) const EXIT_ROUTINE: CodeAddr = CodeAddr(4096);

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

pub(super) fn emit_exit(asm: &mut Asm, exits: &mut Vec<Exit>, exit: Exit) -> CodeAddr {
    let start = asm.here();
    asm.store_constant(Size::Dword, slot!(exit), exits.len() as i32);
    asm.jump(EXIT_ROUTINE);
    exits.push(exit);
    start
}

/// Frees the first `count` of rax, rcx, rdx and rbx.
pub(super) fn spill(asm: &mut Asm, count: usize) {
    Gpr::ALL[..count]
        .iter()
        .for_each(|&register| asm.save(slot!(spills).plus(register as usize * 8), register));
}

pub(super) fn unspill(asm: &mut Asm, count: usize) {
    Gpr::ALL[..count]
        .iter()
        .for_each(|&register| asm.mov(register, slot!(spills).plus(register as usize * 8)));
}

pub(super) struct Routines {
    /// By [`Lookup`]: searches the map for `T0`, and updates the direct-mapped table.
    pub lookup: [CodeAddr; 3],
    /// What fills each direct-mapped table at first.
    pub empty_entry: [CodeAddr; 3],
    /// See [`emit_tracked_return`]; these two are for a plain `ret`.
    pub tracked_return: CodeAddr,
    pub unexpected_return: CodeAddr,
    pub unexpected_jump: CodeAddr,
    pub misses: MissRoutines,
}

impl Routines {
    pub(super) fn emit(asm: &mut Asm, exits: &mut Vec<Exit>, mode: &Mode) -> Self {
        let entries = Lookup::ALL.map(|lookup| {
            let empty_entry = asm.here();
            if lookup == Lookup::Return {
                asm.mov(Rsp, T1);
            }
            (emit_lookup(asm, exits, mode, lookup), empty_entry)
        });
        let unexpected_jump = emit_exit(asm, exits, Exit::Jump);
        let unexpected_return = emit_exit(asm, exits, Exit::Return { popped: 8 });
        asm.align(64);
        let tracked_return = asm.here();
        emit_tracked_return(asm, mode, 8);
        Self {
            lookup: entries.map(|entry| entry.0),
            empty_entry: entries.map(|entry| entry.1),
            tracked_return,
            unexpected_return,
            unexpected_jump,
            misses: MissRoutines::emit(asm, exits, mode),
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

fn emit_lookup(asm: &mut Asm, exits: &mut Vec<Exit>, mode: &Mode, lookup: Lookup) -> CodeAddr {
    let start = asm.here();
    let (position, tag) = (Rax, Rcx);
    spill(asm, 2);
    if mode.calls && lookup != Lookup::Call {
        asm.mov(tag, slot!(page));
        asm.load(Size::Dword, tag, Mem::at(tag, PAGE_FUNCTION));
        asm.shift(Shift::Left, Size::Dword, tag, ARRIVAL_BITS);
        asm.alu_constant(Alu::Add, Size::Dword, tag, (1 << ARRIVAL_BITS) + lookup.arrival() as i32);
    } else {
        asm.constant(tag, map::tag(lookup.arrival(), None).into());
    }
    asm.mov(position, T0);
    asm.shift(Shift::Right, Size::Qword, position, map::NEIGHBOUR_BITS);
    asm.lea(Size::Qword, position, Mem::at(position, -(lookup.arrival() as i32)).indexed(tag, 1));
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
    unspill(asm, 2);
    asm.mov(T1, Rsp);
    asm.jump_through(slot!(resume));

    asm.bind(absent);
    asm.bind(discarded);
    unspill(asm, 2);
    emit_exit(asm, exits, Exit::Lookup { lookup, retry: start });
    start
}

/// Closes the top frame, which is in `T1`, with any below it that have the same return address,
/// and returns to `T0`. rax is spilled, and the top frame no longer counts as open.
pub(super) fn emit_tracked_return(asm: &mut Asm, mode: &Mode, popped: u32) {
    let (frame, edge, value) = (T1, Rax, Rcx);
    let edge_of_frame = |asm: &mut Asm| {
        asm.load(Size::Dword, edge, Mem::at(frame, Frame::EDGE));
        asm.alu_constant(Alu::And, Size::Dword, edge, !Frame::MARK as i32);
        asm.alu(Alu::Add, Size::Qword, edge, slot!(edges));
    };
    asm.save(slot!(spills).plus(8), value);
    edge_of_frame(asm);
    let close = asm.here();
    asm.mov(value, CLOCK);
    asm.alu(Alu::Sub, Size::Qword, value, slot!(clock_origin));
    asm.alu_memory(Alu::Add, Size::Qword, Mem::at(edge, EDGE.costs), value);
    for &(column, _) in &mode.totals {
        asm.mov(value, slot!(totals).plus(column * 8));
        asm.alu_memory(Alu::Add, Size::Qword, Mem::at(edge, EDGE.costs).plus(column * 8), value);
    }
    asm.alu_constant(Alu::Sub, Size::Qword, frame, size_of::<Frame>() as i32);
    asm.alu(Alu::Cmp, Size::Qword, Rsp, Mem::at(frame, Frame::STACK_POINTER));
    let was_tail_called = asm.skip_if(Condition::EQUAL);
    asm.save(slot!(top_frame), frame);
    asm.load(Size::Dword, Rax, Mem::at(frame, Frame::CONTEXT));
    emit_switch_page(asm, Rax, Rcx);
    unspill(asm, 2);
    emit_return(asm, popped);

    asm.bind(was_tail_called);
    edge_of_frame(asm);
    asm.load(Size::Dword, value, Mem::at(edge, EDGE.target));
    asm.shift(Shift::Left, Size::Qword, value, 2);
    asm.alu(Alu::Add, Size::Qword, value, slot!(open_frames));
    asm.alu_constant(Alu::Sub, Size::Dword, Mem::at(value, 0), 1);
    asm.jump(close);
}

/// Makes a context's page the current one.
pub(super) fn emit_switch_page(asm: &mut Asm, context: Gpr, spare: Gpr) {
    asm.mov(spare, slot!(page_starts));
    asm.load(Size::Dword, spare, Mem::at(spare, 0).indexed(context, 4));
    asm.alu(Alu::Add, Size::Qword, spare, slot!(pages));
    asm.save(slot!(page), spare);
}
