//! `--heap`: counts allocations, their bytes and their lifetimes, and who holds the heap at its peak.
//!
//! These become events of the part, charged to the instruction that called the allocator and to every
//! call on its stack. So whatever shows costs can show them, and no reader knows of blocks.

mod allocations;
mod functions;
mod ledger;

use std::collections::BTreeMap;

use emul_cachesim::Event;
use emul_callgraph::ContextId;
use emul_emulator::{CallCounts, ContextOrigin, Counts, Extra, InstructionId, Place, ToolEvent};
use emul_profile::NoteKind;

use super::{Analysis, Run, Taken};
use crate::Settings;
use crate::code::Code;
pub(super) use allocations::{Allocations, Change};
pub(super) use functions::{Allocator, allocates_for_its_caller};
use ledger::{Ledger, Totals};

const EVENTS: [Event; 6] = {
    use Event::*;
    [Allocations, AllocatedBytes, PeakHeap, UnfreedBytes, Temporaries, Lifetimes]
};
/// In the order of [`EVENTS`].
type Amounts = [u64; EVENTS.len()];

/// No block is larger than the address space, so a larger size is an argument that was misread.
const LARGEST_BLOCK: u64 = 1 << 48;
/// The most that a part has of one event. Readers refuse a sum of parts that overflows.
const LARGEST_TOTAL: u64 = 1 << 60;

#[derive(Default)]
pub(super) struct Heap {
    ledger: Ledger,
    has_looked_for_allocator: bool,
}

impl Analysis for Heap {
    fn on(&mut self, _: ToolEvent<'_>, run: &mut Run<'_>) {
        let Some(Allocations { changes, .. }) = run.earlier.get() else { return };
        let is_counted = !changes.is_empty() && run.guest.is_collecting(run.guest.thread());
        for &change in &*changes {
            match change {
                Change::Freed { start, time } => self.ledger.free(start, time),
                _ if !is_counted => {}
                // DHAT, too, counts an empty block as a byte.
                Change::Allocated { start, size, place, time } => {
                    self.ledger.allocate(start, size.clamp(1, LARGEST_BLOCK), place, time)
                }
                Change::Announced(place) => self.ledger.count_unseen(place, 1),
                Change::Confirmed(place) => self.ledger.count_unseen(place, -1),
            }
        }
    }

    fn reset(&mut self) {
        self.ledger = Ledger::default();
    }

    fn add_events(&mut self, taken: &mut Taken<'_>) {
        let Taken { counts, code, thread, time, notes } = taken;
        let owner = |place: Place| counts.contexts[place.context.0 as usize].thread;
        let sites = self.ledger.take(|place| thread.is_none() || owner(place) == *thread, *time);
        if sites.iter().any(|(_, totals)| totals.unseen > 0) {
            notes.add(
                NoteKind::Heap,
                "the compiler inlined Rust's global allocator, so some allocations are counted \
                 without their bytes; declare it in a library crate of its own, and build without LTO",
            );
        }
        if !std::mem::replace(&mut self.has_looked_for_allocator, true) {
            why_unfollowed(code).into_iter().for_each(|note| notes.add(NoteKind::Heap, note));
        }
        let own = charge_callers(&sites, counts, code);
        if !charge_stacks(own, counts) {
            notes.add(
                NoteKind::Stacks,
                "it allocates on too many stacks to keep, so the later ones have only their \
                 innermost frames, and their outer callers lack those allocations",
            );
        }
    }
}

impl Heap {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        settings.measurements.heap.then(Self::default)
    }
}

fn why_unfollowed(code: &Code) -> Option<&'static str> {
    let has = |end| code.binaries.objects().any(|object| functions::has_symbol(object, end));
    if has("runtime.mallocgc") {
        return Some("Go's own heap is not followed, so its allocations are not counted");
    }
    let is_unknown = !has("malloc") && !has("__rust_alloc");
    is_unknown.then_some("no allocator was found; a static program needs its symbols for that")
}

/// Adds the sites as own costs, and gives those by context.
fn charge_callers(
    sites: &[(Place, Totals)],
    counts: &mut Counts,
    code: &mut Code,
) -> BTreeMap<ContextId, Amounts> {
    let (mut own, mut room) = (BTreeMap::new(), [LARGEST_TOTAL; EVENTS.len()]);
    for &(place, totals) in sites {
        let Some((context, instruction)) = calling_site(place, counts, code) else { continue };
        let Totals { blocks, unseen, bytes, in_use, at_peak, temporaries, lifetimes } = totals;
        let mut amounts = [blocks + unseen, bytes, at_peak, in_use, temporaries, lifetimes];
        for ((amount, room), event) in amounts.iter_mut().zip(&mut room).zip(EVENTS) {
            *amount = (*amount).min(*room);
            *room -= *amount;
            let extra = Extra { context, instruction, event, amount: *amount };
            counts.extras.extend((*amount != 0).then_some(extra));
        }
        add(&mut own, context, amounts);
    }
    own
}

/// The call of the allocator, or of the stubs and shims before it. Failing that, its own start.
fn calling_site(
    place: Place,
    counts: &Counts,
    code: &mut Code,
) -> Option<(ContextId, InstructionId)> {
    let (mut context, mut call) = (place.context, None);
    while let ContextOrigin::Call { caller, site: Some(site) } =
        counts.contexts[context.0 as usize].origin
    {
        (context, call) = (caller, Some(site));
        let function = counts.contexts[caller.0 as usize].function;
        if !function
            .is_some_and(|it| code.functions[it].is_stub() || functions::is_shim(code.name(it)))
        {
            break;
        }
    }
    let start = || counts.instructions.iter().rposition(|it| it.address == place.address);
    Some((context, call.or_else(|| Some(InstructionId(start()? as u32)))?))
}

/// Adds the events' columns, and the inclusive costs of the calls that lead to each context. Says
/// whether all stacks were whole.
fn charge_stacks(mut inclusive: BTreeMap<ContextId, Amounts>, counts: &mut Counts) -> bool {
    let (others, mut are_whole) = (counts.events.len(), true);
    counts.events.extend(EVENTS);
    counts.calls.iter_mut().for_each(|call| call.inclusive.resize(others + EVENTS.len(), 0));
    // A context comes after its caller.
    while let Some((callee, amounts)) = inclusive.pop_last() {
        match counts.contexts[callee.0 as usize].origin {
            ContextOrigin::Call { caller, site } => {
                // A thread that works for another is in none of that one's calls.
                let is_call =
                    site.is_some() || counts.contexts[caller.0 as usize].function.is_none();
                if is_call {
                    add(&mut inclusive, caller, amounts);
                    let inclusive = std::iter::repeat_n(0, others).chain(amounts).collect();
                    counts.calls.push(CallCounts { caller, site, callee, calls: 0, inclusive });
                }
            }
            ContextOrigin::Shared => are_whole = false,
            ContextOrigin::Root => {}
        }
    }
    are_whole
}

fn add(sums: &mut BTreeMap<ContextId, Amounts>, context: ContextId, amounts: Amounts) {
    let sum = sums.entry(context).or_default();
    sum.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
}
