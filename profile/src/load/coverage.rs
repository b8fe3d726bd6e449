//! Works out from the headers of some parts how many runs they are from, and what is missing.
//!
//! Every part states how many programs its run had started and how many parts its program had
//! dumped. Both numbers only grow, so whatever is lost is counted in some part that is not.

use std::collections::{BTreeMap, BTreeSet};

use super::Gap;
use crate::provenance::values;
use crate::{Ended, Header, Provenance, Rank, RunId, Unprofiled};

/// The keys by which a sum passes on its runs, its gaps that lose costs, and its other gaps.
const MERGED: &str = "Merged";
const INCOMPLETE: &str = "Incomplete";
const REMARK: &str = "Remark";

/// What a user calls one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Launch {
    /// Files that do not say are taken to be from one.
    Unknown,
    Alone(RunId),
    /// Each rank has a [`RunId`] of its own.
    Job {
        id: u32,
        size: Option<u32>,
    },
}

impl Launch {
    pub(super) fn of(provenance: &Provenance) -> Self {
        let job = provenance.job.as_ref();
        job.map_or(Self::Alone(provenance.run), |job| Self::Job { id: job.id, size: job.rank.size })
    }
}

#[derive(Default)]
pub(super) struct Coverage {
    launches: BTreeMap<Launch, Launched>,
    runs: BTreeMap<RunId, Run>,
    /// The processes that each signal ended.
    signalled: BTreeMap<i32, BTreeSet<String>>,
    /// The processes of files without provenance that are checkpoints.
    checkpoints: BTreeSet<String>,
    unprofiled: BTreeSet<Unprofiled>,
    merged_runs: BTreeSet<String>,
    merged_gaps: BTreeSet<(bool, String)>,
}

#[derive(Default)]
struct Launched {
    ranks: BTreeSet<u32>,
    size: Option<u32>,
    /// By rank. A rank has several if the launcher does not tell its jobs apart.
    runs: BTreeMap<Option<u32>, BTreeSet<RunId>>,
}

#[derive(Default)]
struct Run {
    programs: BTreeMap<u64, Program>,
    expected: u64,
}

#[derive(Default)]
struct Program {
    process: String,
    parts: BTreeSet<u64>,
    expected: u64,
    has_end: bool,
    has_checkpoint: bool,
}

impl Coverage {
    /// `process` is what to call the part's process.
    pub(super) fn add(&mut self, header: &Header, process: &str) {
        if let Some(runs) = values(header, MERGED).next() {
            self.merged_runs.extend(runs.split(' ').map(str::to_owned));
            for (key, loses_costs) in [(INCOMPLETE, true), (REMARK, false)] {
                self.merged_gaps.extend(values(header, key).map(|it| (loses_costs, it.to_owned())));
            }
            return;
        }
        let (provenance, ended) = (Provenance::of(header), Ended::of(header));
        let launch = provenance.as_ref().map_or(Launch::Unknown, Launch::of);
        let launched = self.launches.entry(launch).or_default();
        let job_rank = provenance.as_ref().and_then(|it| Some(it.job.as_ref()?.rank));
        if let Some(rank) = job_rank.or(Rank::of(header)) {
            launched.ranks.insert(rank.number);
            launched.size = launched.size.max(rank.size);
        }
        if let Some(Ended::Signal(signal)) = ended {
            self.signalled.entry(signal).or_default().insert(process.to_owned());
        }
        let is_checkpoint = ended == Some(Ended::Checkpoint);
        let Some(Provenance { run, program, part, unprofiled, .. }) = provenance else {
            self.checkpoints.extend(is_checkpoint.then(|| process.to_owned()));
            return;
        };
        launched.runs.entry(job_rank.map(|rank| rank.number)).or_default().insert(run);
        self.unprofiled.extend(unprofiled);
        let run = self.runs.entry(run).or_default();
        run.expected = run.expected.max(program.of);
        let program = run.programs.entry(program.number).or_default();
        program.process = process.to_owned();
        program.parts.insert(part.number);
        program.expected = program.expected.max(part.of);
        program.has_checkpoint |= is_checkpoint;
        program.has_end |= ended.is_some() && !is_checkpoint;
    }

