//! What emul says during and after a run.

mod announcements;
mod costliest;
mod log;
mod next_step;
mod notes;
mod progress;
mod statistics;
mod summary;

pub(crate) use announcements::{backtrace, banner, fatal_signal, nothing_counted};
pub(crate) use emul_profile::text::grouped;
pub(crate) use log::Log;
pub(crate) use notes::Notes;
pub(crate) use progress::Progress;
pub(crate) use statistics::{Totals, percentage};
pub(crate) use summary::Summary;
