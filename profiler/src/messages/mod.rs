//! What emul says during and after a run.

mod log;
mod notes;
mod progress;
mod statistics;
mod summary;

pub(crate) use log::Log;
pub use log::printable;
pub(crate) use notes::Notes;
pub(crate) use progress::Progress;
pub(crate) use statistics::{Totals, grouped, percentage};
pub(crate) use summary::{Summary, backtrace, banner, fatal_signal, nothing_counted};