    /// A word for each run.
    pub(super) fn runs(&self) -> BTreeSet<String> {
        let mut names = self.merged_runs.clone();
        for (launch, launched) in &self.launches {
            let repeats = launched.runs.values().map(BTreeSet::len).max().unwrap_or(1);
            names.extend((0..repeats).map(|repeat| match launch {
                Launch::Unknown => "unknown".to_owned(),
                Launch::Alone(run) => run.to_string(),
                Launch::Job { id, size } => format!("{id:08x}-{}-{repeat}", size.unwrap_or(0)),
            }));
        }
        names
    }

    pub(super) fn gaps(&self) -> Vec<Gap> {
        let mut gaps = Vec::new();
        for &Launched { ref ranks, size, .. } in self.launches.values() {
            let missing = Rank::missing(ranks, size);
            let gap = (!missing.is_empty()).then_some(Gap::Ranks { missing, size });
            gaps.extend(gap.filter(|gap| !gaps.contains(gap)));
        }
        let programs = || self.runs.values().flat_map(|run| run.programs.values());
        let counts = self.runs.values().map(|run| (run.programs.len(), run.expected));
        gaps.extend(shortfall(counts).map(|(missing, of)| Gap::Programs { missing, of }));
        let counts = programs().map(|program| (program.parts.len(), program.expected));
        gaps.extend(shortfall(counts).map(|(missing, of)| Gap::Parts { missing, of }));
        for has_checkpoint in [true, false] {
            let stopped =
                programs().filter(|it| !it.has_end && it.has_checkpoint == has_checkpoint);
            let others = self.checkpoints.iter().filter(|_| has_checkpoint);
            let processes: Vec<_> = stopped.map(|it| &it.process).chain(others).cloned().collect();
            if !processes.is_empty() {
                gaps.push(Gap::Unfinished { processes, has_checkpoint });
            }
        }
        let unprofiled = |by_request| Gap::of_unprofiled(self.unprofiled.iter(), by_request);
        gaps.extend([false, true].into_iter().filter_map(unprofiled));
        gaps.extend(self.signalled.iter().map(|(&signal, processes)| Gap::Signalled {
            processes: processes.iter().cloned().collect(),
            signal,
        }));
        let merged = self.merged_gaps.iter().cloned();
        gaps.extend(merged.map(|(loses_costs, sentence)| Gap::Merged { sentence, loses_costs }));
        gaps
    }

    /// Makes the header of a sum say what those of its parts did together.
    pub(super) fn record_in(&self, header: &mut Header) {
        /// Readers refuse a header of a thousand lines.
        const MOST_GAPS: usize = 100;
        let keys = [&Provenance::KEYS[..], &[MERGED, INCOMPLETE, REMARK]].concat();
        header.descriptions.retain(|it| !keys.contains(&&*it.key));
        let mut gaps = self.gaps();
        if self.runs.is_empty() && self.merged_runs.is_empty() && gaps.is_empty() {
            return;
        }
        header.describe(MERGED, Vec::from_iter(self.runs()).join(" "));
        gaps.sort_by_key(|gap| !gap.loses_costs());
        for gap in gaps.into_iter().take(MOST_GAPS) {
            let key = if gap.loses_costs() { INCOMPLETE } else { REMARK };
            match gap {
                Gap::Merged { sentence, .. } => header.describe(key, sentence),
                gap => header.describe(key, gap.to_string()),
            }
        }
    }
}

/// From how many are present and expected in each group: how many are missing, and of how many.
fn shortfall(counts: impl Iterator<Item = (usize, u64)>) -> Option<(u64, u64)> {
    let (missing, of) = counts.fold((0u64, 0u64), |(missing, of), (present, expected)| {
        let lacks = expected.saturating_sub(present as u64);
        (missing.saturating_add(lacks), of.saturating_add(present as u64 + lacks))
    });
    (missing > 0).then_some((missing, of))
}
