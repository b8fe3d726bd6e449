//! Repeated string instructions, which run natively and are accounted for afterwards.

use emul_cachesim::AccessKind;

use super::{BlockEmitter, Planned, relocate};
use crate::GuestAddr;
use crate::native::accesses::{Address, DataAccess, Direction};
use crate::native::asm::{Alu, CodeAddr, Condition, Mem, Size};
use crate::native::bulk::Round;
use crate::native::exits::Reason;
use crate::native::header::{T0, slot};
use crate::native::masm::Masm;
use crate::native::planner::{DataProbe, InlineRepeat, RoundCounts};
use crate::registers::Gpr::{self, Rcx, Rdi, Rsi};

/// Beyond this, the engine's one probe for each line makes up for the exit.
const MOST_RETRACED_ROUNDS: i32 = 256;

/// Where a register is kept from before the instruction.
fn before(register: Gpr) -> Mem {
    slot!(before_repeat).plus(8 * (usize::from(register != Rcx) + usize::from(register == Rdi)))
}

impl BlockEmitter<'_, '_> {
    pub(super) fn repeat(&mut self, last: Planned<'_>, inline: Option<&InlineRepeat>) {
        let (masm, repeat) = (&mut *self.masm, last.instruction);
        for register in [Rcx, Rsi, Rdi] {
            masm.asm().save(before(register), register);
        }
        masm.restore_flags();
        relocate::emit(last, masm);
        let to_engine = Reason::Bulk(self.block.id);
        let Some(InlineRepeat { counts, next }) = inline else {
            return masm.stop(repeat.next(), to_engine);
        };
        masm.borrow_all();
        masm.free_flags_recoverably(next.live);
        if masm.mode().logs() {
            let unusual = masm.stop_stub(repeat.next(), to_engine);
            retrace(repeat.address(), Round::of(&repeat.decoded), unusual, masm);
        } else {
            masm.asm().mov(T0, before(Rcx));
            masm.advance_clock_by(T0);
        }
        if let Some(counts) = counts {
            count_rounds(counts, masm);
        }
        self.follow(next);
    }
}

/// Winds the registers back and goes through the rounds again, with probes in place of the
/// accesses. Leaves for `unusual` if they were many or went backwards.
fn retrace(pc: GuestAddr, round: Round, unusual: CodeAddr, masm: &mut Masm<'_>) {
    let asm = masm.asm();
    asm.alu_constant(Alu::Cmp, Size::Qword, before(Rcx), MOST_RETRACED_ROUNDS);
    asm.jump_if(Condition::ABOVE, unusual);
    asm.alu(Alu::Cmp, Size::Qword, Rdi, before(Rdi));
    asm.jump_if(Condition::BELOW, unusual);
    let no_rounds = asm.skip_if(Condition::EQUAL);
    for register in [Rcx, Rsi, Rdi] {
        asm.mov(register, before(register));
    }

    let next_round = asm.here();
    for (&(pointer, kind), later) in round.accesses.iter().zip((0..round.accesses.len()).rev()) {
        if masm.mode().sees_accesses() {
            let direction =
                if kind == AccessKind::Write { Direction::Write } else { Direction::Read };
            let (address, size) = (Address::in_register(pointer), round.size as u8);
            masm.probe_data(
                &DataAccess { address, size, direction },
                DataProbe::followed_by(later),
            );
        }
        masm.asm().lea(Size::Qword, pointer, Mem::at(pointer, round.size as i32));
    }
    masm.cachegrind_direction(pc, true);
    masm.advance_clock(1);
    masm.asm().alu_constant(Alu::Sub, Size::Dword, Rcx, 1);
    masm.asm().jump_if(Condition::NOT_EQUAL, next_round);

    masm.asm().bind(no_rounds);
    masm.cachegrind_direction(pc, false);
}

fn count_rounds(counts: &RoundCounts, masm: &mut Masm<'_>) {
    masm.asm().constant(T0, 1);
    masm.count_times(&counts.end);
    masm.asm().mov(T0, before(Rcx));
    masm.count_times(&counts.round);
}
