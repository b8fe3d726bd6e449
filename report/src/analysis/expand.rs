//! Turns contexts into stacks, applying the [`View`] on the way.
//!
//! A context stands at one or more *places* in the tree, each with a share of its costs. Shares are
//! rounded so that no count is lost: a function's own cost is exact however its stacks are guessed.

use std::rc::Rc;

use super::graph::{Graph, Location, Origin, Scope};
use super::inference::{Entry, Inference, normalise};
use super::stacks::{Builder, NodeId, ROOT, Stacks};
use super::{FrameId, Frames, Line, Pattern, View};

/// The paths through a graph are too many to list. A guessed one that is a smaller share of every
/// event than this is given up for its costlier alternatives.
const LEAST_SHARE: f64 = 1e-4;

/// Whether samples keep their lines, which multiplies their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grain {
    Function,
    Line,
}

/// A point on the way down a stack.
#[derive(Clone, Copy)]
struct Cursor {
    node: NodeId,
    /// Inside library code: the line of `node` that takes the cost.
    pinned: Option<Line>,
    is_focused: bool,
    is_ignored: bool,
}

struct Place {
    cursor: Cursor,
    /// Of each event; `None` is all of it.
    shares: Option<Rc<[f64]>>,
}

struct Expander<'a> {
    graph: &'a Graph,
    frames: &'a Frames,
    view: &'a View,
    /// By frame.
    is_focus: Vec<bool>,
    is_ignored: Vec<bool>,
    is_folded: Vec<bool>,
    builder: Builder,
    /// By context.
    places: Vec<Vec<Place>>,
    chain: Vec<Scope>,
}

pub(super) fn expand(graph: &Graph, frames: &Frames, view: &View, grain: Grain) -> Stacks {
    let matches = |pattern: &Option<Pattern>| {
        let matches = |id| pattern.as_ref().is_some_and(|pattern| pattern.matches(frames, id));
        frames.ids().map(matches).collect()
    };
    let mut expander = Expander {
        graph,
        frames,
        view,
        is_focus: matches(&view.focus),
        is_ignored: matches(&view.ignore),
        is_folded: frames.ids().map(|id| view.folds(frames, id)).collect(),
        builder: Builder::new(graph.width()),
        places: graph.contexts.iter().map(|_| Vec::new()).collect(),
        chain: Vec::new(),
    };
    let inference = Inference::new(graph);
    for &context in &inference.order {
        if !inference.is_needed(graph, context) {
            continue;
        }
        expander.places[context] = expander.places_of(context, &inference);
        expander.add_costs(context, grain);
    }
    expander.builder.finish()
}

