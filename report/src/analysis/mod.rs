//! From a loaded profile to the costs of stacks, functions and lines, as a [`View`] has them.
//!
//! Each is computed when first asked for, so a plain table of a plain profile builds no stacks.

mod expand;
mod frames;
mod functions;
mod graph;
mod inference;
mod my_lines;
mod script_lines;
mod search;
pub(crate) mod stacks;
mod view;

use std::cell::{OnceCell, RefCell};

use emul_profile::model::FunctionId;
use emul_profile::{CallGraph, Candidate, Format, Loaded, Ownership, Sums, Table};

use crate::metric::Metrics;
use crate::text::{notes, percent};
pub(crate) use expand::Grain;
pub(crate) use frames::{FrameId, Frames, Line};
use graph::Graph;
pub(crate) use graph::Location;
pub(crate) use my_lines::MyLines;
use script_lines::SampledFunctions;
use stacks::{ROOT, Stacks};
pub use view::{Inlined, Pattern, View};

pub(crate) struct Analysis<'a> {
    pub(crate) loaded: &'a Loaded,
    pub(crate) view: &'a View,
    pub(crate) metrics: Metrics,
    /// Of the whole profile, whatever the view. Every share is of these.
    pub(crate) totals: Vec<u64>,
    pub(crate) frames: Frames,
    pub(crate) graph: Graph,
    /// None under a filter, as the samples are of the whole run.
    scripts: SampledFunctions<'a>,
    grain: Grain,
    stacks: OnceCell<Stacks>,
    functions: OnceCell<CallGraph>,
    inferred_cost: OnceCell<u64>,
    notes: RefCell<Vec<String>>,
}

impl<'a> Analysis<'a> {
    /// `grain` is the least that the stacks must have.
    pub(crate) fn new(loaded: &'a Loaded, view: &'a View, metrics: Metrics, grain: Grain) -> Self {
        let (profile, mut frames) = (&loaded.profile, Frames::new());
        let ownership = Ownership::of(profile, &view.my_folders);
        let projection = metrics.projection(&profile.columns);
        let graph = Graph::of(profile, &projection, &mut frames, &ownership, view.inlined);
        let totals = metrics.projection(&profile.events).row(&loaded.totals());
        let scripts = match &profile.measurements.script_lines {
            lines if lines.0.is_empty() || view.is_filtered() => SampledFunctions::default(),
            lines => SampledFunctions::new(lines, &frames),
        };
        let analysis = Analysis {
            scripts,
            loaded,
            view,
            metrics,
            totals,
            frames,
            graph,
            grain: if view.needs_stacks() { Grain::Line } else { grain },
            stacks: OnceCell::new(),
            functions: OnceCell::new(),
            inferred_cost: OnceCell::new(),
            notes: RefCell::new(loaded.notes.clone()),
        };
        analysis.note_what_is_known_at_once();
        analysis
    }

    pub(crate) fn frame_of(&self, function: FunctionId) -> FrameId {
        self.graph.functions[function.index()]
    }

    /// Whether calls were tracked.
    pub(crate) fn has_calls(&self) -> bool {
        self.loaded.profile.format == Format::Callgrind
    }

    /// Whether an inclusive cost can differ from an exclusive one.
    pub(crate) fn has_inclusive(&self) -> bool {
        self.has_calls() || !self.loaded.profile.is_imported
    }

    /// Whether the stacks of nearly all the cost were recorded, not inferred.
    pub(crate) fn has_true_stacks(&self) -> bool {
        self.has_calls() && self.inferred_cost() <= self.totals[0] / 100
    }

    fn inferred_cost(&self) -> u64 {
        *self.inferred_cost.get_or_init(|| self.graph.inferred_cost())
    }

    pub(crate) fn stacks(&self) -> &Stacks {
        self.stacks.get_or_init(|| {
            self.note_how_stacks_were_found();
            expand::expand(&self.graph, &self.frames, self.view, self.grain)
        })
    }

    /// Indexed by [`FrameId`].
    pub(crate) fn functions(&self) -> &CallGraph {
        self.functions.get_or_init(|| {
            let functions = self.find_functions();
            if !functions.capped.is_empty() {
                self.note("Some recursion is not marked in the profile, so inclusive costs within it are upper bounds.");
            }
            functions
        })
    }

