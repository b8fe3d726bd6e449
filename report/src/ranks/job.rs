//! An MPI job as a whole: the traces of its ranks, and what replaying them shows.

use std::collections::BTreeMap;

use emul_cachesim::Machine;
use emul_profile::measurements::mpi::{MpiTrace, Network, TraceEnding};
use emul_profile::measurements::{CodeSite, ThreadProfile};
use emul_profile::{Loaded, Ownership, Profile};
use rustc_hash::FxHashMap;

use super::polling::Habit;
use super::replay::{Call, History, Replayed, SiteFacts, Survey, Wildcards, replay};
use super::{caveats, places};

/// A file that states more is not replayed.
const MOST_RANKS: u32 = 1 << 20;

pub fn network_of(machine: &Machine) -> Network {
    let network = machine.network;
    Network {
        latency: network.latency,
        overhead: network.overhead,
        poll: network.poll,
        kibibyte: network.kibibyte,
        eager_limit: network.eager_limit,
    }
}

/// The calls of one MPI function at one line of the user's, in all ranks.
pub(super) struct Site {
    pub function: String,
    pub site: CodeSite,
}

impl Site {
    /// `MPI_Send at p.c:2 in solve`
    pub(super) fn words(&self) -> String {
        format!("{} at {}", self.function, places::words(&self.site))
    }

    /// `p.c:2`
    pub(super) fn position(&self) -> String {
        self.site.frames.first().map(places::position).unwrap_or_default()
    }
}

pub(super) struct RankTrace {
    /// Its places are empty.
    pub trace: MpiTrace,
    /// The job's index for each of the trace's sites and places.
    pub sites: Vec<usize>,
    pub places: Vec<usize>,
    /// If the run simulated cores.
    pub threads: Option<ThreadProfile>,
}

/// The traces of a job, gathered one profile at a time.
#[derive(Default)]
pub(super) struct Traces {
    pub(super) ranks: BTreeMap<u32, RankTrace>,
    pub(super) sites: Vec<Site>,
    pub(super) places: Vec<CodeSite>,
    site_ids: FxHashMap<(String, CodeSite), usize>,
    place_ids: FxHashMap<CodeSite, usize>,
    repeated: Option<u32>,
}

impl Traces {
    /// The user's code is in `my_folders`, if there are any.
    pub(super) fn add(&mut self, profile: &Profile, my_folders: &[String]) {
        let traces = &profile.measurements.mpi_traces;
        let Some(ownership) = traces.first().map(|_| Ownership::of(profile, my_folders)) else {
            return;
        };
        for mut trace in traces.iter().cloned() {
            // Each rank has its own copy of every frame, so only their number is kept.
            let stacks: Vec<_> = trace.places.iter_mut().map(std::mem::take).collect();
            let places: Vec<_> =
                stacks.iter().map(|stack| self.place(places::choose(stack, &ownership))).collect();
            let sites =
                trace.sites.iter().map(|it| self.site(&it.function, places[it.place as usize]));
            let (sites, number) = (sites.collect(), trace.rank.number);
            let threads =
                trace.threads.and_then(|it| profile.measurements.thread_profiles.get(it as usize));
            let threads = threads.cloned();
            if self.ranks.insert(number, RankTrace { trace, sites, places, threads }).is_some() {
                self.repeated = Some(number);
            }
        }
    }

    fn place(&mut self, place: CodeSite) -> usize {
        *self.place_ids.entry(place).or_insert_with_key(|place| {
            self.places.push(place.clone());
            self.places.len() - 1
        })
    }

