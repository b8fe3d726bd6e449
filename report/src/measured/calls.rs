//! `emul report --calls`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use emul_profile::Loaded;
use emul_profile::measurements::{CallTotals, MeasuredCalls};
use serde_json::{Value, json};

use super::{duration, indented, power_of_ten, totals_by};
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, printable};
use crate::{Error, JSON_VERSION};

/// Of the functions without a size, at most this many get their callers and histogram shown.
const DETAILED_WITHOUT_SIZE: usize = 5;
const MOST_CALLERS: usize = 8;

pub struct CallsReport<'a> {
    /// The slowest first.
    functions: Vec<Function<'a>>,
    unit: &'static str,
    notes: &'a [String],
}

struct Function<'a> {
    name: &'a str,
    rows: Vec<&'a MeasuredCalls>,
    totals: CallTotals,
    /// Of the calls whose size is known.
    sized: CallTotals,
}

impl<'a> CallsReport<'a> {
    pub fn new(loaded: &'a Loaded) -> Result<Self, Error> {
        let rows = super::measured(&loaded.profile.measurements.measured_calls, "--calls=PATTERN")?;
        let functions = Function::grouped_by(rows.iter(), |row| &row.function);
        let unit = if loaded.profile.model.is_empty() { "Instructions" } else { "Cycles" };
        Ok(Self { functions, unit, notes: &loaded.notes })
    }

    /// The `top` slowest functions, and all that moved data.
    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let is_shown = |(index, it): &(usize, &Function)| {
            top.is_none_or(|top| *index < top) || it.sized.bytes > 0
        };
        let shown: Vec<_> = self.functions.iter().enumerate().filter(is_shown).collect();
        let per_unit = format!("Bytes/{}", self.unit.trim_end_matches('s').to_lowercase());
        let mut table = TextTable::new(vec![
            Column::function("Function"),
            Column::number("Calls"),
            Column::number(self.unit),
            Column::number("Average"),
            Column::number("Least").optional(1),
            Column::number("Greatest").optional(1),
            Column::number("Blocked"),
            Column::number("Bytes"),
            Column::number(&per_unit).optional(2),
        ]);
        shown.iter().for_each(|(_, function)| table.push(function.summary()));
        let mut text = table.render(terminal);
        if shown.len() < self.functions.len() {
            text +=
                &format!("and {} more; --top=0 shows all\n", self.functions.len() - shown.len());
        }
        let is_detailed = |(index, it): &&(usize, &Function)| {
            it.sized.bytes > 0
                || top.is_none()
                || *index < DETAILED_WITHOUT_SIZE && !self.is_internal(it)
        };
        for (_, function) in shown.iter().filter(is_detailed) {
            text += &format!("\n{}\n", terminal.paint(Style::Strong, &printable(function.name)));
            text += &indented(&function.callers(self.unit).render(terminal));
            text += &indented(&function.histogram(self.unit).render(terminal));
        }
        text.extend(self.notes.iter().map(|note| format!("\n{}\n", printable(note))));
        text
    }

    /// Whether only measured functions call it.
    fn is_internal(&self, function: &Function) -> bool {
        function.rows.iter().all(|row| self.functions.iter().any(|it| it.name == row.caller))
    }

    pub fn json(&self) -> Value {
        let functions: Vec<_> = self.functions.iter().map(Function::json).collect();
        let unit = self.unit.to_lowercase();
        json!({ "version": JSON_VERSION, "time_unit": unit, "functions": functions, "notes": self.notes })
    }
}

impl<'a> Function<'a> {
    fn new((name, rows): (&'a str, Vec<&'a MeasuredCalls>)) -> Self {
        let (mut totals, mut sized) = (CallTotals::default(), CallTotals::default());
        rows.iter().for_each(|row| totals.add(&row.totals));
        rows.iter().filter(|row| row.size.is_some()).for_each(|row| sized.add(&row.totals));
        Self { name, rows, totals, sized }
    }

    fn summary(&self) -> Vec<Cell> {
        let CallTotals { calls, time, least_time, greatest_time, blocked, .. } = self.totals;
        let bandwidth = self.sized.bytes as f64 / self.sized.time.max(1) as f64;
        let bandwidth = if bandwidth > 0.0 { format!("{bandwidth:.4}") } else { String::new() };
        let numbers = [calls, time, time / calls.max(1), least_time, greatest_time].map(grouped);
        let cells = [self.name.to_owned()].into_iter().chain(numbers);
        cells.chain([duration(blocked), self.bytes(), bandwidth]).map(Cell::from).collect()
    }

