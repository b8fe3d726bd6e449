//! What a code cache's translations are instrumented for.

use emul_cachesim::{AccessKind, Event, TableLayout};

use super::arena::Host;
use crate::execution::EngineSetup;
use crate::meter::Meter;
use crate::{Optimisation, Plan};

/// The arrivals after which code is translated again: about where that begins to pay.
const HOT: u32 = 8000;

#[derive(Clone, Copy, Debug)]
pub(super) enum CacheMode {
    None,
    Inline(TableLayout),
    /// Every access is logged.
    Logged,
    /// Accesses only note when they used their lines, which have this many bits.
    Skipped(u32),
}

#[derive(Clone, Debug)]
pub(super) struct Mode {
    pub counts: bool,
    pub calls: bool,
    /// Stop at the edges of the inlined copies that the tool watches.
    pub inlined_copies: bool,
    pub caches: CacheMode,
    /// Accesses are cut to this many bytes.
    pub longest_access: u32,
    pub modify_counts_as: AccessKind,
    pub branches: bool,
    pub cycles: bool,
    pub jumps: bool,
    pub cores: bool,
    pub follows_allocator: bool,
    pub times_calls: bool,
    /// The running totals to keep besides the clock, each with its place in the header.
    pub totals: Vec<(usize, Event)>,
    pub virtual_machine_state: bool,
    /// The state components that the guest may save, if they are fewer than the host's.
    pub xsave_mask: Option<u32>,
    pub host: Host,
    disabled: Vec<Optimisation>,
}

impl Mode {
    pub(super) fn new(meter: &Meter, setup: &EngineSetup, host: Host) -> Self {
        let (plan, on): (&Plan, bool) = (meter.plan(), meter.is_instrumenting());
        let simulates = on && !meter.is_skipping();
        // Without contexts, totals are needed only for the scheduler's clock.
        let kept = |&(_, event): &(usize, Event)| {
            on && (plan.calls.is_some() || event.is_cycles())
                && (simulates || event != Event::CyBranch)
        };
        Self {
            counts: on,
            calls: meter.tracks_calls(),
            inlined_copies: on && plan.watches_inlined_copies(),
            caches: match plan.caches.filter(|_| on) {
                None => CacheMode::None,
                Some(caches) if !simulates => CacheMode::Skipped(caches.ll.line_bits()),
                Some(_) => {
                    meter.machine().inline_layout().map_or(CacheMode::Logged, CacheMode::Inline)
                }
            },
            longest_access: plan
                .caches
                .map_or(u32::MAX, |caches| caches.d1.line().min(caches.ll.line())),
            modify_counts_as: plan.modify_counts_as,
            branches: simulates && plan.branches,
            cycles: simulates && plan.cycles.is_some(),
            jumps: on && plan.jumps,
            cores: on && plan.cores,
            follows_allocator: on && plan.allocations,
            times_calls: on
                && plan.calls.is_some_and(|calls| calls.timing)
                && plan.uses(Optimisation::TimedCalls),
            totals: meter.fixed_events().iter().copied().enumerate().skip(1).filter(kept).collect(),
            virtual_machine_state: setup.virtual_machine_state,
            xsave_mask: (setup.xcr0 != host.xcr0).then_some(setup.xcr0 as u32),
            host,
            disabled: plan.disabled.clone(),
        }
    }

    pub(super) fn uses(&self, optimisation: Optimisation) -> bool {
        !self.disabled.contains(&optimisation)
    }

    /// The arrivals that make an entry the root of a tree. With zero, every fragment is a tree.
    pub(super) fn threshold(&self) -> Option<u32> {
        self.uses(Optimisation::Trees).then(|| match () {
            () if !self.uses(Optimisation::FirstTier) => 0,
            () if !self.uses(Optimisation::WarmUp) => 2,
            () => HOT,
        })
    }

    pub(super) fn simulates_caches(&self) -> bool {
        matches!(self.caches, CacheMode::Inline(_) | CacheMode::Logged)
    }

    pub(super) fn sees_accesses(&self) -> bool {
        !matches!(self.caches, CacheMode::None)
    }

    pub(super) fn probes_gathers(&self) -> bool {
        matches!(self.caches, CacheMode::Inline(_) | CacheMode::Skipped(_))
            && !self.cores
            && self.uses(Optimisation::InlineGathers)
    }

    pub(super) fn logs(&self) -> bool {
        self.sees_accesses()
            || self.predicts()
            || self.jumps
            || self.follows_allocator
            || self.times_calls
    }

    pub(super) fn predicts(&self) -> bool {
        self.branches || self.cycles
    }
}
