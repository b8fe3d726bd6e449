//! The stacks on which things were measured, and how they become places in the user's code.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CodeSite, SourceFrame};
use crate::{CodeFacts, Ownership, display_name};

/// The most frames of the user's that a site keeps.
const KEPT_FRAMES: usize = 6;

/// Innermost first. It is empty where none was recorded, as in the first release's files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stack(pub Arc<[Arc<StackFrame>]>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StackFrame {
    pub source: SourceFrame,
    /// Empty for generated code.
    pub object: String,
    /// As in [`CodeFacts`].
    pub is_linked_in: bool,
    /// For `--io`, the one of its names that a caller would write.
    pub public_name: String,
    /// Whether `--calls` measured the function.
    pub is_measured: bool,
}

impl StackFrame {
    fn facts(&self) -> CodeFacts<'_> {
        CodeFacts {
            function: &self.source.function,
            object: Some(&*self.object).filter(|it| !it.is_empty()),
            file: Some(&*self.source.file).filter(|it| !it.is_empty()),
            is_linked_in: self.is_linked_in,
        }
    }

    pub fn is_mine(&self, ownership: &Ownership) -> bool {
        ownership.is_mine(self.facts())
    }

    fn shown(&self) -> SourceFrame {
        let SourceFrame { function, file, .. } = &self.source;
        let function = display_name(function, Some((file, 0))).into_owned();
        SourceFrame { function, ..self.source.clone() }
    }
}

impl Stack {
    /// Rows share stacks, so longer ones would let a small file ask for time that grows with the
    /// square of its size.
    pub const DEEPEST: usize = 1024;

    /// The positions of the user's frames.
    pub fn users(&self, ownership: &Ownership) -> Vec<usize> {
        let those = |is_one: fn(&Ownership, CodeFacts) -> bool| -> Vec<usize> {
            (0..self.0.len()).filter(|&at| is_one(ownership, self.0[at].facts())).collect()
        };
        let mine = those(Ownership::is_mine);
        if mine.is_empty() { those(Ownership::is_of_the_program) } else { mine }
    }

    /// The first few of the frames at these positions. With none, the innermost frame.
    pub fn shown(&self, positions: &[usize]) -> Vec<SourceFrame> {
        match positions.is_empty() {
            true => self.0.iter().take(1).map(|frame| frame.shown()).collect(),
            false => positions.iter().take(KEPT_FRAMES).map(|&at| self.0[at].shown()).collect(),
        }
    }

    pub fn site(&self, ownership: &Ownership) -> CodeSite {
        let users = self.users(ownership);
        let frames = self.shown(&users);
        let callee = users.first().and_then(|first| self.0[..*first].last());
        let callee = callee.map(|frame| frame.source.function.clone()).unwrap_or_default();
        CodeSite { frames, callee, stack: self.clone() }
    }

    /// The user's function that caused a system call, and the library function that it called. A
    /// measured call comes first, though it may have called the user's code back.
    pub(super) fn cause(&self, ownership: &Ownership) -> (Option<&str>, Option<&str>) {
        let users = self.users(ownership);
        let measured = self.0.iter().rposition(|frame| frame.is_measured);
        let caller = measured.map(|at| at + 1).filter(|caller| users.contains(caller));
        let Some(user) = caller.or(users.first().copied()) else { return (None, None) };
        let callee = self.0[..user].last().map(|frame| &*frame.public_name);
        (Some(&self.0[user].source.function), callee)
    }

    /// `None` while the dynamic loader runs.
    pub(super) fn innermost_function(&self) -> Option<&str> {
        let frame = self.0.first()?;
        let is_loader = frame.object.rsplit('/').next().is_some_and(|it| it.starts_with("ld-"));
        (!is_loader).then_some(&frame.source.function)
    }
}
