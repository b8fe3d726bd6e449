//! Runs the caches and predictors only now and then, and estimates what they would have said.
//!
//! A run is cut into *stretches*, each of one [`Phase`]. In a *skip*, generated code counts blocks
//! and calls as always, but only notes which lines it uses. Whatever is simulated is charged as
//! usual. When the counts are taken, each skipped execution is charged too, at the rate that its block
//! had in the *windows*, and that cost is carried up the call graph. So estimates are rows like any
//! others, and self and inclusive costs agree.
//!
//! Until the first stretch ends nothing here touches the counts, so a short run is exact. After that
//! the meter's ledger has only the present stretch's, and the earlier ones are held here.

mod coldness;
mod figures;
mod last_uses;
mod margins;
mod outcomes;
mod rates;
mod schedule;
mod sparse;

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use emul_cachesim::{Event, Instructions, PER_CYCLE};
use emul_callgraph::{ContextId, SkippedWork};
use rustc_hash::FxHashMap;

use self::coldness::Coldness;
use self::figures::{ESTIMATED, Figures};
use self::last_uses::LastUses;
use self::outcomes::{Outcome, StandIns, figures};
use self::rates::Rates;
use self::schedule::{Phase, Schedule};
use super::{Branch, Ledger, Meter};
use crate::{BlockId, Estimates, Executions, Note, ThreadId};

/// No window quite has the state that a whole simulation would. What is simulated or estimated after
/// a skip may be off by this share for that reason, and what a warm-up costs by the second.
const STALENESS: f64 = 0.01;
const STALENESS_IN_WARM_UP: f64 = 0.1;
/// With 95% confidence, what no window has seen was not due more often than this.
const UNSEEN: f64 = 3.0;
/// The share that a window gets in the mean by which threads' clocks run during skips.
const PACE_OF_LATEST: f64 = 0.25;

pub(super) struct Sampling {
    schedule: Schedule,
    coldness: Coldness,
    stand_ins: StandIns,
    /// `None` until the first skip.
    last_uses: Option<LastUses>,
    /// Whether a stretch has ended.
    has_begun: bool,
    /// When the stretch began.
    since: Instructions,
    /// The hundredths of a cycle that the models have lately added to an instruction.
    pace: Option<f64>,
    part: Part,
    /// By thread, where those are counted apart. They wait for their counts to be taken.
    doubts: BTreeMap<Option<u32>, Doubt>,
}

/// What the stretches since the last dump have left.
#[derive(Default)]
struct Part {
    /// All but the executions in skips.
    held: Ledger,
    skipped: FxHashMap<(ContextId, BlockId), u64>,
    skipped_work: SkippedWork,
    rates: Rates,
}

#[derive(Default)]
struct Doubt {
    skipped: u64,
    margins: Figures,
}

impl Sampling {
    pub(super) fn new(period: NonZeroU64) -> Self {
        Self {
            schedule: Schedule::new(period),
            coldness: Coldness::default(),
            stand_ins: StandIns::default(),
            last_uses: None,
            has_begun: false,
            since: Instructions(0),
            pace: None,
            part: Part::default(),
            doubts: BTreeMap::new(),
        }
    }

    /// Gives the time that the models would have added, as far as can be told yet.
    #[inline]
    pub(super) fn advance(&mut self, instructions: Instructions, are_collected: bool) -> u64 {
        self.schedule.advance(instructions.0, are_collected);
        let pace = self.pace.filter(|_| !self.schedule.phase().is_simulated());
        pace.map_or(0, |pace| (pace * instructions.0 as f64).round() as u64)
    }

    /// `None` unless this is a skip.
    #[inline]
    fn skip(&mut self) -> Option<&mut LastUses> {
        self.last_uses.as_mut().filter(|_| !self.schedule.phase().is_simulated())
    }
}

/// What engines and the session ask.
impl Meter {
    pub(crate) fn is_skipping(&self) -> bool {
        self.sampling.as_ref().is_some_and(|it| !it.schedule.phase().is_simulated())
    }

