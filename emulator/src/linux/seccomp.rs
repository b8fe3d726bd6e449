//! Seccomp filters. The kernel would apply them to emul's own calls too, so emul runs them itself.

use std::rc::Rc;

use libc::*;
use serde::{Deserialize, Serialize};
use syscalls::Errno;

use super::host::{self, Carrier, SysResult};

/// `struct seccomp_data`, as the words that a filter loads.
pub(super) type Subject = [u32; 16];

const MEMORY_WORDS: usize = BPF_MEMWORDS as usize;
const LOAD_FIELD: u32 = BPF_LD | BPF_W | BPF_ABS;

/// A classic BPF program, each instruction a `struct sock_filter`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<u64>", into = "Vec<u64>")]
pub(super) struct Filter(Rc<[u64]>);

/// A thread's filters, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Filters(Vec<Filter>);

#[derive(Default)]
struct Machine {
    accumulator: u32,
    index: u32,
    memory: [u32; MEMORY_WORDS],
}

enum Step {
    Skip(usize),
    Return(u32),
}

impl Filter {
    pub(super) fn new(program: Vec<u64>) -> SysResult<Self> {
        // Each instruction must be able to run, with a divisor that is not zero, and stay inside.
        let is_valid = |(position, &instruction): (usize, &u64)| {
            let (code, branches) = (instruction as u16 as u32, (instruction >> 16) as u16);
            let mut machine = Machine { index: 1, ..Machine::default() };
            let furthest = match machine.step(instruction, &[0; 16]) {
                None => return false,
                Some(Step::Return(_)) => return code & 7 == BPF_RET,
                Some(Step::Skip(_)) if code & 7 == BPF_JMP && code != BPF_JMP | BPF_JA => {
                    usize::from((branches & 0xff).max(branches >> 8))
                }
                Some(Step::Skip(count)) => count,
            };
            position + 1 + furthest < program.len()
        };
        let fits = (1..=BPF_MAXINSNS as usize).contains(&program.len());
        match fits && program.iter().enumerate().all(is_valid) {
            true => Ok(Self(program.into())),
            false => Err(Errno::EINVAL),
        }
    }

    fn run(&self, subject: &Subject) -> u32 {
        let (mut machine, mut position) = (Machine::default(), 0);
        loop {
            match machine.step(self.0[position], subject) {
                Some(Step::Skip(count)) => position += 1 + count,
                Some(Step::Return(verdict)) => return verdict,
                None => return SECCOMP_RET_KILL_THREAD,
            }
        }
    }
}

impl Machine {
    /// `None` for an instruction that seccomp does not allow.
    fn step(&mut self, instruction: u64, subject: &Subject) -> Option<Step> {
        let (code, constant) = (u32::from(instruction as u16), (instruction >> 32) as u32);
        let (class, mode, operation) = (code & 7, code & !7, code & !0xf);
        let operand = if code & BPF_X == 0 { constant } else { self.index };
        let value = self.accumulator;
        match class {
            BPF_LD | BPF_LDX => {
                let loaded = match mode {
                    _ if code == LOAD_FIELD && constant % 4 == 0 => {
                        *subject.get(constant as usize / 4)?
                    }
                    BPF_IMM => constant,
                    BPF_MEM => *self.memory.get(constant as usize)?,
                    BPF_LEN => size_of::<Subject>() as u32,
                    _ => return None,
                };
                *(if class == BPF_LD { &mut self.accumulator } else { &mut self.index }) = loaded;
            }
            BPF_ST if mode == 0 => *self.memory.get_mut(constant as usize)? = value,
            BPF_STX if mode == 0 => *self.memory.get_mut(constant as usize)? = self.index,
            BPF_ALU => self.accumulator = calculate(operation, value, operand)?,
            BPF_JMP if mode == BPF_JA => return Some(Step::Skip(constant as usize)),
            BPF_JMP => {
                let shift = if compare(operation, value, operand)? { 16 } else { 24 };
                return Some(Step::Skip(usize::from((instruction >> shift) as u8)));
            }
            BPF_RET if mode == BPF_K => return Some(Step::Return(constant)),
            BPF_RET if mode == BPF_A => return Some(Step::Return(value)),
            BPF_MISC if mode == BPF_TAX => self.index = value,
            BPF_MISC if mode == BPF_TXA => self.accumulator = self.index,
            _ => return None,
        }
        Some(Step::Skip(0))
    }
}

fn calculate(operation: u32, value: u32, operand: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => value.wrapping_add(operand),
        BPF_SUB => value.wrapping_sub(operand),
        BPF_MUL => value.wrapping_mul(operand),
        BPF_DIV => value.checked_div(operand)?,
        BPF_OR => value | operand,
        BPF_AND => value & operand,
        BPF_XOR => value ^ operand,
        BPF_LSH => value.wrapping_shl(operand),
        BPF_RSH => value.wrapping_shr(operand),
        BPF_NEG => value.wrapping_neg(),
        _ => return None,
    })
}

fn compare(operation: u32, value: u32, operand: u32) -> Option<bool> {
    Some(match operation {
        BPF_JEQ => value == operand,
        BPF_JGT => value > operand,
        BPF_JGE => value >= operand,
        BPF_JSET => value & operand != 0,
        _ => return None,
    })
}

impl Filters {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn add(&mut self, filter: Filter) {
        self.0.push(filter);
    }

    /// The strictest verdict, and the newest filter's among equals.
    pub(super) fn judge(&self, subject: &Subject) -> u32 {
        let verdicts = self.0.iter().rev().map(|filter| filter.run(subject));
        let strictest = verdicts.min_by_key(|verdict| (verdict & SECCOMP_RET_ACTION_FULL) as i32);
        strictest.unwrap_or(SECCOMP_RET_ALLOW)
    }

    /// Hands the filters to the kernel, for a program that will run natively.
    pub(super) fn enforce(&self, carrier: Carrier) -> SysResult<()> {
        self.0
            .iter()
            .try_for_each(|Filter(program)| host::add_seccomp_filter(program, carrier).map(drop))
    }
}

impl TryFrom<Vec<u64>> for Filter {
    type Error = Errno;

    fn try_from(program: Vec<u64>) -> Result<Self, Errno> {
        Self::new(program)
    }
}

impl From<Filter> for Vec<u64> {
    fn from(Filter(program): Filter) -> Self {
        program.to_vec()
    }
}
