//! From a benchmark to its costs: which runs it takes, and what in their profiles counts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use emul_profile::{Detail, Header, Inputs, Loaded, Note, NoteKind, Round};
use emul_report::ranks::Job;
use emul_report::threads::thread_profiles;

use super::Trial;
use super::baseline::Record;
use super::config::Bench;
use super::iterations::Tried;
use super::measurement::{ALLOCATIONS, Measurement, is_of_heap};
use super::runner::{Failure, Runner};
use super::suite::Case;
use super::timed::refuse_if_timed;

/// CodSpeed's libraries say which they are by dumping a part with this label.
const LABEL_OF_METADATA: &str = "Metadata: ";

pub(super) struct Measured {
    pub(super) measurement: Measurement,
    /// What emul had to say about the runs, such as what leaked into them.
    pub(super) notes: BTreeSet<String>,
}

/// What one run gives, by the labels of the parts. The rest of the run has none.
type Parts = BTreeMap<Option<String>, Part>;

struct Part {
    loaded: Loaded,
    round: Option<Round>,
}

/// How a case is run. Its first run settles them.
struct Conditions {
    iterations: Option<u64>,
    /// Where the baseline's run had its stack.
    stack_offset: Option<u64>,
    stack_shift: u64,
}

/// One trial, or one for each part that the program names. A case is run as its `recorded`
/// run was, if it has one.
///
/// The seeds take turns, since they would write the same files. Each leaves its profiles in a folder
/// of its own under `output`.
pub(super) fn measure(
    runner: &Runner<'_>,
    bench: &Bench,
    recorded: Option<&Record>,
    output: &Path,
) -> Vec<Trial> {
    let mut all: BTreeMap<Option<String>, Measured> = BTreeMap::new();
    let mut conditions = Conditions {
        iterations: recorded.and_then(|it| it.iterations).map(u64::from),
        stack_offset: recorded.and_then(|it| it.stack_offset),
        stack_shift: 0,
    };
    for seed in 0..bench.seeds {
        let folder = output.join(format!("seed-{seed}"));
        let run = Run { runner, seed, folder: &folder };
        let parts = match &bench.case {
            Some(case) => run.case(bench, case, &mut conditions).map(|it| [(None, it)].into()),
            None => run.program(bench),
        };
        let added = parts.and_then(|parts| match seed == 0 || parts.keys().eq(all.keys()) {
            true => parts.into_iter().try_for_each(|(label, part)| {
                let measured = all.entry(label).or_insert_with(|| Measured::new(bench));
                expect_whole_heap(bench, &part.loaded).and_then(|()| measured.add(part))
            }),
            false => Err("it names other parts than with seed 0".to_owned()),
        });
        if let Err(cause) = added {
            let cause = if seed == 0 { cause } else { format!("with seed {seed}, {cause}") };
            return vec![(bench.clone(), Err(Failure::of_run(cause, &folder)))];
        }
    }
    let named = |label: Option<String>| label.map_or_else(|| bench.clone(), |it| bench.part(&it));
    all.into_iter().map(|(label, measured)| (named(label), Ok(measured))).collect()
}

impl Measured {
    fn new(bench: &Bench) -> Self {
        let measurement = Measurement::new(bench.limits.keys().map(String::as_str));
        Self { measurement, notes: BTreeSet::new() }
    }

    fn add(&mut self, Part { loaded, round }: Part) -> Result<(), String> {
        if let Some(round) = round {
            if *self.measurement.iterations.get_or_insert(round.iterations) != round.iterations {
                return Err("its harness chose another number of iterations".to_owned());
            }
            self.measurement.stack_offset.get_or_insert(round.stack_offset);
            self.notes.extend(round.has_set_up.then(|| {
                "its timing could not be followed, so any set-up of its iterations is counted too".to_owned()
            }));
        }
        self.measurement.add_profile(&loaded)?;
        // That of a case would be its whole program's.
        let job = Job::of(&loaded, &[])
            .and_then(|job| job.inspect_err(|why| _ = self.notes.insert(why.clone())).ok());
        let of_threads = || thread_profiles(&loaded).iter().map(|it| it.elapsed).max();
        let elapsed =
            job.as_ref().map(Job::elapsed).or_else(of_threads).filter(|_| round.is_none());
        self.notes.extend(job.into_iter().flat_map(|job| job.notes));
        elapsed.into_iter().for_each(|cycles| self.measurement.add_elapsed(cycles));
        let matters = |note: &Note| {
            !matches!(note.kind, NoteKind::Stacks | NoteKind::ClockUse | NoteKind::Mpi)
        };
        let notes = loaded.profile.notes.into_iter().filter(matters);
        self.notes.extend(notes.map(|note| note.text));
        Ok(())
    }
}

struct Run<'a> {
    runner: &'a Runner<'a>,
    seed: u32,
    folder: &'a Path,
}

