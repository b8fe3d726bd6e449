//! The Cachegrind format: costs by file, function and line, sorted in that order.

use std::io::{self, Write};

use super::{Text, has_cost, name_ranks};
use crate::{FlatProfile, add_costs};

pub(super) fn write(text: &mut Text<impl Write>, profile: &FlatProfile) -> io::Result<()> {
    write_header(text, profile)?;
    let mut totals = vec![0; profile.events.columns.len()];
    let mut sum = totals.clone();
    let (mut last_file, mut last_function) = (None, None);
    for rows in sorted_rows(profile).chunk_by(|a, b| a >> 32 == b >> 32) {
        sum.fill(0);
        rows.iter().for_each(|&row| add_costs(&mut sum, profile.costs.row(row as u32 as usize)));
        if !has_cost(&sum) {
            continue;
        }
        let site = profile.costs.keys()[rows[0] as u32 as usize];
        let (file, function) = (site.position.file, profile.function(site.function).name);
        if last_file.replace(file) != Some(file) {
            text.put("fl=").name(profile.names.bytes(file)).end_line()?;
            last_function = None;
        }
        if last_function.replace(function) != Some(function) {
            text.put("fn=").name(profile.names.bytes(function)).end_line()?;
        }
        text.decimal(site.position.line.into()).counts(&sum).end_line()?;
        add_costs(&mut totals, &sum);
    }
    text.put("summary:").counts(&totals).end_line()
}

fn write_header(text: &mut Text<impl Write>, profile: &FlatProfile) -> io::Result<()> {
    /// Where Cachegrind starts the description of a cache.
    const VALUE_COLUMN: usize = 17;
    for description in &profile.header.descriptions {
        let padding = " ".repeat(VALUE_COLUMN.saturating_sub(description.key.len()).max(1));
        text.put("desc: ").name(&description.key).put(":").put(&padding);
        text.name(&description.value).end_line()?;
    }
    text.put("cmd: ").name(&profile.header.command).end_line()?;
    text.put("events:");
    for event in &profile.events.columns {
        text.put(" ").name(&event.name);
    }
    text.end_line()
}

/// From the high bits down: the file's rank, the function name's rank, the line and the row.
fn sorted_rows(profile: &FlatProfile) -> Vec<u128> {
    let ranks = name_ranks(&profile.names);
    let rows = profile.costs.keys().iter().zip(0u32..).map(|(site, row)| {
        let file = ranks[site.position.file.index()];
        let function = ranks[profile.function(site.function).name.index()];
        let fields = [file, function, site.position.line, row];
        fields.into_iter().fold(0, |packed, field| packed << 32 | u128::from(field))
    });
    let mut rows: Vec<u128> = rows.collect();
    rows.sort_unstable();
    rows
}
