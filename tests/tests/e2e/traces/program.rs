//! An assembly program in which each instruction carries its meaning, as far as a trace needs it.

use std::fmt::{self, Write};
use std::path::Path;
use std::process::Command;

use emul_tests::Run;

use super::model::{Kind, Model};

pub(super) const LINK_FLAGS: &str = "-g -Wl,-Tdata=0x0fffc000,-Tbss=0x10000000";
const TABLES: u64 = 0x0fff_c000;
pub(super) const BUFFER: u64 = 0x1000_0000;
/// All zero between string comparisons.
pub(super) const ZEROS: u64 = BUFFER + 0x3_0000;
pub(super) const STACK_TOP: u64 = BUFFER + 0x4_0000;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Register(pub(super) usize);

pub(super) const RCX: Register = Register(1);
pub(super) const RSP: Register = Register(4);
pub(super) const RSI: Register = Register(6);
pub(super) const RDI: Register = Register(7);

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match ["ax", "cx", "dx", "bx", "sp", "bp", "si", "di"].get(self.0) {
            Some(name) => write!(f, "%r{name}"),
            None => write!(f, "%r{}", self.0),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Operand {
    pub(super) base: Option<Register>,
    pub(super) index: Option<(Register, u64)>,
    pub(super) displacement: i64,
}

impl Operand {
    pub(super) fn at(base: Register, displacement: i64) -> Self {
        Self { base: Some(base), index: None, displacement }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.displacement)?;
        match (self.base, self.index) {
            (None, None) => Ok(()),
            (Some(base), None) => write!(f, "({base})"),
            (None, Some((index, scale))) => write!(f, "(,{index},{scale})"),
            (Some(base), Some((index, scale))) => write!(f, "({base},{index},{scale})"),
        }
    }
}

/// Stands for the address of an instruction, which may not be written yet.
#[derive(Clone, Copy)]
pub(super) struct Label(usize);

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ".L{}", self.0)
    }
}

/// One step of an instruction. Registers whose values a trace does not need are not followed.
#[derive(Clone, Copy)]
pub(super) enum Effect {
    Access(Kind, Operand, u64),
    Set(Register, u64),
    Copy {
        from: Register,
        to: Register,
    },
    Add(Register, i64),
    And(Register, u64),
    RotateLeft(Register),
    Save(Register),
    Restore(Register),
    SaveReturnAddress,
    Return,
    Jump(Label),
    /// Branches if the register has any bit of the mask set.
    JumpIfAny(Register, u64, Label),
    JumpThrough(Operand),
    Repeat(Repeat),
}

/// A string instruction with a prefix.
#[derive(Clone, Copy)]
pub(super) struct Repeat {
    pub(super) accesses: &'static [(Kind, Register)],
    pub(super) size: u64,
    pub(super) backwards: bool,
    /// For a comparison, the element at which the flag stops it, counting from 1.
    pub(super) stops_at: Option<u64>,
}

struct Instruction {
    /// Labels and padding.
    preamble: String,
    text: String,
    effects: Vec<Effect>,
}

#[derive(Default)]
pub(super) struct Program {
    instructions: Vec<Instruction>,
    preamble: String,
    labels: Vec<usize>,
    tables: Vec<Label>,
}

impl Program {
    pub(super) fn emit(&mut self, text: impl Into<String>, effects: &[Effect]) {
        let preamble = std::mem::take(&mut self.preamble);
        let instruction = Instruction { preamble, text: text.into(), effects: effects.to_vec() };
        self.instructions.push(instruction);
    }

    pub(super) fn label(&mut self) -> Label {
        self.labels.push(usize::MAX);
        Label(self.labels.len() - 1)
    }

    pub(super) fn place(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
        write!(self.preamble, "{label}: ").unwrap();
    }

    /// Leaves a gap that control must not fall into.
    pub(super) fn pad(&mut self, bytes: u64) {
        write!(self.preamble, ".fill {bytes}, 1, 0xcc; ").unwrap();
    }

    /// Gives the address of a new table of code addresses.
    pub(super) fn table(&mut self, labels: &[Label]) -> u64 {
        let address = TABLES + 8 * self.tables.len() as u64;
        self.tables.extend(labels);
        address
    }

    /// Instruction `n` is on line `n + 2`. Symbols give its address and size.
    pub(super) fn assembly(&self) -> String {
        let mut out = String::from(".globl _start; .type _start, @function; _start:\n");
        for (n, Instruction { preamble, text, .. }) in self.instructions.iter().enumerate() {
            writeln!(out, "{preamble}1: {text}; .set at{n}, 1b - _start; .set size{n}, . - 1b")
                .unwrap();
        }
        out += ".size _start, . - _start\n.data\n";
        for label in &self.tables {
            writeln!(out, ".quad {label}").unwrap();
        }
        let bss = STACK_TOP + 4096 - BUFFER;
        out + &format!(
            ".org {}\n.bss\n.skip {bss}\n.section .note.GNU-stack, \"\", @progbits\n",
            BUFFER - TABLES
        )
    }

