//! Turns the rows of the books into the entries of the account.
//!
//! Two kinds of time have no category until the run is over. A region's time at barriers is divided
//! as its phases say. Spare cores are serial code, too few threads or imbalance, by what the active
//! threads were running and by the size of their team.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_callgraph::{ContextId, FunctionId};
use emul_emulator::Place;
use emul_profile::measurements::{AccountEntry, Category, CodeSite};

use super::books::{Heading, Key, Row};
use super::phases::Tally;
use super::regions::Region;
use super::thread::Thread;
use crate::analysis::sites::Namer;

/// A thread with less than one part in this many of the busiest one's work is not of the team.
const BYSTANDER: u64 = 100;
/// Code that a thread runs alone is not serial if it ran beside others for this share of that time,
/// or for the smaller share while they ran the same function.
const MUCH_COMPANY: f64 = 0.25;
const SOME_COMPANY: f64 = 0.02;
/// Of one category. The cycles of the others stay in it, without a place.
const MOST_PLACES: usize = 256;

pub(super) struct Settlement<'a> {
    cores: u32,
    regions: &'a [Region],
    /// By number, those outside OpenMP that shared the work.
    team: Vec<(u32, &'a Thread)>,
    /// Each with its cycles and phases.
    entries: BTreeMap<Key, (f64, u64)>,
    /// The elapsed time of serial code outside regions.
    pub serial: Vec<(Place, u64)>,
}

impl<'a> Settlement<'a> {
    pub(super) fn new(
        cores: u32,
        rows: &[Row],
        threads: &'a [Thread],
        regions: &'a [Region],
        namer: &Namer,
    ) -> Self {
        let outside = (1..).zip(threads).filter(|(_, thread)| !thread.is_pooled);
        let most = outside.clone().map(|(_, thread)| work(thread)).max().unwrap_or(0);
        let team = outside.filter(|(_, thread)| work(thread) > most / BYSTANDER).collect();
        let (entries, serial) = Default::default();
        let mut settlement = Self { cores, regions, team, entries, serial };
        settlement.enter_rows(rows, namer);
        settlement
    }

    pub(super) fn team(&self) -> Vec<(u32, u64)> {
        self.team.iter().map(|&(number, thread)| (number, work(thread))).collect()
    }

    fn add(&mut self, category: Category, key: Key, cycles: f64, phases: u64) {
        if cycles > 0.0 {
            let key = Key { heading: Heading::Of(category), thread: 0, ..key };
            let entry = self.entries.entry(key).or_default();
            *entry = (entry.0 + cycles, entry.1 + phases);
        }
    }

    /// The most threads of the team that were alive at once.
    fn width(&self) -> u32 {
        let ends = self.team.iter().flat_map(|(_, it)| [(it.batch_start, 1), (it.clock, -1)]);
        let mut ends: Vec<(u64, i32)> = ends.collect();
        ends.sort_unstable();
        let alive = ends.iter().scan(0, |alive, end| {
            *alive += end.1;
            Some(*alive)
        });
        alive.max().unwrap_or(0).unsigned_abs().min(self.cores)
    }

    fn enter_rows(&mut self, rows: &[Row], namer: &Namer) {
        let (company, width) = (Company::new(rows, namer), self.width());
        let unmanned = if width > 1 { f64::from(self.cores - width) } else { 0.0 };
        let mut meetings = vec![0.0; self.regions.len()];
        let mut spare_in_regions = vec![[0.0; 2]; self.regions.len()];
        let mut uneven = Vec::new();
        for &Row { key, running, idle } in rows {
            let own = running as f64 + idle.own;
            match (key.heading, key.region) {
                (Heading::Of(category), _) => self.add(category, key, own, 0),
                (Heading::Meeting, Some(region)) => meetings[region as usize] += own,
                (Heading::Meeting, None) => self.add(Category::Barriers, key, own, 0),
            }
            let (mut spare, mut elapsed) = (idle.spare, idle.elapsed);
            let category = match (key.heading, key.region) {
                (_, Some(region)) => {
                    spare_in_regions[region as usize][usize::from(key.is_start_up)] += spare;
                    continue;
                }
                (Heading::Of(category), None) => category,
                (Heading::Meeting, None) => Category::Barriers,
            };
            if category == Category::Work && company.is_serial(key) {
                let others = idle.alone * f64::from(self.cores - 1);
                self.add(Category::Serial, key, others, 0);
                self.serial.extend(key.place.map(|place| (place, idle.alone as u64)));
                (spare, elapsed) = ((spare - others).max(0.0), (elapsed - idle.alone).max(0.0));
            }
            let few = spare.min(unmanned * elapsed);
            self.add(Category::FewThreads, key, few, 0);
            match category {
                Category::Work if width > 1 => uneven.push((key, spare - few)),
                // No other thread had work to speak of.
                Category::Work => self.add(Category::Serial, key, spare - few, 0),
                _ => self.add(category, key, spare - few, 0),
            }
        }
        self.enter_imbalance(&uneven);
        for (index, (meeting, spare)) in meetings.into_iter().zip(spare_in_regions).enumerate() {
            self.enter_region(index, meeting, spare);
        }
    }

