//! The ways in which some profiles can fall short of their runs.

use std::fmt;
use std::ops::RangeInclusive;

use crate::{Unprofiled, describe_signal};

/// A longer list is cut.
const MOST_LISTED: usize = 8;

/// Displays as a sentence. Processes are named as `rank 3` or `pid 123`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    Ranks {
        missing: Vec<RangeInclusive<u32>>,
        size: Option<u32>,
    },
    /// Each `fork` and each `exec` starts a program.
    Programs {
        missing: u64,
        of: u64,
    },
    /// Of the programs that are there.
    Parts {
        missing: u64,
        of: u64,
    },
    /// Their ends are missing: the last part is a checkpoint, or else a dump.
    Unfinished {
        processes: Vec<String>,
        has_checkpoint: bool,
    },
    Unprofiled {
        programs: Vec<String>,
        by_request: bool,
    },
    /// They have all their costs, but did not do all their work.
    Signalled {
        processes: Vec<String>,
        signal: i32,
    },
    /// One that the files had from which a file was merged.
    Merged {
        sentence: String,
        loses_costs: bool,
    },
}

impl Gap {
    /// Whether something ran that should have been counted and is not in the sum.
    pub fn loses_costs(&self) -> bool {
        match self {
            Self::Signalled { .. } => false,
            Self::Unprofiled { by_request, .. } => !by_request,
            Self::Merged { loses_costs, .. } => *loses_costs,
            _ => true,
        }
    }

    pub(super) fn of_unprofiled<'a>(
        all: impl Iterator<Item = &'a Unprofiled>,
        by_request: bool,
    ) -> Option<Self> {
        let programs = all.filter(|it| it.by_request == by_request).map(|it| it.program.clone());
        let programs: Vec<_> = programs.collect();
        (!programs.is_empty()).then_some(Self::Unprofiled { programs, by_request })
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const WHY: &str = "not named, not written or not finished yet";
        let verb = |count: u64| if count == 1 { "is" } else { "are" };
        match self {
            Self::Ranks { missing, size } => {
                let ranges = missing.iter().map(|range| match (range.start(), range.end()) {
                    (first, last) if first == last => first.to_string(),
                    (first, last) => format!("{first}-{last}"),
                });
                let list = list(&ranges.collect::<Vec<_>>());
                match size {
                    Some(size) => {
                        write!(out, "Of {size} ranks, there is no profile for rank {list}.")
                    }
                    None => write!(out, "There is no profile for rank {list}."),
                }
            }
            Self::Programs { missing, of } => write!(
                out,
                "This is partial: of the {of} profiles that its processes and programs should \
                 have, {missing} {} missing ({WHY}).",
                verb(*missing)
            ),
            Self::Parts { missing, of } => write!(
                out,
                "This is partial: of the {of} parts that were dumped, {missing} {} missing (not \
                 named or not written).",
                verb(*missing)
            ),
            Self::Unfinished { processes, has_checkpoint: true } => write!(
                out,
                "This is partial: it has only a checkpoint of {}, killed or still running.",
                list(processes)
            ),
            Self::Unfinished { processes, has_checkpoint: false } => {
                write!(out, "This is partial: the end of {} is missing ({WHY}).", list(processes))
            }
            Self::Unprofiled { programs, by_request: true } => {
                write!(out, "As the options asked, {} ran unprofiled.", list(programs))
            }
            Self::Unprofiled { programs, by_request: false } => {
                write!(out, "This is partial: {} ran, but could not be profiled.", list(programs))
            }
            Self::Signalled { processes, signal } => {
                write!(out, "Terminated by {}: {}.", describe_signal(*signal), list(processes))
            }
            Self::Merged { sentence, .. } => write!(out, "When it was merged: {sentence}"),
        }
    }
}

fn list(items: &[String]) -> String {
    match items.split_at_checked(MOST_LISTED) {
        Some((first, [_, ..])) => format!("{} and more", first.join(", ")),
        _ => items.join(", "),
    }
}