    /// Feeds `model` everything that `executable`, built from [`Self::assembly`], will do.
    pub(super) fn play(&self, executable: &Path, model: &mut Model) {
        let layout = self.layout(executable);
        let mut player =
            Player { program: self, layout, model, registers: [0; 16], saved: vec![], next: 0 };
        while let Some(instruction) = self.instructions.get(player.next) {
            let current = player.next;
            player.fetch(current);
            player.next += 1;
            instruction.effects.iter().for_each(|&effect| player.apply(current, effect));
        }
    }

    /// Each instruction's address and size.
    fn layout(&self, executable: &Path) -> Vec<(u64, u64)> {
        let listing = Command::new("nm").arg(executable).succeed().stdout;
        let symbols: std::collections::HashMap<&str, u64> = listing
            .lines()
            .map(|line| (&line[19..], u64::from_str_radix(&line[..16], 16).unwrap()))
            .collect();
        let value = |prefix, n| symbols[&*format!("{prefix}{n}")];
        let place = |n| (symbols["_start"] + value("at", n), value("size", n));
        (0..self.instructions.len()).map(place).collect()
    }
}

struct Player<'a> {
    program: &'a Program,
    layout: Vec<(u64, u64)>,
    model: &'a mut Model,
    registers: [u64; 16],
    /// The values on the stack that matter: loop counters, and return addresses as indices.
    saved: Vec<u64>,
    next: usize,
}

impl Player<'_> {
    fn fetch(&mut self, instruction: usize) {
        let (address, size) = self.layout[instruction];
        self.model.fetch(instruction as u64 + 2, address, size);
    }

    fn address(&self, operand: Operand) -> u64 {
        let base = operand.base.map_or(0, |base| self.registers[base.0]);
        let index = operand.index.map_or(0, |(index, scale)| self.registers[index.0] * scale);
        (base + index).wrapping_add_signed(operand.displacement)
    }

    fn add(&mut self, register: Register, amount: i64) {
        self.registers[register.0] = self.registers[register.0].wrapping_add_signed(amount);
    }

    fn apply(&mut self, current: usize, effect: Effect) {
        let registers = &mut self.registers;
        match effect {
            Effect::Access(kind, operand, size) => {
                self.model.access(kind, self.address(operand), size);
            }
            Effect::Set(register, value) => registers[register.0] = value,
            Effect::Copy { from, to } => registers[to.0] = registers[from.0],
            Effect::Add(register, amount) => self.add(register, amount),
            Effect::And(register, mask) => registers[register.0] &= mask,
            Effect::RotateLeft(Register(n)) => registers[n] = registers[n].rotate_left(1),
            Effect::Save(register) => self.saved.push(registers[register.0]),
            Effect::Restore(register) => registers[register.0] = self.saved.pop().unwrap(),
            Effect::SaveReturnAddress => self.saved.push(current as u64 + 1),
            Effect::Return => self.next = self.saved.pop().unwrap() as usize,
            Effect::Jump(label) => self.next = self.program.labels[label.0],
            Effect::JumpIfAny(register, mask, label) => {
                let taken = registers[register.0] & mask != 0;
                self.model.conditional(taken);
                if taken {
                    self.next = self.program.labels[label.0];
                }
            }
            Effect::JumpThrough(operand) => {
                let label = self.program.tables[(self.address(operand) - TABLES) as usize / 8];
                self.next = self.program.labels[label.0];
                self.model.indirect(self.layout[self.next].0);
            }
            Effect::Repeat(repeat) => self.repeat(current, repeat),
        }
    }

    /// Each round is fetched, tests the count, handles an element and, if comparing, tests that.
    fn repeat(&mut self, current: usize, repeat: Repeat) {
        let step = if repeat.backwards { -(repeat.size as i64) } else { repeat.size as i64 };
        for element in 1.. {
            let more = element <= self.registers[RCX.0];
            self.model.conditional(more);
            if !more {
                return;
            }
            for &(kind, pointer) in repeat.accesses {
                self.model.access(kind, self.registers[pointer.0], repeat.size);
                self.add(pointer, step);
            }
            if let Some(last) = repeat.stops_at {
                self.model.conditional(element != last);
                if element == last {
                    return;
                }
            }
            self.fetch(current);
        }
    }
}
