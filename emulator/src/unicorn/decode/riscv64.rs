//! RV64GC instructions.

use emul_cachesim::Class::{self, *};
use emul_cachesim::{Flops, Operation, Registers};

use super::foreign::{Dialect, Effects, breakpoint, class_by, is_among, memory_operand, relative};
use super::{Direction, Emulation, End, Operand};
use crate::execution::{Query, Stop};

pub(super) const DIALECT: Dialect = Dialect {
    client_request: [0x0030_5013, 0x00d0_5013, 0x0330_5013, 0x03d0_5013, 0x00a5_6533],
    length: |first_byte| if first_byte & 3 == 3 { 4 } else { 2 },
    end,
    effects,
    extension,
};

const ILLEGAL: End = End::Emulated(Emulation::Illegal);
const LINK: u32 = 1;
const STACK_POINTER: usize = 2;
const FRAME_POINTER: usize = 8;
const FIRST_FLOAT: usize = 32;

const BRANCH: u32 = 0x63;
const JUMP_TO_REGISTER: u32 = 0x67;
const JUMP: u32 = 0x6f;
const SYSTEM: u32 = 0x73;
const PAUSE: u32 = 0x0100_000f;

fn extension(word: u32) -> Option<&'static str> {
    let (width, register) = (word >> 12 & 7, word >> 20);
    Some(match word & 0x7f {
        // The two forms of `unimp`.
        _ if word == 0 || word == 0xc000_1073 => return None,
        0x57 => "RVV (vector) instruction",
        0x07 | 0x27 if matches!(width, 0 | 5..) => "RVV (vector) instruction",
        SYSTEM if matches!(register, 0x008..=0x00f | 0xc20..=0xc22) => "RVV (vector) instruction",
        SYSTEM => "system instruction",
        0x13 | 0x1b | 0x33 | 0x3b => "bit-manipulation or other post-RV64GC instruction",
        _ => "instruction",
    })
}

/// Gathers an offset that the encoding scatters: from bit `top` down, each bit's place in it.
fn offset(word: u32, top: u32, places: &[u32]) -> u32 {
    (0..).zip(places).map(|(index, place)| (word >> (top - index) & 1) << place).sum()
}

fn through_register(link: u32, source: u32) -> End {
    match (link, source) {
        (LINK, _) => End::IndirectCall,
        (0, LINK) => End::Return { popped: 0 },
        _ => End::IndirectJump,
    }
}

fn end(word: u32, address: u64) -> Option<End> {
    if word & 3 != 3 {
        return compressed_end(word, address);
    }
    let (destination, source) = (word >> 7 & 31, word >> 15 & 31);
    Some(match word & 0x7f {
        BRANCH => {
            let offset =
                offset(word, 31, &[12, 10, 9, 8, 7, 6, 5]) | offset(word, 11, &[4, 3, 2, 1, 11]);
            End::Branch(relative(address, offset, 13))
        }
        JUMP => {
            let offset =
                offset(word, 31, &[20, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 11]) | word & 0xf_f000;
            match destination {
                0 => End::Jump(relative(address, offset, 21)),
                LINK => End::Call(relative(address, offset, 21)),
                _ => End::Detour,
            }
        }
        JUMP_TO_REGISTER => through_register(destination, source),
        // Unicorn runs the guest with a kernel's rights, so what a program may not do is ruled out.
        SYSTEM => match (word >> 12 & 7, (word >> 20) as u16) {
            _ if word == SYSTEM => End::Syscall,
            (0, 1) => breakpoint(address),
            // The floating-point flags and rounding mode.
            (1.., 1..=3) => return None,
            (2, number @ 0xc00..=0xc02) if source == 0 => {
                let into = (destination != 0).then_some(destination as u8);
                End::Emulated(Emulation::Stop(Stop::Query(Query::SystemRegister { number, into })))
            }
            _ => ILLEGAL,
        },
        _ if word == PAUSE => End::Emulated(Emulation::Stop(Stop::Pause)),
        _ => return None,
    })
}

fn compressed_end(word: u32, address: u64) -> Option<End> {
    let (register, links) = (word >> 7 & 31, word >> 12 & 1);
    Some(match (word & 3, word >> 13) {
        (1, 5) => {
            End::Jump(relative(address, offset(word, 12, &[11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5]), 12))
        }
        (1, 6 | 7) => {
            let offset = offset(word, 12, &[8, 4, 3]) | offset(word, 6, &[7, 6, 2, 1, 5]);
            End::Branch(relative(address, offset, 9))
        }
        (2, 4) if word & 0x7c == 0 => match (register, links) {
            (0, 0) => ILLEGAL,
            (0, _) => breakpoint(address),
            _ => through_register(links, register),
        },
        _ => return None,
    })
}