    fn bytes(&self) -> String {
        match self.sized.calls {
            0 => "unknown".into(),
            known if known < self.totals.calls => {
                format!("{} + unknown", grouped(self.sized.bytes))
            }
            _ => grouped(self.sized.bytes),
        }
    }

    /// The calls from each caller, under the caller's name.
    fn by_caller(&self) -> Vec<Self> {
        Self::grouped_by(self.rows.iter().copied(), |row| &row.caller)
    }

    /// The slowest first.
    fn grouped_by(
        rows: impl Iterator<Item = &'a MeasuredCalls>,
        name: impl Fn(&'a MeasuredCalls) -> &'a str,
    ) -> Vec<Self> {
        let mut by_name = BTreeMap::<&str, Vec<_>>::new();
        rows.for_each(|row| by_name.entry(name(row)).or_default().push(row));
        let mut groups: Vec<_> = by_name.into_iter().map(Self::new).collect();
        groups.sort_by_key(|group| Reverse(group.totals.time));
        groups
    }

    fn callers(&self, unit: &str) -> TextTable {
        let numbers = ["Calls", unit, "Bytes"].map(Column::number);
        let mut table =
            TextTable::new([Column::function("Called by")].into_iter().chain(numbers).collect());
        let callers = self.by_caller();
        for caller in callers.iter().take(MOST_CALLERS) {
            let bytes = if self.sized.calls > 0 { caller.bytes() } else { String::new() };
            table.push(vec![
                caller.name.into(),
                grouped(caller.totals.calls).into(),
                grouped(caller.totals.time).into(),
                bytes.into(),
            ]);
        }
        if callers.len() > MOST_CALLERS {
            table.push(vec![Cell::styled(
                format!("and {} more", callers.len() - MOST_CALLERS),
                Style::Faint,
            )]);
        }
        table
    }

    /// Calls, with a row for each size and a column for each time.
    fn histogram(&self, unit: &str) -> TextTable {
        let cells = totals_by(self.rows.iter().map(|it| ((it.size, it.time), &it.totals)));
        let times: BTreeSet<_> = cells.keys().map(|&(_, time)| time).collect();
        let titles = times.iter().map(|&time| power_of_ten(time)).chain(["All".into()]);
        let corner = Column::label(&format!("Bytes \\ {unit}"));
        let mut table = TextTable::new(
            [corner].into_iter().chain(titles.map(|it| Column::number(&it))).collect(),
        );
        for (size, all) in totals_by(self.rows.iter().map(|it| (it.size, &it.totals))) {
            let counts = times.iter().map(|&time| cells.get(&(size, time))).chain([Some(&all)]);
            let counts =
                counts.map(|totals| totals.map(|it| grouped(it.calls)).unwrap_or_default());
            let label = size.map_or("unknown".into(), power_of_ten);
            table.push([label].into_iter().chain(counts).map(Cell::from).collect());
        }
        table
    }

    fn json(&self) -> Value {
        let callers = self.by_caller().into_iter().map(|it| {
            json!({
                "name": it.name,
                "calls": it.totals.calls,
                "time": it.totals.time,
                "bytes": (it.sized.calls > 0).then_some(it.sized.bytes),
                "calls_of_unknown_size": it.totals.calls - it.sized.calls,
            })
        });
        let cells = totals_by(self.rows.iter().map(|it| ((it.size, it.time), &it.totals)));
        let histogram = cells.into_iter().map(|((size, time), it)| {
            let bytes = size.map(|_| it.bytes);
            let (size, time) = (size.map(power_of_ten), power_of_ten(time));
            json!({ "size": size, "time": time, "calls": it.calls, "bytes": bytes })
        });
        json!({
            "name": self.name,
            "calls": self.totals.calls,
            "time": self.totals.time,
            "least_time": self.totals.least_time,
            "greatest_time": self.totals.greatest_time,
            "blocked_nanoseconds": self.totals.blocked,
            "bytes": (self.sized.calls > 0).then_some(self.sized.bytes),
            "calls_of_unknown_size": self.totals.calls - self.sized.calls,
            "callers": callers.collect::<Vec<_>>(),
            "histogram": histogram.collect::<Vec<_>>(),
        })
    }
}
