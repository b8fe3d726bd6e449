//! A report for the terminal.

use super::{Grouping, Kind, Listing, Options, Row, Subject, route, tree};
use crate::analysis::{Analysis, FrameId, MyLines};
use crate::text::{Cell, Column, Style, Terminal, TextTable, compact, grouped, percent, shorten};

/// The user's lines are listed if the library code that they call has this share of the total.
const LIBRARY_PERCENT: u64 = 5;
const MY_LINES: usize = 5;

pub(super) fn render(
    analysis: &Analysis,
    options: &Options,
    listing: &Listing,
    terminal: Terminal,
) -> String {
    let mut out = heading(analysis, terminal) + "\n";
    if let Some(about) = &listing.about {
        out += &table(analysis, options, std::slice::from_ref(about), "Function", None)
            .render(terminal);
        out += "\n";
    }
    let title = match options.kind {
        Kind::CallersOf(_) => "Caller",
        Kind::CalleesOf(_) => "Callee",
        _ => "Function",
    };
    let is_plain = options.kind == Kind::By(Grouping::Function) && !options.by_inclusive;
    let leads_to_mine = is_plain && analysis.has_true_stacks() && !analysis.view.is_mine_only;
    let mine = leads_to_mine.then(|| MyLines::of(analysis)).flatten();
    out += &table(analysis, options, &listing.rows, title, mine.as_ref()).render(terminal);
    if listing.rows.is_empty() {
        out += if listing.about.is_some() { "There are none.\n" } else { "Nothing has a cost.\n" };
    } else if listing.omitted > 0 {
        let more = format!("{} more; --top 0 lists all.", grouped(listing.omitted as u64));
        out += &terminal.line(Style::Faint, &more);
    }
    if is_plain {
        out += &hottest_stack(analysis, listing, terminal).unwrap_or_default();
        out.extend(mine.and_then(|mine| my_costliest_lines(analysis, &mine, terminal)));
    }
    out + &terminal.notes(&analysis.notes())
}

/// The command and the totals.
pub(crate) fn heading(analysis: &Analysis, terminal: Terminal) -> String {
    let (loaded, totals) = (analysis.loaded, &analysis.totals);
    let title = match (&*loaded.profile.header.command, &loaded.files[..]) {
        ("", [first, ..]) => first.display().to_string(),
        (command, [_]) => command.to_owned(),
        (command, files) => format!("{} profiles of {command}", grouped(files.len() as u64)),
    };
    let title = if loaded.runs > 1 { format!("{} runs: {title}", loaded.runs) } else { title };
    let counts = analysis.metrics.shown().iter().zip(totals);
    let counts = counts.map(|(metric, &total)| format!("{} {}", grouped(total), metric.name));
    let rates = analysis.metrics.rates.iter().filter(|rate| totals[rate.attempts] > 0);
    let rates = rates.map(|rate| {
        format!("{} {}", rate.title, percent(totals[rate.misses], totals[rate.attempts]))
    });
    let mut summary = format!("Total: {}", counts.chain(rates).collect::<Vec<_>>().join(", "));
    if analysis.view.is_filtered() {
        let shown = analysis.shown_totals()[0];
        summary +=
            &format!("; the filters leave {} ({})", grouped(shown), percent(shown, totals[0]));
    }
    terminal.line(Style::Strong, &title) + &terminal.paragraph(Style::Plain, &summary)
}

fn table(
    analysis: &Analysis,
    options: &Options,
    rows: &[Row],
    title: &str,
    mine: Option<&MyLines>,
) -> TextTable {
    let leads_inclusive = options.by_inclusive || !matches!(options.kind, Kind::By(_));
    let metrics = &analysis.metrics;
    let (first, second) = if leads_inclusive { ("Incl.", "Self") } else { ("Self", "Incl.") };
    let mut columns = vec![
        Column::number(&format!("{first} {}", metrics.leading().name)),
        Column::number("%"),
        Column::number(second).optional(2),
        Column::number(&format!("{second} %")).optional(9),
        Column::number("Calls").optional(7),
        Column::number("Per call").optional(4),
    ];
    columns.extend(metrics.shown()[1..].iter().map(|metric| Column::number(&metric.name)));
    let importances = metrics.rates.iter().zip([6, 3, 5]);
    columns.extend(
        importances.map(|(rate, importance)| Column::number(rate.title).optional(importance)),
    );
    columns.extend(match options.kind {
        Kind::By(Grouping::Function) => {
            vec![Column::function(title), Column::path("Hottest line").optional(8)]
        }
        Kind::By(Grouping::Line) => vec![Column::path("Line"), Column::function(title)],
        Kind::By(Grouping::File) => vec![Column::path("File")],
        Kind::By(Grouping::Object) => vec![Column::path("Object")],
        Kind::By(Grouping::Thread) => vec![Column::path("Thread")],
        _ => vec![Column::function(title)],
    });

    let mut table = TextTable::new(columns);
    let mut branches = tree::branches(rows).into_iter();
    for row in rows {
        let mut cells = cost_cells(analysis, row, leads_inclusive);
        let mut names = name_cells(analysis, row.subject, branches.next().unwrap_or_default());
        if options.kind == Kind::By(Grouping::Line) {
            names.reverse();
        }
        if let (Some(mine), Subject::Function(id, _), Some(own)) =
            (mine, row.subject, &row.exclusive)
            && let Some((caller, line)) = mine.main_caller(id, own[0]).filter(|it| it.1.number != 0)
        {
            names[1] = format!("from {}", analysis.frames.brief_place(caller, line)).into();
        }
        cells.extend(names);
        table.push(cells);
    }
    table
}

