//! Takes the counts from the emulator, part by part, and has them written.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use emul_cachesim::Event;
use emul_emulator::{Ending, Guest, GuestControl, ThreadId};
use emul_profile::{
    Description, Ended, Estimates, FileNames, Header, Note, NoteKind, Ordinal, Provenance, Rank,
    SaveError, Unprofiled, remove_leftovers,
};

use crate::analysis::{Analyses, CallTree, Taken};
use crate::code::Code;
use crate::convert::{Tally, convert};
use crate::messages::{Log, Notes, percentage};
use crate::output::{Files, Slot, own_rank};
use crate::process_tree::{Identity, ProcessTree};
use crate::{Dialect, Settings, ToolKind};

/// Callgrind measures time in basic blocks. The translator's blocks are not Valgrind's, so a fixed
/// number of instructions stands for one.
pub(crate) const INSTRUCTIONS_PER_BLOCK: u64 = 5;

/// How many of the programs that ran natively a header names, of each kind.
const MOST_UNPROFILED: usize = 16;

const OWN_CACHES: &str = "with --parallel each thread had a whole LL of its own, so misses that \
    threads cause or save each other are not modelled";

/// Why a part is written, as its `Trigger` line says.
pub(crate) enum Trigger {
    Termination(Ending),
    Exec {
        is_followed: bool,
    },
    /// Written by a copy of the process, for which it is the last part.
    Checkpoint,
    /// Dumps only the requesting thread, where threads are separate.
    Request(Option<String>),
    Option(String),
}

impl Trigger {
    /// `None` if the program goes on to another part.
    fn ending(&self) -> Option<Ended> {
        match *self {
            Self::Termination(Ending::Exit(status)) => Some(Ended::Exit(status)),
            Self::Termination(Ending::Signal(signal)) => Some(Ended::Signal(signal)),
            Self::Exec { .. } => Some(Ended::Exec),
            Self::Checkpoint => Some(Ended::Checkpoint),
            Self::Request(_) | Self::Option(_) => None,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Termination(_) => "Program termination".into(),
            Self::Exec { .. } => "Program replaced by exec".into(),
            Self::Checkpoint => "Checkpoint".into(),
            Self::Request(None) => "Client Request".into(),
            Self::Request(Some(label)) => format!("Client Request: {label}"),
            Self::Option(option) => option.clone(),
        }
    }
}

/// What writing a part needs from the rest of the profiler.
pub(crate) struct Surroundings<'a> {
    pub settings: &'a Settings,
    pub command: &'a str,
    pub processes: &'a ProcessTree,
    pub code: &'a mut Code,
    pub log: &'a mut Log,
    pub analyses: &'a mut Analyses,
}

/// The record of one program in one process.
pub(crate) struct Recorder {
    pub identity: Identity,
    pub rank: Option<Rank>,
    pub files: Files,
    pub tally: Tally,
    pub notes: Notes,
    /// Of the guest's process, also in the copy that writes a checkpoint.
    pid: u32,
    /// Its number among the run's programs.
    program: u64,
    /// The parts that it has written or failed to, counting each thread's.
    parts: u64,
    unprofiled: BTreeSet<Unprofiled>,
    highest_thread: ThreadId,
    /// The guest's instruction total when the current part began.
    part_began: u64,
    has_failed: bool,
}

impl Recorder {
    pub(crate) fn new(settings: &Settings, identity: Identity, processes: &ProcessTree) -> Self {
        let rank = own_rank().filter(|_| settings.dialect == Dialect::Emul);
        Self {
            identity,
            rank,
            files: Files::new(settings, identity, rank),
            tally: Tally::default(),
            notes: Notes::default(),
            pid: std::process::id(),
            program: processes.register_program(),
            parts: 0,
            unprofiled: BTreeSet::new(),
            highest_thread: ThreadId(1),
            part_began: 0,
            has_failed: false,
        }
    }

    /// The record of a forked child.
    pub(crate) fn of_child(&self, settings: &Settings, processes: &ProcessTree) -> Self {
        let Self { highest_thread, part_began, .. } = *self;
        let fresh = Self::new(settings, processes.register_process(), processes);
        let mut child = Self { highest_thread, part_began, ..fresh };
        child.files.share_stream_of(&self.files);
        child
    }

    /// For what a process does after an `exec` that failed.
    pub(crate) fn begin_next_program(&mut self, processes: &ProcessTree) {
        (self.program, self.parts) = (processes.register_program(), 0);
        self.tally = Tally::default();
        self.unprofiled.clear();
    }

    pub(crate) fn note_unprofiled(&mut self, program: Unprofiled) {
        let alike = self.unprofiled.iter().filter(|it| it.by_request == program.by_request);
        if alike.count() < MOST_UNPROFILED {
            self.unprofiled.insert(program);
        }
    }

