//! emul's tools: a run of a program that yields a profile.
//!
//! A [`Profiler`] answers the emulator's questions about code, decides when costs are collected
//! and dumped, gives the counts names, and writes the files and the summary.

mod client_requests;
mod code;
mod collecting;
mod convert;
mod family;
mod guest_text;
mod measure;
mod messages;
mod observe;
mod output;
mod pattern;
mod profiler;
mod recorder;
mod selection;
mod settings;

pub use family::Legacy;
pub use measure::CallPattern;
pub use messages::printable;
pub use output::{NameTemplate, TemplateError};
pub use pattern::Pattern;
pub use profiler::{Exporter, Invocation, Profiler, SetupError};
pub use settings::{
    Children, Collection, Conventions, Graph, LogTarget, Logging, Measurements, Naming, Output,
    PerFunction, Settings, Simulation, TimeUnit, ToolKind, Unnamed,
};
