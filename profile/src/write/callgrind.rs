//! The Callgrind format: each function's costs, calls and jumps, in the order of their positions.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::{Compression, Text, has_cost, name_ranks, ranks_of};
use crate::flat::{Function, Site};
use crate::{FlatProfile, NameId, Position, add_costs};

/// Callgrind writes a position relative to the last one only when it is nearer than this.
const RELATIVE_RANGE: u64 = 100;

pub(super) fn write(
    text: &mut Text<impl Write>,
    profile: &FlatProfile,
    compression: Compression,
    is_first_part: bool,
) -> io::Result<()> {
    let totals = profile.totals();
    if is_first_part {
        write_file_header(text, profile)?;
    }
    write_part_header(text, profile)?;
    let summary = profile.summary.as_ref().unwrap_or(&totals);
    text.put("summary:").counts(without_trailing_zeros(summary)).put("\n").end_line()?;
    Body::new(text, profile, compression).write()?;
    text.put("\ntotals:").counts(without_trailing_zeros(&totals)).end_line()
}

fn write_file_header(text: &mut Text<impl Write>, profile: &FlatProfile) -> io::Result<()> {
    const CREATOR: &str = concat!("emul-", env!("CARGO_PKG_VERSION"));
    let header = &profile.header;
    text.put("# callgrind format\nversion: 1\n");
    text.put("creator: ").name(header.creator.as_deref().unwrap_or(CREATOR)).put("\n");
    if let Some(pid) = header.pid {
        text.put("pid: ").decimal(pid).put("\n");
    }
    text.put("cmd:  ").name(&header.command).end_line()
}

fn write_part_header(text: &mut Text<impl Write>, profile: &FlatProfile) -> io::Result<()> {
    let FlatProfile { header, events, positions, .. } = profile;
    text.put("part: ").decimal(header.part.unwrap_or(1)).put("\n");
    if let Some(thread) = header.thread {
        text.put("thread: ").decimal(thread).put("\n");
    }
    text.put("\n");
    for description in &header.descriptions {
        text.put("desc: ").name(&description.key).put(": ").name(&description.value).put("\n");
    }
    text.put("\npositions:").put(if positions.address { " instr" } else { "" });
    text.put(if writes_lines(profile) { " line\n" } else { "\n" });
    for event in &events.columns {
        if let Some(description) = &event.description {
            text.put("event: ").name(&event.name).put(" : ").name(description).put("\n");
        }
    }
    for derived in &events.derived {
        text.put("event: ").name(&derived.event.name);
        for (index, &(factor, column)) in derived.terms.iter().enumerate() {
            text.put(if index == 0 { " = " } else { " + " });
            if factor != 1 {
                text.decimal(factor).put(" * ");
            }
            text.name(&events.columns[column].name);
        }
        if let Some(description) = &derived.event.description {
            text.put(" : ").name(description);
        }
        text.put("\n");
    }
    text.put("events:");
    for event in &events.columns {
        text.put(" ").name(&event.name);
    }
    text.end_line()
}

/// A cost line needs some position, so one with neither address nor line gets line 0.
fn writes_lines(profile: &FlatProfile) -> bool {
    profile.positions.line || !profile.positions.address
}

fn without_trailing_zeros(costs: &[u64]) -> &[u64] {
    let last = costs.iter().rposition(|&cost| cost != 0).unwrap_or(0);
    costs.get(..=last).unwrap_or_default()
}

/// Sorts the sites of a file, and is equal for those that are written alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    function: u32,
    address: u64,
    /// 0 for the function's own file, so that it comes first.
    file: u32,
    line: u32,
}

struct Order<'a> {
    profile: &'a FlatProfile,
    name_ranks: Vec<u32>,
    function_ranks: Vec<u32>,
}

impl<'a> Order<'a> {
    fn new(profile: &'a FlatProfile) -> Self {
        let name_ranks = name_ranks(&profile.names);
        let mut functions: Vec<usize> = (0..profile.functions().len()).collect();
        functions.sort_unstable_by_key(|&index| {
            let Function { object, file, name } = profile.functions()[index];
            [object, file, name].map(|name| name_ranks[name.index()])
        });
        Order { profile, name_ranks, function_ranks: ranks_of(functions.into_iter()) }
    }

    fn place(&self, site: Site) -> Place {
        let Position { address, file, line } = site.position;
        let is_own_file = file == self.profile.function(site.function).file;
        Place {
            function: self.function_ranks[site.function.index()],
            address: if self.profile.positions.address { address } else { 0 },
            file: if is_own_file { 0 } else { self.name_ranks[file.index()] + 1 },
            line: if self.profile.positions.line { line } else { 0 },
        }
    }