    /// `spare` is without and with start-up.
    fn enter_region(&mut self, index: usize, meeting: f64, mut spare: [f64; 2]) {
        let region = &self.regions[index];
        let key = Key { region: Some(index as u32), ..Key::of(Category::Forking) };
        for (category, unmanned) in
            [Category::Serial, Category::FewThreads].into_iter().zip(region.unmanned)
        {
            let all = spare[0] + spare[1];
            let share = (unmanned as f64 / all.max(1.0)).min(1.0);
            self.add(category, key, all * share, 0);
            spare = spare.map(|cycles| cycles * (1.0 - share));
        }
        // The other spare cores were those of workers that had yet to join.
        self.add(Category::Forking, key, spare[0], 0);
        self.add(Category::Forking, Key { is_start_up: true, ..key }, spare[1], 0);

        let total: u64 = region.losses.values().map(|sums| sums.0).sum();
        if total == 0 {
            return self.add(Category::Forking, key, meeting, 0);
        }
        // If the others take their turn at working alone, the master's is no serial code either.
        let is_in_turn = region.alone[0] > region.alone[1] / 2;
        for (loss, &(cycles, phases)) in BTreeMap::from_iter(&region.losses) {
            let (category, place) = match loss.alone {
                Some((place, is_single)) if is_single || !is_in_turn => {
                    (Category::Serial, Some(place))
                }
                _ => (loss.category, loss.barrier),
            };
            // Where a thread was delayed by something else, the barrier is not the place of that.
            let is_there = [Category::Serial, Category::Imbalance, Category::Barriers];
            let place = place.filter(|_| is_there.contains(&category));
            let key = Key { place, is_start_up: loss.is_start_up, ..key };
            self.add(category, key, meeting * cycles as f64 / total as f64, phases);
        }
    }

    /// Outside OpenMP there are no phases. What the thread that kept others waiting most spent more
    /// time on than they did, other than work, explains that much of the waiting.
    fn enter_imbalance(&mut self, uneven: &[(Key, f64)]) {
        let mut by_thread = BTreeMap::<u32, f64>::new();
        uneven.iter().for_each(|(key, idle)| *by_thread.entry(key.thread).or_default() += idle);
        let total: f64 = by_thread.values().sum();
        let blame = |number: u32| by_thread.get(&number).copied().unwrap_or(0.0) as u64;
        let slowest = self.team.iter().max_by_key(|(number, _)| blame(*number));
        let excess: Tally = std::array::from_fn(|category| {
            let of = |(_, thread): &(u32, &Thread)| thread.tally[category];
            let slowest = slowest.filter(|_| category != Category::Work as usize).map_or(0, of);
            self.team.iter().map(|member| slowest.saturating_sub(of(member))).sum()
        });
        let explained = excess.iter().sum::<u64>() as f64;
        for (category, cycles) in Category::ALL.into_iter().zip(excess) {
            let key = Key { is_start_up: category == Category::Forking, ..Key::of(category) };
            self.add(category, key, cycles as f64 * (total / explained.max(1.0)).min(1.0), 0);
        }
        let left = 1.0 - (explained / total.max(1.0)).min(1.0);
        uneven.iter().for_each(|&(key, idle)| self.add(Category::Imbalance, key, idle * left, 0));
    }

