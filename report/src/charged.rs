//! All costs charged to the user's lines, as `--mine` does, for programs that compare two runs.

use emul_profile::{Loaded, Sums, is_standard_python, script_source, stable_name};

use crate::analysis::stacks::ROOT;
use crate::analysis::{Analysis, FrameId, Grain, Line};
use crate::metric::Metrics;
use crate::{Error, View};

/// A line of the user's, with the library code that it calls or has inlined.
pub struct ChargedLine {
    /// Its [`stable_name`].
    pub function: String,
    pub file: Option<String>,
    /// 0 if it is not known.
    pub line: u32,
    /// In the order of the events that were asked for.
    pub costs: Vec<u64>,
}

/// What no code of the user's led to is left out. `events` must all be different.
pub fn to_my_lines(loaded: &Loaded, events: &[String]) -> Result<Vec<ChargedLine>, Error> {
    let Some((first, rest)) = events.split_first() else { return Ok(Vec::new()) };
    let known = &loaded.profile.events;
    let metrics = Metrics::led_by(known, Some(first))?.and(known, rest)?;
    let view = View { is_mine_only: true, ..View::default() };
    let analysis = Analysis::new(loaded, &view, metrics, Grain::Line);
    let (stacks, frames) = (analysis.stacks(), &analysis.frames);

    let is_standard = Vec::from_iter(frames.ids().map(|id| is_standard_python(&frames.symbol(id))));
    // For a node in Python's own library, the user's call that it serves.
    let mut served = vec![None::<(FrameId, Line)>; stacks.nodes.len()];
    for (id, node) in stacks.nodes.iter().enumerate().skip(1) {
        let caller = stacks.nodes[node.parent].frame;
        let is_mine = node.parent != ROOT && !is_standard[caller.index()];
        let call = if is_mine { Some((caller, node.site)) } else { served[node.parent] };
        served[id] = call.filter(|_| is_standard[node.frame.index()]);
    }
    let mut sums = Sums::new(events.len());
    for (&(node, line), costs) in stacks.samples.iter() {
        sums.add(served[node].unwrap_or((stacks.nodes[node].frame, line)), costs);
    }
    let lines = sums.table().iter().filter(|((frame, _), _)| *frame != FrameId::LIBRARY);
    let charged = lines.map(|(&(frame, line), costs)| {
        let symbol = frames.symbol(frame);
        let script = script_source(&symbol).map(|(file, _)| file.to_owned());
        ChargedLine {
            function: stable_name(&symbol),
            file: frames.known(line.file).map(String::from).or(script),
            line: line.number,
            costs: costs.to_vec(),
        }
    });
    Ok(charged.collect())
}
