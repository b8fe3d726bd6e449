//! `emul report --io`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::{CallTotals, Decade, MeasuredCalls, Transfers};
use emul_profile::{Loaded, Measurements, display_name};
use serde_json::{Value, json};

use super::{duration, indented, measured, power_of_ten, totals_by};
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, printable};
use crate::{Error, JSON_VERSION};

const DETAILED_FILES: usize = 5;
const MOST_CAUSES: usize = 10;

pub struct IoReport<'a> {
    /// The busiest first.
    files: Vec<File<'a>>,
    notes: &'a [String],
}

struct File<'a> {
    name: &'a str,
    read: CallTotals,
    written: CallTotals,
    /// The busiest first.
    causes: Vec<Cause<'a>>,
}

/// One kind of system call, made for one call in the user's code.
struct Cause<'a> {
    first: &'a Transfers,
    totals: CallTotals,
    sizes: BTreeMap<Decade, CallTotals>,
    /// The bytes that the user's code asked the library for, if `--calls` measured that.
    requested: Option<u64>,
}

impl<'a> IoReport<'a> {
    pub fn new(loaded: &'a Loaded) -> Result<Self, Error> {
        let Measurements { transfers, measured_calls, .. } = &loaded.profile.measurements;
        let by_name = grouped_by(measured(transfers, "--io=yes")?.iter(), |row| &*row.file);
        let file = |rows: Vec<_>| File::new(&rows, measured_calls);
        let mut files: Vec<_> = by_name.map(file).collect();
        files.sort_by_key(|file| Reverse(file.read.bytes.saturating_add(file.written.bytes)));
        Ok(Self { files, notes: &loaded.notes })
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let shown = &self.files[..top.unwrap_or(usize::MAX).min(self.files.len())];
        let numbers =
            ["Bytes read", "Reads", "Bytes written", "Writes", "Blocked"].map(Column::number);
        let mut table = TextTable::new([Column::path("File")].into_iter().chain(numbers).collect());
        for File { name, read, written, .. } in shown {
            let numbers = [read.bytes, read.calls, written.bytes, written.calls].map(grouped);
            let blocked = duration(read.blocked.saturating_add(written.blocked));
            table.push(
                [name.to_string()]
                    .into_iter()
                    .chain(numbers)
                    .chain([blocked])
                    .map(Cell::from)
                    .collect(),
            );
        }
        let mut text = table.render(terminal);
        text += &super::more(self.files.len() - shown.len());
        for file in shown.iter().take(top.map_or(usize::MAX, |_| DETAILED_FILES)) {
            text += &format!("\n{}\n", terminal.paint(Style::Strong, &printable(file.name)));
            text +=
                &indented(&file.table(top.map_or(usize::MAX, |_| MOST_CAUSES)).render(terminal));
        }
        text.extend(self.notes.iter().map(|note| format!("\n{}\n", printable(note))));
        text
    }

    pub fn json(&self) -> Value {
        let files = self.files.iter().map(|file| {
            json!({
                "name": file.name,
                "bytes_read": file.read.bytes,
                "reads": file.read.calls,
                "bytes_written": file.written.bytes,
                "writes": file.written.calls,
                "causes": file.causes.iter().map(Cause::json).collect::<Vec<_>>(),
            })
        });
        json!({ "version": JSON_VERSION, "files": files.collect::<Vec<_>>(), "notes": self.notes })
    }
}

fn grouped_by<'a, Key: Ord>(
    rows: impl Iterator<Item = &'a Transfers>,
    key: impl Fn(&'a Transfers) -> Key,
) -> impl Iterator<Item = Vec<&'a Transfers>> {
    let mut groups = BTreeMap::<Key, Vec<_>>::new();
    rows.for_each(|row| groups.entry(key(row)).or_default().push(row));
    groups.into_values()
}

impl<'a> File<'a> {
    fn new(rows: &[&'a Transfers], measured: &[MeasuredCalls]) -> Self {
        let directions = totals_by(rows.iter().map(|row| (row.is_write, &row.totals)));
        let [read, written] =
            [false, true].map(|it| directions.get(&it).copied().unwrap_or_default());
        let kinds = grouped_by(rows.iter().copied(), |row| {
            (&row.user_function, &row.library_call, &row.system_call, row.is_write)
        });
        let mut causes: Vec<_> = kinds.map(|rows| Cause::new(&rows, measured)).collect();
        causes.sort_by_key(|cause| Reverse(cause.totals.bytes));
        Self { name: &rows[0].file, read, written, causes }
    }

    fn table(&self, most: usize) -> TextTable {
        let mut table = TextTable::new(vec![
            Column::function("Your function"),
            Column::function("Library call"),
            Column::label("System call"),
            Column::number("Calls"),
            Column::number("Bytes"),
            Column::number("Requested").optional(2),
            Column::number("Amplified"),
            Column::code("Calls by size").optional(1),
        ]);
        self.causes.iter().take(most).for_each(|cause| table.push(cause.cells()));
        if self.causes.len() > most {
            table.push(vec![Cell::styled(
                format!("and {} more", self.causes.len() - most),
                Style::Faint,
            )]);
        }
        table
    }
}

impl<'a> Cause<'a> {
    fn new(rows: &[&'a Transfers], measured: &[MeasuredCalls]) -> Self {
        let (first, mut totals) = (rows[0], CallTotals::default());
        rows.iter().for_each(|row| totals.add(&row.totals));
        let calls = measured
            .iter()
            .filter(|it| it.function == first.library_call && it.caller == first.user_function);
        let sizes = calls.map(|row| row.size.map(|_| row.totals.bytes));
        let requested = sizes.reduce(|sum, bytes| sum?.checked_add(bytes?)).flatten();
        let sizes = totals_by(rows.iter().map(|row| (row.size, &row.totals)));
        Self { first, totals, sizes, requested: requested.filter(|&bytes| bytes > 0) }
    }

    fn cells(&self) -> Vec<Cell> {
        let factor = self.requested.map(|requested| self.totals.bytes as f64 / requested as f64);
        let amplified =
            factor.filter(|&factor| factor >= 1.5).map(|factor| format!("{factor:.1}x"));
        let sizes = self
            .sizes
            .iter()
            .map(|(&size, it)| format!("{} in {}", grouped(it.calls), power_of_ten(size)));
        vec![
            display_name(&self.first.user_function, None).into(),
            (&self.first.library_call).into(),
            (&self.first.system_call).into(),
            grouped(self.totals.calls).into(),
            grouped(self.totals.bytes).into(),
            self.requested.map(grouped).unwrap_or_default().into(),
            Cell::styled(amplified.unwrap_or_default(), Style::Hot),
            sizes.collect::<Vec<_>>().join(", ").into(),
        ]
    }

    fn json(&self) -> Value {
        let sizes = self
            .sizes
            .iter()
            .map(|(&size, it)| json!({ "size": power_of_ten(size), "calls": it.calls }));
        json!({
            "user_function": self.first.user_function,
            "library_call": self.first.library_call,
            "system_call": self.first.system_call,
            "direction": if self.first.is_write { "write" } else { "read" },
            "calls": self.totals.calls,
            "bytes": self.totals.bytes,
            "requested_bytes": self.requested,
            "blocked_nanoseconds": self.totals.blocked,
            "sizes": sizes.collect::<Vec<_>>(),
        })
    }
}