    /// In whole cycles, which add up to `capacity`.
    pub(super) fn entries(&self, capacity: u64, namer: &mut Namer) -> Vec<AccountEntry> {
        let mut ranked = Vec::from_iter(self.entries.iter().map(|(&key, &sums)| (key, sums)));
        ranked.sort_by_key(|(key, sums)| (key.heading, Reverse(sums.0 as u64)));
        for entries in ranked.chunk_by_mut(|a, b| a.0.heading == b.0.heading) {
            entries.iter_mut().skip(MOST_PLACES).for_each(|(key, _)| key.place = None);
        }
        namer.prepare(ranked.iter().filter_map(|(key, _)| key.place));

        // A thread that is reported very late, or runs on as a `--region` closes, is counted twice.
        let is_work = |key: &Key| key.heading == Heading::Of(Category::Work);
        let sum = |wanted: bool| -> f64 {
            ranked.iter().filter(|it| is_work(&it.0) == wanted).map(|it| it.1.0).sum()
        };
        let (work, lost) = (sum(true).min(capacity as f64), sum(false));
        let rates = [(capacity as f64 - work) / lost.max(1.0), work / sum(true).max(1.0)];

        let mut joined = BTreeMap::<_, (u64, u64)>::new();
        let (mut exact, mut whole) = (0.0, 0);
        for (index, &(key, (cycles, phases))) in ranked.iter().enumerate() {
            exact += cycles * rates[usize::from(is_work(&key))];
            let next = if index + 1 == ranked.len() { capacity } else { exact as u64 };
            let next = next.clamp(whole, capacity);
            let Heading::Of(category) = key.heading else { continue };
            let named = key.place.map(|place| namer.name(place));
            // A runtime sets itself up in whichever of its functions is called first.
            let is_set_up =
                key.region.is_none() && named.as_ref().is_some_and(|it| it.is_in_openmp);
            let site = named.map_or_else(CodeSite::default, |named| named.site.clone());
            let key = (category, key.region, key.is_start_up || is_set_up, site);
            let sums = joined.entry(key).or_default();
            *sums = (sums.0 + next - whole, sums.1 + phases);
            whole = next;
        }
        let entries = joined.into_iter().filter(|(_, sums)| sums.0 > 0);
        let entry = |((category, region, is_start_up, site), (cycles, phases))| AccountEntry {
            category,
            region,
            site,
            is_start_up,
            cycles,
            phases,
        };
        entries.map(entry).collect()
    }
}

fn work(thread: &Thread) -> u64 {
    thread.tally[Category::Work as usize]
}

/// The contexts in which a thread worked alone only because it was the last to finish.
struct Company(std::collections::BTreeSet<(u32, ContextId)>);

impl Company {
    fn new(rows: &[Row], namer: &Namer) -> Self {
        let mut times = BTreeMap::<(u32, ContextId), [f64; 2]>::new();
        for Row { key, idle, .. } in rows.iter().filter(|row| row.key.thread != 0) {
            if let Some(place) = key.place {
                let [alone, beside] = times.entry((key.thread, place.context)).or_default();
                (*alone, *beside) = (*alone + idle.alone, *beside + idle.active - idle.alone);
            }
        }
        let mut in_function = BTreeMap::<Option<FunctionId>, f64>::new();
        let mut of_thread = BTreeMap::<(u32, Option<FunctionId>), f64>::new();
        for (&(thread, context), [_, beside]) in &times {
            *in_function.entry(namer.function(context)).or_default() += beside;
            *of_thread.entry((thread, namer.function(context))).or_default() += beside;
        }
        times.retain(|&(thread, context), &mut [alone, beside]| {
            let function = namer.function(context);
            let others = in_function[&function] - of_thread[&(thread, function)];
            // A created thread may have been kept from running beside them, as by a lock.
            let beside = if thread == 1 { beside } else { beside.max(others) };
            beside >= alone * MUCH_COMPANY || beside.min(others) >= alone * SOME_COMPANY
        });
        Self(times.into_keys().collect())
    }

    fn is_serial(&self, key: Key) -> bool {
        key.place.is_none_or(|place| !self.0.contains(&(key.thread, place.context)))
    }
}
