//! For a terminal or a CI log.

use emul_report::text::{Cell, Column, Style, Terminal, TextTable, printable};

use super::wording::{self, CULPRIT_TITLES, Row, TOTALS_TITLES};
use crate::check::comparison::{Comparison, Verdict};
use crate::check::outcome::{BenchOutcome, Outcome, Status};

pub(super) fn render(outcome: &Outcome, terminal: Terminal) -> String {
    let out = totals(outcome).render(terminal) + &details(&outcome.benches, terminal);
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

/// What there is to say beyond the totals, in paragraphs that start with an empty line.
pub(super) fn details(benches: &[BenchOutcome], terminal: Terminal) -> String {
    let heading = |style, name: &str, text: &str| {
        format!("\n{}", line(terminal, style, &format!("{name}: {text}")))
    };
    let mut out = String::new();
    for bench in benches {
        if let Some(failure) = &bench.failure {
            out += &heading(Style::Strong, &bench.name, &failure.cause);
            let quoted = |it| line(terminal, Style::Plain, &format!("  | {it}"));
            out.extend(failure.stderr.lines().map(quoted));
        }
        for comparison in bench.with_verdict(Verdict::Regressed) {
            out += &heading(Style::Strong, &bench.name, &wording::regression(comparison));
            out += &culprits(comparison).render(terminal);
        }
    }
    out.extend(wording::notes(benches).iter().map(|(who, note)| heading(Style::Faint, who, note)));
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
