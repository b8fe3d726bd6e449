//! AArch64 instructions.

use emul_cachesim::Class::{self, *};
use emul_cachesim::{Flops, Operation, Registers};

use super::foreign::{Dialect, Effects, breakpoint, class_by, is_among, memory_operand, relative};
use super::{Direction, Emulation, End, Operand};
use crate::execution::{Query, Stop};

pub(super) const DIALECT: Dialect = Dialect {
    client_request: [0x93cc_0d8c, 0x93cc_358c, 0x93cc_cd8c, 0x93cc_f58c, 0xaa0a_014a],
    length: |_| 4,
    end,
    effects,
    extension,
};

const ILLEGAL: End = End::Emulated(Emulation::Illegal);
const FRAME_POINTER: usize = 29;
const LINK: usize = 30;
const STACK_POINTER: usize = 31;
const FIRST_VECTOR: usize = 32;
const FLAGS: Registers = Registers::one(64);
/// What `dc zva` clears.
const ZEROED_BLOCK: u8 = 64;

fn is_scalable(word: u32) -> bool {
    word >> 25 & 15 == 2
}

fn is_matrix(word: u32) -> bool {
    word >> 25 & 15 == 0 && word >> 31 == 1
}

fn is_system(word: u32) -> bool {
    word >> 22 == 0x354
}

fn extension(word: u32) -> Option<&'static str> {
    Some(match word {
        // `udf`
        ..=0xffff => return None,
        _ if is_scalable(word) => "SVE instruction",
        _ if is_matrix(word) => "SME instruction",
        _ if is_system(word) => "system instruction",
        _ => "instruction",
    })
}

fn end(word: u32, address: u64) -> Option<End> {
    let target = |shift: u32, bits: u32| relative(address, word >> shift << 2, bits + 2);
    Some(match word >> 24 {
        0x14..=0x17 => End::Jump(target(0, 26)),
        0x94..=0x97 => End::Call(target(0, 26)),
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => End::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => End::Branch(target(5, 14)),
        0xd6 | 0xd7 => match word >> 21 & 7 {
            0 => End::IndirectJump,
            1 => End::IndirectCall,
            2 => End::Return { popped: 0 },
            _ => ILLEGAL,
        },
        0xd4 => match word & 0xffe0_001f {
            0xd400_0001 => End::Syscall,
            0xd420_0000 => breakpoint(address),
            _ => ILLEGAL,
        },
        _ if is_system(word) => return system(word),
        _ if is_scalable(word) || is_matrix(word) => ILLEGAL,
        _ => return None,
    })
}

/// Unicorn runs the guest with a kernel's rights, so what a program may not do is ruled out here.
fn system(word: u32) -> Option<End> {
    let (number, reads, register) = ((word >> 5) as u16, word >> 21 & 1 == 1, (word & 31) as u8);
    let into = Some(register).filter(|&register| register != 31);
    Some(End::Emulated(match (number, reads) {
        // `yield`, `wfe` and `wfi`.
        (0x1901..=0x1903, false) => Emulation::Stop(Stop::Pause),
        // Other hints, barriers, flag operations, and cache maintenance by address.
        (0x1900..=0x19ff | 0x0200..=0x0202 | 0x5b80..=0x5bff, false) => return None,
        // nzcv, fpcr, fpsr and tpidr_el0; then dczid_el0 and tpidrro_el0.
        (0xda10 | 0xda20 | 0xda21 | 0xde82, _) | (0xd807 | 0xde83, true) => return None,
        // The identifying registers, ctr_el0, and the counter's frequency and value.
        (0xc000..=0xc03f | 0xd801 | 0xdf00 | 0xdf02, true) => {
            Emulation::Stop(Stop::Query(Query::SystemRegister { number, into }))
        }
        _ => Emulation::Illegal,
    }))
}

