//! `emul report --loops`: the costliest loops, and what limits each.
//!
//! | Step | Gives |
//! |---|---|
//! | `flow` | The control flow of the code that ran often, with a count for each edge |
//! | `nest` | Its loops |
//! | `sources` | The line that each is written on |
//! | `costs` | What ran in each |
//! | `analysis` | The [`Loop`]s, which are all that text and plots need |

mod analysis;
mod costs;
mod flow;
mod nest;
mod sources;
mod words;

use emul_cachesim::Stride;
use emul_profile::Loaded;
use serde_json::{Map, Value, json};

pub(crate) use self::analysis::Loop;
use self::sources::Place;
use crate::analysis::{Analysis, Grain};
use crate::annotate::{Files, Search};
use crate::metric::Metrics;
use crate::text::{Cell, Column, Style, Terminal, TextTable, grouped, indented, percent, shorten};
use crate::{Error, JSON_VERSION, View, tables};

/// How many loops are explained under the table, and the share that all but the first need for that.
const EXPLAINED: usize = 5;
const EXPLAINED_SHARE: f64 = 0.02;
const LISTED_SHARE: f64 = 0.001;
const LONGEST_NAME: usize = 60;

pub struct LoopsReport<'a> {
    analysis: Analysis<'a>,
    loops: Vec<Loop>,
}

impl<'a> LoopsReport<'a> {
    pub fn new(loaded: &'a Loaded, view: &'a View) -> Result<Self, Error> {
        let profile = &loaded.profile;
        if profile.is_imported || profile.events.terms("Cy").is_none() {
            return Err(Error::NotMeasured("--cycles=yes"));
        }
        let flops = Vec::from_iter(profile.events.column("Flops").map(|_| "Flops".to_owned()));
        let metrics = Metrics::led_by(&profile.events, None)?.and(&profile.events, &flops)?;
        let analysis = Analysis::new(loaded, view, metrics, Grain::Function);
        if profile.measurements.code_shapes.is_empty() {
            analysis.note(
                "The profile records no loops: no code ran often, or an earlier emul wrote it.",
            );
        } else if !analysis.has_calls() {
            analysis.note("A Cachegrind profile has no calls, so a loop lacks the cost of those that it makes.");
        }
        Ok(Self { loops: Loop::all(&analysis), analysis })
    }

    pub fn text(&self, top: Option<usize>, terminal: Terminal) -> String {
        let total = self.analysis.totals[0];
        let visible =
            self.loops.partition_point(|it| it.cycles as f64 >= LISTED_SHARE * total as f64);
        let shown = top.map_or(self.loops.len(), |top| top.min(visible));
        let mut out = tables::heading(&self.analysis, terminal) + "\n";
        out += &self.table(&self.loops[..shown]).render(terminal);
        let in_loops = self.loops.iter().map(|it| it.cycles).fold(0, u64::saturating_add);
        let outside = percent(total.saturating_sub(in_loops), total);
        let more = match self.loops.len() - shown {
            0 => String::new(),
            more => format!("{} more; --top 0 lists all. ", grouped(more as u64)),
        };
        out += &terminal
            .paragraph(Style::Faint, &format!("{more}{outside} of the cycles are in no loop."));
        let search = Search::default();
        let files = Files::new(self.analysis.loaded, &search);
        let is_notable = |&(rank, it): &(usize, &Loop)| {
            rank == 0 || rank < EXPLAINED && it.cycles as f64 >= EXPLAINED_SHARE * total as f64
        };
        for (_, it) in self.loops[..shown].iter().enumerate().filter(is_notable) {
            out += &self.explain(it, &files, terminal);
        }
        out + &terminal.notes(&self.analysis.notes())
    }

    fn table(&self, loops: &[Loop]) -> TextTable {
        let total = self.analysis.totals[0];
        let mut table = TextTable::new(vec![
            Column::number("%"),
            Column::number("Trips").optional(3),
            Column::number("Cy/iter").optional(4),
            Column::label("Vector").optional(2),
            Column::label("Stride").optional(1),
            Column::number("Flops/B").optional(1),
            Column::label("Limit"),
            Column::path("Loop"),
            Column::function("Function").optional(0),
        ]);
        for it in loops {
            table.push(vec![
                Cell::styled(percent(it.cycles, total), Style::of_share(it.cycles, total)),
                words::figure(it.trips()).into(),
                words::figure(it.cycles_per_iteration()).into(),
                words::vector(it.vector_bits).into(),
                words::stride(it.stride).unwrap_or_default().into(),
                it.flops_per_byte().map(words::figure).unwrap_or_default().into(),
                words::label(it).into(),
                self.position(it).into(),
                self.analysis.frames.name(it.place.frame).into(),
            ]);
        }
        table
    }

