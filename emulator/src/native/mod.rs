//! The native engine: translates x86-64 to x86-64.
//!
//! Translation has two steps: the [`planner`] decides what a fragment is to do, and [`emit`] writes
//! its code through the macro-assembler, [`masm`]. The [`cache`] keeps and links the fragments.
//!
//! That is done twice for code that proves hot. The first tier is quick to make, and keeps the
//! [`heat`] of its code. The second translates whole [trees](planner::tree) of blocks, and does less.
//!
//! The engine enters generated code with a thread's registers, and gets control back at an *exit*.
//! Some exits only ask for a service (translate this, replay the log) and generated code goes on
//! where it was. At the others the guest's own registers are recovered, and the run is over.

mod accesses;
mod arena;
mod asm;
mod buffer;
mod bulk;
mod cache;
mod decode;
mod emit;
mod exits;
mod fault;
mod flags;
mod header;
mod heat;
#[cfg(test)]
mod listings;
mod map;
mod masm;
mod miss_routines;
mod mode;
mod planner;
mod routines;
mod run;

use std::ops::Range;

use emul_cachesim::TableLayout;
use emul_callgraph::layout::HASH_MULTIPLIER;

use self::arena::{Arena, Host};
use self::asm::{Asm, CodeAddr};
use self::cache::{CodeCache, Share};
pub(crate) use self::fault::intercept_fault;
use self::heat::Gauges;
use self::mode::Mode;
use self::planner::Planner;
use self::run::Run;
use crate::GuestAddr;
use crate::engine::{Budget, Engine, Outcome, RunContext};
use crate::execution::{ARENA_SIZE, EngineSetup};
use crate::meter::{Log, Meter};
use crate::registers::Registers;

const MIB: u32 = 1 << 20;
const DEFAULT_MXCSR: u32 = 0x1f80;
/// Interrupts enabled, and the bit that is always set.
const DEFAULT_RFLAGS: u64 = 0x202;

pub(crate) struct NativeEngine {
    arena: Arena,
    setup: EngineSetup,
    host: Host,
    entry_routine: CodeAddr,
    /// By [`Purpose`]. All are kept, so that switching costs nothing.
    caches: [Option<CodeCache>; 3],
    planner: Planner,
    gauges: Gauges,
    log: Log,
}

impl NativeEngine {
    pub(crate) fn new(setup: EngineSetup, meter: &Meter) -> Result<Self, String> {
        let host = Host::detect();
        let mut arena = Arena::map(setup.arena.clone())
            .map_err(|error| format!("cannot map the code cache: {error}"))?;
        // Each further engine is a thread's, and most threads run little code.
        if setup.arena.is_some() {
            arena.prefer_huge_pages(0..ARENA_SIZE);
        }
        let mut gate = Asm::new(routines::EXIT_ROUTINE);
        let entry_routine = routines::emit_gate(&mut gate, host);
        arena.write(gate.origin(), gate.bytes());

        let start = arena.address(CodeAddr(0));
        let header = arena.header();
        header.arena = start;
        header.hash_multiplier = HASH_MULTIPLIER;
        header.way_offsets = [TableLayout::SLOT_SIZE as u32, 4]
            .map(|size| std::array::from_fn(|way| way as u32 * size));
        (header.engine_rflags, header.engine_mxcsr) = (DEFAULT_RFLAGS, DEFAULT_MXCSR);

        Ok(Self {
            arena,
            setup,
            host,
            entry_routine,
            caches: [None, None, None],
            planner: Planner::new(meter),
            gauges: Gauges::default(),
            log: Log::new(),
        })
    }
}

/// What a code cache is for.
#[derive(Clone, Copy)]
enum Purpose {
    Uninstrumented,
    Instrumented,
    /// Instrumented, but without the caches and predictors.
    Skips,
}

/// The first cache to be needed is usually the only one. Its tables and the first gauges share
/// the header's huge page, so a short run with call graphs touches three in all.
fn share(purpose: Purpose, earlier_caches: usize, has_skips: bool) -> Share {
    let lookup_tables = CodeAddr([64 << 10, 510 * MIB, 511 * MIB][earlier_caches]);
    let (first_counter, mib) = (heat::TABLE.end, |it: Range<u32>| it.start * MIB..it.end * MIB);
    let (counters, hot, cold) = match purpose {
        Purpose::Uninstrumented => (mib(1..1), 400..480, 480..510),
        Purpose::Instrumented if has_skips => (first_counter..18 * MIB, 32..168, 272..360),
        Purpose::Instrumented => (first_counter..32 * MIB, 32..272, 272..400),
        Purpose::Skips => (mib(18..32), 168..272, 360..400),
    };
    Share { lookup_tables, counters, hot: mib(hot), cold: mib(cold) }
}

impl Engine for NativeEngine {
    fn observes_allocations(&self) -> bool {
        true
    }

    fn run(
        &mut self,
        registers: &mut Registers,
        budget: Budget,
        context: &mut RunContext<'_>,
    ) -> Outcome {
        let registers = registers.x86();
        let purpose = match context.meter.is_instrumenting() {
            false => Purpose::Uninstrumented,
            true if context.meter.is_skipping() => Purpose::Skips,
            true => Purpose::Instrumented,
        };
        let earlier_caches = self.caches.iter().flatten().count();
        let cache = self.caches[purpose as usize].get_or_insert_with(|| {
            CodeCache::new(
                Mode::new(context.meter, &self.setup, self.host),
                share(purpose, earlier_caches, context.meter.plan().sample_period.is_some()),
                &mut self.arena,
            )
        });
        Run {
            arena: &mut self.arena,
            entry_routine: self.entry_routine,
            cache,
            planner: &mut self.planner,
            gauges: &mut self.gauges,
            log: &mut self.log,
            registers,
            context,
        }
        .until(budget)
    }

    fn code_changed(&mut self, range: Range<GuestAddr>, meter: &mut Meter) {
        for cache in self.caches.iter_mut().flatten() {
            cache.discard_range(&mut self.arena, meter, range.clone());
        }
    }

    fn release(&mut self, meter: &mut Meter) {
        self.flush_counts(meter);
        self.caches = [None, None, None];
        (self.planner, self.gauges) = (Planner::new(meter), Gauges::default());
        self.arena.release(2 * MIB..ARENA_SIZE);
    }

    fn flush_counts(&mut self, meter: &mut Meter) {
        for cache in self.caches.iter().flatten() {
            cache.flush_counts(&mut self.arena, meter);
        }
    }
}
