//! Which functions to annotate when none is named: the user's, and no source that is not there.

use std::cmp::Reverse;

use super::{Files, Options};
use crate::analysis::{Analysis, FrameId, MyLines};
use crate::text::{Style, Terminal, percent, shorten};

const MOST_MENTIONED: usize = 5;
const LONGEST_NAME: usize = 40;

pub(super) struct Choice {
    pub(super) functions: Vec<FrameId>,
    /// Costly library functions that are not shown, the costliest first.
    pub(super) passed_over: Vec<FrameId>,
}

impl Choice {
    pub(super) fn of(functions: Vec<FrameId>) -> Self {
        Self { functions, passed_over: Vec::new() }
    }

    /// Those that cost at least `least`, or else the costliest.
    pub(super) fn costliest(
        analysis: &Analysis,
        files: &Files,
        least: u64,
        options: &Options,
    ) -> Self {
        let frames = &analysis.frames;
        let ranked = |cost: &dyn Fn(FrameId) -> u64| {
            let mut ids: Vec<FrameId> = frames.ids().filter(|&id| cost(id) > 0).collect();
            ids.sort_by_key(|&id| Reverse(cost(id)));
            ids.truncate(ids.iter().take_while(|&&id| cost(id) >= least).count().max(1));
            ids
        };
        let hot = ranked(&|id| own_cost(analysis, id));
        let mut functions = Vec::new();
        if !options.shows_instructions {
            let mine = MyLines::of(analysis).map(|mine| mine.by_function(frames));
            functions.extend(mine.map(|costs| ranked(&|id| costs[id.index()])).unwrap_or_default());
            if functions.is_empty() {
                let has_source = |id: &FrameId| files.has(frames.names.path(frames[*id].file));
                functions.extend(hot.iter().copied().filter(has_source));
            }
        }
        let top = options.top.unwrap_or(usize::MAX);
        if functions.is_empty() {
            return Self::of(hot.into_iter().take(top).collect());
        }
        let is_passed_over = |id: &FrameId| {
            !frames[*id].is_mine && *id != FrameId::LIBRARY && !functions.contains(id)
        };
        let passed_over = hot.into_iter().filter(is_passed_over).take(MOST_MENTIONED).collect();
        functions.truncate(top);
        Self { functions, passed_over }
    }
}

fn own_cost(analysis: &Analysis, function: FrameId) -> u64 {
    analysis.functions().exclusive.row(function.index())[0]
}

pub(super) fn mention(
    analysis: &Analysis,
    functions: &[FrameId],
    terminal: Terminal,
) -> Option<String> {
    let with_share = |&id: &FrameId| {
        let share = percent(own_cost(analysis, id), analysis.totals[0]);
        format!("{} {share}", shorten(&analysis.frames.name(id), LONGEST_NAME))
    };
    let list = functions.iter().map(with_share).collect::<Vec<_>>().join(", ");
    let text = format!("Costly in libraries: {list}. Name one to see its lines.");
    (!functions.is_empty()).then(|| format!("\n{}", terminal.paragraph(Style::Plain, &text)))
}
