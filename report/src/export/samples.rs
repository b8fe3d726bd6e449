//! The formats that list every stack in full: folded stacks and speedscope.

use serde_json::{Value, json};

use crate::analysis::stacks::{NodeId, ROOT, Stacks, Step, has_cost};
use crate::analysis::{Analysis, FrameId, Line};
use crate::text::{grouped, printable};

/// Writing stacks out in full takes their number times their depth. Past this many frames in all,
/// recursion is folded.
const MAX_FRAMES: usize = 10_000_000;
/// Only a chain of as many different functions is still deeper than this.
const MAX_DEPTH: usize = 1000;

/// Stacks that are small enough to write out, if these are not. Every function keeps its own cost,
/// and above [`MAX_DEPTH`] its inclusive cost.
pub(super) fn abridge(analysis: &Analysis, stacks: &Stacks, keeps_lines: bool) -> Option<Stacks> {
    let depths = stacks.depths();
    if stacks.samples.keys().iter().map(|&(node, _)| depths[node]).sum::<usize>() <= MAX_FRAMES {
        return None;
    }
    analysis.note(
        "To bound the file's size, the cycles of a recursion are in each stack twice at most.",
    );
    let folded = stacks.without_recursion(&analysis.frames, keeps_lines);
    let depths = folded.depths();
    // By node, where its last ancestor within the limit went.
    let mut last_kept = vec![ROOT; folded.nodes.len()];
    let mut elided = 0u64;
    let abridged = folded.regroup(keeps_lines, |new, parent, id| {
        let node = folded.nodes[id];
        if depths[id] <= MAX_DEPTH {
            last_kept[id] = new.child(parent, node.frame, node.site);
            return last_kept[id];
        }
        (last_kept[id], elided) = (last_kept[node.parent], elided + 1);
        let gap = new.child(last_kept[id], FrameId::ELIDED, Line::default());
        new.child(gap, node.frame, Line::default())
    });
    if elided > 0 {
        let (count, gap) = (grouped(elided), analysis.frames.name(FrameId::ELIDED));
        analysis.note(format!("The {count} deepest stacks have {gap} for their middle."));
    }
    Some(abridged)
}

/// Visits each stack that has a cost, outermost frame first, in an order that depends on names only.
fn for_each_stack(analysis: &Analysis, mut visit: impl FnMut(&[FrameId], u64)) {
    let stacks = analysis.stacks().without_sites();
    let stacks = abridge(analysis, &stacks, false).unwrap_or(stacks);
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
    let partial = if analysis.loaded.lost().next().is_some() { " (partial)" } else { "" };
    let command = &analysis.loaded.profile.header.command;
    let name = json!(format!("{} of {command}{guessed}{partial}", analysis.metrics.leading().name));
    format!(
        concat!(
            r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"emul","#,
            r#""notes":{notes},"#,
            r#""name":{name},"shared":{{"frames":{frames}}},"profiles":[{{"type":"sampled","#,
            r#""name":{name},"unit":"none","startValue":0,"endValue":{total},"#,
            r#""weights":{weights},"samples":[{samples}]}}]}}"#,
            "\n"
        ),
        name = name,
        notes = json!(analysis.notes()),
        frames = described.collect::<Value>(),
        total = analysis.shown_totals()[0],
        weights = json!(weights),
        samples = samples.join(","),
    )
}
