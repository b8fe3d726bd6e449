//! The formats that list every stack in full: folded stacks and speedscope.

use serde_json::{Value, json};

use crate::analysis::stacks::{NodeId, ROOT, Stacks, Step, has_cost};
use crate::analysis::{Analysis, FrameId, Line};
use crate::text::{grouped, printable};

/// Writing stacks out in full takes their number times their depth, so both are bounded.
const MAX_NODES: usize = 100_000;
const MAX_DEPTH: usize = 1000;

/// Replaces the middle of the cheapest and deepest stacks by one frame. Every function keeps its
/// own cost.
pub(super) fn abridge(analysis: &Analysis, stacks: &Stacks, keeps_lines: bool) -> Stacks {
    let is_costly = stacks.costliest(MAX_NODES);
    // By node: its depth if it is kept, and where its nearest kept ancestor or itself went.
    let mut kept = vec![(Some(0), ROOT); stacks.nodes.len()];
    let mut elided = 0u64;
    let abridged = stacks.regroup(keeps_lines, |new, _, id| {
        let node = stacks.nodes[id];
        let (Some(depth), parent) = kept[node.parent] else {
            (kept[id], elided) = (kept[node.parent], elided + 1);
            let gap = new.child(kept[id].1, FrameId::ELIDED, Line::default());
            return new.child(gap, node.frame, Line::default());
        };
        let place = new.child(parent, node.frame, node.site);
        kept[id] = if is_costly[id] && depth < MAX_DEPTH {
            (Some(depth + 1), place)
        } else {
            (None, parent)
        };
        place
    });
    if elided > 0 {
        let (count, gap) = (grouped(elided), analysis.frames.name(FrameId::ELIDED));
        analysis
            .note(format!("The {count} cheapest or deepest stacks have {gap} for their middle."));
    }
    abridged
}

/// Visits each stack that has a cost, outermost frame first, in an order that depends on names only.
fn for_each_stack(analysis: &Analysis, mut visit: impl FnMut(&[FrameId], u64)) {
    let stacks = abridge(analysis, &analysis.stacks().without_sites(), false);
    let (own, frames, mut path) = (stacks.own(), &analysis.frames, Vec::new());
    let name = |id: NodeId| frames.names.bytes(frames[stacks.nodes[id].frame].name);
    for step in stacks.walk(|id| has_cost(stacks.inclusive.row(id)), name) {
        let Step::Enter(id) = step else {
            path.pop();
            continue;
        };
        path.push(stacks.nodes[id].frame);
        if has_cost(own.row(id)) {
            visit(&path, own.row(id)[0]);
        }
    }
}

pub(super) fn folded(analysis: &Analysis) -> String {
    let frames = &analysis.frames;
    // The format has no way to quote its separator.
    let names = frames.ids().map(|id| printable(&frames.name(id)).replace(';', ","));
    let (names, mut out): (Vec<String>, _) = (names.collect(), String::new());
    for_each_stack(analysis, |path, cost| {
        let path: Vec<&str> = path.iter().map(|frame| &*names[frame.index()]).collect();
        out += &format!("{} {cost}\n", path.join(";"));
    });
    out
}

pub(super) fn speedscope(analysis: &Analysis) -> String {
    // Samples are by far the most of it, and would take ten times their size as JSON values.
    let (mut samples, mut weights) = (Vec::new(), Vec::new());
    for_each_stack(analysis, |path, cost| {
        samples.push(path.iter().map(|frame| frame.index()).collect::<Value>().to_string());
        weights.push(cost);
    });
    let frames = &analysis.frames;
    let described = frames.ids().map(|id| match frames.known(frames[id].file) {
        Some(file) => json!({ "name": frames.name(id), "file": file }),
        None => json!({ "name": frames.name(id) }),
    });
    let guessed = if analysis.has_true_stacks() { "" } else { " (inferred stacks)" };
    let command = &analysis.loaded.profile.header.command;
    let name = json!(format!("{} of {command}{guessed}", analysis.metrics.leading().name));
    format!(
        concat!(
            r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"emul","#,
            r#""name":{name},"shared":{{"frames":{frames}}},"profiles":[{{"type":"sampled","#,
            r#""name":{name},"unit":"none","startValue":0,"endValue":{total},"#,
            r#""weights":{weights},"samples":[{samples}]}}]}}"#,
            "\n"
        ),
        name = name,
        frames = described.collect::<Value>(),
        total = analysis.shown_totals()[0],
        weights = json!(weights),
        samples = samples.join(","),
    )
}