const ATOMICS: &str = "cas* swp* ldadd* ldclr* ldeor* ldset* ldsm* ldum* stadd* stclr* steor* stset* stsm* stumax* stumin*";
const EXCLUSIVE_STORES: &str = "stxr* stlxr* stxp stlxp";
const WITHOUT_RESULT: &str =
    "cmp cmn tst ccmp ccmn fcmp* fccmp* cbz cbnz tbz tbnz br blr ret msr dc ic prf*";
const SETS_FLAGS: &str = "cmp cmn tst ccmp ccmn fcmp* fccmp* adds subs ands bics negs adcs sbcs";
const READS_FLAGS: &str = "b.* cs* cinc cinv cneg ccmp ccmn fccmp* fcsel adc* sbc* ngc*";
const KEEPS_PART_OF_RESULT: &str = "movk bf* mla mls fml* smlal* umlal* smlsl* umlsl* sdot udot bsl bit bif aese aesd sha1* sha256* usra ssra sli sri";

const INTEGER_RULES: &[(Option<Class>, &str)] = &[
    (None, "nop hint bti pac* aut* xpac* prf* clrex csdb mov movz movn"),
    (Some(Alu), "add* sub* and* orr orn eor eon bic* neg* mvn cmp cmn tst adr* movk ccmp ccmn mrs"),
    (Some(Alu), "sxt* uxt* rev* rbit"),
    (Some(Shift), "lsl* lsr* asr* ror* ubf* sbf*"),
    (Some(DoubleShift), "bf* extr"),
    (Some(Select), "cs* cinc cinv cneg"),
    (Some(Carry), "adc* sbc* ngc*"),
    (Some(MultiplyWide), "mul madd msub mneg smulh umulh"),
    (Some(Multiply), "smull umull smaddl umaddl smsubl umsubl smnegl umnegl"),
    (Some(Divide64), "sdiv udiv"),
    (Some(BitCount), "clz cls"),
    (Some(Crc), "crc32*"),
    (Some(Fence), "dmb dsb isb dc ic"),
    (Some(Pause), "yield wfe wfi"),
    (Some(Control), "msr"),
];

const VECTOR_RULES: &[(Option<Class>, &str)] = &[
    (Some(FloatAdd), "fadd* fsub fabd"),
    (Some(FloatMultiply), "fmul* fnmul frecp* frsqrt*"),
    (Some(FloatMultiplyAdd), "fmadd fmsub fnmadd fnmsub fml* fcmla"),
    (Some(FloatCompare), "fcmp* fccmp*"),
    (Some(FloatSelect), "fmax* fmin* fcm* facg* fcsel"),
    (Some(FloatConvert), "fcvt* frint* scvtf ucvtf"),
    (Some(FloatDivide64), "fdiv"),
    (Some(SquareRoot64), "fsqrt"),
    (Some(Aes), "aes*"),
    (Some(Sha), "sha1* sha256*"),
    (Some(CarrylessMultiply), "pmul*"),
    (Some(Horizontal), "addv saddlv uaddlv smaxv sminv umaxv uminv"),
    (Some(VectorMultiply32), "mul mla mls"),
    (Some(VectorMultiply), "smul* umul* sml* uml* sqdm* sqrdm* sdot udot"),
    (Some(Blend), "bsl bit bif"),
    (Some(Shuffle), "zip* uzp* trn* ext tbl tbx dup ins rev* xtn* sqxt* uqxt* smov umov"),
    (
        Some(VectorShift),
        "shl* shrn* rshrn* ssh* ush* srs* urs* sqsh* uqsh* sqrsh* uqrsh* ssra usra sli sri sxtl* uxtl*",
    ),
    (
        Some(VectorAlu),
        "add* sub* and orr orn eor bic neg abs mvn* not mov* fmov fabs fneg cm* cnt cl* rbit",
    ),
    (
        Some(VectorAlu),
        "smax* smin* umax* umin* sa* ua* ssub* usub* sq* uq* shadd uhadd srhadd urhadd",
    ),
];

