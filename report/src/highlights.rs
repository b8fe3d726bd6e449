//! The user's costliest functions and lines, for the summary that ends a run.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use emul_profile::{Ownership, Stored, sum_parts};

use crate::View;
use crate::analysis::{Analysis, Grain, MyLines};
use crate::metric::Metrics;

/// In cycles, or instructions where there are none. Library code counts at the line that called it.
#[derive(Default)]
pub struct Highlights {
    /// By function and its file, then by line. The empty text stands for code without one.
    costs: BTreeMap<[String; 2], BTreeMap<String, u64>>,
}

pub struct Highlight {
    pub function: String,
    pub cost: u64,
    /// The costliest first.
    pub lines: Vec<(String, u64)>,
}

impl Highlights {
    /// Adds a part of the run. Quick where no code is the user's.
    pub fn add(&mut self, part: Stored) {
        let model = part.companion.as_ref();
        if !model.is_some_and(|model| Ownership::of(model, &[]).may_own_some_of(model)) {
            return;
        }
        let Ok(loaded) = sum_parts(Path::new(""), [part]) else { return };
        let Ok(metrics) = Metrics::led_by(&loaded.profile.events, None) else { return };
        let view = View::default();
        let analysis = Analysis::new(&loaded, &view, metrics, Grain::Function);
        let (frames, Some(mine)) = (&analysis.frames, MyLines::of(&analysis)) else { return };
        for (&(function, line), cost) in mine.sites.iter() {
            let place = (line.number != 0).then(|| frames.brief_place(function, line));
            let key = [frames.name(function), frames.names.text(frames[function].file)];
            let lines = self.costs.entry(key.map(String::from)).or_default();
            *lines.entry(place.unwrap_or_default()).or_default() += cost[0];
        }
    }

    /// The costliest first.
    pub fn functions(&self) -> Vec<Highlight> {
        let highlight = |([function, _], costs): (&[String; 2], &BTreeMap<String, u64>)| {
            let known = costs.iter().filter(|(place, _)| !place.is_empty());
            let mut lines: Vec<_> = known.map(|(place, &cost)| (place.clone(), cost)).collect();
            lines.sort_by_key(|&(_, cost)| Reverse(cost));
            Highlight { function: function.clone(), cost: costs.values().sum(), lines }
        };
        let mut functions: Vec<_> = self.costs.iter().map(highlight).collect();
        functions.retain(|it| it.cost > 0);
        functions.sort_by_key(|it| Reverse(it.cost));
        functions
    }
}
