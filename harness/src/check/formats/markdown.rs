//! For a comment on a pull request, or a job's summary.
//!
//! Names go in code spans, where nothing is markup and `@name` notifies nobody.

use emul_report::text::{printable, shorten};

use super::wording::{self, CULPRIT_TITLES, Row, TOTALS_TITLES};
use crate::check::comparison::Verdict;
use crate::check::outcome::{BenchOutcome, Outcome, Status};

const LONGEST_FUNCTION: usize = 100;

/// GitHub takes 65,536 characters in a comment.
const MOST_BYTES: usize = 60_000;
/// More benchmarks than this that passed are folded away.
const MOST_UNFOLDED: usize = 10;

/// The worst benchmarks come first, so those that are left out for lack of room matter least.
pub(super) fn render(outcome: &Outcome) -> String {
    let mut shown = outcome.benches.len();
    loop {
        let text = render_first(outcome, shown);
        if text.len() <= MOST_BYTES || shown == 0 {
            return text;
        }
        shown = (shown * MOST_BYTES / text.len()).min(shown - 1);
    }
}

fn render_first(outcome: &Outcome, count: usize) -> String {
    let mut out = format!("### emul check\n\n{}\n\n", prose(&wording::conclusion(outcome)));
    let (shown, left_out) = outcome.benches.split_at(count);
    let (bad, passed) = shown.split_at(shown.partition_point(|it| it.status() != Status::Passed));
    if passed.len() <= MOST_UNFOLDED {
        out += &section(shown);
    } else {
        let (bad, number, passed) = (section(bad), passed.len(), section(passed));
        out += &format!(
            "{bad}\n<details><summary>{number} passed</summary>\n\n{passed}\n</details>\n"
        );
    }
    if !left_out.is_empty() {
        let number = left_out.len();
        out +=
            &format!("\n{number} more benchmarks are left out; the other formats have them all.\n");
    }
    out
}

fn section(benches: &[BenchOutcome]) -> String {
    let rows = benches.iter().flat_map(wording::rows).map(|Row { mut cells, status }| {
        let [name, .., result] = &mut cells;
        *name = code(name);
        if status != Status::Passed {
            *result = format!("**{result}**");
        }
        cells
    });
    let notes = wording::notes(benches).into_iter().map(|(who, note)| paragraph(&who, note));
    let below: String = benches.iter().map(details).chain(notes).collect();
    table(TOTALS_TITLES, 2..7, rows.collect()) + &below
}

fn paragraph(name: &str, text: &str) -> String {
    format!("\n{}: {}\n", code(name), prose(text))
}

fn details(bench: &BenchOutcome) -> String {
    let paragraph = |text: &str| paragraph(&bench.name, text);
    let mut out = String::new();
    if let Some(failure) = &bench.failure {
        out += &paragraph(&failure.cause);
        if !failure.stderr.is_empty() {
            let fence = "`".repeat(3.max(longest_backticks(&failure.stderr) + 1));
            let lines: String =
                failure.stderr.lines().map(|it| format!("{}\n", printable(it))).collect();
            out += &format!("\n{fence}text\n{lines}{fence}\n");
        }
    }
    for comparison in bench.with_verdict(Verdict::Regressed) {
        let rows = wording::culprits(comparison).map(|mut cells| {
            cells[3..].iter_mut().for_each(|name| *name = code(&shorten(name, LONGEST_FUNCTION)));
            cells
        });
        out += &paragraph(&wording::regression(comparison));
        out += &format!("\n{}", table(CULPRIT_TITLES, 0..3, rows.collect()));
    }
    out
}

/// Columns without a value are left out. Those in `numbers` are aligned right.
fn table<const N: usize>(
    titles: [&str; N],
    numbers: std::ops::Range<usize>,
    rows: Vec<[String; N]>,
) -> String {
    let used: Vec<usize> =
        (0..N).filter(|&it| rows.iter().any(|row| !row[it].is_empty())).collect();
    if used.is_empty() {
        return String::new();
    }
    let line = |cells: [&str; N]| {
        let cells: Vec<_> = used.iter().map(|&it| cells[it].replace('|', "\\|")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let rule = std::array::from_fn(|it| if numbers.contains(&it) { "--:" } else { "---" });
    let body = rows.iter().map(|row| row.each_ref().map(String::as_str));
    [titles, rule].into_iter().chain(body).map(line).collect()
}

fn code(text: &str) -> String {
    let (text, longest) = (printable(text), longest_backticks(text));
    let (quote, space) = ("`".repeat(longest + 1), if longest > 0 { " " } else { "" });
    if text.is_empty() { String::new() } else { format!("{quote}{space}{text}{space}{quote}") }
}

/// A sentence of ours, in which backticks quote code and the rest may hold a path or a name.
fn prose(text: &str) -> String {
    let escaped = |plain: &str| -> String {
        let is_markup = |it: char| "\\*_[]<>&~@#$|!".contains(it);
        let spell = |it| if is_markup(it) { format!("\\{it}") } else { it.to_string() };
        printable(plain).chars().map(spell).collect()
    };
    let pieces = text.split('`').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 1 { code(piece) } else { escaped(piece) }).collect()
}

fn longest_backticks(text: &str) -> usize {
    text.split(|it| it != '`').map(str::len).max().unwrap_or(0)
}
