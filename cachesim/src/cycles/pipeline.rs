//! How the front end, the units and the scheduler together limit code, in hundredths of a cycle.
//!
//! The forms follow from timing small loops on a Zen 5. The figures were then fitted to the accuracy
//! benchmark there.

use super::class::Unit;
use super::dataflow::Dataflow;
use super::demand::{INTEGER_UNITS, ISSUE, RESOURCES};
use super::machine::CoreParameters;
use super::{Class, Operation, PER_CYCLE, Transfer};

/// What the front end loses at the branch that closes a round, and at each other that a round takes.
const CLOSING_GAP: u64 = 10;
const DETOUR_GAP: u64 = 100;
/// The same at a call or return, at an indirect jump and at an indirect call.
const CALL_GAP: u64 = 110;
const INDIRECT_JUMP_GAP: u64 = 120;
const INDIRECT_CALL_GAP: u64 = 350;
/// A queue of this length for one unit half drains while the next block issues.
const SHORT_QUEUE: u64 = 400;
/// In percent: the shares of the scheduler in which integer and vector operations can wait. A block
/// outside a loop has less, as it also waits for the blocks before it.
const ROUND_ROOM: [u64; 2] = [22, 32];
const BLOCK_ROOM: [u64; 2] = [20, 24];
/// In percent: what a limit adds to one that is just as tight. Integer operations are bound to a
/// unit early, and a block outside a loop has no next round to fill its gaps.
const CROWDING: u64 = 10;
const INTEGER_CROWDING: u64 = 25;
const BLOCK_CROWDING: u64 = 100;
/// In cycles: what an indirect branch adds to a misprediction, and the longest chain that does. A
/// longer one was mostly under way before the branch was fetched.
const LATE_TARGET: u32 = 3;
const LONGEST_CONDITION: u32 = 60;

/// The time that code would take under each limit alone.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    /// To issue it, with the slots that stay empty where control is transferred.
    pub front_end: u64,
    pub issue: u64,
    /// An index into a `Demand`, and for how long that is busy.
    pub busiest: usize,
    pub throughput: u64,
    integer_units: u64,
    /// Until the scheduler has had room for all its operations to wait for their inputs.
    pub waiting: u64,
}

impl Bounds {
    /// `dataflow` has run one round by itself.
    pub(super) fn new(
        core: &CoreParameters,
        operations: &[Operation],
        busy: &[u64; RESOURCES],
        dataflow: &Dataflow,
        repeats: bool,
    ) -> Self {
        // Microcode holds up the issue itself.
        let units = (0..RESOURCES).filter(|&it| it != ISSUE && it != Unit::Microcode as usize);
        let busiest = units.max_by_key(|&it| busy[it]).unwrap_or(ISSUE);
        Self {
            front_end: busy[ISSUE] + gaps(operations, repeats),
            issue: busy[ISSUE],
            busiest,
            throughput: busy[busiest],
            integer_units: busy[INTEGER_UNITS],
            waiting: waiting(core, operations, dataflow, repeats),
        }
    }

    /// Under all of them, if no round waits for the one before.
    pub(super) fn time(&self, repeats: bool) -> u64 {
        let Self { front_end, throughput, waiting, .. } = *self;
        if repeats {
            let is_integer = self.integer_units >= throughput.min(front_end) * 3 / 4;
            let crowding = if is_integer { INTEGER_CROWDING } else { CROWDING };
            // A core starts one round a cycle at most.
            return crowded([front_end, throughput, waiting], crowding).max(PER_CYCLE.into());
        }
        let queued = throughput.saturating_sub(front_end) * throughput / (throughput + SHORT_QUEUE);
        crowded([front_end + queued, waiting, 0], BLOCK_CROWDING)
    }
}

fn gaps(operations: &[Operation], repeats: bool) -> u64 {
    let gap = |it: &Operation| match it.transfer {
        Transfer::Taken if it.class == Some(Class::Call) => CALL_GAP,
        Transfer::Taken if repeats => DETOUR_GAP,
        Transfer::Indirect if it.store().is_some() => INDIRECT_CALL_GAP,
        Transfer::Indirect => INDIRECT_JUMP_GAP,
        _ => 0,
    };
    let closing = if repeats { DETOUR_GAP - CLOSING_GAP } else { 0 };
    operations.iter().map(gap).sum::<u64>().saturating_sub(closing)
}

/// By Little's law, the sum of the waits over the room to wait in.
fn waiting(
    core: &CoreParameters,
    operations: &[Operation],
    dataflow: &Dataflow,
    repeats: bool,
) -> u64 {
    let mut waits = [0; 2];
    for (index, operation) in operations.iter().enumerate().filter(|it| it.1.class.is_some()) {
        waits[usize::from(operation.vector_bits > 0)] += u64::from(dataflow.wait(index));
    }
    let shares = if repeats { ROUND_ROOM } else { BLOCK_ROOM };
    // On average an operation arrives when half the time is over.
    let room = |share| u64::from(core.scheduler) * share / 100 + operations.len() as u64 / 2;
    let time = |kind: usize| waits[kind] * u64::from(PER_CYCLE) / room(shares[kind]).max(1);
    time(0).max(time(1))
}

/// No scheduler is perfect, so a limit that is nearly as tight as the tightest adds to it.
fn crowded(mut limits: [u64; 3], percent: u64) -> u64 {
    limits.sort_unstable();
    let [_, second, first] = limits;
    first + second * second / first.max(1) * second / first.max(1) * percent / 100
}

/// What a branch's condition comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Condition {
    Load,
    /// Registers that code before this block has set.
    Earlier,
    /// A loop's counter. It runs ahead of the loop's work, which goes on while the front end recovers.
    Counter,
    /// Anything else in a loop.
    Computed,
}

/// A misprediction shows only once the condition is known, and `chain` cycles lead to that.
pub(super) fn penalty(
    core: &CoreParameters,
    branch: &Operation,
    condition: Condition,
    chain: u32,
) -> u32 {
    // `mispredict` has a load, a comparison and the branch in it.
    let usual = core.load_latency + 2;
    let chain = match condition {
        Condition::Load => chain.max(usual),
        Condition::Earlier => chain + usual,
        Condition::Counter | Condition::Computed => chain,
    };
    let late = if branch.transfer == Transfer::Indirect { LATE_TARGET } else { 0 };
    let cycles = (core.mispredict + chain.min(LONGEST_CONDITION) + late).saturating_sub(usual);
    match condition {
        _ if core.mispredict == 0 => 0,
        Condition::Counter => cycles * PER_CYCLE / 2,
        _ => cycles * PER_CYCLE,
    }
}
