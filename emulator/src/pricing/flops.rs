//! The floating-point operations of x86 instructions.
//!
//! Sums, products, quotients, roots, minima and maxima count. Comparisons, conversions, rounding,
//! moves and changes of sign do not.

use std::sync::OnceLock;

use emul_cachesim::Flops;
use iced_x86::{Instruction, Mnemonic, Register};

/// Names without their `v`, digits and suffix, and the operations in each lane.
const STEMS: &[(u8, &str)] = &[
    (1, "add sub addsub hadd hsub mul div sqrt rcp rsqrt min max"),
    (2, "fmadd fmsub fnmadd fnmsub fmaddsub fmsubadd"),
    // Pairs of 16-bit floats: a dot product, and complex products.
    (4, "dpbf"),
    (6, "fmulc fcmulc"),
    (8, "fmaddc fcmaddc"),
];
const X87: &str = "fadd faddp fiadd fsub fsubp fsubr fsubrp fisub fisubr fmul fmulp fimul \
    fdiv fdivp fdivr fdivrp fidiv fidivr fsqrt";

#[derive(Clone, Copy)]
struct Arithmetic {
    each: u8,
    /// The bytes of a lane, unless it has just one.
    lane: Option<u8>,
}

/// With every lane active.
pub(crate) fn flops(instruction: &Instruction) -> Flops {
    static KNOWN: OnceLock<Vec<OnceLock<Option<Arithmetic>>>> = OnceLock::new();
    let (mnemonic, bytes) = (instruction.mnemonic(), instruction.op0_register().size() as u8);
    let dot_product = |lanes: u8| {
        let products = (instruction.immediate8() >> 4 & ((1 << lanes) - 1)).count_ones() as u8;
        Flops { lanes: bytes / 16, each: products + lanes - 1 }
    };
    match mnemonic {
        Mnemonic::Dpps | Mnemonic::Vdpps => return dot_product(4),
        Mnemonic::Dppd | Mnemonic::Vdppd => return dot_product(2),
        _ => {}
    }
    let known = KNOWN.get_or_init(|| Mnemonic::values().map(|_| OnceLock::new()).collect());
    let arithmetic = known[mnemonic as usize].get_or_init(|| by_name(mnemonic));
    arithmetic.map_or(Flops::default(), |Arithmetic { each, lane }| Flops {
        lanes: lane.map_or(1, |lane| bytes / lane),
        each,
    })
}

/// The same if a mask chooses among the lanes, so that only running it tells how many count.
pub(crate) fn masked_flops(instruction: &Instruction) -> Option<Flops> {
    (instruction.op_mask() != Register::None).then(|| flops(instruction)).filter(|it| it.each != 0)
}

fn by_name(mnemonic: Mnemonic) -> Option<Arithmetic> {
    let name = format!("{mnemonic:?}").to_ascii_lowercase();
    let is_among = |name: &str, list: &str| list.split(' ').any(|it| it == name);
    if is_among(&name, X87) {
        return Some(Arithmetic { each: 1, lane: None });
    }
    let name = name.strip_prefix('v').unwrap_or(&name);
    let (stem, suffix) = name.split_at(name.len().checked_sub(2)?);
    let stem = stem.trim_end_matches(|it: char| it.is_ascii_digit());
    let &(each, _) = STEMS.iter().find(|(_, stems)| is_among(stem, stems))?;
    let lane = match suffix {
        "ss" | "sd" | "sh" => None,
        "ph" if each <= 2 => Some(2),
        "ps" | "ph" => Some(4),
        "pd" => Some(8),
        _ => return None,
    };
    Some(Arithmetic { each, lane })
}
