//! Shows a [`Diff`], and the verdict of the limits on it.

use std::cmp::Reverse;

use emul_profile::diff::{Change, Diff, FunctionChange, Limit, Presence};
use serde_json::{Map, Value, json};

use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, signed, signed_percent};
use crate::{Error, JSON_VERSION};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub limits: Vec<Limit>,
    /// The event that ranks functions. By default the first that is over its limit, else cycles.
    pub sort: Option<String>,
    pub by_inclusive: bool,
    /// How many functions to list; `None` for all.
    pub top: Option<usize>,
    pub notes: Vec<String>,
}

pub struct Comparison<'a> {
    diff: &'a Diff,
    options: &'a Options,
    /// For each limit.
    is_exceeded: Vec<bool>,
    column: usize,
}

impl<'a> Comparison<'a> {
    pub fn new(diff: &'a Diff, options: &'a Options) -> Result<Self, Error> {
        if diff.events.is_empty() {
            return Err(Error::NoCommonEvent);
        }
        let is_exceeded = options.limits.iter().map(|limit| diff.exceeds(limit));
        let is_exceeded = is_exceeded.collect::<Result<Vec<_>, _>>()?;
        let exceeded = options.limits.iter().zip(&is_exceeded).find(|(_, exceeded)| **exceeded);
        let column = match options.sort.as_ref().or(exceeded.map(|(limit, _)| &limit.event)) {
            Some(name) => diff.column(name).ok_or_else(|| Error::UnknownEvent {
                name: name.clone(),
                known: diff.events.join(", "),
            })?,
            None => diff.column("Cy").unwrap_or(0),
        };
        Ok(Comparison { diff, options, is_exceeded, column })
    }

    pub fn has_regression(&self) -> bool {
        self.is_exceeded.contains(&true)
    }

    pub fn text(&self, terminal: Terminal) -> String {
        let mut out = self.totals_table().render(terminal) + "\n";
        let (movers, shown) = self.movers();
        out += &self.functions_table(&movers[..shown]).render(terminal);
        if movers.is_empty() {
            let event = &self.diff.events[self.column];
            out += &terminal.line(Style::Plain, &format!("No function changed in {event}."));
        } else if shown < movers.len() {
            let rest = grouped((movers.len() - shown) as u64);
            out +=
                &terminal.line(Style::Faint, &format!("{rest} more changed; --top 0 lists all."));
        }
        out += &terminal.notes(&self.options.notes);
        if !self.options.limits.is_empty() {
            out += "\n";
            out += &self.verdict(terminal);
        }
        out
    }

    pub fn json(&self) -> Value {
        let change = |change: &Change| json!({ "old": change.old, "new": change.new });
        let by_event = |changes: &[Change]| -> Map<String, Value> {
            self.diff.events.iter().cloned().zip(changes.iter().map(change)).collect()
        };
        let (movers, shown) = self.movers();
        let functions = movers[..shown].iter().map(|function| {
            json!({
                "name": function.name,
                "status": match function.presence {
                    Presence::Both => "changed",
                    Presence::Added => "added",
                    Presence::Removed => "removed",
                },
                "exclusive": by_event(&function.exclusive),
                "inclusive": self.diff.has_calls.then(|| by_event(&function.inclusive)),
                "calls": self.diff.has_calls.then(|| change(&function.calls)),
            })
        });
        let limits = self.verdicts().map(|(limit, is_exceeded)| {
            json!({ "event": limit.event, "limit": limit.allowance.to_string(), "exceeded": is_exceeded })
        });
        json!({
            "version": JSON_VERSION,
            "events": self.diff.events,
            "sort": self.diff.events[self.column],
            "totals": by_event(&self.diff.totals),
            "functions": functions.collect::<Value>(),
            "limits": limits.collect::<Value>(),
            "regression": self.has_regression(),
            "notes": self.options.notes,
        })
    }

    fn verdicts(&self) -> impl Iterator<Item = (&Limit, bool)> {
        self.options.limits.iter().zip(self.is_exceeded.iter().copied())
    }