const RULES: &[(Option<Class>, &str)] = &[
    (None, "nop mv"),
    (Some(Alu), "add* sub* and* or* xor* neg* not li lui auipc slt* sgt* seqz snez sext.w"),
    (Some(Shift), "sll* srl* sra*"),
    (Some(MultiplyWide), "mulh*"),
    (Some(Multiply), "mul*"),
    (Some(Divide32), "divw divuw remw remuw"),
    (Some(Divide64), "div* rem*"),
    (Some(FloatAdd), "fadd.* fsub.*"),
    (Some(FloatMultiply), "fmul.*"),
    (Some(FloatMultiplyAdd), "fmadd.* fmsub.* fnmadd.* fnmsub.*"),
    (Some(FloatSelect), "fmin.* fmax.*"),
    (Some(FloatCompare), "feq.* flt.* fle.* fclass.*"),
    (Some(FloatConvert), "fcvt.s.d fcvt.d.s"),
    (Some(IntToFloat), "fcvt.s.* fcvt.d.*"),
    (Some(FloatToInt), "fcvt.*"),
    (Some(FloatDivide32), "fdiv.s"),
    (Some(FloatDivide64), "fdiv.d"),
    (Some(SquareRoot32), "fsqrt.s"),
    (Some(SquareRoot64), "fsqrt.d"),
    (Some(FromVector), "fmv.x.*"),
    (Some(ToVector), "fmv.w.x fmv.d.x"),
    (Some(VectorAlu), "fmv.* fsgnj* fabs.* fneg.*"),
    (Some(Fence), "fence*"),
    (Some(Timestamp), "rd*"),
    (Some(Control), "csr* frcsr fscsr frrm fsrm* frflags fsflags*"),
];

const NAMES: &str = "zero ra sp gp tp t0 t1 t2 s0 s1 a0 a1 a2 a3 a4 a5 a6 a7 s2 s3 s4 s5 s6 s7 s8 s9 \
    s10 s11 t3 t4 t5 t6 ft0 ft1 ft2 ft3 ft4 ft5 ft6 ft7 fs0 fs1 fa0 fa1 fa2 fa3 fa4 fa5 fa6 fa7 \
    fs2 fs3 fs4 fs5 fs6 fs7 fs8 fs9 fs10 fs11 ft8 ft9 ft10 ft11";

fn registers_in(text: &str) -> Vec<usize> {
    let words = text.split(|it: char| !it.is_alphanumeric());
    words.filter_map(|word| NAMES.split(' ').position(|name| name == word)).collect()
}

fn set(registers: &[usize]) -> Registers {
    registers
        .iter()
        .filter(|&&it| it != 0)
        .fold(Registers::NONE, |set, &it| set | Registers::one(it))
}

/// For a mnemonic without its `c.`: `lbu`, `fsd`, `sdsp`, `lr.w` or `amoadd.d.aq`.
fn memory(name: &str) -> Option<Operand> {
    let size = |letter: Option<char>| "bhwd".find(letter?).map(|index| 1 << index);
    let (direction, width) = match name.split_once('.') {
        Some(("lr", width)) => (Direction::Read, width),
        Some(("sc", width)) => (Direction::Write, width),
        Some((_, width)) => (Direction::Modify, width),
        None => match name.trim_start_matches('f').split_at_checked(1)? {
            ("l", width) => (Direction::Read, width),
            ("s", width) => (Direction::Write, width),
            _ => return None,
        },
    };
    Some(Operand::new(direction, size(width.chars().next())?))
}

fn effects(mnemonic: &str, operands: &str) -> Effects {
    let name = mnemonic.trim_start_matches("c.");
    let operand = memory(name).filter(|_| operands.ends_with(')'));
    let (data, address) =
        operands.rsplit_once(',').filter(|_| operand.is_some()).unwrap_or((operands, ""));
    let (registers, is_atomic) = (registers_in(data), is_among(name, "amo* sc.*"));
    let is_store = operand.is_some_and(|it| it.direction == Direction::Write) && !is_atomic;
    let has_result = !is_store && !is_among(name, "b* j* ret");
    let (results, sources) = registers.split_at(usize::from(has_result).min(registers.len()));
    // A compressed operation has its first source and its result in one register.
    let updates = name != mnemonic && operand.is_none() && !is_among(name, "li lui mv addi4spn");
    let class =
        if operand.is_some() { Some(is_atomic.then_some(Atomic)) } else { class_by(RULES, name) };
    let operation = Operation {
        class: class.unwrap_or(Some(Multiply)),
        inputs: set(if updates { &registers } else { sources }),
        outputs: set(results),
        memory: operand
            .map(|operand| memory_operand(operand, set(&registers_in(address)), Some(address))),
        vector_bits: if registers.iter().any(|&it| it >= FIRST_FLOAT) { 64 } else { 0 },
        flops: Flops::of_class(class.flatten(), 1),
        ..Operation::default()
    };
    let loads_stack_pointer = results == [STACK_POINTER]
        && !operation.inputs.intersects(set(&[STACK_POINTER, FRAME_POINTER]));
    Effects { operation, operand, is_atomic, loads_stack_pointer, is_known: class.is_some() }
}
