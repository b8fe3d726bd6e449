//! What goes before an instruction's probes in a run that observes threads or data.

use emul_cachesim::{TableLayout, Use};
use iced_x86::{Mnemonic, OpKind};

use super::{Masm, Request};
use crate::meter::{ProbeKind, Sharing};
use crate::native::accesses::{self, DataAccess, Direction};
use crate::native::asm::{Alu, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::decode::{self, GuestInstruction};
use crate::native::header::{T0, T1};
use crate::native::mode::CacheMode;
use crate::registers::Gpr;

fn use_of(direction: Direction) -> Use {
    match direction {
        Direction::Read => Use::Read,
        Direction::Modify => Use::Modify,
        Direction::Write => Use::Store,
    }
}

fn request(routine: CodeAddr, sharing: Sharing, size: u8) -> Request {
    Request::new(routine, ProbeKind::Sharing, sharing.detail(), size)
}

impl Masm<'_> {
    /// With several cores: tests that this one owns the lines that an instruction writes.
    pub(in crate::native) fn probe_sharing(&mut self, instruction: &GuestInstruction) {
        let CacheMode::Inline(layout) = self.mode.caches else { return };
        // What a thread pushes is its own.
        if matches!(instruction.decoded.mnemonic(), Mnemonic::Push | Mnemonic::Call) {
            return;
        }
        for access in instruction.accesses.iter().flatten() {
            if access.direction != Direction::Read {
                self.probe_ownership(access, layout);
                self.report_exchange(instruction, access, layout);
            }
        }
    }

    /// For an access, and for the last byte of a wide one.
    pub(super) fn data_routines(&self, direction: Direction) -> [CodeAddr; 2] {
        let misses = &self.routines.misses;
        match self.mode.cores {
            true => [misses.sharing.data[use_of(direction) as usize], misses.sharing.upper_line],
            false => [misses.data, misses.upper_line],
        }
    }

    fn probe_ownership(&mut self, access: &DataAccess, layout: TableLayout) {
        self.load_address(access);
        let hot = &mut self.code.hot;
        hot.load(Size::Dword, T1, T0);
        hot.shift(Shift::Right, Size::Dword, T1, layout.d1.line_bits());
        hot.alu_constant(Alu::And, Size::Dword, T1, TableLayout::OWNED_LINES as i32 - 1);
        hot.alu(Alu::Sub, Size::Qword, T0, Mem::table(layout.owned_lines()).indexed(T1, 8));
        hot.alu_constant(Alu::Cmp, Size::Qword, T0, layout.d1.line() as i32);
        let claim = Sharing::Claim(use_of(access.direction));
        let request = request(self.routines.misses.sharing.claim, claim, access.size);
        self.call_routine(Some(Condition::NOT_BELOW), request);
    }

    /// Locks are bytes or futex words, taken and mostly released by an exchange.
    fn report_exchange(
        &mut self,
        instruction: &GuestInstruction,
        access: &DataAccess,
        layout: TableLayout,
    ) {
        let decoded = &instruction.decoded;
        let (compares, size) = match (decoded.mnemonic(), access.size) {
            (Mnemonic::Cmpxchg | Mnemonic::Xchg, 1 | 4) if accesses::locks_bus(decoded) => (
                decoded.mnemonic() == Mnemonic::Cmpxchg,
                if access.size == 1 { Size::Byte } else { Size::Dword },
            ),
            _ => return,
        };
        let source = decoded.op_register(u32::from(decoded.op0_kind() != OpKind::Register));
        let Some(source) = decode::gpr(source) else { return };
        let operand = |index: usize| Mem::table(layout.exchange_operands()).plus(index * 8);
        self.load_guest_register(source);
        self.code.hot.load(size, T0, T0);
        self.code.hot.save(operand(1), T0);

        // The load faults where the exchange would, so the flags must be the guest's.
        self.free_flags_recoverably(self.at.live);
        self.load_address(access);
        self.may_fault();
        let hot = &mut self.code.hot;
        hot.load(size, T1, Mem::at(T0, 0));
        hot.save(operand(0), T1);
        if compares {
            hot.load(size, T1, Gpr::Rax);
        }
        hot.save(operand(2), T1);
        let detail =
            Sharing::Exchange.detail() | if compares { 0 } else { Sharing::HOPED_FOR_ZERO };
        let routine = self.routines.misses.sharing.exchange;
        self.call_routine(None, Request::new(routine, ProbeKind::Sharing, detail, access.size));
    }
}
