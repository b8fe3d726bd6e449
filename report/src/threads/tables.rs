//! The tables under the findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::measurements::{Category, Sharing, ThreadProfile, WaitKind, Waits};

use super::account::{Entries, gigabytes_per_second};
use super::findings::{lock_name, main_uses};
use super::{sum, words};
use crate::text::{Cell, Column, Style, TextTable, counted, grouped, percent};

/// Rows that cost less than one part in this many of the elapsed time are left to `--top=0`.
const NOTICEABLE: u64 = 10_000;
const USES_SHOWN: usize = 8;
/// A short table has this many lines or so, of rows that cost one part in a hundred.
const SHORT: usize = 4;

pub(super) struct Tables<'a> {
    pub thread_profile: &'a ThreadProfile,
    pub top: Option<usize>,
    /// It led to no finding. Without a `top` it is whole all the same.
    pub is_short: bool,
}

impl Tables<'_> {
    /// Fills a table from rows that come with their cost, and says how many it leaves out.
    fn table(
        &self,
        columns: Vec<Column>,
        rows: impl IntoIterator<Item = (u64, Vec<Vec<Cell>>)>,
    ) -> TextTable {
        let (mut table, mut shown, mut left_out) = (TextTable::new(columns), 0, 0);
        let least = self.thread_profile.elapsed / if self.is_short { 100 } else { NOTICEABLE };
        let mut length = 0;
        for (cost, lines) in rows {
            let is_full = |top| shown == top || self.is_short && length >= SHORT;
            if self.top.is_some_and(|top| is_full(top) || cost < least) {
                left_out += 1;
            } else {
                (shown, length) = (shown + 1, length + lines.len());
                lines.into_iter().for_each(|line| table.push(line));
            }
        }
        if shown > 0 && left_out > 0 {
            table.push(vec![Cell::styled(format!("{left_out} more"), Style::Faint)]);
        }
        table
    }

    pub(super) fn account(&self) -> TextTable {
        let (run, entries) = (self.thread_profile, Entries::of(self.thread_profile));
        let numbers = ["Cycles", "Share"].map(Column::number).into_iter();
        let mut table = TextTable::new(
            numbers.chain([Column::label("Part"), Column::code("Most at")]).collect(),
        );
        if run.account.is_partial {
            return table;
        }
        for (category, cycles) in entries.by_category() {
            let lasting = entries.under(category).only(|entry| !entry.is_start_up);
            let place = match lasting.main_site() {
                _ if category == Category::Work => String::new(),
                _ if lasting.cycles() < cycles / 2 => "start-up".to_owned(),
                site => site.map(words::site).unwrap_or_default(),
            };
            let row =
                [grouped(cycles), percent(cycles, run.capacity()), category.name().into(), place];
            table.push(row.map(Cell::from).into());
        }
        let whole = [grouped(run.capacity()), percent(1, 1), "in all".to_owned()];
        table.push(whole.map(|text| Cell::styled(text, Style::Faint)).into());
        table
    }

    pub(super) fn tasks(&self) -> TextTable {
        let rows = self.thread_profile.account.tasks.iter().map(|task| {
            let [grain, creation] = [task.work, task.creation].map(|it| it / task.count.max(1));
            let numbers = [task.work, task.count, grain, task.longest, creation].map(grouped);
            let row = numbers.into_iter().chain([words::site(&task.site)]).map(Cell::from);
            (task.work.saturating_add(task.creation), vec![row.collect()])
        });
        let numbers = ["Work", "Tasks", "Grain", "Longest", "To create"].map(Column::number);
        self.table(numbers.into_iter().chain([Column::code("Directive")]).collect(), rows)
    }

    pub(super) fn threads(&self) -> TextTable {
        let mut waiting = BTreeMap::<u32, [u64; WaitKind::ALL.len()]>::new();
        for wait in &self.thread_profile.waits {
            let cycles = &mut waiting.entry(wait.thread).or_default()[wait.kind as usize];
            *cycles = cycles.saturating_add(wait.cycles);
        }
        let rows = self.thread_profile.threads.iter().map(|thread| {
            let (life, kinds) = (thread.end - thread.start, waiting.get(&thread.number));
            let kinds = kinds.copied().unwrap_or_default();
            let mut row: Vec<Cell> = vec![
                thread.number.to_string().into(),
                grouped(thread.work).into(),
                grouped(sum(kinds)).into(),
                percent(thread.work, life).into(),
            ];
            let share =
                |cycles| if cycles > life / 2000 { percent(cycles, life) } else { String::new() };
            row.extend(kinds.map(share).map(Cell::from));
            row.push(
                thread.busiest.first().map(|it| words::site(&it.0)).unwrap_or_default().into(),
            );
            (u64::MAX, vec![row])
        });
        let kinds = WaitKind::ALL.map(|kind| Column::number(kind.name()));
        let columns = ["Thread", "Work", "Waiting", "working"].map(Column::number).into_iter();
        self.table(
            columns.chain(kinds).chain([Column::code("Mostly at").optional(1)]).collect(),
            rows,
        )
    }

    pub(super) fn waits(&self) -> TextTable {
        let mut by_site = BTreeMap::<_, Vec<&Waits>>::new();
        for wait in &self.thread_profile.waits {
            by_site.entry((wait.kind, wait.site.frames.first())).or_default().push(wait);
        }
        let rows = by_site.into_values().map(|waits| {
            let total = |of: fn(&Waits) -> u64| sum(waits.iter().copied().map(of));
            let cycles = total(|it| it.cycles);
            let row = [
                grouped(cycles),
                grouped(total(|it| it.count)),
                percent(total(|it| it.spinning), cycles),
                waits[0].kind.name().to_owned(),
                words::threads(waits.iter().map(|it| it.thread)),
                words::site(&waits[0].site),
            ];
            (cycles, vec![row.map(Cell::from).into()])
        });
        let mut rows: Vec<_> = rows.collect();
        rows.sort_by_key(|row| Reverse(row.0));
        let numbers = ["Cycles", "Waits", "Spinning"].map(Column::number).into_iter();
        self.table(
            numbers
                .chain([Column::label("For"), Column::code("Who"), Column::code("Where")])
                .collect(),
            rows,
        )
    }

    pub(super) fn regions(&self) -> TextTable {
        let (run, entries) = (self.thread_profile, Entries::of(self.thread_profile));
        let rows = run.regions.iter().enumerate().map(|(index, region)| {
            let own = entries.in_region(index).only(|_| !run.account.is_partial);
            let (parts, whole) = (own.by_category(), own.cycles());
            let loss = parts.iter().find(|part| part.0 != Category::Work && part.1 > whole / 100);
            let rate = |rate: f64| if rate < 0.05 { String::new() } else { format!("{rate:.1}") };
            let [ll, ram] = gigabytes_per_second(run, index).map(rate);
            let row = [
                grouped(region.elapsed),
                percent(region.elapsed.min(run.elapsed), run.elapsed),
                grouped(region.visits),
                region.work.len().to_string(),
                ll,
                ram,
                percent(own.under(Category::Work).cycles(), whole),
                loss.map(|it| format!("{} {}", it.0.name(), percent(it.1, whole)))
                    .unwrap_or_default(),
                words::site(&region.site),
            ];
            (region.elapsed, vec![row.map(Cell::from).into()])
        });
        let columns = vec![
            Column::number("Cycles"),
            Column::number("Share"),
            Column::number("Visits"),
            Column::number("Threads").optional(1),
            Column::number("LL GB/s").optional(2),
            Column::number("RAM GB/s"),
            Column::number("Work"),
            Column::label("Largest loss"),
            Column::code("Region"),
        ];
        self.table(columns, rows)
    }

    pub(super) fn locks(&self) -> TextTable {
        let rows = self.thread_profile.locks.iter().map(|lock| {
            let row = [
                grouped(lock.waiting),
                lock.holding.map_or("unknown".to_owned(), grouped),
                grouped(lock.acquisitions),
                grouped(lock.waits),
                lock_name(lock),
                lock.sites.first().map(|it| words::site(&it.0)).unwrap_or_default(),
            ];
            (lock.waiting, vec![row.map(Cell::from).into()])
        });
        let numbers =
            ["Waiting", "Holding", "Acquisitions", "Waits"].map(Column::number).into_iter();
        self.table(numbers.chain(["Lock", "Waited for at"].map(Column::code)).collect(), rows)
    }

    pub(super) fn lines(&self) -> TextTable {
        let shown =
            self.thread_profile.sharing.iter().filter(|it| self.top.is_none() || !it.is_internal);
        let rows = shown.map(|sharing| (sharing.cycles, self.sharing_rows(sharing)));
        let columns = vec![
            Column::number("Cycles"),
            Column::number("Misses"),
            Column::label("Sharing"),
            Column::number("Thread"),
            Column::label("Bytes"),
            Column::code("Of"),
            Column::code("At"),
        ];
        self.table(columns, rows)
    }

    fn sharing_rows(&self, sharing: &Sharing) -> Vec<Vec<Cell>> {
        let (verdict, style) =
            if sharing.is_false { ("false", Style::Hot) } else { ("true", Style::Plain) };
        let mut rows: Vec<Vec<Cell>> = Vec::new();
        let most = self.top.map_or(usize::MAX, |_| if self.is_short { 1 } else { 2 });
        let examples = &sharing.examples[..sharing.examples.len().min(most)];
        for line in examples {
            let mut uses: Vec<_> = match self.top {
                Some(_) => {
                    main_uses(line).take(if self.is_short { SHORT } else { USES_SHOWN }).collect()
                }
                None => line.uses.iter().collect(),
            };
            uses.sort_by_key(|usage| (usage.thread, &usage.bytes));
            let mut start = [
                grouped(line.cycles).into(),
                grouped(line.misses).into(),
                Cell::styled(verdict, style),
            ];
            for usage in uses {
                let verb = if usage.writes { "writes" } else { "reads" };
                let rest = [
                    usage.thread.to_string(),
                    format!("{verb} {}", words::bytes(&usage.bytes)),
                    words::object(&usage.object),
                    usage.site.position(),
                ];
                rows.push(
                    std::mem::take(&mut start).into_iter().chain(rest.map(Cell::from)).collect(),
                );
            }
        }
        if let more @ 1.. = sharing.lines.saturating_sub(examples.len() as u64) {
            let cycles = sharing.cycles.saturating_sub(sum(examples.iter().map(|it| it.cycles)));
            let misses = sharing.misses.saturating_sub(sum(examples.iter().map(|it| it.misses)));
            let note = counted(more, "other such line");
            let row = [
                grouped(cycles),
                grouped(misses),
                verdict.to_owned(),
                String::new(),
                String::new(),
                note,
            ];
            rows.push(row.map(|text| Cell::styled(text, Style::Faint)).into());
        }
        rows
    }
}
