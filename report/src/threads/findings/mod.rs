//! The largest parts of the account, in plain words.

mod causes;
mod contention;

use std::cmp::Reverse;

use emul_profile::measurements::{Category, CodeSite, ThreadProfile};

pub(super) use self::contention::{lock_name, main_uses};
use super::account::Entries;
use super::sum;

/// A finding takes at least one part in this many of the cores' time.
const LARGE: u64 = 16;
/// Smaller ones are added for as long as the others leave more than one part in this many lost.
const UNEXPLAINED: u64 = 4;
/// Less elapsed time than this is not worth a finding, whatever its share.
const LEAST_COST: u64 = 100_000;
/// Nor is start-up, which more input makes small, until it takes ten milliseconds.
const LONG_START_UP: u64 = 30_000_000;
/// Below this, the largest loss is a finding whatever it is.
const LOW_EFFICIENCY: f64 = 0.4;

pub(crate) struct Finding {
    pub category: Category,
    /// Its name for scripts, which may be narrower than the category.
    pub kind: &'static str,
    /// Of all cores together.
    pub lost: u64,
    pub site: CodeSite,
    pub title: String,
    pub explanation: String,
    /// Empty if we know of nothing that would help.
    pub advice: &'static str,
}

impl Finding {
    /// What the run would gain if all cores worked instead.
    pub(crate) fn elapsed(&self, run: &ThreadProfile) -> u64 {
        self.lost / u64::from(run.cores)
    }
}

/// What the cores lose while the process and its first threads start and end, if that is brief.
pub(super) fn start_up(run: &ThreadProfile) -> u64 {
    let lost = Entries::of(run).only(|it| it.is_start_up && it.category != Category::Work).cycles();
    if lost / u64::from(run.cores) < LONG_START_UP { lost } else { 0 }
}

/// The costliest first.
pub(crate) fn findings(run: &ThreadProfile) -> Vec<Finding> {
    let spares_start_up = start_up(run) > 0;
    let losses = Entries::of(run)
        .only(|entry| entry.category != Category::Work && !(entry.is_start_up && spares_start_up));
    let mut findings = causes::findings(&losses);
    findings.extend(contention::findings(&losses, run.capacity() / LARGE));
    findings.sort_by_key(|finding| Reverse(finding.lost));
    let mut unexplained = sum(findings.iter().map(|finding| finding.lost));
    let (mut large, small): (Vec<_>, Vec<_>) = findings.into_iter().partition(|finding| {
        let is_needed = unexplained > run.capacity() / UNEXPLAINED;
        unexplained = unexplained.saturating_sub(finding.lost);
        finding.elapsed(run) >= LEAST_COST && (is_needed || finding.lost >= run.capacity() / LARGE)
    });
    if large.is_empty() && run.efficiency() < LOW_EFFICIENCY {
        let largest = small.into_iter().chain([too_short(run)]).max_by_key(|finding| finding.lost);
        large.extend(largest.filter(|finding| finding.lost > 0));
    }
    large
}

fn too_short(run: &ThreadProfile) -> Finding {
    Finding {
        category: Category::Serial,
        kind: "start-up",
        lost: start_up(run),
        site: CodeSite::default(),
        title: "The run is too short for this many cores".to_owned(),
        explanation: "They are idle while the process and its threads start and end.".to_owned(),
        advice: "Give it a larger input, or leave start-up out with --region.",
    }
}