    pub(crate) fn note_thread(&mut self, thread: ThreadId) {
        self.highest_thread = self.highest_thread.max(thread);
    }

    pub(crate) fn blocks_in_part(&self, guest: &dyn Guest) -> u64 {
        guest.instructions().saturating_sub(self.part_began) / INSTRUCTIONS_PER_BLOCK
    }

    pub(crate) fn dump(
        &mut self,
        trigger: &Trigger,
        with: Surroundings,
        guest: &mut dyn GuestControl,
    ) {
        let Surroundings { settings, command, processes, code, log, analyses } = with;
        code.refresh().iter().for_each(|note| self.notes.add(NoteKind::Approximation, note));
        if settings.simulation.parallel
            && settings.simulation.caches.is_some()
            && self.highest_thread.0 > 1
        {
            self.notes.add(NoteKind::Approximation, OWN_CACHES);
        }
        let is_last = trigger.ending().is_some();
        let makes_way = matches!(trigger, Trigger::Exec { is_followed: true });
        let exec = makes_way.then_some(self.identity.images + 1);
        let number = self.identity.parts + 1;
        let mut concludes = is_last;
        let threads = self.threads_to_dump(trigger, settings, guest);
        let parts = self.parts + threads.len() as u64;
        for thread in threads {
            let slot = Slot { exec, part: (!is_last).then_some(number), thread };
            self.parts += 1;
            let (time, mut counts) = (guest.instructions(), guest.take_counts(thread));
            if self.parts == parts
                && matches!(trigger, Trigger::Termination(_) | Trigger::Checkpoint)
            {
                guest.finish_counting();
            }
            let notes = &mut self.notes;
            analyses.add_events(Taken { counts: &mut counts, code, thread, time, notes });
            let shapes = crate::shapes::of(&counts, code);
            let names_places = settings.observes_accesses() || self.rank.is_some();
            let tree = names_places.then(|| CallTree::of(&counts));
            let estimates = Estimates::sum(counts.estimates.iter().map(|it| Estimates {
                skipped: it.skipped,
                margins: it.margins.iter().map(|&(event, margin)| (event.into(), margin)).collect(),
            }));
            let mut part = convert(counts, code, settings, &mut self.tally);
            part.flat.header = Header {
                pid: Some(self.pid.into()),
                command: command.into(),
                part: Some(number.into()),
                thread: thread.map(|thread| thread.0.into()),
                descriptions: self.descriptions(trigger, settings, guest),
                ..Header::default()
            };
            if let Some(estimates) = estimates {
                estimates.record_in(&mut part.flat.header);
                self.tally.totals.skipped += estimates.skipped;
                self.tally.totals.cycle_margin += estimates.margin("Cy");
            }
            let is_emul = settings.dialect == Dialect::Emul;
            if is_emul {
                self.provenance(slot, parts, settings, processes).record_in(&mut part.flat.header);
            }
            // Valgrind's files have no such line, so a usual ending goes without saying there.
            if let Some(ended) =
                trigger.ending().filter(|it| is_emul || !matches!(it, Ended::Exit(_)))
            {
                ended.record_in(&mut part.flat.header);
            }
            if let Some(companion) = &mut part.companion {
                let machine = settings.simulation.cycles.as_ref();
                companion.model = machine.map(|machine| machine.identity()).unwrap_or_default();
                companion.measurements.code_shapes = shapes;
                companion.measurements.roofs = machine.iter().flat_map(|it| it.roofs()).collect();
                companion.notes = self.all_notes(settings, processes, command);
            }
            analyses.add_to(&mut part, code, tree.as_ref(), std::mem::take(&mut concludes));
            let result = self.files.write(&part, slot);
            self.report(result, log);
            if !log.is_quiet() && !matches!(trigger, Trigger::Checkpoint) {
                self.tally.highlights.add(part);
            }
        }
        if is_last {
            self.leave_placeholder(exec, log);
        } else {
            self.identity.parts = number;
        }
        self.part_began = guest.instructions();
        analyses.dumped(trigger, log);
    }

    pub(crate) fn leave_placeholder(&mut self, exec: Option<u32>, log: &mut Log) {
        if !self.has_failed {
            let result = self.files.write_placeholder(exec);
            self.report(result, log);
        }
    }

    /// Makes way for the next program of this process, and returns the profile's new name.
    pub(crate) fn move_aside(&mut self, log: &mut Log) -> Option<PathBuf> {
        self.identity.images += 1;
        let moved = self.files.move_aside(self.identity.images).inspect_err(|error| {
            log.error(&format!("cannot keep the profile of the program before exec: {error}"));
        });
        moved.ok().flatten().filter(|_| !self.has_failed)
    }

