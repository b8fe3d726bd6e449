//! Draws up the account at the end, and names all that was found.

use std::cmp::Reverse;

use emul_profile::measurements::{Account, Category, MemoryTraffic, ThreadProfile, ThreadTime};

use super::super::settlement::Settlement;
use super::Tracker;
use crate::analysis::largest;
use crate::analysis::sites::Namer;

const SAMPLED_PLACES: usize = 48;

/// What the summary says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prediction {
    pub cores: u32,
    pub threads: u64,
    pub elapsed: u64,
    pub useful_work: u64,
}

impl Tracker {
    fn origin(&self) -> u64 {
        self.all.first().and_then(|thread| thread.start).unwrap_or(0)
    }

    /// A thread may have run on past the end of a `--region`, before that was known.
    fn end(&self) -> u64 {
        let latest = self.all.iter().map(|thread| thread.cores_clock).max().unwrap_or(0);
        self.window.read(latest)
    }

    pub(in crate::analysis::threads) fn prediction(&self) -> Prediction {
        Prediction {
            cores: self.setup.cores,
            threads: self.created,
            elapsed: self.end().saturating_sub(self.origin()),
            useful_work: self.useful_work.unwrap_or(self.work),
        }
    }

    pub(in crate::analysis::threads) fn named(
        &mut self,
        command: &str,
        namer: &mut Namer,
    ) -> ThreadProfile {
        let (origin, end, cores) = (self.origin(), self.end(), self.setup.cores);
        let elapsed = end.saturating_sub(origin);
        for (visit, master) in self.regions.open_visits() {
            self.finish_visit(visit, master);
        }
        self.release_workers(end);
        let rows = self.books.close(end);
        let settlement = Settlement::new(cores, &rows, &self.all, &self.regions.all, namer);
        let mut account = Account {
            entries: settlement.entries(elapsed * u64::from(cores), namer),
            is_partial: false,
            is_of_region: self.setup.has_region,
            team: settlement.team(),
            tasks: self.tasks.describe(namer),
            traffic: self.traffic(),
            bandwidth: [self.setup.costs.ll_bandwidth, self.setup.costs.ram_bandwidth],
        };
        self.useful_work = Some(account.total(Category::Work));

        let mut regions = self.regions.describe(namer);
        let explained = self.waits.explain(&self.locks, &mut regions, namer);
        let labels: Vec<_> =
            regions.iter().map(|it| format!("region at {}", it.site.position())).collect();
        let mut ranked: Vec<_> = regions.into_iter().enumerate().collect();
        ranked.sort_by_key(|(_, region)| Reverse(region.elapsed));
        // With `--region`, some never ran while time counted.
        ranked.retain(|(_, region)| region.elapsed > 0);
        let mut ranks = vec![None; labels.len()];
        ranked.iter().zip(0..).for_each(|((index, _), rank)| ranks[*index] = Some(rank));
        let of_entries = account.entries.iter_mut().map(|entry| &mut entry.region);
        for region in of_entries.chain(account.traffic.iter_mut().map(|it| &mut it.region)) {
            *region = region.and_then(|index| ranks[index as usize]);
        }

        let serial = settlement.serial;
        ThreadProfile {
            command: command.to_owned(),
            cores,
            elapsed,
            threads: self.threads(origin, namer),
            locks: self.locks.describe(&explained.at_locks, namer),
            sharing: self.lines.take(namer),
            serial: serial.iter().map(|it| it.1).sum(),
            serial_sites: namer.sites(&largest(serial, SAMPLED_PLACES)),
            timeline: (self.timeline.as_ref())
                .map(|it| it.finish(origin, &explained.labels, &labels, namer)),
            waits: explained.waits,
            regions: ranked.into_iter().map(|(_, region)| region).collect(),
            account,
        }
    }

    fn traffic(&self) -> Vec<MemoryTraffic> {
        let in_regions = self.regions.all.iter().zip(0..);
        let in_regions =
            in_regions.map(|(it, index)| MemoryTraffic { region: Some(index), ..it.traffic });
        in_regions.chain([self.traffic]).filter(|traffic| traffic.bytes != [0; 2]).collect()
    }

    fn threads(&self, origin: u64, namer: &mut Namer) -> Vec<ThreadTime> {
        let samples = self.all.iter().map(|thread| {
            largest(thread.samples.iter().map(|(&place, &cycles)| (place, cycles)), SAMPLED_PLACES)
        });
        let samples: Vec<_> = samples.collect();
        let creations = self.all.iter().filter_map(|thread| thread.created_at);
        namer.prepare(samples.iter().flatten().map(|it| it.0).chain(creations));
        let threads = self.all.iter().zip(samples).zip(1..);
        let threads = threads.filter_map(|((thread, samples), number)| {
            Some(ThreadTime {
                number,
                start: thread.start?.saturating_sub(origin),
                end: thread.clock.saturating_sub(origin),
                work: thread.work,
                stalled: thread.stalled,
                lead: thread.lead,
                is_in_openmp_team: thread.is_in_team,
                created_at: thread.created_at.map(|place| namer.site(place)),
                busiest: namer.sites(&samples),
            })
        });
        threads.collect()
    }
}
