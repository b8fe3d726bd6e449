//! The costliest part of the call graph, for Graphviz.

use std::cmp::Reverse;

use crate::analysis::{Analysis, FrameId};
use crate::text::{grouped, percent, printable, shorten};

/// Graphviz lays out more than this slowly, and nobody reads it.
const MAX_NODES: usize = 80;
const LEAST_NODE_SHARE: f64 = 0.005;
const LEAST_EDGE_SHARE: f64 = 0.001;
const NAME_WIDTH: usize = 48;

pub(super) fn render(analysis: &Analysis) -> String {
    let (functions, total) = (analysis.functions(), analysis.totals[0]);
    let share = |cost: u64| cost as f64 / total.max(1) as f64;
    let costs = |at: usize| (functions.exclusive.row(at)[0], functions.inclusive.row(at)[0]);
    let ran: Vec<usize> = (0..analysis.frames.len()).filter(|&at| costs(at).1 > 0).collect();
    let mut shown = ran.clone();
    shown.retain(|&at| share(costs(at).1) >= LEAST_NODE_SHARE);
    // Long chains of callers must not crowd out the functions that do the work.
    shown.sort_by_key(|&at| Reverse(costs(at).1.max(costs(at).0.saturating_mul(10))));
    shown.truncate(MAX_NODES);

    let mut body = String::new();
    for &at in &shown {
        let ((own, inclusive), id) = (costs(at), FrameId::at(at));
        let label = quoted(&[
            shorten(&analysis.frames.name(id), NAME_WIDTH),
            format!("self {} ({})", grouped(own), percent(own, total)),
            format!("incl. {} ({})", grouped(inclusive), percent(inclusive, total)),
        ]);
        let (size, heat) = (10.0 + 14.0 * share(own).sqrt(), 0.03 + 0.65 * share(own).sqrt());
        let style = if analysis.frames[id].is_inlined { ",dashed" } else { "" };
        body += &format!(
            "  f{at} [label={label} fontsize={size:.0} fillcolor=\"0.05 {heat:.2} 1\" style=\"filled,rounded{style}\"]\n"
        );
    }
    for (edge, costs) in functions.edges.iter() {
        let (cost, is_recursive) = (costs[0], costs[0] == 0);
        if shown.contains(&edge.caller)
            && shown.contains(&edge.callee)
            && (is_recursive || share(cost) >= LEAST_EDGE_SHARE)
        {
            let cost_text =
                if is_recursive { "recursive".to_owned() } else { percent(cost, total) };
            let calls = (edge.calls > 0).then(|| format!("{}×", grouped(edge.calls)));
            let label = quoted(&[Some(cost_text), calls].into_iter().flatten().collect::<Vec<_>>());
            let (width, style) =
                (1.0 + 3.0 * share(cost), if is_recursive { "dotted" } else { "solid" });
            body += &format!(
                "  f{} -> f{} [label={label} penwidth={width:.1} style={style}]\n",
                edge.caller, edge.callee
            );
        }
    }

    let mut title = vec![
        shorten(&analysis.loaded.profile.header.command, 2 * NAME_WIDTH),
        format!("Total: {} {}", grouped(total), analysis.metrics.leading().name),
        format!("{} of {} functions", shown.len(), ran.len()),
    ];
    title.extend(analysis.notes());
    format!(
        "digraph profile {{\n  graph [label={} labelloc=t fontname=sans]\n  \
         node [shape=box fontname=sans color=gray50]\n  \
         edge [fontname=sans fontsize=10 color=gray40]\n{body}}}\n",
        quoted(&title)
    )
}

/// Graphviz also expands entities in a plain label.
fn quoted(lines: &[String]) -> String {
    let escape = |line: &String| {
        printable(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("\"{}\"", lines.iter().map(escape).collect::<Vec<_>>().join("\\n"))
}