    fn position(&self, Loop { place, .. }: &Loop) -> String {
        let position = self.analysis.frames.brief_place(place.frame, place.line);
        if place.line.number == 0 { format!("{position}+{:#x}", place.address) } else { position }
    }

    fn explain(&self, it: &Loop, files: &Files, terminal: Terminal) -> String {
        let (frames, line) = (&self.analysis.frames, it.place.line);
        let name = shorten(&frames.name(it.place.frame), LONGEST_NAME);
        let share = percent(it.cycles, self.analysis.totals[0]);
        let title =
            terminal.line(Style::Strong, &format!("{} in {name}, {share}", self.position(it)));
        let source = (line.number != 0).then(|| files.source(frames.names.path(line.file)));
        let source = source.filter(|source| source.warning(line.number).is_none());
        let narrower =
            Terminal { width: terminal.width.map(|it| it.saturating_sub(2)), ..terminal };
        let text = source.and_then(|source| source.line(line.number));
        let text = text.map(|text| narrower.line(Style::Faint, text.trim())).unwrap_or_default();
        let verdict = narrower.paragraph(Style::Plain, &words::verdict(it, frames));
        format!("\n{title}{}", indented(&(text + &verdict)))
    }

    pub fn json(&self) -> Value {
        json!({
            "version": JSON_VERSION,
            "command": self.analysis.loaded.profile.header.command,
            "Cy": self.analysis.totals[0],
            "roofs": self.roofs(),
            "loops": self.loops.iter().map(|it| self.loop_json(it)).collect::<Value>(),
            "notes": self.analysis.notes(),
        })
    }

    fn roofs(&self) -> Option<Value> {
        let roofs = self.analysis.loaded.profile.measurements.roofs.first_chunk::<5>()?;
        let [flops, d1, l2, ll, ram] = roofs.map(|it| (it > 0).then(|| f64::from(it) / 100.0));
        let bytes = json!({ "D1": d1, "L2": l2, "LL": ll, "RAM": ram });
        Some(json!({ "flops_per_cycle": flops, "bytes_per_cycle": bytes }))
    }

    fn loop_json(&self, it: &Loop) -> Value {
        let (frames, place) = (&self.analysis.frames, it.place);
        let causes = it.causes.iter().map(|&(cause, cycles)| (cause.name().into(), cycles.into()));
        let call = |&(callee, cycles)| json!({ "function": frames.name(callee), "Cy": cycles });
        json!({
            "function": frames.name(place.frame),
            "object": frames.known(frames[place.function].object),
            "file": frames.known(place.line.file),
            "line": (place.line.number != 0).then_some(place.line.number),
            "address": place.address,
            "iterations": it.iterations,
            "entries": it.entries,
            "innermost": !it.has_inner_loops,
            "Cy": it.cycles,
            "limit": it.limit.name(),
            "label": words::label(it),
            "verdict": words::verdict(it, frames),
            "causes": Map::from_iter(causes),
            "calls": it.calls.iter().map(|it: &(_, u64)| call(it)).collect::<Value>(),
            "vector_bits": it.vector_bits,
            "stride": match it.stride {
                Stride::Bytes(bytes) => json!(bytes),
                stride => json!(words::stride(stride)),
            },
            "Ir": it.instructions,
            "Flops": it.flops,
            "bytes": it.bytes,
            "D1m": it.first_level_misses,
            "DLm": it.last_level_misses,
        })
    }
}

/// What `annotate` shows beside a loop.
pub(crate) struct Remark {
    pub place: Place,
    pub lines: Vec<String>,
}

impl Remark {
    /// For the loops that matter, wrapped to `width`. Lesser ones do too where the functions shown
    /// `are_few`. They know nothing of filters.
    pub(crate) fn all(analysis: &Analysis, width: Option<usize>, are_few: bool) -> Vec<Self> {
        let (loaded, view) = (analysis.loaded, analysis.view);
        let total = loaded.profile.events.column("Cy").map(|column| loaded.totals()[column]);
        let Some(total) = total.filter(|_| !view.is_filtered() && view.filter.is_none()) else {
            return Vec::new();
        };
        let remark = |it: &Loop| {
            let text = format!(
                "Loop, {}: {}",
                percent(it.cycles, total),
                words::summary(it, &analysis.frames)
            );
            let text = Terminal { width, has_colour: false }.paragraph(Style::Plain, &text);
            Self { place: it.place, lines: text.lines().map(str::to_owned).collect() }
        };
        let least = if are_few { LISTED_SHARE } else { EXPLAINED_SHARE };
        let matters = |it: &&Loop| it.cycles as f64 >= least * total as f64;
        Loop::all(analysis).iter().take_while(matters).map(remark).collect()
    }
}
