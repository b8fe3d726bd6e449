//! The paths on which shared contexts were seen to run.
//!
//! A *sample* is the stack at a random instruction of each interval of a thread's work. The
//! interval doubles with the length of the run, so a sample stands for the same share of it
//! whenever it was taken. A *witness* is the stack at the first call along an edge, and gives a
//! path to the code that is too cold for any sample. Events that come in a few bursts, as misses of
//! the last level do, have a [`Series`] of samples of their own.
//!
//! The randomness is seeded, so runs repeat.

use crate::Limits;
use crate::contexts::Contexts;
use crate::edges::EdgeId;
use crate::paths::{PathId, Paths};

const NODES_PER_ENTRY: usize = 8;
const SAMPLES_PER_SERIES_SAMPLE: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub path: PathId,
    /// Where in its function it was taken.
    pub address: u64,
    /// The work that it stands for.
    pub weight: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Witness {
    pub path: PathId,
    pub edge: EdgeId,
}

/// One interval of a thread's work, and the point in it that is to be sampled.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub due: u64,
    end: u64,
    length: u64,
}

/// The paths of every so many occurrences of one event.
#[derive(Clone, Default)]
pub(crate) struct Series {
    pub paths: Vec<PathId>,
    /// Each path stands for two to this power.
    pub doublings: u32,
    /// The occurrences that are still to be passed over.
    pub gap: u64,
}

pub(crate) struct Sampler {
    /// By event.
    pub series: Vec<Series>,
    pub samples: Vec<Sample>,
    pub witnesses: Vec<Witness>,
    /// Of the intervals that start now.
    pub interval: u64,
    /// How many of that length the work so far would fill.
    intervals: usize,
    /// The size of the tree at which it is next pruned.
    most_nodes: usize,
    random: fastrand::Rng,
    limits: Limits,
}

/// What the sampler has of one part of a run.
pub(crate) struct Seen {
    pub samples: Vec<Sample>,
    pub witnesses: Vec<Witness>,
    /// Each with its event, and the occurrences that it stands for.
    pub occurrences: Vec<(PathId, usize, u64)>,
}

impl Sampler {
    pub(crate) fn new(limits: Limits, events: usize) -> Self {
        Self {
            series: vec![Series::default(); events],
            samples: Vec::new(),
            witnesses: Vec::new(),
            interval: limits.first_interval,
            intervals: 0,
            most_nodes: limits.nodes,
            random: fastrand::Rng::with_seed(0),
            limits,
        }
    }

    pub(crate) fn interval_from(&mut self, start: u64) -> Interval {
        let length = self.interval;
        Interval { due: start + self.random.u64(1..=length), end: start + length, length }
    }

    /// Moves on to the first interval that is not yet due. Gives how many were, and their length.
    pub(crate) fn pass(&mut self, interval: &mut Interval, now: u64) -> (usize, u64) {
        let (mut count, mut weight) = (0, 0);
        while interval.due <= now {
            (count, weight) = (count + 1, weight + interval.length);
            self.count_as_intervals(1);
            *interval = self.interval_from(interval.end);
        }
        (count, weight)
    }

    pub(crate) fn count_as_intervals(&mut self, count: usize) {
        self.intervals += count.min(self.limits.samples / 16);
        if self.intervals >= self.limits.samples {
            self.double_interval();
        }
    }

    pub(crate) fn add_to_series(&mut self, event: usize, path: PathId) {
        let series = &mut self.series[event];
        series.paths.push(path);
        if series.paths.len() > self.limits.samples / SAMPLES_PER_SERIES_SAMPLE {
            let mut is_kept = self.random.bool();
            series.paths.retain(|_| {
                is_kept = !is_kept;
                is_kept
            });
            series.doublings += 1;
        }
        series.gap = self.random.u64(..(2 << series.doublings) - 1);
    }