impl Run<'_> {
    fn program(&self, bench: &Bench) -> Result<Parts, String> {
        let mut groups = self.grouped(bench, label_in)?;
        if self.seed == 0 {
            let whole: Vec<_> = groups.values().collect();
            refuse_if_timed(bench, &whole, |bench| self.discarded(bench))?;
        }
        groups.retain(|label, loaded| {
            let is_metadata = label.as_ref().is_some_and(|it| it.starts_with(LABEL_OF_METADATA));
            !is_metadata && loaded.total("Ir") > 0
        });
        let parts: Parts = groups
            .into_iter()
            .map(|(label, loaded)| (label, Part { loaded, round: None }))
            .collect();
        match parts.is_empty() {
            true => Err("nothing was counted; check its `region` and `options`".to_owned()),
            false => Ok(parts),
        }
    }

    fn case(
        &self,
        bench: &Bench,
        case: &Case,
        conditions: &mut Conditions,
    ) -> Result<Part, String> {
        let Conditions { iterations, stack_offset, stack_shift } = conditions;
        let run = |iterations, shift| self.round(&case.select(bench, iterations, shift));
        let (mut wanted, mut earlier) = (iterations.unwrap_or(1), None);
        let (mut loaded, mut round) = run(wanted, *stack_shift)?;
        while iterations.is_none() {
            let (timed, all) = (loaded.total("Ir"), round.instructions);
            let tried = Tried { iterations: round.iterations, timed, all };
            match tried.next(earlier.replace(tried), case.harness) {
                Some(more) => (wanted, (loaded, round)) = (more, run(more, *stack_shift)?),
                None => *iterations = Some(wanted),
            }
        }
        // A larger frame in `main` would realign the case's buffers, which can cost a few percent.
        if let Some(recorded) = stack_offset.take().filter(|&it| it != round.stack_offset) {
            *stack_shift = round.stack_offset.wrapping_sub(recorded) % Round::PAGE / 16 * 16;
            (loaded, round) = run(wanted, *stack_shift)?;
        }
        Ok(Part { loaded, round: Some(round) })
    }

    fn round(&self, bench: &Bench) -> Result<(Loaded, Round), String> {
        // A process that ran a round is a group of its own.
        let groups = self.grouped(bench, |header| Round::of(&header).map(|_| header.pid))?;
        let rounds = groups.into_iter().filter(|(process, _)| process.is_some());
        let mut rounds: Vec<_> = rounds
            .filter_map(|(_, loaded)| Some((Round::of(&loaded.profile.header)?, loaded)))
            .collect();
        match (rounds.pop(), rounds.is_empty()) {
            (Some((Ok(round), loaded)), true) => Ok((loaded, round)),
            (Some((Err(flaw), _)), true) => Err(format!("it cannot be measured: {flaw}")),
            (None, _) => {
                Err("its harness's timing loop never ran. If the case is not skipped, build the \
                       suite with its symbols; if it has them, emul does not know this version"
                    .to_owned())
            }
            _ => {
                Err("several processes ran a timing loop, where one case was asked for".to_owned())
            }
        }
    }

    /// A run whose files are not kept.
    fn discarded(&self, bench: &Bench) -> Result<Loaded, String> {
        let folder = tempfile::tempdir_in(self.folder).map_err(|error| error.to_string())?;
        let whole = Run { folder: folder.path(), ..*self }.grouped(bench, |_| ())?;
        whole.into_values().next().ok_or_else(|| "it left no profile".to_owned())
    }

    /// Runs it, and sums the files whose headers have the same key. Each is read once.
    fn grouped<Key: Ord>(
        &self,
        bench: &Bench,
        key: impl Fn(Header) -> Key,
    ) -> Result<BTreeMap<Key, Loaded>, String> {
        let mut inputs = Inputs::named(&self.runner.profile(bench, self.seed, self.folder)?);
        inputs.leave_out_launcher().map_err(|error| error.to_string())?;
        let mut files: BTreeMap<Key, Vec<PathBuf>> = BTreeMap::new();
        for file in &inputs.files {
            let header = Inputs::header(file).map_err(|error| error.to_string())?;
            files.entry(key(header)).or_default().push(file.clone());
        }
        let mut groups = BTreeMap::new();
        for (key, files) in files {
            let loaded = inputs.load(&files, Detail::Lines, true);
            groups.insert(key, loaded.map_err(|error| error.to_string())?);
        }
        let lost = inputs.gaps().into_iter().find(|gap| gap.loses_costs());
        lost.map_or(Ok(groups), |gap| Err(format!("some of its costs were lost. {gap}")))
    }
}

/// A limit on the heap would pass by accident where allocations go unseen. Their number is known
/// even where their bytes are not.
fn expect_whole_heap(bench: &Bench, loaded: &Loaded) -> Result<(), String> {
    let is_known = |event: &str| event == ALLOCATIONS && loaded.total(event) > 0;
    let limited = bench.required_events().find(|event| is_of_heap(event) && !is_known(event));
    let flaw = loaded.profile.notes.iter().find(|note| note.kind == NoteKind::Heap);
    limited.zip(flaw).map_or(Ok(()), |(event, flaw)| {
        Err(format!("its limit on `{event}` cannot be checked: {}", flaw.text))
    })
}

fn label_in(header: Header) -> Option<String> {
    let trigger = header.descriptions.into_iter().find(|it| it.key == "Trigger")?;
    trigger.value.strip_prefix("Client Request: ").map(str::to_owned)
}