    /// The functions that changed in the ranking event or in calls, and how many to show.
    fn movers(&self) -> (Vec<&FunctionChange>, usize) {
        let sizes = |function: &FunctionChange| {
            let inclusive = function.inclusive.get(self.column).copied().unwrap_or_default();
            let mut changes = [function.exclusive[self.column], inclusive, function.calls];
            changes.swap(0, usize::from(self.options.by_inclusive));
            changes.map(|change| change.delta().unsigned_abs())
        };
        let mut movers: Vec<_> =
            self.diff.functions.iter().filter(|f| sizes(f) != [0; 3]).collect();
        movers.sort_by_key(|function| Reverse(sizes(function)));
        let shown = movers.len().min(self.options.top.unwrap_or(usize::MAX));
        (movers, shown)
    }

    fn totals_table(&self) -> TextTable {
        let mut columns = vec![Column::label("Event")];
        columns.extend(["Old", "New", "Change", ""].map(Column::number));
        columns.push(Column::label("Limit"));
        let mut table = TextTable::new(columns);
        for (event, &change) in self.diff.events.iter().zip(&self.diff.totals) {
            let limits = || self.verdicts().filter(|(limit, _)| limit.event == *event);
            let limit = match limits().max_by_key(|&(_, is_exceeded)| is_exceeded) {
                Some((limit, true)) => {
                    Cell::styled(format!("over {}", limit.allowance), Style::Hot)
                }
                Some((limit, false)) => format!("within {}", limit.allowance).into(),
                None => Cell::default(),
            };
            let [delta, percent] = change_cells(change);
            let [old, new] = [change.old, change.new].map(|total| grouped(total).into());
            table.push(vec![event.into(), old, new, delta, percent, limit]);
        }
        table
    }

    fn functions_table(&self, functions: &[&FunctionChange]) -> TextTable {
        let event = &self.diff.events[self.column];
        let mut table = TextTable::new(vec![
            Column::number(&format!("Self {event}")),
            Column::number(""),
            Column::number("Inclusive"),
            Column::number("").optional(0),
            Column::number("Calls").optional(1),
            Column::function("Function"),
        ]);
        for function in functions {
            let inclusive = function.inclusive.get(self.column).copied().unwrap_or_default();
            let Change { old, new } = function.calls;
            let calls = (old != new).then(|| format!("{} → {}", grouped(old), grouped(new)));
            let suffix = match function.presence {
                Presence::Both => "",
                Presence::Added => " (added)",
                Presence::Removed => " (removed)",
            };
            let mut row = Vec::from(change_cells(function.exclusive[self.column]));
            row.extend(change_cells(inclusive));
            row.push(calls.unwrap_or_default().into());
            row.push(Cell::from(&function.name).suffixed(suffix));
            table.push(row);
        }
        table
    }

    fn verdict(&self, terminal: Terminal) -> String {
        if !self.has_regression() {
            return terminal.line(Style::Good, "No regression: every limit holds.");
        }
        let exceeded = self.verdicts().filter(|&(_, is_exceeded)| is_exceeded);
        let lines = exceeded.filter_map(|(Limit { event, allowance }, _)| {
            let change = self.diff.totals[self.diff.column(event)?];
            let (rise, percent) = (signed(change.delta()), percent_text(change));
            let text =
                format!("Regression: {event} {rise} ({percent}), over the limit of {allowance}.");
            Some(terminal.paragraph(Style::Hot, &text))
        });
        lines.collect()
    }
}

/// The difference and the percentage; empty if there is no change.
fn change_cells(change: Change) -> [Cell; 2] {
    let style = match change.delta() {
        0 => return Default::default(),
        1.. => Style::Hot,
        _ => Style::Good,
    };
    [signed(change.delta()), percent_text(change)].map(|text| Cell::styled(text, style))
}

fn percent_text(change: Change) -> String {
    change.percent().map_or_else(|| "from 0".to_owned(), signed_percent)
}
