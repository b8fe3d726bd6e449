//! Turns the cycle events from hundredths into whole cycles, so that the parts still add up.
//!
//! Each instruction's total is rounded by itself, with the remainder carried from one of its
//! contexts to the next. So a function's own cycles depend neither on other code nor on the tool.
//! The inclusive costs are then moved by what that rounding gained or lost beneath them.

use std::collections::BinaryHeap;

use emul_cachesim::{Event, PER_CYCLE};
use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::{ContextOrigin, Counts, Extra, InstructionId};
use rustc_hash::FxHashMap;

const WHOLE: u64 = PER_CYCLE as u64;
const HALF: u8 = (PER_CYCLE / 2) as u8;

/// Afterwards the extras and the calls are in cycles. An instruction's fixed cost is to be rounded
/// down, since its fraction has gone to the extras.
pub(super) fn round(counts: &mut Counts, is_skipped: impl Fn(FunctionId) -> bool) {
    if !counts.events.contains(&Event::CyExec) {
        return;
    }
    // The order of the rows depends on how they were counted.
    counts.executions.sort_by_key(|row| row.context);
    let (entries, count) = entries(counts, is_skipped);
    let entry = |context: ContextId| entries[context.0 as usize];
    for column in 0..counts.events.len() {
        if counts.events[column].is_cycles() {
            let mut gains = vec![0; count];
            round_own(counts, counts.events[column], |context, gain| gains[entry(context)] += gain);
            let calls = counts.calls.iter_mut().map(|call| Call {
                caller: entry(call.caller),
                callee: entry(call.callee),
                cost: &mut call.inclusive[column],
            });
            round_calls(calls.filter_map(Call::unless_within).collect(), gains);
        }
    }
    counts.extras.retain(|extra| extra.amount != 0);
}

/// Numbers the contexts by the entry of a Callgrind file that gets their cost, and counts the
/// entries. That of the roots is 0.
fn entries(counts: &Counts, is_skipped: impl Fn(FunctionId) -> bool) -> (Vec<usize>, usize) {
    let (mut entries, mut known) = (Vec::<usize>::new(), FxHashMap::default());
    for context in &counts.contexts {
        entries.push(match (context.function, context.origin) {
            (None, _) => 0,
            (Some(function), ContextOrigin::Call { caller, site: Some(_) })
                if is_skipped(function) =>
            {
                entries[caller.0 as usize]
            }
            (Some(function), _) => {
                let next = known.len() + 1;
                let name = (function, context.recursion, &context.callers, context.thread);
                *known.entry(name).or_insert(next)
            }
        });
    }
    (entries, known.len() + 1)
}

/// Tells `gained` how many hundredths the roundings have added.
fn round_own(counts: &mut Counts, event: Event, mut gained: impl FnMut(ContextId, i64)) {
    let Counts { blocks, instructions, executions, extras, .. } = counts;
    let mut remainders = vec![HALF; instructions.len()];
    let mut fractions = Vec::new();
    if event == Event::CyExec {
        fractions
            .extend(instructions.iter().map(|it| (it.fixed_cost(Event::CyExec) % WHOLE) as u8));
        // Most fractions are under a half, and code that runs once must not lose them all.
        for block in blocks.iter() {
            for id in block.first.0 as usize + 1..(block.first.0 + block.length) as usize {
                remainders[id] = (remainders[id - 1] + fractions[id - 1]) % WHOLE as u8;
            }
        }
    }
    // An instruction can be in several blocks, and engines differ in which one its misses go to.
    let mut by_address = FxHashMap::default();
    for extra in extras.iter_mut().filter(|extra| extra.event == event) {
        let id = extra.instruction.0 as usize;
        let remainder = match event {
            Event::CyMem => by_address.entry(instructions[id].address).or_insert(HALF),
            _ => &mut remainders[id],
        };
        let mut amount = extra.amount;
        gained(extra.context, carry(&mut amount, remainder));
        extra.amount = amount;
    }
    let mut cycles = Vec::new();
    for row in executions.iter().filter(|_| event == Event::CyExec) {
        let (context, block) = (row.context, blocks[row.block.0 as usize]);
        let ids = block.first.0 as usize..(block.first.0 + block.length) as usize;
        cycles.resize(cycles.len().max(ids.len()), (0, 0));
        // Which instructions get a whole cycle is as good as random, so this has no branch.
        let (mut kept, mut gain) = (0, 0);
        for id in ids {
            let mut amount = row.count * u64::from(fractions[id]);
            gain += carry(&mut amount, &mut remainders[id]);
            cycles[kept] = (id as u32, amount);
            kept += usize::from(amount != 0);
        }
        gained(context, gain);
        let extra =
            |&(id, amount)| Extra { context, instruction: InstructionId(id), event, amount };
        extras.extend(cycles[..kept].iter().map(extra));
    }
}