    /// Takes what was seen on the `wanted` paths.
    pub(crate) fn take(&mut self, paths: &Paths, wanted: impl Fn(PathId) -> bool) -> Seen {
        self.merge(paths);
        let mut occurrences = Vec::new();
        for (event, series) in self.series.iter_mut().enumerate() {
            let taken = series.paths.extract_if(.., |path| wanted(*path));
            occurrences.extend(taken.map(|path| (path, event, 1 << series.doublings)));
        }
        occurrences.sort_unstable();
        occurrences.dedup_by(|next, kept| {
            let is_same = (next.0, next.1) == (kept.0, kept.1);
            kept.2 += if is_same { next.2 } else { 0 };
            is_same
        });
        Seen {
            samples: self.samples.extract_if(.., |it| wanted(it.path)).collect(),
            witnesses: self.witnesses.extract_if(.., |it| wanted(it.path)).collect(),
            occurrences,
        }
    }

    /// The next part of the run is sampled as finely as the first.
    pub(crate) fn restart(&mut self) {
        (self.interval, self.intervals) = (self.limits.first_interval, 0);
        self.series.fill(Series::default());
    }

    /// Keeps the samples and the tree within their limits. Ids of paths may change.
    pub(crate) fn make_room(&mut self, contexts: &mut Contexts) {
        if self.samples.len() > self.limits.samples {
            self.merge(&contexts.paths);
            while self.samples.len() > self.limits.samples * 3 / 4 {
                if !self.thin() {
                    self.double_interval();
                }
            }
        }
        if contexts.paths.nodes.len() > self.most_nodes {
            self.prune(contexts);
        }
    }

    fn double_interval(&mut self) {
        (self.interval, self.intervals) = (self.interval * 2, self.intervals / 2);
    }

    /// Joins equal samples, and puts them in order of function.
    fn merge(&mut self, paths: &Paths) {
        self.samples.sort_by_cached_key(|it| (paths.get(it.path).entry, it.path, it.address));
        self.samples.dedup_by(|next, kept| {
            let is_same = (next.path, next.address) == (kept.path, kept.address);
            kept.weight += if is_same { next.weight } else { 0 };
            is_same
        });
    }

    /// Of the samples that stand for less than an interval, keeps one for each interval's worth
    /// (systematic resampling). Says whether there were any.
    fn thin(&mut self) -> bool {
        let (interval, mut any) = (self.interval, false);
        let mut carried = self.random.u64(..interval);
        self.samples.retain_mut(|sample| {
            if sample.weight >= interval {
                return true;
            }
            any = true;
            carried += std::mem::replace(&mut sample.weight, interval);
            let is_kept = carried >= interval;
            carried %= interval;
            is_kept
        });
        any
    }

    /// Drops the paths that nothing refers to. While samples hold too many, recursion is folded
    /// sooner, which loses only its depth, and after that there are fewer samples.
    fn prune(&mut self, contexts: &mut Contexts) {
        // A larger program has more paths worth keeping.
        let limit = self.limits.nodes + contexts.entries.len() * NODES_PER_ENTRY;
        loop {
            let paths = &mut contexts.paths;
            self.merge(paths);
            let mut marks: Vec<bool> =
                paths.nodes.iter().map(|it| it.context().is_some()).collect();
            paths.mark(&mut marks, self.witnesses.iter().map(|it| it.path));
            paths.mark(&mut marks, self.series.iter().flat_map(|it| it.paths.iter().copied()));
            let fits = paths.mark(&mut marks, self.samples.iter().map(|it| it.path)) <= limit;
            if fits || paths.fold_sooner() {
                let new_ids = paths.prune(&marks, !fits);
                let of_contexts = contexts.all.iter_mut().filter_map(|it| it.path.as_mut());
                let of_samples = self.samples.iter_mut().map(|it| &mut it.path);
                let of_witnesses = self.witnesses.iter_mut().map(|it| &mut it.path);
                let of_series = self.series.iter_mut().flat_map(|it| &mut it.paths);
                for path in of_contexts.chain(of_samples).chain(of_witnesses).chain(of_series) {
                    *path = new_ids[path.index()];
                }
            } else if !self.thin() {
                self.double_interval();
            }
            if fits {
                let kept = contexts.paths.nodes.len();
                self.most_nodes = kept + (limit / 2).max(kept / 4);
                return;
            }
        }
    }
}
