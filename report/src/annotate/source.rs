//! Source lines with their costs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use emul_profile::{NameId, Table};
use rustc_hash::FxHashMap;

use super::files::Source;
use super::{Files, Section, cost_cells, cost_columns};
use crate::analysis::stacks::has_cost;
use crate::analysis::{Analysis, FrameId, Line};
use crate::loops::Remark;
use crate::text::{Cell, Column, Style, TextTable, percent};

/// What a line costs by itself, and in the calls that it makes. Either may be empty.
#[derive(Clone, Copy, Default)]
pub(crate) struct LineCosts<'a> {
    pub(crate) own: &'a [u64],
    pub(crate) calls: &'a [u64],
}

/// The lines of one function in one file, by number.
pub(crate) type Excerpt<'a> = BTreeMap<u32, LineCosts<'a>>;

/// The costs of every line, to be cut into excerpts.
pub(crate) struct Lines {
    own: Table<(FrameId, Line)>,
    calls: Table<(FrameId, Line)>,
}

impl Lines {
    pub(crate) fn new(analysis: &Analysis) -> Self {
        Lines { own: analysis.lines(), calls: analysis.calls_by_line() }
    }

    /// For each function, its own file first and then those that were inlined into it.
    pub(crate) fn excerpts(
        &self,
        analysis: &Analysis,
        functions: &[FrameId],
    ) -> Vec<Vec<(NameId, Excerpt<'_>)>> {
        let indices: FxHashMap<FrameId, usize> = functions.iter().copied().zip(0..).collect();
        let mut found = vec![BTreeMap::<NameId, Excerpt>::new(); functions.len()];
        for (table, is_own) in [(&self.own, true), (&self.calls, false)] {
            for ((frame, line), costs) in table.iter().filter(|(_, costs)| has_cost(costs)) {
                let Some(&index) = indices.get(frame) else { continue };
                let entry =
                    found[index].entry(line.file).or_default().entry(line.number).or_default();
                *(if is_own { &mut entry.own } else { &mut entry.calls }) = costs;
            }
        }
        let sorted = found.into_iter().zip(functions).map(|(files, &function)| {
            let mut files: Vec<_> = files.into_iter().collect();
            files.sort_by_key(|(file, excerpt)| {
                (
                    *file != analysis.frames[function].file,
                    Reverse(excerpt.values().map(leading).max()),
                )
            });
            files
        });
        sorted.collect()
    }
}

fn leading(costs: &LineCosts) -> u64 {
    costs.own.first().unwrap_or(&0).saturating_add(*costs.calls.first().unwrap_or(&0))
}

/// The numbers with `context` more on each side, as far as a file of `length` lines has them.
pub(crate) fn with_context(
    numbers: impl Iterator<Item = u32>,
    context: u32,
    length: u32,
) -> BTreeSet<u32> {
    let around = |number: u32| {
        let last = if number == 0 { 0 } else { number.saturating_add(context).min(length) };
        (number.saturating_sub(context).max(1)..=last).chain([number])
    };
    numbers.flat_map(around).collect()
}

/// Shows the lines that cost at least `least`, or else each function's costliest.
pub(super) fn tables(
    analysis: &Analysis,
    files: &Files,
    functions: &[FrameId],
    least: u64,
    context: u32,
    remarks: &[Remark],
) -> Vec<Vec<Section>> {
    let lines = Lines::new(analysis);
    let sections = |(excerpts, &function): (Vec<(NameId, Excerpt)>, &FrameId)| {
        let costs = excerpts.iter().flat_map(|(_, excerpt)| excerpt.values());
        let least = costs.map(leading).max().unwrap_or(0).min(least);
        let sections = excerpts.iter().filter_map(|(file, excerpt)| {
            let is_here = |it: &&Remark| (it.place.frame, it.place.line.file) == (function, *file);
            let remarks = Vec::from_iter(remarks.iter().filter(is_here));
            let hot = excerpt.iter().filter(|(_, c)| leading(c) >= least).map(|(&n, _)| n);
            let hot = BTreeSet::from_iter(hot.chain(remarks.iter().map(|it| it.place.line.number)));
            (!hot.is_empty())
                .then(|| section(analysis, files, *file, excerpt, &hot, context, &remarks))
        });
        sections.collect()
    };
    lines.excerpts(analysis, functions).into_iter().zip(functions).map(sections).collect()
}

fn section(
    analysis: &Analysis,
    files: &Files,
    file: NameId,
    excerpt: &Excerpt,
    hot: &BTreeSet<u32>,
    context: u32,
    remarks: &[&Remark],
) -> Section {
    let names = &analysis.frames.names;
    let source =
        if file == NameId::UNKNOWN { Source::default() } else { files.source(names.path(file)) };
    let mut columns = cost_columns(analysis);
    let width = columns.len();
    columns.extend([Column::number("In calls"), Column::number("Line"), Column::code("")]);
    let mut table = TextTable::new(columns);
    let mut last = None;
    for number in with_context(hot.iter().copied(), context, source.len()) {
        if source.len() > 0 && last.replace(number).is_some_and(|last| last + 1 < number) {
            table.push(
                [vec![Cell::default(); width + 1], vec![Cell::styled("⋮", Style::Faint)]].concat(),
            );
        }
        let costs = excerpt.get(&number).copied().unwrap_or_default();
        let calls = costs.calls.first().copied().filter(|&cost| cost > 0);
        let (total, style) =
            (analysis.totals[0], if leading(&costs) > 0 { Style::Plain } else { Style::Faint });
        let mut cells = cost_cells(analysis, costs.own);
        cells.push(calls.map_or_else(Cell::default, |cost| {
            Cell::styled(percent(cost, total), Style::of_share(cost, total))
        }));
        cells.push(Cell::styled(
            if number == 0 { "?".to_owned() } else { number.to_string() },
            Style::Faint,
        ));
        cells.push(Cell::styled(source.line(number).unwrap_or_default(), style));
        table.push(cells);
        let remarks = remarks.iter().filter(|it| it.place.line.number == number);
        for line in remarks.flat_map(|it| &it.lines) {
            let remark = Cell::styled(format!("│ {line}"), Style::Good);
            table.push([vec![Cell::default(); width + 2], vec![remark]].concat());
        }
    }
    let warning = source.warning(hot.last().copied().unwrap_or(0)).map(str::to_owned);
    let path = analysis
        .frames
        .known(file)
        .unwrap_or("No source is known; try --asm, or build with -g.".into());
    Section { path: path.into_owned(), warning, table }
}
