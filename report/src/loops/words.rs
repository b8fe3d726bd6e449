//! A loop's figures and its limit, in words.

use emul_cachesim::{Cause, Stride};

use super::Loop;
use crate::analysis::Frames;
use crate::text::{grouped, shorten};

/// A lesser cause is named if it has this share of the loop's cycles.
const NOTABLE_SHARE: f64 = 0.15;
const LEADING_SHARE: f64 = 1.0 / 3.0;
const CALLING_SHARE: f64 = 2.0 / 3.0;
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

fn share(it: &Loop, cycles: u64) -> f64 {
    cycles as f64 / it.cycles as f64
}

fn percent(it: &Loop, cycles: u64) -> String {
    format!("{:.0}%", 100.0 * share(it, cycles))
}

fn limit_cycles(it: &Loop) -> u64 {
    it.causes.iter().find(|cause| cause.0 == it.limit).map_or(0, |cause| cause.1)
}

/// Whether one cause stands out.
fn has_limit(it: &Loop) -> bool {
    it.limit.hides_execution() || share(it, limit_cycles(it)) >= LEADING_SHARE
}

/// Then the loop itself is not what to look at.
fn is_mostly_calls(it: &Loop) -> bool {
    share(it, it.cycles_in_calls()) >= CALLING_SHARE && it.limit != Cause::CallChain
}

pub(super) fn label(it: &Loop) -> &'static str {
    match () {
        () if is_mostly_calls(it) => "calls",
        () if has_limit(it) => names(it.limit).0,
        () => "several",
    }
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

fn calls(it: &Loop, frames: &Frames) -> Option<String> {
    let (&(callee, _), cycles) = (it.calls.first()?, it.cycles_in_calls());
    let name = shorten(&frames.name(callee), LONGEST_NAME);
    let which = if it.calls.len() == 1 { " of" } else { ", the costliest being of" };
    (share(it, cycles) >= NOTABLE_SHARE)
        .then(|| format!("{} of its cycles are in calls{which} {name}.", percent(it, cycles)))
}

/// The largest, and those after it that are notable.
fn listed(it: &Loop, causes: impl Iterator<Item = (Cause, u64)>, least: usize) -> String {
    let notable = causes
        .enumerate()
        .filter(|&(rank, (_, cycles))| rank < least || share(it, cycles) >= NOTABLE_SHARE);
    let part = |(_, (cause, cycles))| format!("{} {}", names(cause).0, percent(it, cycles));
    Vec::from_iter(notable.map(part)).join(", ")
}

fn limit(it: &Loop) -> String {
    let (name, percent) = (names(it.limit).1, percent(it, limit_cycles(it)));
    let how_much = match it.limit.hides_execution() {
        true => {
            format!(": it waits for {percent} of its cycles, and less work would only add to that.")
        }
        false => format!(" ({percent} of its cycles)."),
    };
    let why = match it.stride {
        _ if !it.limit.waits_for_data() => "",
        Stride::Bytes(bytes) if bytes.is_multiple_of(PAGE) => {
            " Its accesses are whole pages apart, so they crowd into few cache sets."
        }
        Stride::Bytes(LINE..) => " Its stride takes it to a new line in each iteration.",
        _ => "",
    };
    format!("Limited by {name}{how_much}{why}")
}

/// What limits it, and what else takes much of its time.
pub(super) fn verdict(it: &Loop, frames: &Frames) -> String {
    let (causes, calls) = (it.causes.iter().copied(), calls(it, frames));
    let sentences = if is_mostly_calls(it) {
        [calls, Some(format!("In all, its largest causes are {}.", listed(it, causes, 2))), None]
    } else if has_limit(it) {
        let others = listed(it, causes.filter(|cause| cause.0 != it.limit), 0);
        [Some(limit(it)), (!others.is_empty()).then(|| format!("Also: {others}.")), calls]
    } else {
        [Some(format!("It has no one limit: {}.", listed(it, causes, 3))), calls, None]
    };
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

/// What the table says of it.
pub(super) fn summary(it: &Loop, frames: &Frames) -> String {
    let inner = if it.has_inner_loops { " outside inner loops" } else { "" };
    let figures = [
        Some(format!("{} trips", figure(it.trips()))),
        Some(format!("{} Cy each{inner}", figure(it.cycles_per_iteration()))),
        Some(vector(it.vector_bits)),
        stride(it.stride).map(|stride| format!("stride {stride}")),
        it.flops_per_byte().map(|intensity| format!("{} Flops/B", figure(intensity))),
    ];
    let figures = Vec::from_iter(figures.into_iter().flatten()).join(", ");
    let limit = match calls(it, frames).filter(|_| is_mostly_calls(it)) {
        Some(calls) => calls,
        None if has_limit(it) => format!("Limited by {}.", names(it.limit).1),
        None => format!("No one limit: {}.", listed(it, it.causes.iter().copied().take(2), 2)),
    };
    format!("{figures}. {limit}")
}
