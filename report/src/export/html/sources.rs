//! The page's source text: only the lines around those that have a cost or that a view links to.

use std::collections::{BTreeMap, BTreeSet};

use emul_profile::NameId;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::functions::that_ran;
use super::trimmed;
use super::views::Links;
use crate::analysis::{Analysis, FrameId};
use crate::annotate::{Files, Lines, with_context};
use crate::text::printable;

/// Of lines with a cost, beside those of the functions that are linked to.
const MAX_LINES: usize = 50_000;
const MAX_LINE_LENGTH: usize = 400;
const CONTEXT_LINES: u32 = 3;

/// A line's number, its own costs and those of its calls.
type Row<'a> = (u32, &'a [u64], &'a [u64]);

/// The lines of one function in one file.
#[derive(Serialize)]
pub(super) struct Excerpt<'a> {
    source: usize,
    lines: Vec<Row<'a>>,
}

#[derive(Serialize)]
pub(super) struct Source {
    path: String,
    warning: Option<String>,
    lines: BTreeMap<u32, String>,
}

pub(super) struct Sources<'a> {
    analysis: &'a Analysis<'a>,
    links: &'a Links,
    /// By function, what has not been taken yet.
    excerpts: FxHashMap<FrameId, Vec<(NameId, Vec<Row<'a>>)>>,
    linked: BTreeSet<FrameId>,
    /// The files of what has been taken, with its lines.
    files: IndexMap<NameId, BTreeSet<u32>>,
    room: usize,
}

impl<'a> Sources<'a> {
    pub(super) fn new(analysis: &'a Analysis, lines: &'a Lines, links: &'a Links) -> Self {
        let functions = that_ran(analysis);
        let excerpts = lines.excerpts(analysis, &functions).into_iter().map(|files| {
            let known = files.into_iter().filter(|(file, _)| *file != NameId::UNKNOWN);
            Vec::from_iter(known.map(|(file, lines)| {
                let rows = lines.iter().map(|(&at, it)| (at, trimmed(it.own), trimmed(it.calls)));
                (file, rows.collect())
            }))
        });
        let excerpts: FxHashMap<_, _> = functions.iter().copied().zip(excerpts).collect();
        // A directive or a loop's head can be just before the first line with a cost.
        let is_linked = |(file, rows): &(NameId, Vec<Row>)| {
            links.get(&*analysis.frames.names.text(*file)).is_some_and(|linked| {
                let before = |line: u32| line.saturating_sub(CONTEXT_LINES)..=line;
                rows.iter().any(|row| linked.range(before(row.0)).next().is_some())
            })
        };
        let linked =
            functions.into_iter().filter(|id| excerpts[id].iter().any(is_linked)).collect();
        Self { analysis, links, excerpts, linked, files: IndexMap::new(), room: MAX_LINES }
    }

    /// Those that have a line that a view links to.
    pub(super) fn linked_functions(&self) -> impl Iterator<Item = FrameId> {
        self.linked.iter().copied()
    }

    /// `None` if the page has no room left for a function's lines.
    pub(super) fn take(&mut self, function: FrameId) -> Option<Vec<Excerpt<'a>>> {
        let excerpts = self.excerpts.remove(&function).unwrap_or_default();
        if !self.linked.contains(&function) {
            self.room = self.room.checked_sub(excerpts.iter().map(|it| it.1.len()).sum())?;
        }
        let excerpts = excerpts.into_iter().map(|(file, lines)| {
            let entry = self.files.entry(file);
            let source = entry.index();
            entry.or_default().extend(lines.iter().map(|row| row.0));
            Excerpt { source, lines }
        });
        Some(excerpts.collect())
    }

    pub(super) fn finish(self, files: &Files) -> Vec<Source> {
        let names = &self.analysis.frames.names;
        let sources = self.files.into_iter().map(|(file, numbers)| {
            let (path, source) = (names.text(file), files.source(names.path(file)));
            let warning = source.warning(numbers.last().copied().unwrap_or(0)).map(str::to_owned);
            let linked = self.links.get(&*path).into_iter().flatten().copied();
            let numbers =
                with_context(numbers.into_iter().chain(linked), CONTEXT_LINES, source.len());
            let lines = numbers.into_iter().filter_map(|at| Some((at, clipped(source.line(at)?))));
            Source { path: printable(&path).into(), warning, lines: lines.collect() }
        });
        sources.collect()
    }
}

fn clipped(mut line: String) -> String {
    if let Some((end, _)) = line.char_indices().nth(MAX_LINE_LENGTH) {
        line.replace_range(end.., "…");
    }
    printable(&line).into()
}