    /// Removes what earlier runs wrote under this run's name, now that its own profile is whole.
    pub(crate) fn remove_leftovers(&self, settings: &Settings, processes: &ProcessTree) {
        let (name, run, job) = (&settings.output.name, processes.run, processes.job.clone());
        let Some(own) = self.written_path() else { return };
        // If each rank looked at the files of all, that would take the square of their number.
        let start = match &job {
            Some(job) if job.rank.number > 0 => own.to_owned(),
            _ => name.shared_start(run.pid),
        };
        remove_leftovers(&name.expand(run.pid, 1), &start, run, job.as_ref());
    }

    pub(crate) fn written_path(&self) -> Option<&Path> {
        self.files.main_path().filter(|_| !self.has_failed)
    }

    pub(crate) fn all_notes(
        &self,
        settings: &Settings,
        processes: &ProcessTree,
        command: &str,
    ) -> Vec<Note> {
        let mut notes = self.notes.clone().into_vec();
        if settings.dialect == Dialect::Valgrind {
            return notes;
        }
        // A share must not be taken for one of the whole run.
        let scope = match command.split(' ').next().and_then(|it| it.rsplit('/').next()) {
            Some(program) if processes.programs() > 1 => format!("in `{program}`, "),
            _ => String::new(),
        };
        let sampled = percentage(self.tally.sampled, self.tally.totals.of(Event::Ir));
        if sampled >= 0.05 && settings.tool == ToolKind::Callgrind {
            let text = format!(
                "{scope}{sampled:.1}% of the instructions got their stacks from samples; the costs \
                 of functions and calls are exact"
            );
            notes.push(Note::new(NoteKind::Stacks, text));
        }
        if self.tally.unpriced > 0 {
            let share = percentage(self.tally.unpriced, self.tally.totals.of(Event::Ir));
            notes.push(Note::new(
                NoteKind::Approximation,
                format!(
                    "{scope}{} of the instructions executed ({share:.2}%) are not in the cycle \
                     model's tables, and were priced as multiplications",
                    self.tally.unpriced
                ),
            ));
        }
        if !self.files.has_all_companions() {
            let text = "no companion file is written for so many combined parts";
            notes.push(Note::new(NoteKind::Approximation, text));
        }
        notes
    }

    fn threads_to_dump(
        &self,
        trigger: &Trigger,
        settings: &Settings,
        guest: &dyn Guest,
    ) -> Vec<Option<ThreadId>> {
        match (settings.graph.separate_threads, trigger) {
            (false, _) | (_, Trigger::Checkpoint) => vec![None],
            (true, Trigger::Request(_)) => vec![Some(guest.thread())],
            (true, _) => (1..=self.highest_thread.0).map(ThreadId).map(Some).collect(),
        }
    }

    /// Of the latest part, which is one of `parts` when its dump is over.
    fn provenance(
        &self,
        slot: Slot,
        parts: u64,
        settings: &Settings,
        processes: &ProcessTree,
    ) -> Provenance {
        let run = processes.run;
        let output = settings.output.name.expand(run.pid, 1);
        Provenance {
            run,
            job: processes.job.clone(),
            names: self.files.path_for(slot).map(|file| FileNames::new(&file, &output)),
            program: Ordinal { number: self.program, of: processes.programs() },
            part: Ordinal { number: self.parts, of: parts },
            unprofiled: self.unprofiled.iter().cloned().collect(),
        }
    }

    fn descriptions(
        &self,
        trigger: &Trigger,
        settings: &Settings,
        guest: &dyn Guest,
    ) -> Vec<Description> {
        let (simulation, mut header) = (&settings.simulation, Header::default());
        let is_callgrind = settings.tool == ToolKind::Callgrind;
        let geometries = simulation.caches.map(|it| [it.i1, it.d1, it.ll].map(|it| it.to_string()));
        if geometries.is_some() || is_callgrind {
            let caches = ["I1 cache", "D1 cache", "LL cache"].into_iter();
            caches
                .zip(geometries.unwrap_or_default())
                .for_each(|(key, it)| header.describe(key, it));
        }
        if let Some(machine) = &simulation.cycles {
            header.describe(Description::MACHINE, machine.identity());
        }
        if settings.dialect == Dialect::Emul {
            header.describe(Description::CPU, simulation.cpu.name());
        }
        if let Some(cores) = simulation.cores {
            header.describe(Description::CORES, cores.to_string());
        }
        if let Some(rank) = self.rank {
            rank.record_in(&mut header);
        }
        if is_callgrind {
            let [from, to] =
                [self.part_began, guest.instructions()].map(|it| it / INSTRUCTIONS_PER_BLOCK);
            header.describe("Timerange", format!("Basic block {from} - {to}"));
            header.describe("Trigger", trigger.describe());
        }
        header.descriptions
    }

    fn report(&mut self, result: Result<(), SaveError>, log: &mut Log) {
        if let Err(error) = result {
            log.error(&error.to_string());
            self.has_failed = true;
        }
    }
}
