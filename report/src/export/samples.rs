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

/// Visits each stack that has a cost, in an order that depends on names only. A stack is spelled as
/// the `words` for its frames, outermost first, with `separator` between them.
fn for_each_stack(
    analysis: &Analysis,
    words: &[String],
    separator: char,
    mut visit: impl FnMut(&str, u64),
) {
    let stacks = analysis.stacks().without_sites();
    let stacks = abridge(analysis, &stacks, false).unwrap_or(stacks);
    let (own, frames, mut text) = (stacks.own(), &analysis.frames, String::new());
    let name = |id: NodeId| frames.names.bytes(frames[stacks.nodes[id].frame].name);
    let word = |id: NodeId| &words[stacks.nodes[id].frame.index()];
    for step in stacks.walk(|id| has_cost(stacks.inclusive.row(id)), name) {
        match step {
            Step::Enter(id) => {
                text += word(id);
                if has_cost(own.row(id)) {
                    visit(&text, own.row(id)[0]);
                }
                text.push(separator);
            }
            Step::Leave(id) => text.truncate(text.len() - separator.len_utf8() - word(id).len()),
        }
    }
}

pub(super) fn folded(analysis: &Analysis) -> String {
    let frames = &analysis.frames;
    // The format has no way to quote its separator.
    let names = frames.ids().map(|id| printable(&frames.name(id)).replace(';', ","));
    let (names, mut out): (Vec<String>, _) = (names.collect(), String::new());
    for_each_stack(analysis, &names, ';', |stack, cost| out.extend([stack, &format!(" {cost}\n")]));
    out
}

pub(super) fn speedscope(analysis: &Analysis) -> String {
    // Samples are by far the most of it, so they are held once, and the rest is put around them.
    let (mut out, mut weights) = (String::new(), Vec::new());
    let numbers = Vec::from_iter(analysis.frames.ids().map(|id| id.index().to_string()));
    for_each_stack(analysis, &numbers, ',', |stack, cost| {
        out.extend([if weights.is_empty() { "[" } else { ",[" }, stack, "]"]);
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
    let start = format!(
        concat!(
            r#"{{"$schema":"https://www.speedscope.app/file-format-schema.json","exporter":"emul","#,
            r#""notes":{notes},"#,
            r#""name":{name},"shared":{{"frames":{frames}}},"profiles":[{{"type":"sampled","#,
            r#""name":{name},"unit":"none","startValue":0,"endValue":{total},"#,
            r#""weights":{weights},"samples":["#,
        ),
        name = name,
        notes = json!(analysis.notes()),
        frames = described.collect::<Value>(),
        total = analysis.shown_totals()[0],
        weights = json!(weights),
    );
    out.insert_str(0, &start);
    out + "]}]}\n"
}
