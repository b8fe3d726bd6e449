//! A loop's figures and its limit, in words.

use emul_cachesim::{Bottleneck, Cause, Stride};

use super::Loop;
use crate::analysis::Frames;
use crate::text::{grouped, shorten};

/// A lesser cause is named if it has this share of the loop's cycles.
const NOTABLE_SHARE: f64 = 0.15;
const LONGEST_NAME: usize = 50;
const PAGE: u32 = 4096;
const LINE: u32 = 64;

/// For a table, and to follow "limited by".
fn names(cause: Cause) -> (&'static str, &'static str) {
    use Cause::*;
    match cause {
        Issue => ("issue width", "the number of its instructions, which fill the issue width"),
        Jumps => ("jumps", "the rate at which the core takes branches, calls and returns"),
        IntegerUnits => ("integer units", "the integer units"),
        Multiplier => ("multiplier", "the integer multiplier"),
        Divider => ("divider", "the unit that divides and takes roots"),
        VectorUnits => ("FP/vector units", "the floating-point and vector units"),
        Shuffles => ("shuffles", "the units that shuffle and shift vectors"),
        Loads => ("load units", "the load units, even where it hits D1"),
        Stores => ("store units", "the store units, even where it hits D1"),
        FailedForwarding => {
            ("store forwarding", "loads that stall because they overlap a narrower store just made")
        }
        Atomics => ("atomics", "atomic instructions, which run one at a time"),
        Microcode => {
            ("microcode", "microcoded instructions, such as gathers, fences or system calls")
        }
        StringInstruction => ("rep instruction", "a repeated string instruction"),
        IntegerChain => ("integer chain", "a dependency chain of integer operations"),
        MultiplyChain => ("multiply chain", "a dependency chain of integer multiplications"),
        DivideChain => ("divide chain", "a dependency chain through a division or a root"),
        FloatChain => ("FP chain", "a dependency chain of floating-point operations"),
        VectorChain => ("vector chain", "a dependency chain of vector operations"),
        LoadChain => ("load chain", "a dependency chain of loads, each giving the next address"),
        MemoryChain => {
            ("memory chain", "a dependency chain through a value stored and loaded again")
        }
        CallChain => ("call chain", "a dependency chain that runs through the function it calls"),
        Mispredictions => ("mispredictions", "mispredicted branches"),
        L2Latency => ("L2 latency", "the latency of L2"),
        L2Bandwidth => ("L2 bandwidth", "the bandwidth of L2"),
        LastLevelLatency => ("LL latency", "the latency of the last-level cache"),
        LastLevelBandwidth => ("LL bandwidth", "the bandwidth of the last-level cache"),
        RamLatency => ("RAM latency", "the latency of RAM"),
        RamBandwidth => ("RAM bandwidth", "the bandwidth of RAM"),
        Coherence => ("coherence", "lines that come from other cores"),
        PageWalks => ("page walks", "page walks, as it uses more pages than the TLB holds"),
        Fetch => ("code misses", "fetching code that is not in I1"),
        Misses => ("cache misses", "cache misses"),
    }
}

pub(super) fn label(cause: Cause) -> &'static str {
    names(cause).0
}

/// Three digits, or all that are before the point.
pub(super) fn figure(value: f64) -> String {
    match value {
        99.95.. => grouped(value.round() as u64),
        9.995.. => format!("{value:.1}"),
        0.0995.. | 0.0 => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub(super) fn vector(bits: Option<u16>) -> String {
    bits.map_or("scalar".to_owned(), |bits| format!("{bits}-bit"))
}

pub(super) fn stride(stride: Stride) -> Option<String> {
    Some(match stride {
        Stride::None | Stride::Unknown => return None,
        Stride::Unit => "unit".to_owned(),
        Stride::Bytes(bytes) => format!("{} B", grouped(bytes.into())),
        Stride::Fixed => "fixed".to_owned(),
        Stride::Indirect => "indirect".to_owned(),
        Stride::Irregular => "irregular".to_owned(),
    })
}

/// What limits it, and what else takes much of its time.
pub(super) fn verdict(it: &Loop, frames: &Frames) -> String {
    let share = |cycles: u64| cycles as f64 / it.cycles as f64;
    let percent = |cycles: u64| format!("{:.0}%", 100.0 * share(cycles));
    let own = it.causes.iter().find(|cause| cause.0 == it.limit).map_or(0, |cause| cause.1);
    let mut text = format!("Limited by {}", names(it.limit).1);
    text += &match it.limit.hides_execution() {
        true => {
            format!(": {} of its cycles are waiting that its work does not cover.", percent(own))
        }
        false => format!(" ({} of its cycles).", percent(own)),
    };
    let waits_for_data = matches!(
        it.limit.bottleneck(),
        Bottleneck::L2 | Bottleneck::LastLevel | Bottleneck::Ram | Bottleneck::Tlb
    );
    text += match it.stride {
        _ if !waits_for_data => "",
        Stride::Bytes(bytes) if bytes.is_multiple_of(PAGE) => {
            " Its accesses are whole pages apart, so they crowd into few cache sets."
        }
        Stride::Bytes(LINE..) => " Its stride takes it to a new line in each iteration.",
        _ => "",
    };
    let others =
        it.causes.iter().filter(|cause| cause.0 != it.limit && share(cause.1) >= NOTABLE_SHARE);
    let others = Vec::from_iter(others.map(|it| format!("{} {}", label(it.0), percent(it.1))));
    if !others.is_empty() {
        text += &format!(" Also: {}.", others.join(", "));
    }
    let in_calls = it.calls.iter().map(|call| call.1).fold(0, u64::saturating_add);
    if let Some(&(callee, _)) = it.calls.first().filter(|_| share(in_calls) >= NOTABLE_SHARE) {
        let name = shorten(&frames.name(callee), LONGEST_NAME);
        let which = if it.calls.len() == 1 { " of" } else { ", the costliest being of" };
        text += &format!(" {} is in calls{which} {name}.", percent(in_calls));
    }
    text
}

/// All that the table says of it.
pub(super) fn figures(it: &Loop) -> String {
    let inner = if it.has_inner_loops { " outside its inner loops" } else { "" };
    let figures = [
        Some(format!("{} trips", figure(it.trips()))),
        Some(format!("{} cycles an iteration{inner}", figure(it.cycles_per_iteration()))),
        Some(vector(it.vector_bits)),
        stride(it.stride).map(|stride| format!("stride {stride}")),
        it.flops_per_byte().map(|intensity| format!("{} FLOPs a byte", figure(intensity))),
    ];
    Vec::from_iter(figures.into_iter().flatten()).join(", ")
}
