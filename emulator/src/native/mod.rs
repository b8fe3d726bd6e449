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
    /// Without and with instrumentation. Both are kept, so that switching it costs nothing.
    caches: [Option<CodeCache>; 2],
    planner: Planner,
    log: Log,
}

impl NativeEngine {
    pub(crate) fn new(setup: EngineSetup, meter: &Meter) -> Result<Self, String> {
        let host = Host::detect();
        let mut arena = Arena::map(setup.arena.clone())
            .map_err(|error| format!("cannot map the code cache: {error}"))?;
        arena.prefer_huge_pages(0..ARENA_SIZE);
        let mut gate = Asm::new(routines::EXIT_ROUTINE);
        let entry_routine = routines::emit_gate(&mut gate, host);
        arena.write(gate.origin(), gate.bytes());

        let start = arena.address(CodeAddr(0));
        let header = arena.header();
        header.arena = start;
        header.hash_multiplier = HASH_MULTIPLIER;
        header.way_offsets = [TableLayout::SLOT_SIZE as u32, 4]
            .map(|size| std::array::from_fn(|way| way as u32 * size));
        (header.host_fs, header.engine_rflags, header.engine_mxcsr) =
            (host.fs_base, DEFAULT_RFLAGS, DEFAULT_MXCSR);

        Ok(Self {
            arena,
            setup,
            host,
            entry_routine,
            caches: [None, None],
            planner: Planner::new(meter),
            log: Log::new(),
        })
    }
}

/// The first cache to be needed is usually the only one. Its tables and counters share the
/// header's huge page, so a short run touches three in all.
fn share(instrumented: bool, first: bool) -> Share {
    let lookup_tables = CodeAddr(if first { 64 << 10 } else { 510 * MIB });
    match instrumented {
        true => Share {
            lookup_tables,
            counters: heat::TABLE.end..32 * MIB,
            hot: 32 * MIB..272 * MIB,
            cold: 272 * MIB..400 * MIB,
        },
        false => Share {
            lookup_tables,
            counters: MIB..MIB,
            hot: 400 * MIB..480 * MIB,
            cold: 480 * MIB..510 * MIB,
        },
    }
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
        let (instrumented, first) =
            (context.meter.is_instrumenting(), self.caches.iter().all(Option::is_none));
        let cache = self.caches[usize::from(instrumented)].get_or_insert_with(|| {
            CodeCache::new(
                Mode::new(context.meter, &self.setup, self.host),
                share(instrumented, first),
                &mut self.arena,
            )
        });
        Run {
            arena: &mut self.arena,
            entry_routine: self.entry_routine,
            cache,
            planner: &mut self.planner,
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
        self.caches = [None, None];
        self.arena.release(2 * MIB..ARENA_SIZE);
    }

    fn flush_counts(&mut self, meter: &mut Meter) {
        for cache in self.caches.iter().flatten() {
            cache.flush_counts(&mut self.arena, meter);
        }
    }
}
