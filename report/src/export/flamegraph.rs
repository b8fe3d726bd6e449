//! A flame graph as one SVG file. It is complete without its script, which adds zooming.

use emul_profile::diff::Change;

use super::escape_markup;
use super::flame::{Bar, bars};
use crate::analysis::Analysis;
use crate::text::{grouped, percent, shorten, signed, signed_percent};

const MAX_BARS: usize = 10_000;
/// Thinner bars stay invisible even after some zooming.
const LEAST_SHARE: f64 = 5e-5;
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW_HEIGHT: usize = 18;
const CHARACTER_WIDTH: f64 = 6.7;
/// A name can be far longer than any screen.
const MAX_TOOLTIP: usize = 400;
const SCRIPT: &str = include_str!("page/flamegraph.js");

pub(super) fn render(analysis: &Analysis, base: Option<&Analysis>) -> String {
    let (mut bars, _) = bars(analysis, base, MAX_BARS);
    let total = analysis.shown_totals()[0];
    bars.retain(|bar| bar.costs[0] as f64 >= total as f64 * LEAST_SHARE);
    let heading = heading(analysis, base);
    let rows = bars.iter().map(|bar| bar.depth + 1).max().unwrap_or(0);
    let height = (heading.len() + rows + 2) * ROW_HEIGHT;

    let mut out = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" \
         font-family=\"monospace\" font-size=\"11\">\n\
         <style>g {{ cursor: pointer }} g:hover rect {{ stroke: #222 }}</style>\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fdfcfa\"/>\n"
    );
    for (row, line) in heading.iter().enumerate() {
        let (y, weight) = ((row + 1) * ROW_HEIGHT, if row == 0 { "bold" } else { "normal" });
        let line = escape_markup(line);
        out += &format!("<text x=\"{MARGIN}\" y=\"{y}\" font-weight=\"{weight}\">{line}</text>\n");
    }
    // Where the next bar starts at each depth.
    let mut starts = vec![0u64];
    for bar in &bars {
        starts.truncate(bar.depth + 1);
        let start = starts[bar.depth];
        starts[bar.depth] = start.saturating_add(bar.costs[0]);
        starts.push(start);
        out += &draw(analysis, bar, start, height - (bar.depth + 1) * ROW_HEIGHT - MARGIN as usize);
    }
    out + &format!("<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>\n")
}

fn heading(analysis: &Analysis, base: Option<&Analysis>) -> Vec<String> {
    let (total, event) = (analysis.shown_totals()[0], &analysis.metrics.leading().name);
    let legend = match base {
        Some(base) => {
            let change = describe(Change { old: base.shown_totals()[0], new: total });
            format!(
                "{change}. Red grew and blue shrank; stacks that only the base has are not drawn."
            )
        }
        None => ". Your code is orange, libraries are blue. Click to zoom.".to_owned(),
    };
    let command = shorten(&analysis.loaded.profile.header.command, 160);
    [vec![command, format!("Total: {} {event}{legend}", grouped(total))], analysis.notes()].concat()
}

fn describe(change: Change) -> String {
    let percent = change.percent().map_or("new".to_owned(), signed_percent);
    format!(", {} ({percent}) against the base", signed(change.delta()))
}

fn draw(analysis: &Analysis, bar: &Bar, start: u64, y: usize) -> String {
    let scale = (WIDTH - 2.0 * MARGIN) / analysis.shown_totals()[0].max(1) as f64;
    let (cost, name) = (bar.costs[0], analysis.frames.name(bar.frame));
    let (x, width) = (MARGIN + start as f64 * scale, cost as f64 * scale);
    let change = bar.base.as_ref().map(|base| Change { old: base[0], new: cost });
    let tooltip = escape_markup(&format!(
        "{}\u{2003}{} {} ({}){}",
        shorten(&name, MAX_TOOLTIP),
        grouped(cost),
        analysis.metrics.leading().name,
        percent(cost, analysis.totals[0]),
        change.map(describe).unwrap_or_default(),
    ));
    let label = match ((width - 6.0) / CHARACTER_WIDTH) as usize {
        ..4 => String::new(),
        room => escape_markup(&shorten(&name, room)),
    };
    let fill = change.map_or_else(|| plain_colour(analysis, bar), change_colour);
    format!(
        "<g><title>{tooltip}</title><rect x=\"{x:.3}\" y=\"{y}\" width=\"{width:.3}\" height=\"{}\" \
         rx=\"2\" fill=\"{fill}\"/><text x=\"{:.3}\" y=\"{}\">{label}</text></g>\n",
        ROW_HEIGHT - 1,
        x + 3.0,
        y + 12,
    )
}

/// Neighbours differ a little, and a function has the same colour everywhere.
fn plain_colour(analysis: &Analysis, bar: &Bar) -> String {
    let name = analysis.frames.name(bar.frame);
    let shade = name.bytes().fold(0u32, |hash, byte| (hash * 31 + u32::from(byte)) % 23);
    match analysis.frames[bar.frame].is_mine {
        true => format!("hsl({},90%,70%)", 18 + shade),
        false => format!("hsl({},40%,80%)", 200 + shade),
    }
}

fn change_colour(change: Change) -> String {
    let size = change.delta().unsigned_abs() as f64 / change.old.max(change.new).max(1) as f64;
    let (hue, saturation) = [(215, 85), (0, 0), (4, 85)][(change.delta().signum() + 1) as usize];
    format!("hsl({hue},{saturation}%,{:.0}%)", 91.0 - 27.0 * size.sqrt())
}