/// Makes hundredths and an earlier remainder into cycles and a new one. Gives the hundredths gained.
#[inline(always)]
fn carry(amount: &mut u64, remainder: &mut u8) -> i64 {
    let sum = *amount + u64::from(*remainder);
    *amount = sum / WHOLE;
    i64::from(std::mem::replace(remainder, (sum % WHOLE) as u8)) - i64::from(*remainder)
}

/// Between two entries.
struct Call<'a> {
    caller: usize,
    callee: usize,
    cost: &'a mut u64,
}

impl Call<'_> {
    /// A call within an entry takes no part in its balance, and is just rounded.
    fn unless_within(mut self) -> Option<Self> {
        if self.caller == self.callee {
            self.round();
        }
        (self.caller != self.callee).then_some(self)
    }

    /// Gives the hundredths that it has gained.
    fn round(&mut self) -> i64 {
        let exact = std::mem::replace(self.cost, (*self.cost + u64::from(HALF)) / WHOLE);
        (*self.cost * WHOLE).wrapping_sub(exact) as i64
    }
}

/// The calls into an entry cost what it and its own calls do. Rounding upsets that by `gains`, which
/// each entry hands up through its costliest call, the innermost first.
fn round_calls(mut calls: Vec<Call<'_>>, mut gains: Vec<i64>) {
    calls.retain(|call| *call.cost != 0);
    calls.sort_by_key(|call| call.caller);
    let tree = costliest_tree(&calls, gains.len());
    for call in &mut calls {
        let gain = call.round();
        gains[call.caller] += gain;
        gains[call.callee] -= gain;
    }
    for index in tree.into_iter().rev() {
        let call = &mut calls[index];
        let cycles = (gains[call.callee] + i64::from(HALF)).div_euclid(WHOLE as i64);
        let before = std::mem::replace(call.cost, call.cost.saturating_add_signed(cycles));
        gains[call.caller] += call.cost.wrapping_sub(before) as i64 * WHOLE as i64;
    }
}

/// One call into each entry, after the one into its caller. `calls` are sorted by caller.
fn costliest_tree(calls: &[Call<'_>], entries: usize) -> Vec<usize> {
    let (mut tree, mut is_reached) = (Vec::new(), vec![false; entries]);
    let mut frontier = BinaryHeap::new();
    let from = |entry: usize| {
        let start = calls.partition_point(|call| call.caller < entry);
        let own = (start..).zip(&calls[start..]).take_while(move |(_, call)| call.caller == entry);
        own.map(|(index, call)| (*call.cost, index))
    };
    for root in 0..entries {
        if !std::mem::replace(&mut is_reached[root], true) {
            frontier.extend(from(root));
        }
        while let Some((_, index)) = frontier.pop() {
            let callee = calls[index].callee;
            if !std::mem::replace(&mut is_reached[callee], true) {
                tree.push(index);
                frontier.extend(from(callee).filter(|it| !is_reached[calls[it.1].callee]));
            }
        }
    }
    tree
}
