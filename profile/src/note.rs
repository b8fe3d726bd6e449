//! What a run has to say about its own counts.

use serde::{Deserialize, Serialize};

/// Programs go by the kind. The text is for people, and may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Note {
    /// A companion has the kinds in a section of their own.
    #[serde(skip)]
    pub kind: NoteKind,
    pub text: String,
}

/// A companion stores its position here, so new ones go last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NoteKind {
    /// From a file that does not say, or from a later emul.
    #[default]
    Unknown,
    /// The program was refused something that the host would have done.
    Refusal,
    /// Some counts or names are not exact.
    Approximation,
    /// Call stacks are not exact, but the costs of functions and calls are.
    Stacks,
    /// The counts of a deterministic run may not repeat.
    Variation,
    /// An option did not have the effect that the user must have meant.
    Warning,
    /// The program could tell the time. Only `emul check` asks for this.
    ClockUse,
    /// Some allocations were missed, or their bytes were.
    Heap,
    /// The costs are those of a rank, without its time in MPI.
    Mpi,
}

impl Note {
    pub fn new(kind: NoteKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into() }
    }
}

impl NoteKind {
    pub(crate) fn numbered(number: u32) -> Self {
        let known = [
            Self::Refusal,
            Self::Approximation,
            Self::Stacks,
            Self::Variation,
            Self::Warning,
            Self::ClockUse,
            Self::Heap,
            Self::Mpi,
        ];
        known.into_iter().find(|&kind| kind as u32 == number).unwrap_or_default()
    }
}