fn cost_cells(analysis: &Analysis, row: &Row, leads_inclusive: bool) -> Vec<Cell> {
    let (first, second) = match leads_inclusive {
        true => (row.inclusive.as_deref(), row.exclusive.as_deref()),
        false => (row.exclusive.as_deref(), row.inclusive.as_deref()),
    };
    let total = analysis.totals[0];
    let cell = |text: Option<String>| Cell::from(text.unwrap_or_default());
    let style = Style::of_share(first.map_or(0, |costs| costs[0]), total);
    let per_call = row.inclusive.as_ref().zip(row.calls).map(|(costs, calls)| costs[0] / calls);
    let mut cells = vec![
        Cell::styled(first.map_or("recursive".to_owned(), |costs| grouped(costs[0])), style),
        Cell::styled(first.map(|costs| percent(costs[0], total)).unwrap_or_default(), style),
        cell(second.map(|costs| compact(costs[0]))),
        cell(second.map(|costs| percent(costs[0], total))),
        cell(row.calls.map(compact)),
        cell(per_call.map(compact)),
    ];
    cells.extend(
        (1..analysis.metrics.shown().len()).map(|at| cell(first.map(|costs| grouped(costs[at])))),
    );
    let rates = analysis.metrics.rates.iter();
    cells
        .extend(rates.map(|rate| {
            cell(first.map(|costs| percent(costs[rate.misses], costs[rate.attempts])))
        }));
    cells
}

fn name_cells(analysis: &Analysis, subject: Subject, branch: String) -> Vec<Cell> {
    let frames = &analysis.frames;
    match subject {
        Subject::Function(id, line) => {
            let suffix = if frames[id].is_inlined { " (inlined)" } else { "" };
            let name = Cell::from(frames.name(id)).prefixed(branch).suffixed(suffix);
            vec![name, frames.brief_place(id, line).into()]
        }
        Subject::File(name) | Subject::Object(name) => vec![frames.names.text(name).into()],
        Subject::Thread(index) => {
            let thread = &analysis.loaded.threads[index];
            let number = thread.thread.map(|number| format!(", thread {number}"));
            vec![format!("{}{}", thread.process, number.unwrap_or_default()).into()]
        }
    }
}

/// How the costliest function is reached, where that is known and not guessed.
fn hottest_stack(analysis: &Analysis, listing: &Listing, terminal: Terminal) -> Option<String> {
    let row = listing.rows.first().filter(|_| analysis.has_true_stacks())?;
    let (Subject::Function(function, _), Some(own)) = (row.subject, &row.exclusive) else {
        return None;
    };
    let (callers, cost) = route::costliest(analysis, function)?;
    let name = |&id: &FrameId| shorten(&analysis.frames.name(id), 32);
    let callers: Vec<String> = callers.iter().map(name).collect();
    let (share, function) = (percent(cost, own[0]), name(&function));
    let text = format!("{share} of {function} is under {}", callers.join(" > "));
    (cost > 0).then(|| format!("\n{}", terminal.paragraph(Style::Plain, &text)))
}

fn my_costliest_lines(analysis: &Analysis, mine: &MyLines, terminal: Terminal) -> Option<String> {
    let (frames, total) = (&analysis.frames, analysis.totals[0]);
    let mut table = TextTable::new(vec![
        Column::number(&analysis.metrics.leading().name),
        Column::number("%"),
        Column::path("Line"),
        Column::function("Function"),
    ]);
    let lines = mine.costliest().into_iter().take(MY_LINES).filter(|&(_, cost)| cost > total / 200);
    let lines: Vec<_> = lines.collect();
    for &((function, line), cost) in &lines {
        let place = frames.brief_place(function, line);
        let cells = [grouped(cost), percent(cost, total), place, frames.name(function).into()];
        table.push(cells.map(Cell::from).into());
    }
    let title = "Your costliest lines, with the library code that they call:";
    (!lines.is_empty() && mine.library_cost() > total / 100 * LIBRARY_PERCENT)
        .then(|| format!("\n{}{}", terminal.paragraph(Style::Plain, title), table.render(terminal)))
}
