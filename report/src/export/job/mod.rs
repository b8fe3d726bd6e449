//! The formats of HPC tools, which have one call tree for a whole job, and costs on it for each
//! thread of each rank.
//!
//! Files are added one at a time, so memory grows with the tree and the threads alone.

mod cube;
mod tau;
mod visits;

use std::collections::{BTreeMap, BTreeSet};

use emul_profile::{Description, Loaded, Sums, model_difference};
use indexmap::{IndexMap, IndexSet};

use crate::analysis::stacks::{ROOT, Stacks, has_cost};
use crate::analysis::{Analysis, FrameId, Grain};
use crate::metric::Metrics;
use crate::text::{notes, percent};
use crate::{Error, View};
pub use tau::is_tau_file_of_emul;

/// The readers of both formats recurse over the tree.
const MAX_DEPTH: usize = 200;
const MAX_NOTES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobFormat {
    Cube,
    Tau,
}

impl JobFormat {
    /// How many stacks of each file are kept. TAU spells each out in full, once for every event.
    fn most_stacks(self) -> usize {
        match self {
            Self::Cube => 20_000,
            Self::Tau => 2_000,
        }
    }

    fn metrics(self, loaded: &Loaded, leading: Option<&str>) -> Result<Metrics, Error> {
        let events = &loaded.profile.events;
        let metrics = Metrics::led_by(events, leading)?;
        Ok(match self {
            Self::Cube => metrics.and_every_event(events),
            Self::Tau => metrics.and_instructions(events).and_every_sum(events),
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Function {
    name: String,
    /// Its source file, or else its binary, or empty.
    file: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Node {
    /// An earlier node. The root is its own parent.
    parent: usize,
    /// `None` for the root.
    function: Option<usize>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Process {
    rank: Option<u32>,
    name: String,
}

/// What one thread did, or all of a process's if they were counted together.
struct Location {
    /// Own costs, then visits.
    nodes: Sums<usize>,
    /// Own costs, inclusive costs, then the calls to it and those that it made.
    functions: Sums<usize>,
}

pub struct JobProfile {
    format: JobFormat,
    view: View,
    command: String,
    descriptions: Vec<Description>,
    metrics: Metrics,
    functions: IndexSet<Function>,
    nodes: IndexSet<Node>,
    /// By process and thread.
    locations: BTreeMap<Process, BTreeMap<Option<u64>, Location>>,
    /// Of the leading event, the cost of the stacks that were not kept, and of all.
    elided: u64,
    total: u64,
    /// With the processes that each is about.
    notes: IndexMap<String, BTreeSet<String>>,
}

impl JobProfile {
    /// `first` gives the command and the events, and is added too.
    pub fn new(
        format: JobFormat,
        first: &Loaded,
        view: &View,
        leading: Option<&str>,
    ) -> Result<Self, Error> {
        let mut job = Self {
            format,
            view: view.clone(),
            command: first.profile.header.command.clone(),
            descriptions: first.profile.header.descriptions.clone(),
            metrics: format.metrics(first, leading)?,
            functions: IndexSet::new(),
            nodes: IndexSet::from([Node { parent: ROOT, function: None }]),
            locations: BTreeMap::new(),
            elided: 0,
            total: 0,
            notes: IndexMap::new(),
        };
        job.add(first)?;
        Ok(job)
    }

    /// Takes the contents of one file.
    pub fn add(&mut self, loaded: &Loaded) -> Result<(), Error> {
        let shared = self.metrics.clone().shared_with(&loaded.profile.events);
        if !shared.is_ok_and(|shared| shared.width() == self.metrics.width()) {
            return Err(Error::OtherEvents(loaded.files[0].clone()));
        }
        let view = self.view.clone();
        let analysis = Analysis::new(loaded, &view, self.metrics.clone(), Grain::Function);
        let descriptions = &loaded.profile.header.descriptions;
        if let Some(difference) = model_difference(&self.descriptions, descriptions) {
            analysis.note(format!("The files model different machines: {difference}."));
        }
        let (process, thread) = place_of(loaded);
        let width = self.metrics.width();
        let earlier = self.locations.get_mut(&process).and_then(|it| it.remove(&thread));
        let mut location = earlier.unwrap_or_else(|| Location {
            nodes: Sums::new(width + 1),
            functions: Sums::new(2 * width + 2),
        });
        self.add_stacks(&analysis, &mut location);
        self.add_functions(&analysis, &mut location);
        for note in analysis.notes() {
            self.notes.entry(note).or_default().insert(process.name.clone());
        }
        self.locations.entry(process).or_default().insert(thread, location);
        Ok(())
    }

    fn add_stacks(&mut self, analysis: &Analysis, location: &mut Location) {
        let stacks: Stacks = analysis.stacks().without_recursion(&analysis.frames, false);
        let (own, visits) = (stacks.own(), visits::by_node(&stacks, analysis.functions()));
        let (is_costly, depths) = (stacks.costliest(self.format.most_stacks()), stacks.depths());
        // By node of `stacks`, where it is in the job's tree, if it is kept.
        let mut places = vec![None; stacks.nodes.len()];
        places[ROOT] = Some(ROOT);
        for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
            let Some(parent) = places[node.parent] else { continue };
            let is_kept = is_costly[id] && depths[id] < MAX_DEPTH;
            let frame = if is_kept { node.frame } else { FrameId::ELIDED };
            let function = Some(self.function(analysis, frame));
            let (place, _) = self.nodes.insert_full(Node { parent, function });
            if is_kept {
                places[id] = Some(place);
                location.nodes.add(place, &[own.row(id), &[visits[id]]].concat());
            } else {
                location.nodes.add(place, stacks.inclusive.row(id));
                self.elided = self.elided.saturating_add(stacks.inclusive.row(id)[0]);
            }
        }
        self.total = self.total.saturating_add(stacks.inclusive.row(ROOT)[0]);
    }

    fn add_functions(&mut self, analysis: &Analysis, location: &mut Location) {
        let graph = analysis.functions();
        let mut calls_made = vec![0u64; graph.calls.len()];
        for edge in graph.edges.keys() {
            calls_made[edge.caller] = calls_made[edge.caller].saturating_add(edge.calls);
        }
        for frame in analysis.frames.ids().filter(|it| has_cost(graph.inclusive.row(it.index()))) {
            let at = frame.index();
            let calls = [graph.calls[at], calls_made[at]];
            let row = [graph.exclusive.row(at), graph.inclusive.row(at), &calls].concat();
            location.functions.add(self.function(analysis, frame), &row);
        }
    }

    fn function(&mut self, analysis: &Analysis, id: FrameId) -> usize {
        let frames = &analysis.frames;
        let file = frames.known(frames[id].file).or_else(|| frames.known(frames[id].object));
        let (name, file) = (frames.name(id).into(), file.unwrap_or_default().into());
        self.functions.insert_full(Function { name, file }).0
    }

    /// Each process with its number: its rank if all have one, or else its position.
    fn processes(&self) -> impl Iterator<Item = (u32, &str, &BTreeMap<Option<u64>, Location>)> {
        let are_ranks = self.locations.keys().all(|process| process.rank.is_some());
        (0..).zip(&self.locations).map(move |(position, (process, threads))| {
            (process.rank.filter(|_| are_ranks).unwrap_or(position), &*process.name, threads)
        })
    }

    pub fn notes(&self) -> Vec<String> {
        let said_of = |(note, processes): (&String, &BTreeSet<String>)| match processes.len() {
            count if count == self.locations.len() => note.clone(),
            count => {
                let first = processes.first().map_or("", String::as_str);
                let others = (count > 1).then(|| format!(" and {} more", count - 1));
                format!("In {first}{}: {note}", others.unwrap_or_default())
            }
        };
        let notes: Vec<String> = self.notes.iter().map(said_of).collect();
        let mut notes = notes::once(notes.iter().map(String::as_str));
        notes.truncate(MAX_NOTES);
        if self.elided > self.total / 2000 {
            let (share, event) = (percent(self.elided, self.total), &self.metrics.leading().name);
            notes.push(format!(
                "The cheapest stacks, with {share} of {event}, are joined as (other frames)."
            ));
        }
        notes
    }
}

/// A file that holds several threads, or several processes as a merged one may, is one location.
fn place_of(loaded: &Loaded) -> (Process, Option<u64>) {
    let rank = loaded.ranks.first().filter(|_| loaded.ranks.len() == 1).map(|rank| rank.number);
    let name = match &loaded.threads[..] {
        [first, .., last] if first.process != last.process => loaded.files[0].display().to_string(),
        threads => threads.first().map(|it| it.process.clone()).unwrap_or_default(),
    };
    let thread = loaded.threads.first().filter(|_| loaded.threads.len() == 1);
    (Process { rank, name }, thread.and_then(|it| it.thread))
}