    fn site(&mut self, function: &str, place: usize) -> usize {
        let mut site = self.places[place].clone();
        site.frames.truncate(1);
        *self.site_ids.entry((function.to_owned(), site)).or_insert_with_key(|(function, site)| {
            self.sites.push(Site { function: function.clone(), site: site.clone() });
            self.sites.len() - 1
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ranks.is_empty()
    }

    /// On `network`, or else on the one that the run was given. The error is a sentence.
    pub(super) fn replay(self, network: Option<Network>) -> Result<Job, String> {
        let traces = || self.ranks.values().map(|it| &it.trace);
        let first = traces().next().ok_or("No MPI call was recorded.")?;
        let sizes =
            traces().map(|it| it.rank.size.unwrap_or(0).max(it.rank.number.saturating_add(1)));
        let (size, network) = (sizes.max().unwrap_or(0), network.unwrap_or(first.network));
        if let Some(rank) = self.repeated {
            return Err(format!(
                "MPI's time is not shown, as rank {rank} has several traces. Name the files of one \
                 program and one job."
            ));
        } else if size > MOST_RANKS {
            return Err(format!("MPI's time is not shown for more than {MOST_RANKS} ranks."));
        }
        let surveys = self.surveys(size);
        let is_whole = self.is_whole(size);
        let mut wildcards = Wildcards::Anew;
        let mut replayed = replay(&surveys, network, wildcards);
        // The program may have depended on the real order in a way that the replay did not follow.
        let has_wildcards = surveys.iter().flatten().any(|it| it.wildcards[0]);
        if has_wildcards && is_whole && replayed.mishaps.unmatched + replayed.mishaps.buffered > 0 {
            wildcards = Wildcards::AsRecorded;
            replayed = replay(&surveys, network, wildcards);
        }
        let ideal_elapsed = replay(&surveys, ideal(network), wildcards).elapsed();
        let notes = caveats::notes(&self, &surveys, &replayed, wildcards);
        drop(surveys);
        Ok(Job { traces: self, network, is_whole, ideal_elapsed, replayed, notes })
    }

    fn is_whole(&self, size: u32) -> bool {
        self.ranks.len() == size as usize
            && self.ranks.values().all(|it| it.trace.ending == TraceEnding::Finalized)
    }

    /// A site is judged over all ranks, since on some its test may never have failed.
    fn surveys(&self, size: u32) -> Vec<Option<Survey<'_>>> {
        let mut habits = vec![Habit::default(); self.sites.len()];
        for rank in self.ranks.values() {
            for (site, &index) in rank.trace.sites.iter().zip(&rank.sites) {
                habits[index].add(site);
            }
        }
        let survey = |number| {
            let rank = self.ranks.get(&number)?;
            let mut firsts = FxHashMap::default();
            let facts = rank.trace.sites.iter().zip(&rank.sites).enumerate().map(
                |(own, (site, &index))| {
                    let place = rank.places[site.place as usize];
                    let has_line =
                        self.places[place].frames.first().is_some_and(|frame| frame.line > 0);
                    let kin =
                        if has_line { *firsts.entry((index, place)).or_insert(own) } else { own };
                    let habit = habits[index];
                    // A rank that is alone has no network to poll.
                    let pays_for_polls = habit.is_steady() && size > 1;
                    SiteFacts { kin, tests_between_work: habit.works_on(), pays_for_polls }
                },
            );
            Some(Survey::new(&rank.trace, facts.collect()))
        };
        (0..size).map(survey).collect()
    }
}

/// It takes no time, but a large message still needs its receiver.
fn ideal(network: Network) -> Network {
    Network { eager_limit: network.eager_limit, ..Network::default() }
}

pub struct Job {
    pub(super) traces: Traces,
    pub(super) network: Network,
    pub(super) replayed: Replayed,
    /// Whether every rank is there, up to `MPI_Finalize`.
    pub is_whole: bool,
    /// On a network that takes no time.
    ideal_elapsed: u64,
    /// What is missing or not modelled, a sentence each.
    pub notes: Vec<String>,
}

/// As the POP Centre of Excellence defines them. The first is the product of the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Efficiencies {
    pub parallel: f64,
    pub load_balance: f64,
    pub serialisation: f64,
    pub transfer: f64,
}

/// A rank that has a trace.
#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub number: u32,
    pub recorded: &'a RankTrace,
    pub history: &'a History,
}

impl Member<'_> {
    /// The job's index for a call's site.
    pub(super) fn site_of(&self, call: &Call) -> usize {
        self.recorded.sites[call.site as usize]
    }

    /// Its work, its waiting, and the rest of its time in MPI.
    pub(super) fn times(&self) -> [u64; 3] {
        let History { calls, work, end, .. } = self.history;
        let waiting = calls.iter().map(|call| call.waiting).sum();
        [*work, waiting, end.saturating_sub(*work).saturating_sub(waiting)]
    }
}

impl Job {
    /// `None` if the profile has no traces.
    pub fn of(loaded: &Loaded, my_folders: &[String]) -> Option<Result<Self, String>> {
        let mut traces = Traces::default();
        traces.add(&loaded.profile, my_folders);
        (!traces.is_empty()).then(|| traces.replay(None))
    }

    /// How many ranks it should have.
    pub fn size(&self) -> u32 {
        self.replayed.histories.len() as u32
    }

    /// The predicted length of the run, without starting and ending MPI.
    pub fn elapsed(&self) -> u64 {
        self.replayed.elapsed()
    }

    pub(super) fn member(&self, number: u32) -> Option<Member<'_>> {
        let recorded = self.traces.ranks.get(&number)?;
        Some(Member { number, recorded, history: &self.replayed.histories[number as usize] })
    }

    pub(super) fn members(&self) -> impl Iterator<Item = Member<'_>> {
        self.traces.ranks.keys().filter_map(|&number| self.member(number))
    }

    /// An amount of all ranks together, for each.
    pub(super) fn mean(&self, sum: u128) -> u64 {
        (sum / self.traces.ranks.len() as u128) as u64
    }

    pub(super) fn total_work(&self) -> u128 {
        self.members().map(|it| u128::from(it.history.work)).sum()
    }

    /// The share of the cores' time outside MPI that was work, if any rank has several threads.
    pub(super) fn thread_efficiency(&self) -> Option<f64> {
        let all = || self.members().filter_map(|it| it.recorded.threads.as_ref());
        let time = |it: &ThreadProfile| it.elapsed.max(1) as f64;
        let working: f64 = all().map(|it| it.efficiency() * time(it)).sum();
        all().any(|it| it.threads.len() > 1).then(|| working / all().map(time).sum::<f64>())
    }

    pub(super) fn efficiencies(&self) -> Efficiencies {
        let (mean, elapsed) = (self.mean(self.total_work()), self.elapsed());
        let most = self.members().map(|it| it.history.work).max().unwrap_or(0);
        let ideal = self.ideal_elapsed.min(elapsed);
        let ratio =
            |part: u64, whole: u64| if whole == 0 { 1.0 } else { part as f64 / whole as f64 };
        Efficiencies {
            parallel: ratio(mean, elapsed),
            load_balance: ratio(mean, most),
            serialisation: ratio(most, ideal),
            transfer: ratio(ideal, elapsed),
        }
    }
}
