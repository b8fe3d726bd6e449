//! Repeated string instructions. Each runs natively, and is accounted for afterwards, when it can no
//! longer fault. Compilers clear and copy small structs this way, so generated code does that
//! itself where it can. The rest goes to the engine's [`Accounting`](crate::native::bulk).

use emul_cachesim::{AccessKind, Machine};

use super::{Emitter, Next};
use crate::native::accesses::{self, Address, DataAccess, Direction};
use crate::native::asm::{Alu, CodeAddr, Condition, Mem, Shift, Size};
use crate::native::bulk::Round;
use crate::native::decode::{GuestInstruction, Stretch};
use crate::native::exits::Reason;
use crate::native::header::{CLOCK, T0, T1, TICKS_PER_INSTRUCTION, slot};
use crate::native::mode::Caches;
use crate::pricing::Pricer;
use crate::registers::Gpr::{self, Rcx, Rdi, Rsi};
use crate::{Instruction, Optimisation};

/// Beyond this, the engine's one probe for each line makes up for the exit.
const MOST_RETRACED_ROUNDS: i32 = 256;
/// Enough that multiplying by a reciprocal divides exactly, for so few rounds.
const FRACTION_BITS: u32 = 20;

/// Where a register is kept from before the instruction.
fn before(register: Gpr) -> Mem {
    slot!(before_repeat).plus(8 * (usize::from(register != Rcx) + usize::from(register == Rdi)))
}

fn element_size(instruction: &GuestInstruction) -> u32 {
    instruction.decoded.memory_size().size() as u32
}

impl Emitter<'_, '_> {
    pub(super) fn repeat(&mut self, stretch: &Stretch, last: &GuestInstruction) -> Next {
        for register in [Rcx, Rsi, Rdi] {
            self.cache.hot.save(before(register), register);
        }
        self.restore_flags();
        self.relocate(stretch, last);
        let (round, to_engine) = (Round::of(&last.decoded), Reason::Bulk(self.block.id));
        let retraces = self.cache.mode.logs();
        if round.compares || round.narrow || retraces && !self.can_retrace(last, round) {
            return self.stop(last.next(), to_engine);
        }
        self.borrow_all();
        self.free_flags_recoverably(self.translator.liveness.not_taken);
        if retraces {
            let unusual = self.stop_stub(last.next(), to_engine);
            self.retrace(last, round, unusual);
        } else {
            self.cache.hot.mov(T0, before(Rcx));
            let later = Mem::at(CLOCK, 0).indexed(T0, TICKS_PER_INSTRUCTION as u8);
            self.cache.hot.lea(Size::Qword, CLOCK, later);
        }
        if self.cache.mode.counts {
            self.count_rounds(last);
        }
        self.fall(last)
    }

    fn can_retrace(&self, instruction: &GuestInstruction, round: Round) -> bool {
        let mode = &self.cache.mode;
        let pricer = self.translator.pricer.as_ref();
        mode.uses(Optimisation::ShortRepeats)
            && !(mode.cores || mode.jumps || matches!(mode.caches, Caches::Logged))
            && round.accesses.contains(&(Rdi, AccessKind::Write))
            && accesses::segment(instruction.decoded.memory_segment()).is_none()
            && pricer
                .is_none_or(|it| it.machine().string_bytes_per_cycle() >= element_size(instruction))
    }

    /// Winds the registers back and goes through the rounds again, with probes in place of the
    /// accesses. Leaves for `unusual` if they were many or went backwards.
    fn retrace(&mut self, instruction: &GuestInstruction, round: Round, unusual: CodeAddr) {
        let (hot, size) = (&mut self.cache.hot, element_size(instruction));
        hot.alu_constant(Alu::Cmp, Size::Qword, before(Rcx), MOST_RETRACED_ROUNDS);
        hot.jump_if(Condition::ABOVE, unusual);
        hot.alu(Alu::Cmp, Size::Qword, Rdi, before(Rdi));
        hot.jump_if(Condition::BELOW, unusual);
        let no_rounds = hot.skip_if(Condition::EQUAL);
        for register in [Rcx, Rsi, Rdi] {
            hot.mov(register, before(register));
        }

        let next_round = hot.here();
        self.block.accesses_left = round.accesses.len() as i32;
        for &(pointer, kind) in round.accesses {
            self.block.accesses_left -= 1;
            if self.cache.mode.simulates_caches() {
                let direction =
                    if kind == AccessKind::Write { Direction::Write } else { Direction::Read };
                let address = Address::in_register(pointer);
                self.probe_data(&DataAccess { address, size: size as u8, direction }, 0);
            }
            self.cache.hot.lea(Size::Qword, pointer, Mem::at(pointer, size as i32));
        }
        self.cachegrind_direction(instruction.address(), true);
        let hot = &mut self.cache.hot;
        hot.lea(Size::Qword, CLOCK, Mem::at(CLOCK, TICKS_PER_INSTRUCTION));
        hot.alu_constant(Alu::Sub, Size::Dword, Rcx, 1);
        hot.jump_if(Condition::NOT_EQUAL, next_round);

        hot.bind(no_rounds);
        self.cachegrind_direction(instruction.address(), false);
    }

    /// Blocks have fixed costs, so the rounds are shared between one that takes a cycle and one that
    /// takes none. The test that ends the repeat gets the cycles of starting it.
    fn count_rounds(&mut self, instruction: &GuestInstruction) {
        let bulk = self.cache.bulk[&self.block.id];
        let [end, round] =
            [bulk.block, bulk.round].map(|it| self.context.meter.blocks().instructions_of(it)[0]);
        let machine = self.translator.pricer.as_ref().map(Pricer::machine);
        let cycles = machine.map_or(0, |machine| machine.string_cycles(0) as u16);
        let bytes_per_cycle = machine.map(Machine::string_bytes_per_cycle);
        self.cache.hot.constant(T0, 1);
        self.count_times(Instruction { cycles, ..end });
        self.cache.hot.mov(T0, before(Rcx));
        if let Some(bytes_per_cycle) = bytes_per_cycle {
            let cycles_each =
                (element_size(instruction) << FRACTION_BITS).div_ceil(bytes_per_cycle);
            self.cache.hot.multiply_constant(T0, T0, cycles_each);
            self.cache.hot.shift(Shift::Right, Size::Dword, T0, FRACTION_BITS);
            self.count_times(Instruction { cycles: 1, ..round });
            self.cache.hot.alu_memory(Alu::Sub, Size::Qword, before(Rcx), T0);
            self.cache.hot.mov(T0, before(Rcx));
        }
        self.count_times(round);
    }

    /// Counts as many executions as `T0` says, and adds them to the running totals.
    fn count_times(&mut self, instruction: Instruction) {
        let block = self.context.meter.blocks_mut().intern(&[instruction]);
        let (size, counter) = self.counter(block, true);
        self.cache.hot.alu_memory(Alu::Add, size, counter, T0);
        for &(column, event) in &self.cache.mode.totals {
            let (hot, cost) = (&mut self.cache.hot, instruction.fixed_cost(event) as u32);
            if cost > 1 {
                hot.multiply_constant(T1, T0, cost);
            }
            if cost > 0 {
                let total = slot!(totals).plus(column * 8);
                hot.alu_memory(Alu::Add, Size::Qword, total, if cost > 1 { T1 } else { T0 });
            }
        }
    }
}
