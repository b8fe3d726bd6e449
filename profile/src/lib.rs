//! Profiles as data.
//!
//! A [`Profile`] holds what one part of a Cachegrind or Callgrind file holds, and a [`Companion`]
//! what those formats cannot.

mod atomic;
mod checksum;
pub mod companion;
mod event;
mod names;
mod profile;
mod table;
mod write;

pub use atomic::AtomicFile;
pub use checksum::Checksum;
pub use companion::Companion;
pub use event::{DerivedEvent, Event, Events};
pub use names::{NameId, Names};
pub use profile::{
    Call, Description, Format, Function, FunctionId, Header, Jump, Position, Positions, Profile,
    Site,
};
pub use table::{Table, add_costs};
pub use write::{Compression, SaveError, Writer, save};
