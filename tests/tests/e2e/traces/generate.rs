//! Writes random programs that end, and that stay inside their buffers.
//!
//! rax, rdx and the vector registers hold junk. The pointers and the index move about, r14 counts
//! the innermost loop, and r15 is a rotating source of branch outcomes.

use fastrand::Rng;

use super::model::Kind::{self, Modify, Read, Write};
use super::program::Effect::*;
use super::program::{self, BUFFER, Label, Operand, Program, Register, STACK_TOP, ZEROS};
use super::program::{RCX, RDI, RSI, RSP};
use crate::seeds::pick;

const POINTERS: [Register; 5] = [Register(3), Register(5), Register(9), Register(10), Register(12)];
const INDICES: [Register; 2] = [Register(8), Register(11)];
const COUNTER: Register = Register(14);
const BITS: Register = Register(15);
const FUNCTIONS: usize = 6;

const PUSH: [program::Effect; 2] = [Add(RSP, -8), Access(Write, TOP, 8)];
const POP: [program::Effect; 2] = [Access(Read, TOP, 8), Add(RSP, 8)];
const TOP: Operand = Operand { base: Some(RSP), index: None, displacement: 0 };

/// `@` stands for the memory operand.
const ACCESSES: &[(&str, Kind, u64)] = &[
    ("movzbl @, %eax", Read, 1),
    ("add @, %dx", Read, 2),
    ("adc @, %eax", Read, 4),
    ("cmovc @, %rax", Read, 8),
    ("mov @, %rdx", Read, 8),
    ("cmpl $1, @", Read, 4),
    ("movups @, %xmm1", Read, 16),
    ("vmovdqu @, %ymm2", Read, 32),
    ("setc @", Write, 1),
    ("movw $7, @", Write, 2),
    ("mov %eax, @", Write, 4),
    ("mov %rdx, @", Write, 8),
    ("movups %xmm1, @", Write, 16),
    ("vmovdqu %ymm2, @", Write, 32),
    ("incb @", Modify, 1),
    ("sbb %eax, @", Modify, 4),
    ("xadd %rdx, @", Modify, 8),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dialect {
    Full,
    /// Without AVX.
    #[cfg(feature = "unicorn")]
    Baseline,
    /// Without what Valgrind refuses or counts in its own way.
    Valgrind,
}

pub(super) fn program(random: &mut Rng, dialect: Dialect) -> Program {
    let spread = pick(random, &[0x100, 0x800, 0x4000, 0x1_0000]);
    let mut generator =
        Generator { random, dialect, spread, out: Program::default(), functions: Vec::new() };
    generator.whole_program();
    generator.out
}

struct Generator<'a> {
    random: &'a mut Rng,
    dialect: Dialect,
    /// The pointers stay within this many bytes, a power of two.
    spread: u64,
    out: Program,
    /// Those already written, so that there is no recursion.
    functions: Vec<Label>,
}

