//! ARMCI's contiguous, strided and vector transfers.

use super::{Size, rule};
use crate::analysis::calls::call::{Call, product, sum};

pub(super) fn size_of(function: &str) -> Option<Size> {
    let name = function.strip_prefix("ARMCI_")?.trim_start_matches("Nb").trim_end_matches("_flag");
    let (operation, shape) = name.split_at_checked(3)?;
    // An accumulation has a type and a scale before the arguments of a put.
    let shift = match operation {
        "Put" | "Get" => 0,
        "Acc" => 2,
        _ => return None,
    };
    match shape {
        "" => rule(move |call, _| call.count(shift + 3)),
        "S" => rule(move |call, _| {
            product(call.counts(call.word(shift + 5), call.count(shift + 6)? + 1)?)
        }),
        "V" => rule(move |call, _| vectors(call, call.word(shift + 1), call.count(shift + 2)?)),
        "ValueInt" | "ValueFloat" => rule(|_, _| Some(4)),
        "ValueLong" | "ValueDouble" => rule(|_, _| Some(8)),
        _ => None,
    }
}

/// An `armci_giov_t` is two pointers and then two `int`s: a length and a number of segments.
fn vectors(call: &Call, address: u64, length: u64) -> Option<u64> {
    let words = call.words(address, length * 3)?;
    sum(words.chunks(3).map(|vector| (vector[2] & 0xffff_ffff) * (vector[2] >> 32)))
}
