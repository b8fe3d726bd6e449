//! `emul report --data`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use emul_profile::Loaded;
use emul_profile::measurements::{CodeSite, DataMisses};
use serde_json::{Value, json};

use super::measured;
use crate::text::{Cell, Column, Style, Terminal, TextTable, compact, grouped, percent};
use crate::threads::words;
use crate::{Error, JSON_VERSION};

pub struct DataReport<'a> {
    /// The costliest first.
    objects: Vec<DataMisses>,
    notes: &'a [String],
}

impl<'a> DataReport<'a> {
    pub fn new(loaded: &'a Loaded, sort: Option<&str>) -> Result<Self, Error> {
        let mut by_name = BTreeMap::<_, DataMisses>::new();
        for row in measured(&loaded.profile.measurements.data_misses, "--data=yes")? {
            let empty = || DataMisses { object: row.object.clone(), ..DataMisses::default() };
            add(by_name.entry(words::object(&row.object)).or_insert_with(empty), row);
        }
        let cost: fn(&DataMisses) -> u64 = match sort.unwrap_or("D1m") {
            "D1m" => |it| it.first_level,
            "LLm" | "DLm" => |it| it.last_level,
            "Cm" => |it| it.coherence,
            "Cy" | "CyMem" => |it| it.cycles,
            name => {
                let known = "D1m, LLm, Cm, CyMem".to_owned();
                return Err(Error::UnknownEvent { name: name.to_owned(), known });
            }
        };
        let mut objects: Vec<_> = by_name.into_values().collect();
        let has_coherence = sort.is_none() && objects.iter().any(|it| it.coherence > 0);
        objects.sort_by_key(|it| Reverse(if has_coherence { it.cycles } else { cost(it) }));
        Ok(Self { objects, notes: &loaded.notes })
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let total = self.objects.iter().fold(0, |sum, it| it.first_level.saturating_add(sum));
        let mut table = TextTable::new(vec![
            Column::number("D1 misses"),
            Column::number("Share"),
            Column::number("LL misses"),
            Column::number("Coherence"),
            Column::number("Cycles"),
            Column::number("Bytes").optional(1),
            Column::label("Kind").optional(0),
            Column::label("Object"),
            Column::code("Most misses at"),
        ]);
        let shown = &self.objects[..top.unwrap_or(usize::MAX).min(self.objects.len())];
        let unless_zero = |number: u64, format: fn(u64) -> String| -> Cell {
            if number == 0 { Cell::default() } else { format(number).into() }
        };
        for it in shown {
            table.push(vec![
                grouped(it.first_level).into(),
                Cell::styled(
                    percent(it.first_level, total),
                    Style::of_share(it.first_level, total),
                ),
                grouped(it.last_level).into(),
                unless_zero(it.coherence, grouped),
                unless_zero(it.cycles, grouped),
                unless_zero(it.bytes, compact),
                words::storage(it.object.storage).into(),
                words::object(&it.object).into(),
                it.sites.first().map(|(site, _)| site.position()).unwrap_or_default().into(),
            ]);
        }
        table.render(terminal)
            + &super::more(self.objects.len() - shown.len())
            + &terminal.notes(self.notes)
    }

    pub fn json(&self) -> Value {
        let site = |(site, misses): &(CodeSite, u64)| json!({ "site": words::site_json(site), "D1m": misses });
        let objects = self.objects.iter().map(|it| {
            json!({
                "object": words::object_json(&it.object),
                "bytes": it.bytes,
                "D1m": it.first_level,
                "LLm": it.last_level,
                "Cm": it.coherence,
                "CyMem": it.cycles,
                "sites": it.sites.iter().map(site).collect::<Value>(),
            })
        });
        json!({ "version": JSON_VERSION, "objects": objects.collect::<Value>(), "notes": self.notes })
    }
}

fn add(sum: &mut DataMisses, row: &DataMisses) {
    sum.bytes = sum.bytes.max(row.bytes);
    sum.first_level = sum.first_level.saturating_add(row.first_level);
    sum.last_level = sum.last_level.saturating_add(row.last_level);
    sum.coherence = sum.coherence.saturating_add(row.coherence);
    sum.cycles = sum.cycles.saturating_add(row.cycles);
    for (site, misses) in &row.sites {
        match sum.sites.iter_mut().find(|known| known.0.frames.first() == site.frames.first()) {
            Some((_, known)) => *known = known.saturating_add(*misses),
            None => sum.sites.push((site.clone(), *misses)),
        }
    }
    sum.sites.sort_by_key(|&(_, misses)| Reverse(misses));
}
