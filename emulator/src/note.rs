//! What the emulator has to say about a run. It says so each time; a tool keeps each note once.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// The guest was refused something that the host would have done.
    Refusal(Cow<'static, str>),
    /// Something was not run or counted as it would be natively.
    Approximation(Cow<'static, str>),
    /// A deterministic run depends on this, which differs from run to run.
    DependsOn(&'static str),
}