    /// The rows of `items` by function, then by `key`. Counting them into functions first leaves
    /// only short runs to compare, which matters with millions of rows.
    fn sorted<Item, Key: Ord>(
        &self,
        items: &[Item],
        site: impl Fn(&Item) -> Site,
        key: impl Fn(&Item) -> Key,
    ) -> Vec<(Key, usize)> {
        let rank = |item| self.function_ranks[site(item).function.index()] as usize;
        let mut ends = vec![0; self.function_ranks.len() + 1];
        items.iter().for_each(|item| ends[rank(item) + 1] += 1);
        (1..ends.len()).for_each(|index| ends[index] += ends[index - 1]);
        let mut rows = vec![0u32; items.len()];
        for (item, row) in items.iter().zip(0..) {
            rows[ends[rank(item)]] = row;
            ends[rank(item)] += 1;
        }
        let keyed = rows.into_iter().map(|row| (key(&items[row as usize]), row as usize));
        let mut keyed: Vec<_> = keyed.collect();
        let mut start = 0;
        for end in ends {
            keyed[start..end].sort_unstable();
            start = end;
        }
        keyed
    }
}

/// What a compressed id stands for. KCachegrind takes a function's id to fix its object and file
/// as well, so functions that share a name must not share an id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Named {
    Object(NameId),
    File(NameId),
    Function(Function),
}

/// The writer's copy of the state that a reader keeps.
struct Body<'a, W> {
    text: &'a mut Text<W>,
    profile: &'a FlatProfile,
    compression: Compression,
    /// For objects, files and functions: the compressed ids, which count from 1 in the order of first use.
    ids: [FxHashMap<Named, u64>; 3],
    function: Option<Function>,
    file: NameId,
    /// What a relative position is relative to.
    base: Option<Position>,
    sum: Vec<u64>,
}

impl<'a, W: Write> Body<'a, W> {
    fn new(text: &'a mut Text<W>, profile: &'a FlatProfile, compression: Compression) -> Self {
        Body {
            text,
            profile,
            compression,
            ids: Default::default(),
            function: None,
            file: NameId::UNKNOWN,
            base: None,
            sum: vec![0; profile.events.columns.len()],
        }
    }

    fn write(mut self) -> io::Result<()> {
        let FlatProfile { costs, calls, jumps, .. } = self.profile;
        let order = Order::new(self.profile);
        let ends = |from, to| (order.place(from), order.place(to));
        let costs = order.sorted(costs.keys(), |&site| site, |&site| order.place(site));
        let calls = order.sorted(calls.keys(), |call| call.from, |call| ends(call.from, call.to));
        let jumps = order.sorted(
            jumps,
            |jump| jump.from,
            |jump| (ends(jump.from, jump.to), jump.executed.is_some()),
        );

        let mut costs = costs.chunk_by(|a, b| a.0 == b.0).peekable();
        let mut calls = calls.chunk_by(|a, b| a.0 == b.0).peekable();
        let mut jumps = jumps.chunk_by(|a, b| a.0 == b.0).peekable();
        loop {
            let next_call = calls.peek().map(|rows| rows[0].0.0);
            let next_jump = jumps.peek().map(|rows| rows[0].0.0.0);
            let next = next_call.into_iter().chain(next_jump).min();
            while let Some(rows) = costs.next_if(|rows| next.is_none_or(|next| rows[0].0 <= next)) {
                self.write_cost(rows)?;
            }
            if let Some(rows) = calls.next_if(|_| next_call == next) {
                self.write_call(rows)?;
            } else if let Some(rows) = jumps.next() {
                self.write_jump(rows)?;
            } else {
                return Ok(());
            }
        }
    }

    fn write_cost<Key>(&mut self, rows: &[(Key, usize)]) -> io::Result<()> {
        let costs = &self.profile.costs;
        self.sum.fill(0);
        rows.iter().for_each(|&(_, row)| add_costs(&mut self.sum, costs.row(row)));
        if !has_cost(&self.sum) {
            return Ok(());
        }
        let site = costs.keys()[rows[0].1];
        self.move_to(site);
        self.put_position(site.position);
        self.base = Some(site.position);
        self.text.counts(without_trailing_zeros(&self.sum)).end_line()
    }

