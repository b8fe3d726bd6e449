//! The guest's view of Linux.

mod address_space;
mod hidden;
mod launch;
mod shared_counters;
mod startup;

pub(crate) use address_space::{AddressSpace, CodeRegion};
pub use hidden::HiddenFile;
pub use launch::{CpuLevel, Launch, LaunchError, Layout};
pub use shared_counters::SharedCounters;
pub use startup::{Inheritance, Startup};
