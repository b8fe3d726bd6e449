//! For a terminal or a CI log.

use emul_report::text::{Cell, Column, Style, Terminal, TextTable, printable};

use super::wording::{self, CULPRIT_TITLES, Row, TOTALS_TITLES};
use crate::check::comparison::{Comparison, Verdict};
use crate::check::outcome::{BenchOutcome, Outcome, Status};

pub(super) fn render(outcome: &Outcome, terminal: Terminal) -> String {
    let mut out = totals(outcome).render(terminal);
    for bench in &outcome.benches {
        out += &details(bench, terminal);
    }
    out + "\n" + &line(terminal, style(outcome.status()), &wording::conclusion(outcome))
}

fn totals(outcome: &Outcome) -> TextTable {
    let [name, event, old, new, change, range, limit, result] = TOTALS_TITLES;
    let mut columns = Vec::from([name, event].map(Column::label));
    columns.extend([old, new, change, range, limit].map(Column::number));
    columns.push(Column::label(result));
    let mut table = TextTable::new(columns);
    for Row { cells: [cells @ .., result], status } in
        outcome.benches.iter().flat_map(wording::rows)
    {
        table.push(
            cells
                .map(Cell::from)
                .into_iter()
                .chain([Cell::styled(result, style(status))])
                .collect(),
        );
    }
    table
}

/// What there is to say about one benchmark beyond its totals, in paragraphs that start with an
/// empty line.
pub(super) fn details(bench: &BenchOutcome, terminal: Terminal) -> String {
    let heading = |style, text: &str| {
        format!("\n{}", line(terminal, style, &format!("{}: {text}", bench.name)))
    };
    let mut out = String::new();
    if let Some(failure) = &bench.failure {
        out += &heading(Style::Strong, &failure.cause);
        out.extend(
            failure.stderr.lines().map(|it| line(terminal, Style::Plain, &format!("  | {it}"))),
        );
    }
    for comparison in bench.with_verdict(Verdict::Regressed) {
        out += &heading(Style::Strong, &wording::regression(comparison));
        out += &culprits(comparison).render(terminal);
    }
    out.extend(bench.notes.iter().map(|note| heading(Style::Faint, note)));
    out
}

fn culprits(comparison: &Comparison) -> TextTable {
    let [rise, old, new, function, line, caller] = CULPRIT_TITLES;
    let mut columns = Vec::from([rise, old, new].map(Column::number));
    columns.extend([Column::function(function), Column::label(line), Column::function(caller)]);
    let mut table = TextTable::new(columns);
    wording::culprits(comparison).for_each(|cells| table.push(cells.map(Cell::from).into()));
    table
}

fn line(terminal: Terminal, style: Style, text: &str) -> String {
    format!("{}\n", terminal.paint(style, &printable(&text.replace('\t', "    "))))
}

fn style(status: Status) -> Style {
    if status == Status::Passed { Style::Good } else { Style::Hot }
}