    fn write_call<Key>(&mut self, rows: &[(Key, usize)]) -> io::Result<()> {
        let calls = &self.profile.calls;
        self.sum.fill(0);
        rows.iter().for_each(|&(_, row)| add_costs(&mut self.sum, calls.row(row)));
        let count = saturating_sum(rows.iter().map(|&(_, row)| calls.keys()[row].count));
        if count == 0 && !has_cost(&self.sum) {
            return Ok(());
        }
        let call = calls.keys()[rows[0].1];
        let callee = self.profile.function(call.to.function);
        self.move_to(call.from);
        if callee.object != self.profile.function(call.from.function).object {
            self.put_name("cob=", Named::Object(callee.object));
        }
        // Readers differ on whether the default is the caller's file or the inlined one.
        if callee.file != self.file || callee.file != self.profile.function(call.from.function).file
        {
            self.put_name("cfi=", Named::File(callee.file));
        }
        self.put_name("cfn=", Named::Function(callee));
        self.text.put("calls=").decimal(count);
        self.put_target_and_source(call.to.position, call.from.position);
        self.text.counts(without_trailing_zeros(&self.sum)).end_line()
    }

    fn write_jump<Key>(&mut self, rows: &[(Key, usize)]) -> io::Result<()> {
        let jumps = &self.profile.jumps;
        let taken = saturating_sum(rows.iter().map(|&(_, row)| jumps[row].taken));
        if taken == 0 {
            return Ok(());
        }
        let jump = jumps[rows[0].1];
        self.move_to(jump.from);
        if jump.to.position.file != self.file {
            self.put_name("jfi=", Named::File(jump.to.position.file));
        }
        if jump.to.function != jump.from.function {
            self.put_name("jfn=", Named::Function(self.profile.function(jump.to.function)));
        }
        if jump.executed.is_some() {
            let executed = saturating_sum(rows.iter().filter_map(|&(_, row)| jumps[row].executed));
            self.text.put("jcnd=").decimal(taken).put("/").decimal(executed);
        } else {
            self.text.put("jump=").decimal(taken);
        }
        self.put_target_and_source(jump.to.position, jump.from.position);
        self.text.put(" ").end_line()
    }

    fn put_target_and_source(&mut self, target: Position, source: Position) {
        self.text.put(" ");
        self.put_position(target);
        self.text.put(" \n");
        self.put_position(source);
        // Readers differ on whether this line moves the base, so leave them none to differ on.
        // An address that is not written is that of any instruction on the line.
        let has_address = self.profile.positions.address;
        let written = |it: Position| (has_address.then_some(it.address), it.file, it.line);
        self.base.take_if(|base| written(*base) != written(source));
    }

    fn move_to(&mut self, site: Site) {
        let function = self.profile.function(site.function);
        let last = self.function.replace(function);
        if last != Some(function) {
            self.text.put("\n");
            if last.is_none_or(|last| last.object != function.object) {
                self.put_name("ob=", Named::Object(function.object));
            }
            if last.is_none_or(|last| last.file != function.file) || self.file != function.file {
                self.put_name("fl=", Named::File(function.file));
            }
            self.put_name("fn=", Named::Function(function));
            (self.file, self.base) = (function.file, None);
        }
        if site.position.file != self.file {
            self.file = site.position.file;
            let key = if self.file == function.file { "fe=" } else { "fi=" };
            self.put_name(key, Named::File(self.file));
        }
    }

    fn put_name(&mut self, key: &str, named: Named) {
        let (kind, name) = match named {
            Named::Object(name) => (0, name),
            Named::File(name) => (1, name),
            Named::Function(function) => (2, function.name),
        };
        let bytes = self.profile.names.bytes(name);
        let bytes = if bytes.trim_ascii().is_empty() { b"???" } else { bytes };
        self.text.put(key);
        // A name that looks like an id can only be written after a real one.
        if self.compression.names || matches!(bytes, [b'(', b'0'..=b'9', ..]) {
            let ids = &mut self.ids[kind];
            let unused = ids.len() as u64 + 1;
            let id = *ids.entry(named).or_insert(unused);
            self.text.put("(").decimal(id).put(")");
            if id == unused {
                self.text.put(" ").name(bytes);
            }
        } else {
            self.text.name(bytes);
        }
        self.text.put("\n");
    }

    fn put_position(&mut self, position: Position) {
        let positions = self.profile.positions;
        let base = self.base.filter(|_| self.compression.positions).unwrap_or_default();
        if positions.address {
            if !self.put_relative(position.address, base.address) {
                self.text.hexadecimal(position.address);
            }
            self.text.put(if positions.line { " " } else { "" });
        }
        if writes_lines(self.profile) {
            let line = if positions.line { position.line.into() } else { 0 };
            if !self.put_relative(line, base.line.into()) {
                self.text.decimal(line);
            }
        }
    }

    /// Returns false if the field has to be written in full.
    fn put_relative(&mut self, field: u64, base: u64) -> bool {
        let distance = field.abs_diff(base);
        if field == 0 || base == 0 || distance >= RELATIVE_RANGE {
            return false;
        }
        match distance {
            0 => self.text.put("*"),
            _ => self.text.put(if field > base { "+" } else { "-" }).decimal(distance),
        };
        true
    }
}

fn saturating_sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}