    /// The time by which an engine is to stop. If that is now, [`Self::next_stretch`] is due.
    #[inline]
    pub(crate) fn stretch_ends(&self) -> Option<Instructions> {
        let sampling = self.sampling.as_ref().filter(|_| self.is_instrumenting)?;
        let left = sampling.schedule.left(self.calls.is_collecting(self.thread()));
        let left = if self.is_skipping() { LastUses::longest_run(left) } else { left };
        Some(Instructions(self.clock.instructions().0.saturating_add(left)))
    }

    /// The engine must have flushed its counts.
    pub(crate) fn next_stretch(&mut self) {
        let Some(mut sampling) = self.sampling.take() else { return };
        self.close_stretch(&mut sampling);
        self.catch_up(&mut sampling);
        sampling.schedule.next();
        sampling.has_begun = true;
        if !sampling.schedule.phase().is_simulated() && sampling.last_uses.is_none() {
            match LastUses::new(self.plan.caches.expect("sampling needs caches").ll) {
                Ok(table) => sampling.last_uses = Some(table),
                Err(error) => {
                    self.ledger.exchange_costs(&mut sampling.part.held);
                    let why = format!(
                        "--sample had no room for its table, so all was simulated: {error}"
                    );
                    return self.note(Note::Approximation(why.into()));
                }
            }
        }
        sampling.skip().into_iter().for_each(|it| it.start(self.clock.instructions()));
        self.open_stretch(&mut sampling);
        self.sampling = Some(sampling);
    }

    /// In a skip, the table of last uses and what to add to the addresses in it. Both hold for one
    /// run of the engine.
    pub(crate) fn last_uses(&mut self) -> Option<(*mut u8, u64)> {
        let now = self.clock.instructions();
        if self.sampling.as_mut()?.skip()?.is_due(now) {
            self.apply_last_uses();
        }
        self.sampling.as_mut()?.skip().map(|it| (it.base(), it.epoch(now)))
    }

    /// Has the caches take in what a skip has used so far.
    pub(super) fn apply_last_uses(&mut self) {
        self.with_sampling(Self::catch_up);
    }

    /// Says whether an access is in a skip, and so needs no more than this.
    #[inline]
    pub(super) fn skips_access(&mut self, address: u64, time: Instructions) -> bool {
        let last_uses = self.sampling.as_mut().and_then(|it| it.skip());
        last_uses.map(|it| it.note(address, time)).is_some()
    }

    pub(crate) fn note_branch(&mut self, block: BlockId, branch: Option<Branch>) {
        if let Some((sampling, branch)) = self.sampling.as_mut().zip(branch) {
            let both = [Some(branch.misprediction), branch.stall.map(|it| it.1)];
            sampling.stand_ins.0.insert(block, both);
        }
    }
}

/// Taking the counts.
impl Meter {
    /// Puts all of the part's costs in the ledger and the call graph, the estimated ones too.
    pub(super) fn complete_part(&mut self) {
        self.with_sampling(|meter, sampling| {
            if !sampling.has_begun {
                return;
            }
            meter.close_stretch(sampling);
            let mut part = std::mem::take(&mut sampling.part);
            meter.ledger.exchange_costs(&mut part.held);
            meter.charge_skips(sampling, part);
        });
    }

    /// Follows the taking of a thread's counts, or of all. Gives how far they are estimates.
    pub(super) fn start_part(&mut self, thread: Option<ThreadId>) -> Vec<Estimates> {
        let Some(sampling) = self.sampling.as_mut() else { return Vec::new() };
        // Those of other threads are no part of the next stretch.
        if sampling.has_begun {
            self.ledger.exchange_costs(&mut sampling.part.held);
        }
        sampling.schedule.start_part();
        let is_taken = |own: Option<u32>| thread.zip(own).is_none_or(|(it, own)| it.0 == own);
        let doubts = Vec::from_iter(sampling.doubts.extract_if(.., |&own, _| is_taken(own)));
        self.with_sampling(Self::open_stretch);
        doubts.iter().map(|(_, doubt)| self.estimates(doubt)).collect()
    }

