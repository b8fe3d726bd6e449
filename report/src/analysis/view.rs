//! The user's choices of what counts and whom it is charged to.

use emul_profile::{Candidate, Filter, Spellings};
use regex_lite::Regex;

use super::{FrameId, Frames};
use crate::Error;

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Keeps only the stacks that hold a matching function.
    pub focus: Option<Pattern>,
    /// Drops the stacks that hold a matching function.
    pub ignore: Option<Pattern>,
    /// Charges library code to the user's line that called it.
    pub is_mine_only: bool,
    /// Where the user's sources and binaries are. If empty, whatever is not known as a library.
    pub my_folders: Vec<String>,
    pub inlined: Inlined,
    /// Charges the functions that it excludes to their callers.
    pub filter: Option<Filter>,
}

/// Which inlined functions appear as functions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inlined {
    /// Library code and one-line closures count as part of the user's line that they are in.
    #[default]
    Mine,
    All,
    None,
}

impl View {
    pub(crate) fn is_filtered(&self) -> bool {
        self.focus.is_some() || self.ignore.is_some()
    }

    /// Whether a cost's stack decides if and where it counts.
    pub fn needs_stacks(&self) -> bool {
        self.is_filtered() || self.is_mine_only || self.filter.is_some()
    }

    /// Whether a function's cost is shown as its caller's.
    pub(super) fn folds(&self, frames: &Frames, frame: FrameId) -> bool {
        let is_excluded = |filter: &Filter| {
            let file = frames.file(frame);
            filter.excludes(Candidate {
                name: &frames.symbol(frame),
                symbol: None,
                file: file.as_deref(),
            })
        };
        self.is_mine_only && !frames[frame].is_mine || self.filter.as_ref().is_some_and(is_excluded)
    }
}

/// A regular expression that may match anywhere in any of a function's [`Spellings`].
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// A name copied from a report matches too, whatever its brackets mean in an expression.
    pub(crate) fn matches(&self, frames: &Frames, frame: FrameId) -> bool {
        let matches = |name: &str| self.0.is_match(name) || name == self.text();
        matches(&frames.name(frame)) || Spellings::of(&frames.symbol(frame)).iter().any(matches)
    }

    pub(crate) fn text(&self) -> &str {
        self.0.as_str()
    }
}

impl std::str::FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Regex::new(text).map(Pattern).map_err(|error| Error::Pattern(error.to_string()))
    }
}