/// A register as it is written: `w3`, `sp`, `d0`, `v1.4s` or `v2.b`.
#[derive(Clone, Copy)]
struct Register {
    /// `None` for the zero register.
    number: Option<usize>,
    bytes: u8,
    element: u8,
}

impl Register {
    fn parse(word: &str) -> Option<Self> {
        let width = |letter| "bhsdq".find(letter).map(|index| 1_u8 << index);
        let (name, shape) = word.split_once('.').unwrap_or((word, ""));
        let (kind, rest) = (name.chars().next()?, name.get(1..)?);
        let index = rest.parse::<usize>().ok().filter(|&index| index < 32);
        let (number, element) = match (kind, rest) {
            ('s', "p") | ('w', "sp") => (Some(STACK_POINTER), 8),
            ('x' | 'w', _) => {
                (if rest == "zr" { None } else { Some(index?) }, if kind == 'x' { 8 } else { 4 })
            }
            ('v', _) => (Some(FIRST_VECTOR + index?), width(shape.chars().last()?)?),
            _ => (Some(FIRST_VECTOR + index?), width(kind)?),
        };
        let lanes = shape.trim_end_matches(char::is_alphabetic).parse().unwrap_or(1);
        Some(Self { number, bytes: element.saturating_mul(lanes), element })
    }

    fn all_in(text: &str) -> Vec<Self> {
        text.split(|it: char| !it.is_alphanumeric() && it != '.').filter_map(Self::parse).collect()
    }

    fn is_vector(&self) -> bool {
        self.number >= Some(FIRST_VECTOR)
    }
}

fn set(registers: &[Register]) -> Registers {
    registers
        .iter()
        .filter_map(|it| it.number)
        .fold(Registers::NONE, |set, it| set | Registers::one(it))
}

fn effects(mnemonic: &str, operands: &str) -> Effects {
    let has_atomic_name = is_among(mnemonic, ATOMICS);
    if has_atomic_name || is_among(mnemonic, "ld* st*") {
        return transfer(mnemonic, operands, has_atomic_name);
    }
    let registers = Register::all_in(operands);
    let (results, sources) =
        registers.split_at(usize::from(!is_among(mnemonic, WITHOUT_RESULT)).min(registers.len()));
    let writes_lane = operands.split(',').next().is_some_and(|first| first.ends_with(']'));
    let when = |condition: bool, registers| if condition { registers } else { Registers::NONE };
    let is_vector = registers.iter().any(Register::is_vector);
    let class = class_by(if is_vector { VECTOR_RULES } else { INTEGER_RULES }, mnemonic);
    let mut operation = Operation {
        class: class.unwrap_or(Some(if is_vector { VectorMultiply } else { Multiply })),
        inputs: set(sources)
            | when(writes_lane || is_among(mnemonic, KEEPS_PART_OF_RESULT), set(results))
            | when(is_among(mnemonic, READS_FLAGS), FLAGS),
        outputs: set(results)
            | when(is_among(mnemonic, SETS_FLAGS), FLAGS)
            | when(is_among(mnemonic, "bl blr"), Registers::one(LINK)),
        vector_bits: if is_vector { 128 } else { 0 },
        ..Operation::default()
    };
    operation.class = operation.class.map(|class| refine(class, &registers, operands));
    operation.flops = flops(mnemonic, operation.class, &registers);
    let operand = (mnemonic == "dc" && operands.starts_with("zva")).then_some(Operand {
        alignment: ZEROED_BLOCK,
        ..Operand::new(Direction::Write, ZEROED_BLOCK)
    });
    if let Some(operand) = operand {
        (operation.class, operation.memory) =
            (None, Some(memory_operand(operand, set(sources), None)));
    }
    let near_stack = Registers::one(STACK_POINTER) | Registers::one(FRAME_POINTER);
    let loads_stack_pointer =
        set(results) == Registers::one(STACK_POINTER) && !set(sources).intersects(near_stack);
    Effects { operation, operand, is_atomic: false, loads_stack_pointer, is_known: class.is_some() }
}