impl Expander<'_> {
    fn places_of(&mut self, context: usize, inference: &Inference) -> Vec<Place> {
        match self.graph.contexts[context].origin {
            Origin::Root => vec![Place { cursor: self.start(context), shares: None }],
            Origin::Call { caller, site } => (0..self.places[caller as usize].len())
                .map(|from| Place {
                    cursor: self.call((caller as usize, from), site, context),
                    shares: self.places[caller as usize][from].shares.clone(),
                })
                .collect(),
            Origin::Inferred => {
                let mut places = Vec::new();
                for entry in &inference.entries[context] {
                    self.infer(context, entry, inference.weights(context), &mut places);
                }
                places
            }
        }
    }

    /// Adds a place under each of the caller's that matters, or else under its costliest.
    fn infer(&mut self, context: usize, entry: &Entry, weights: &[f64], places: &mut Vec<Place>) {
        let Some(call) = entry.call.map(|row| self.graph.calls.keys()[row]) else {
            places
                .push(Place { cursor: self.start(context), shares: Some(entry.shares[..].into()) });
            return;
        };
        let callers = &self.places[call.caller as usize];
        let share =
            |from: usize, column: usize| callers[from].shares.as_ref().map_or(1.0, |s| s[column]);
        let columns = || 0..weights.len();
        let matters = |&from: &usize| {
            columns().any(|at| share(from, at) * entry.shares[at] * weights[at] >= LEAST_SHARE)
        };
        let could_matter = columns().any(|at| entry.shares[at] * weights[at] >= LEAST_SHARE);
        let mut kept: Vec<usize> =
            (0..callers.len()).filter(|from| could_matter && matters(from)).collect();
        if kept.is_empty() {
            kept.extend((0..callers.len()).max_by(|&a, &b| share(a, 0).total_cmp(&share(b, 0))));
        }
        let shares = kept.iter().map(|&from| columns().map(|at| share(from, at)).collect());
        let mut shares: Vec<Vec<f64>> = shares.collect();
        normalise(&mut shares, |shares| shares);
        for (from, shares) in kept.into_iter().zip(shares) {
            let shares = shares.iter().zip(&entry.shares).map(|(a, b)| a * b).collect();
            let cursor = self.call((call.caller as usize, from), call.site, context);
            places.push(Place { cursor, shares: Some(shares) });
        }
    }

    fn start(&mut self, context: usize) -> Cursor {
        let is_focused = self.view.focus.is_none();
        let top = Cursor { node: ROOT, pinned: None, is_focused, is_ignored: false };
        self.graph.contexts[context]
            .frame
            .map_or(top, |frame| self.enter(top, Line::default(), frame))
    }

    /// From one of the caller's places, given as its context and its index there.
    fn call(
        &mut self,
        (caller, from): (usize, usize),
        site: Option<Location>,
        callee: usize,
    ) -> Cursor {
        let cursor = self.places[caller][from].cursor;
        let cursor = site.map_or(cursor, |site| self.reach(cursor, caller, site));
        let line = site.map(|site| site.line).unwrap_or_default();
        self.graph.contexts[callee].frame.map_or(cursor, |frame| self.enter(cursor, line, frame))
    }

    /// From a context's frame down through the inlined calls at a location.
    fn reach(&mut self, mut cursor: Cursor, context: usize, location: Location) -> Cursor {
        if self.graph.contexts[context].frame.is_none() {
            cursor = self.enter(cursor, Line::default(), location.function);
        }
        self.chain.extend(self.graph.scopes_at(location));
        while let Some(scope) = self.chain.pop() {
            cursor = self.enter(cursor, scope.site, scope.frame);
        }
        cursor
    }

    fn enter(&mut self, cursor: Cursor, site: Line, frame: FrameId) -> Cursor {
        let site = self.charged_line(cursor, site);
        let (node, pinned) = match self.is_folded[frame.index()] {
            true => (cursor.node, Some(site)),
            false => (self.builder.child(cursor.node, frame, site), None),
        };
        let is_focused = cursor.is_focused || self.is_focus[frame.index()];
        Cursor {
            node,
            pinned,
            is_focused,
            is_ignored: cursor.is_ignored || self.is_ignored[frame.index()],
        }
    }

    fn charged_line(&self, cursor: Cursor, line: Line) -> Line {
        let frame = self.builder.node(cursor.node).frame;
        match cursor.pinned {
            _ if cursor.node == ROOT => Line::default(),
            Some(pinned) => pinned,
            // Without a companion, nothing tells which line a library's code was inlined at.
            None if self.view.is_mine_only && !self.frames.is_my_file(frame, line.file) => {
                Line { file: self.frames[frame].file, number: 0 }
            }
            None => line,
        }
    }

    fn add_costs(&mut self, context: usize, grain: Grain) {
        let (graph, places) = (self.graph, std::mem::take(&mut self.places[context]));
        let mut split = Split::new(graph.width());
        let key = |at: Location| (at.function, at.scope, (grain == Grain::Line).then_some(at.line));
        graph.for_each_cost(context, key, |location, costs| {
            split.reset();
            for (index, place) in places.iter().enumerate() {
                let shares = place.shares.as_deref().filter(|_| index + 1 < places.len());
                let part = split.next(costs, shares);
                if part.iter().any(|&cost| cost > 0) {
                    let cursor = self.reach(place.cursor, context, location);
                    self.add_sample(cursor, (grain == Grain::Line).then_some(location.line), part);
                }
            }
        });
        self.places[context] = places;
    }

    fn add_sample(&mut self, cursor: Cursor, line: Option<Line>, costs: &[u64]) {
        if cursor.is_focused && !cursor.is_ignored {
            let line = line.map(|line| self.charged_line(cursor, line)).unwrap_or_default();
            let node = match cursor.node {
                ROOT => self.builder.child(ROOT, FrameId::LIBRARY, line),
                node => node,
            };
            self.builder.add(node, line, costs);
        }
    }
}

/// Deals whole costs out by shares, rounding the running sum so that errors do not add up.
pub(super) struct Split {
    shares_so_far: Vec<f64>,
    dealt: Vec<u64>,
    part: Vec<u64>,
}

impl Split {
    pub(super) fn new(width: usize) -> Self {
        Split { shares_so_far: vec![0.0; width], dealt: vec![0; width], part: vec![0; width] }
    }

    pub(super) fn reset(&mut self) {
        self.shares_so_far.fill(0.0);
        self.dealt.fill(0);
    }

    /// Without `shares`, deals all that is left.
    pub(super) fn next(&mut self, costs: &[u64], shares: Option<&[f64]>) -> &[u64] {
        for (column, &cost) in costs.iter().enumerate() {
            let due = shares.map_or(cost, |shares| {
                self.shares_so_far[column] += shares[column];
                (cost as f64 * self.shares_so_far[column] + 0.5) as u64
            });
            self.part[column] = due.min(cost).saturating_sub(self.dealt[column]);
            self.dealt[column] += self.part[column];
        }
        &self.part
    }
}