    /// Follows the discarding of all counts.
    pub(super) fn restart_sampling(&mut self) {
        self.with_sampling(|meter, sampling| {
            (sampling.part, sampling.doubts) = Default::default();
            sampling.schedule.start_run();
            meter.open_stretch(sampling);
        });
    }

    fn with_sampling(&mut self, body: impl FnOnce(&mut Self, &mut Sampling)) {
        if let Some(mut sampling) = self.sampling.take() {
            body(self, &mut sampling);
            self.sampling = Some(sampling);
        }
    }

    fn open_stretch(&mut self, sampling: &mut Sampling) {
        sampling.since = self.clock.instructions();
        if sampling.skip().is_some() {
            self.calls.begin_skip(&mut sampling.part.skipped_work);
        }
    }

    fn close_stretch(&mut self, sampling: &mut Sampling) {
        let executions = self.take_executions(None);
        let mut extras = self.ledger.take_extras(|_| true);
        extras.retain(|it| self.calls.mode(it.context).collecting);
        if sampling.schedule.phase().is_simulated() {
            self.learn(sampling, &executions, &extras);
            let held = &mut sampling.part.held;
            executions
                .iter()
                .for_each(|it| held.add_executions(it.context, it.block, it.count as i64));
        } else {
            self.calls.end_skip(&mut sampling.part.skipped_work);
            self.hold_skip(sampling, &executions);
        }
        extras
            .iter()
            .for_each(|it| sampling.part.held.add(it.context, it.instruction, it.event, it.amount));
    }

    fn learn(&self, sampling: &mut Sampling, executions: &[Executions], extras: &[crate::Extra]) {
        let Sampling { schedule, coldness, stand_ins, last_uses, pace, part, doubts, .. } =
            sampling;
        let (phase, weight) = (schedule.phase(), schedule.weight());
        if phase == Phase::Whole && last_uses.is_none() {
            return;
        }
        let staleness = if phase == Phase::WarmUp { STALENESS_IN_WARM_UP } else { STALENESS };
        let (mut instructions, mut executing, mut total) = (0.0, 0.0, Figures::default());
        stand_ins.join((executions, extras), &self.blocks, |row, outcomes| {
            let costs = figures(outcomes, &self.blocks);
            let fixed = |event| (row.count * self.blocks.fixed_cost(row.block, event)) as f64;
            instructions += fixed(Event::Ir);
            executing += fixed(Event::CyExec);
            total += costs;
            if phase == Phase::Window {
                part.rates.add(row, outcomes, weight);
                part.rates.groups.add(row.block, (row.count, weight), costs);
            }
            if last_uses.is_some() {
                let doubt = doubts.entry(self.calls.mode(row.context).thread).or_default();
                doubt.margins += costs * staleness;
                if phase == Phase::Window {
                    doubt
                        .margins
                        .add(Event::CyBranch, coldness.excess() * fixed(Event::Ir) * weight);
                }
            }
        });
        let each = total * instructions.recip();
        match phase {
            _ if instructions == 0.0 => {}
            Phase::WarmUp => coldness.end_warm_up(each[Event::CyBranch]),
            Phase::Window => {
                let added = each.0[Figures::CYCLES];
                part.rates.groups.end_window(weight);
                schedule.window_has_seen(each[Event::I1mr] + each[Event::D1mr] + each[Event::D1mw]);
                if coldness.end_window(each[Event::CyBranch], added + executing / instructions) {
                    schedule.warm_up_for_longer();
                }
                *pace = Some(pace.map_or(added, |pace| pace + PACE_OF_LATEST * (added - pace)));
            }
            _ => {}
        }
    }