fn flops(mnemonic: &str, class: Option<Class>, registers: &[Register]) -> Flops {
    let lanes = |at: usize| registers.get(at).map_or(1, |it| it.bytes / it.element);
    match () {
        () if is_among(mnemonic, "fcmeq fcmg* fcmle fcmlt facg* fcsel") => Flops::default(),
        () if is_among(mnemonic, "fmaxv fminv fmaxnmv fminnmv") => {
            Flops { lanes: lanes(1) - 1, each: 1 }
        }
        // A step of Newton's method is a fused multiply-add.
        () if is_among(mnemonic, "frecps frsqrts") => Flops { lanes: lanes(0), each: 2 },
        () => Flops::of_class(class, lanes(0)),
    }
}

/// The class of a mnemonic whose cost depends on its operands.
fn refine(class: Class, registers: &[Register], operands: &str) -> Class {
    let [to, from, ..] = registers else { return class };
    let is_narrow = to.element < 8;
    match (class, to.is_vector(), from.is_vector()) {
        (MultiplyWide, ..) if is_narrow => Multiply,
        (Divide64, ..) if is_narrow => Divide32,
        (FloatDivide64, ..) if is_narrow => FloatDivide32,
        (SquareRoot64, ..) if is_narrow => SquareRoot32,
        (Alu, ..) if ["lsr", "asr", "xt"].iter().any(|it| operands.contains(it)) => Address,
        (FloatConvert, true, false) => IntToFloat,
        (FloatConvert, false, true) => FloatToInt,
        (_, true, false) => ToVector,
        (_, false, true) => FromVector,
        _ => class,
    }
}

/// A load, a store or an atomic operation. However many registers it moves, it is one access.
fn transfer(mnemonic: &str, operands: &str, modifies: bool) -> Effects {
    // A literal's address has no brackets, and a lane's number has them too.
    let (data, address) = operands.split_once(", [").unwrap_or((operands, ""));
    let (registers, is_exclusive) = (Register::all_in(data), is_among(mnemonic, EXCLUSIVE_STORES));
    let (status, registers) = registers.split_at(usize::from(is_exclusive).min(registers.len()));
    let moved = match () {
        () if modifies => &registers[..registers.len().div_ceil(2)],
        () => registers,
    };
    let size = |register: &Register| match () {
        () if is_among(mnemonic, "ld1r ld2r ld3r ld4r") => register.element,
        () if register.is_vector() || mnemonic == "ldrab" => register.bytes,
        () if mnemonic.ends_with("sw") => 4,
        () if mnemonic.ends_with('h') => 2,
        () if mnemonic.ends_with('b') => 1,
        () => register.bytes,
    };
    let direction = match () {
        () if modifies => Direction::Modify,
        () if mnemonic.starts_with("ld") => Direction::Read,
        () => Direction::Write,
    };
    let operand =
        Operand::new(direction, moved.iter().map(size).fold(0, u8::saturating_add).max(1));
    // An updated base is left out of the results: it is ready long before the loaded value.
    let text = Some(address).filter(|address| address.ends_with(']'));
    let pick = |excluded| if direction == excluded { Registers::NONE } else { set(registers) };
    let is_atomic = modifies || is_exclusive;
    let operation = Operation {
        class: is_atomic.then_some(Atomic),
        inputs: pick(Direction::Read),
        outputs: pick(Direction::Write) | set(status),
        memory: Some(memory_operand(operand, set(&Register::all_in(address)), text)),
        vector_bits: if registers.iter().any(Register::is_vector) {
            u16::from(operand.size) * 8
        } else {
            0
        },
        ..Operation::default()
    };
    Effects {
        operation,
        operand: Some(operand),
        is_atomic,
        loads_stack_pointer: false,
        is_known: true,
    }
}