    /// Own costs by function and line.
    pub(crate) fn lines(&self) -> Table<(FrameId, Line)> {
        self.scripts.place_own(self.counted_lines())
    }

    /// Whether the lines of some script functions are known.
    pub(crate) fn has_script_lines(&self) -> bool {
        !self.scripts.is_empty()
    }

    fn counted_lines(&self) -> Table<(FrameId, Line)> {
        if !self.view.needs_stacks() {
            return self.graph.lines();
        }
        let (stacks, mut lines) = (self.stacks(), Sums::new(self.metrics.width()));
        for (&(node, line), costs) in stacks.samples.iter() {
            lines.add((stacks.nodes[node].frame, line), costs);
        }
        lines.into_table()
    }

    /// The costs of the calls that each line makes, inlined or not, counting a recursion once.
    pub(crate) fn calls_by_line(&self) -> Table<(FrameId, Line)> {
        let (stacks, mut lines) = (self.stacks(), Sums::new(self.metrics.width()));
        let key = |node: &stacks::Node| (stacks.nodes[node.parent].frame, node.site);
        for (id, is_outermost) in stacks.outermost(key).into_iter().enumerate() {
            if is_outermost && stacks.nodes[id].parent != ROOT {
                lines.add(key(&stacks.nodes[id]), stacks.inclusive.row(id));
            }
        }
        if !self.has_script_lines() {
            return lines.into_table();
        }
        let (inclusive, is_own) = (&self.functions().inclusive, self.view.is_mine_only);
        self.scripts.place_calls(lines.into_table(), inclusive, &self.frames, is_own)
    }

    /// What the view's filters leave.
    pub(crate) fn shown_totals(&self) -> &[u64] {
        if self.view.is_filtered() { self.stacks().inclusive.row(ROOT) } else { &self.totals }
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        let (note, mut notes) = (note.into(), self.notes.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Complete only once everything else has been asked for.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.borrow().clone()
    }

    fn note_what_is_known_at_once(&self) {
        if let Some(difference) = &self.loaded.model_difference {
            self.note(format!("The files model different machines: {difference}."));
        }
        let of_runs = self.loaded.profile.notes.iter().map(|note| &*note.text);
        notes::once(of_runs).into_iter().for_each(|note| self.note(note));
        if self.has_script_lines() {
            self.note("A Python function's costs are shared among its lines by samples of time.");
        }
        for pattern in [&self.view.focus, &self.view.ignore].into_iter().flatten() {
            if !self.frames.ids().any(|id| pattern.matches(&self.frames, id)) {
                self.note(format!("No function matches `{}`.", pattern.text()));
            }
        }
        if let Some(filter) = &self.view.filter {
            let names = self.frames.ids().map(|id| (self.frames.symbol(id), self.frames.file(id)));
            let names: Vec<_> = names.collect();
            let functions = names.iter().map(|(name, file)| Candidate {
                name,
                symbol: None,
                file: file.as_deref(),
            });
            filter.unmatched(functions).into_iter().for_each(|note| self.note(note));
        }
        if self.view.is_mine_only && !self.frames.ids().any(|id| self.frames[id].is_mine) {
            self.note("No code was taken for yours; say where it is with --mine=FOLDER.");
        } else if self.view.is_mine_only && self.loaded.profile.is_imported {
            self.note("Without a companion file, library code that was inlined is charged to your function but to no line.");
        }
    }

    fn note_how_stacks_were_found(&self) {
        if !self.has_calls() {
            if self.view.is_mine_only || self.view.filter.is_some() {
                self.note("A Cachegrind profile has no calls, so called libraries are charged to nobody; run with --tool=callgrind.");
            }
            return;
        }
        if self.loaded.profile.is_imported {
            return self.note("Stacks are inferred, as there is no companion file: a function's cost is split among the paths to its callers in proportion.");
        }
        let inferred = self.inferred_cost();
        if inferred > self.totals[0] / 2000 {
            let (share, event) = (percent(inferred, self.totals[0]), &self.metrics.leading().name);
            self.note(format!("The stacks of {share} of {event} are inferred: the run kept none that deep or that many."));
        }
    }
}
