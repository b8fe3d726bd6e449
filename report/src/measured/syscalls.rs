//! `emul report --syscalls`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::SystemCalls;
use emul_profile::{Loaded, display_name};
use serde_json::{Value, json};

use super::{duration, measured, more};
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, indented, percent};
use crate::{Error, JSON_VERSION};

pub struct SyscallsReport<'a> {
    rows: &'a [SystemCalls],
    notes: &'a [String],
}

/// The real nanoseconds, the calls and the errors.
type Totals = [u64; 3];

impl<'a> SyscallsReport<'a> {
    pub fn new(loaded: &'a Loaded) -> Result<Self, Error> {
        let rows = measured(&loaded.profile.measurements.system_calls, "--syscalls=yes")?;
        Ok(Self { rows, notes: &loaded.notes })
    }

    /// The longest first.
    fn totals_by<Key: Ord>(&self, key: impl Fn(&'a SystemCalls) -> Key) -> Vec<(Key, Totals)> {
        let mut sums = BTreeMap::<Key, Totals>::new();
        for row in self.rows {
            let (sum, more) =
                (sums.entry(key(row)).or_default(), [row.nanoseconds, row.calls, row.errors]);
            *sum = std::array::from_fn(|index| sum[index].saturating_add(more[index]));
        }
        let mut sums: Vec<_> = sums.into_iter().collect();
        sums.sort_by_key(|&(_, totals)| Reverse(totals));
        sums
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let inner = Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
        let whole = self.totals_by(|_| ())[0].1;
        let section =
            |title, columns: &[Column], rows: &[(Vec<String>, Totals)], top: Option<usize>| {
                let numbers = ["% time", "Time", "Per call", "Calls", "Errors"].map(Column::number);
                let mut table = TextTable::new([&numbers, columns].concat());
                let shown = &rows[..top.unwrap_or(usize::MAX).min(rows.len())];
                for (labels, [time, calls, errors]) in shown {
                    let errors = if *errors == 0 { String::new() } else { grouped(*errors) };
                    let each = duration(time / calls.max(&1));
                    let numbers =
                        [percent(*time, whole[0]), duration(*time), each, grouped(*calls), errors];
                    table.push(numbers.iter().chain(labels).map(Cell::from).collect());
                }
                let text = table.render(inner) + &more(rows.len() - shown.len());
                terminal.line(Style::Strong, title) + &indented(&text)
            };
        let call = Column::label("System call");
        let mut by_call = self.totals_by(|row| vec![row.name.clone()]);
        by_call.push((vec!["total".to_owned()], whole));
        let mut sections =
            vec![section("By system call", std::slice::from_ref(&call), &by_call, None)];
        if self.totals_by(|row| row.thread).len() > 1 {
            let rows = self.totals_by(|row| vec![row.thread.to_string(), row.name.clone()]);
            let mut threads = self.totals_by(|row| vec![row.thread.to_string(), "all".to_owned()]);
            let count = threads.len();
            threads.extend(rows);
            let columns = [Column::number("Thread"), call.clone()];
            sections.push(section(
                "By thread",
                &columns,
                &threads,
                top.map(|top| top + count.min(top)),
            ));
        }
        let rows =
            self.totals_by(|row| vec![row.name.clone(), display_name(&row.caller, None).into()]);
        sections.push(section(
            "By calling function",
            &[call, Column::function("Function")],
            &rows,
            top,
        ));
        sections.join("\n") + &terminal.notes(self.notes)
    }

    pub fn json(&self) -> Value {
        let with_totals = |mut row: Value, [nanoseconds, calls, errors]: Totals| {
            (row["calls"], row["errors"]) = (calls.into(), errors.into());
            row["nanoseconds"] = nanoseconds.into();
            row
        };
        let calls = self.totals_by(|row| &row.name).into_iter();
        let calls = calls.map(|(name, totals)| with_totals(json!({ "name": name }), totals));
        let details = self.totals_by(|row| (row.thread, &row.name, &row.caller)).into_iter();
        let details = details.map(|((thread, name, caller), totals)| {
            with_totals(json!({ "thread": thread, "name": name, "caller": caller }), totals)
        });
        json!({
            "version": JSON_VERSION,
            "system_calls": calls.collect::<Value>(),
            "by_thread_and_caller": details.collect::<Value>(),
            "notes": self.notes,
        })
    }
}
