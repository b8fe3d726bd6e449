//! The guest's view of Linux.

mod address_space;
mod hidden;
mod launch;
mod startup;

pub(crate) use address_space::{AddressSpace, CodeRegion};
pub use hidden::HiddenFile;
pub use launch::{CpuLevel, Launch, LaunchError, Layout};
pub use startup::{Inheritance, Startup};