    /// Generated code notes no fetches, so a block is taken to have run at even intervals.
    fn hold_skip(&self, sampling: &mut Sampling, executions: &[Executions]) {
        let (now, length) = (self.clock.instructions(), self.clock.instructions() - sampling.since);
        let last_uses = sampling.last_uses.as_mut().expect("a skip has its table");
        for row in executions {
            *sampling.part.skipped.entry((row.context, row.block)).or_default() += row.count;
            let (all, last) = (
                self.blocks.instructions_of(row.block),
                now - Instructions(length.0 / (row.count + 1)),
            );
            let (start, end) = (all[0].address.0, all[all.len() - 1].address.0);
            (start..end).step_by(32).chain([end]).for_each(|address| last_uses.note(address, last));
        }
    }

    fn catch_up(&mut self, sampling: &mut Sampling) {
        if let Some(last_uses) = sampling.skip() {
            let lines = last_uses.take(|address| self.machine.note_used(address));
            self.machine.catch_up(&lines);
            last_uses.start(self.clock.instructions());
        }
    }

    fn charge_skips(&mut self, sampling: &mut Sampling, part: Part) {
        let rows = part.skipped.into_iter();
        let mut skipped = Vec::from_iter(rows.map(|((context, block), count)| Executions {
            context,
            block,
            count,
        }));
        if skipped.is_empty() {
            return;
        }
        skipped.sort_unstable_by_key(|it| (it.context, it.block));
        let (Self { blocks, calls, ledger, .. }, doubts) = (&mut *self, &mut sampling.doubts);
        for row in &skipped {
            ledger.add_executions(row.context, row.block, row.count as i64);
            let instructions = row.count * blocks.fixed_cost(row.block, Event::Ir);
            doubts.entry(calls.mode(row.context).thread).or_default().skipped += instructions;
        }
        let mut own = BTreeMap::<Event, FxHashMap<ContextId, u64>>::new();
        let (mut by_thread, mut total) = (BTreeMap::<_, Figures>::new(), Figures::default());
        let by_chance = part.rates.estimate(
            &skipped,
            (&sampling.stand_ins, blocks),
            |context, outcome, times| {
                match outcome {
                    Outcome::Charge(instruction, event) => {
                        ledger.add(context, instruction, event, times)
                    }
                    Outcome::StandIn(block, _) => {
                        ledger.add_executions(context, block, times as i64)
                    }
                }
                let (event, each) = outcome.cost(blocks);
                *own.entry(event).or_default().entry(context).or_default() += times * each;
                by_thread
                    .entry(calls.mode(context).thread)
                    .or_default()
                    .add(event, (times * each) as f64);
                total.add(event, (times * each) as f64);
            },
        );
        for (thread, doubt) in doubts.iter_mut().filter(|it| it.1.skipped > 0) {
            // Each thread has its share of the variance.
            let estimated = by_thread.get(thread).copied().unwrap_or_default();
            let shares = estimated.zip(total, |own, all| if all > 0.0 { own / all } else { 0.0 });
            doubt.margins += by_chance.zip(shares, |margin, share| margin * share.sqrt());
            doubt.margins += estimated * STALENESS;
            doubt.margins += Figures([UNSEEN * part.rates.groups.heaviest; _]);
        }
        for (event, own) in own {
            let column = self.columns.of(event).expect("a window has counted it");
            // Most of `CyExec` was counted in the skips too, and says nothing of stalls.
            self.calls.add_estimates(&part.skipped_work, (column, event != Event::CyExec), own);
        }
    }

    fn estimates(&self, &Doubt { skipped, margins }: &Doubt) -> Estimates {
        let in_cycles = |hundredths: f64| (hundredths / f64::from(PER_CYCLE)).ceil() as u64;
        let cycles =
            self.plan.cycles.as_ref().map(|_| ("Cy", in_cycles(margins.0[Figures::CYCLES])));
        let events = ESTIMATED.into_iter().filter(|&it| self.columns.of(it).is_some()).map(|it| {
            (
                it.name(),
                if it.is_cycles() { in_cycles(margins[it]) } else { margins[it].ceil() as u64 },
            )
        });
        Estimates { skipped, margins: cycles.into_iter().chain(events).collect() }
    }
}