impl Generator<'_> {
    fn whole_program(&mut self) {
        let main = self.out.label();
        self.jump(main);
        for _ in 0..FUNCTIONS {
            let function = self.out.label();
            self.out.place(function);
            self.statements(1);
            self.out.emit("ret", &[POP[0], POP[1], Return]);
            self.gap();
            self.functions.push(function);
        }
        self.out.place(main);
        let (stack, bits) = (STACK_TOP - self.random.u64(..64), self.random.u64(..));
        self.set(RSP, stack);
        self.set(BITS, bits);
        for pointer in POINTERS {
            let address = self.address();
            self.set(pointer, address);
        }
        INDICES.into_iter().for_each(|index| self.set(index, 0));
        for _ in 0..6 {
            self.counted_loop(3);
        }
        for text in ["mov $60, %eax", "xor %edi, %edi", "syscall"] {
            self.out.emit(text, &[]);
        }
    }

    /// `depth` bounds the nesting.
    fn statements(&mut self, depth: u32) {
        for _ in 0..self.random.u32(1..10) {
            match self.random.u32(..if depth == 0 { 14 } else { 22 }) {
                0..4 => self.access(),
                4..6 => self.neighbours(),
                6 | 7 => self.advance(),
                8 => self.pushes_and_pops(),
                9 => self.filler(),
                10 => self.locked(),
                11 => self.string_move(),
                12 => self.string_compare(),
                13 => {
                    let next = self.out.label();
                    self.jump(next);
                    self.out.place(next);
                }
                14 | 15 => self.counted_loop(depth - 1),
                16..19 => self.conditional(depth - 1),
                19 => self.switch(depth - 1),
                _ => self.call(),
            }
        }
    }

    fn set(&mut self, register: Register, value: u64) {
        self.out.emit(format!("mov ${value:#x}, {register}"), &[Set(register, value)]);
    }

    fn address(&mut self) -> u64 {
        BUFFER + self.random.u64(..self.spread)
    }

    fn operand(&mut self) -> Operand {
        let base = Some(pick(self.random, &POINTERS));
        let index = Some((pick(self.random, &INDICES), pick(self.random, &[1, 2, 4, 8])));
        // Multiples of a page fall in one set of most caches.
        let displacement = self.random.i64(0..130) + 4096 * pick(self.random, &[0, 0, 0, 1, 2, 16]);
        match self.random.u8(..8) {
            0 => Operand { displacement: self.address() as i64, ..Operand::default() },
            1 => Operand { base: None, index, displacement: self.address() as i64 },
            2 => Operand::at(RSP, self.random.i64(-128..-32)),
            3 | 4 => Operand { base, index, displacement },
            _ => Operand { base, index: None, displacement },
        }
    }

    fn access(&mut self) {
        let operand = self.operand();
        self.access_at(operand);
    }

    fn access_at(&mut self, operand: Operand) {
        let (text, kind, size) = pick(self.random, ACCESSES);
        #[cfg(feature = "unicorn")]
        if self.dialect == Dialect::Baseline && text.starts_with('v') {
            return self.access_at(operand);
        }
        self.out.emit(text.replace('@', &operand.to_string()), &[Access(kind, operand, size)]);
    }

    /// Accesses off one register, which a translator is tempted to merge, with others between.
    fn neighbours(&mut self) {
        let base = pick(self.random, &POINTERS);
        for _ in 0..self.random.u32(2..6) {
            let displacement = self.random.i64(0..48);
            self.access_at(Operand::at(base, displacement));
            if self.random.u8(..4) == 0 {
                self.access_at(Operand::at(base, displacement));
            }
            match self.random.u8(..8) {
                0 => self.access(),
                1 => self.advance(),
                _ => {}
            }
        }
    }

    fn advance(&mut self) {
        let (register, mask) = match self.random.u8(..4) {
            0 => (pick(self.random, &INDICES), 63),
            _ => (pick(self.random, &POINTERS), BUFFER | (self.spread - 1)),
        };
        let stride = pick(self.random, &[1, 8, 24, 64, 200, 4096, 4160]);
        self.out.emit(format!("add ${stride}, {register}"), &[Add(register, stride)]);
        self.out.emit(format!("and ${mask:#x}, {register}"), &[And(register, mask)]);
    }

    fn pushes_and_pops(&mut self) {
        let count = self.random.u32(1..7);
        for _ in 0..count {
            let operand = self.operand();
            match self.random.u8(..4) {
                0 => self.out.emit(
                    format!("pushq {operand}"),
                    &[Access(Read, operand, 8), PUSH[0], PUSH[1]],
                ),
                _ => self.out.emit(format!("push {}", Register(self.random.usize(..16))), &PUSH),
            }
        }
        self.access();
        for _ in 0..count {
            let operand = self.operand();
            match self.random.u8(..4) {
                0 => self
                    .out
                    .emit(format!("popq {operand}"), &[POP[0], POP[1], Access(Write, operand, 8)]),
                _ => self.out.emit(pick(self.random, &["pop %rax", "pop %rdx"]), &POP),
            }
        }
    }

    /// Instructions without accesses, long enough to straddle code lines.
    fn filler(&mut self) {
        for _ in 0..self.random.u32(1..12) {
            let text = pick(self.random, &["movabs $1, %rax", "nop", "lea @, %rdx", "nopw @"]);
            let operand = self.operand();
            self.out.emit(text.replace('@', &operand.to_string()), &[]);
        }
    }

    /// Aligned, because a locked access that straddles lines stalls the whole machine.
    fn locked(&mut self) {
        let operand = Operand { displacement: self.address() as i64 & !7, ..Operand::default() };
        let texts = ["lock cmpxchg %rdx, @", "xchg %rax, @", "lock addq $1, @"];
        let text =
            if self.dialect != Dialect::Valgrind { pick(self.random, &texts) } else { texts[0] };
        self.out.emit(text.replace('@', &operand.to_string()), &[Access(Modify, operand, 8)]);
    }

    fn string_move(&mut self) {
        let (source, destination) = (self.address() + 0x1000, self.address() + 0x1000);
        self.set(RSI, source);
        self.set(RDI, destination);
        let (name, accesses): (_, &[_]) = match self.random.u8(..5) {
            0 if self.dialect != Dialect::Valgrind => ("rep lods", &[(Read, RSI)]),
            0..3 => ("rep movs", &[(Read, RSI), (Write, RDI)]),
            _ => ("rep stos", &[(Write, RDI)]),
        };
        let (size, backwards) = (pick(self.random, &[1, 2, 4, 8]), self.random.u8(..4) == 0);
        self.repeat(name, program::Repeat { accesses, size, backwards, stops_at: None });
    }

    /// Compares zeros, with one element made different.
    fn string_compare(&mut self) {
        let (size, backwards) = (pick(self.random, &[1, 2, 4, 8]), self.random.u8(..4) == 0);
        let start = ZEROS + 0x1000 + self.random.u64(..0x100);
        let other = start + 0x2000 + self.random.u64(..0x100);
        let stops_at = self.random.u64(1..40);
        let distance = (stops_at - 1) * size;
        let different = if backwards { start - distance } else { start + distance };
        let different = Operand { displacement: different as i64, ..Operand::default() };
        self.out.emit(format!("movb $1, {different}"), &[Access(Write, different, 1)]);
        self.set(RDI, start);
        self.set(RSI, other);
        self.set(Register(0), 1);
        let (name, accesses): (_, &[_]) = match self.random.bool() || size > 1 {
            true => ("repe cmps", &[(Read, RDI), (Read, RSI)]),
            false => ("repne scas", &[(Read, RDI)]),
        };
        self.repeat(name, program::Repeat { accesses, size, backwards, stops_at: Some(stops_at) });
        self.out.emit(format!("movb $0, {different}"), &[Access(Write, different, 1)]);
    }

    fn repeat(&mut self, name: &str, repeat: program::Repeat) {
        let most = pick(self.random, &[1, 4, 40, 200]);
        let count = self.random.u64(..most);
        self.set(RCX, count);
        self.out.emit(if repeat.backwards { "std" } else { "nop" }, &[]);
        let suffix = ['b', 'w', 'l', 'q'][repeat.size.ilog2() as usize];
        self.out.emit(format!("{name}{suffix}"), &[Repeat(repeat)]);
        self.out.emit("cld", &[]);
    }

    fn gap(&mut self) {
        let most = pick(self.random, &[1, 64, 600, 5000]);
        self.out.pad(self.random.u64(..most));
    }

    fn jump(&mut self, label: Label) {
        self.out.emit(format!("jmp {label}"), &[Jump(label)]);
        self.gap();
    }

    fn counted_loop(&mut self, depth: u32) {
        let (top, rounds) = (self.out.label(), self.random.u64(1..12));
        self.out.emit(format!("push {COUNTER}"), &[PUSH[0], PUSH[1], Save(COUNTER)]);
        self.set(COUNTER, rounds);
        self.out.place(top);
        self.statements(depth);
        self.out.emit(format!("dec {COUNTER}"), &[Add(COUNTER, -1)]);
        self.out.emit(format!("jnz {top}"), &[JumpIfAny(COUNTER, u64::MAX, top)]);
        self.out.emit(format!("pop {COUNTER}"), &[POP[0], POP[1], Restore(COUNTER)]);
    }

    fn conditional(&mut self, depth: u32) {
        let end = self.out.label();
        self.out.emit(format!("rol {BITS}"), &[RotateLeft(BITS)]);
        if self.random.bool() {
            let operand = self.operand();
            self.out.emit(format!("mov {operand}, %eax"), &[Access(Read, operand, 4)]);
        }
        self.out.emit(format!("jc {end}"), &[JumpIfAny(BITS, 1, end)]);
        self.statements(depth);
        self.out.place(end);
    }

    /// Gives an operand that holds one of `targets`, a different one from time to time.
    fn choose(&mut self, targets: [Label; 4]) -> Operand {
        self.out.emit(format!("rol {BITS}"), &[RotateLeft(BITS)]);
        self.out.emit(format!("mov {BITS}, {RCX}"), &[Copy { from: BITS, to: RCX }]);
        self.out.emit(format!("and $3, {RCX}"), &[And(RCX, 3)]);
        Operand { base: None, index: Some((RCX, 8)), displacement: self.out.table(&targets) as i64 }
    }

    fn switch(&mut self, depth: u32) {
        let [first, second, end] = [(); 3].map(|()| self.out.label());
        let entry = self.choose([first, second, second, end]);
        if self.random.bool() {
            self.out.emit(format!("jmp *{entry}"), &[Access(Read, entry, 8), JumpThrough(entry)]);
        } else {
            self.out.emit(format!("mov {entry}, %rax"), &[Access(Read, entry, 8)]);
            self.out.emit("jmp *%rax", &[JumpThrough(entry)]);
        }
        self.gap();
        self.out.place(first);
        self.statements(depth);
        self.out.place(second);
        self.statements(depth);
        self.out.place(end);
    }

    fn call(&mut self) {
        if self.functions.is_empty() {
            return self.access();
        }
        let callees = [(); 4].map(|()| pick(self.random, &self.functions));
        let push = [PUSH[0], PUSH[1], SaveReturnAddress];
        if self.random.bool() {
            self.out
                .emit(format!("call {}", callees[0]), &[&push[..], &[Jump(callees[0])]].concat());
        } else {
            let entry = self.choose(callees);
            let effects = [&[Access(Read, entry, 8)], &push[..], &[JumpThrough(entry)]].concat();
            self.out.emit(format!("call *{entry}"), &effects);
        }
    }
}
