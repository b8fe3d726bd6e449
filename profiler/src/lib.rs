//! emul's tools: a run of a program that yields a profile.
//!
//! A [`Profiler`] answers the emulator's questions about code, decides when costs are collected
//! and dumped, gives the counts names, and writes the files and the summary.

mod analysis;
mod checkpoints;
mod client_requests;
mod code;
mod collecting;
mod convert;
mod guest_text;
mod messages;
mod origin;
mod output;
mod pattern;
mod process_tree;
mod profiler;
mod recorder;
mod selection;
mod settings;
mod shapes;

pub use analysis::{CallPattern, WantedRound};
pub use origin::Origin;
pub use output::{NameTemplate, TemplateError};
pub use pattern::Pattern;
pub use profiler::{Invocation, Profiler, Resumed, SetupError};
pub use settings::{
    Checkpoints, Children, Collection, Dialect, Graph, LogTarget, Logging, Measurements, Naming,
    Output, PerFunction, Settings, Simulation, TimeUnit, ToolKind, Unnamed,
};
