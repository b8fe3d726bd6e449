//! Profiles as data.
//!
//! A [`Profile`] holds what one part of a Cachegrind or Callgrind file holds, and a [`Companion`]
//! what those formats cannot.

mod atomic;
mod call_graph;
mod checksum;
pub mod companion;
pub mod diff;
mod event;
mod filter;
mod load;
mod merge;
mod names;
mod ownership;
mod profile;
mod provenance;
mod rank;
mod read;
mod round;
mod symbol;
mod table;
mod write;

pub use atomic::{AtomicFile, PRIVATE_MODE, overwrite};
pub use call_graph::{CallGraph, Edge};
pub use checksum::Checksum;
pub use companion::Companion;
pub use event::{DerivedEvent, Event, Events, evaluate};
pub use filter::{Candidate, Filter, FilterError, bare_name, plain_name};
pub use load::{
    Gap, Inputs, LoadError, Loaded, ThreadTotals, checkpoint_beside, load, remove_leftovers,
    remove_profile, sum_parts,
};
pub use merge::{MergeError, Merger};
pub use names::{NameId, Names};
pub use ownership::Ownership;
pub use profile::{
    Call, Description, Format, Function, FunctionId, Header, Jump, Position, Positions, Profile,
    Site, model_difference,
};
pub use provenance::{
    Ended, FileNames, Job, Ordinal, Provenance, RunId, Unprofiled, describe_signal,
};
pub use rank::Rank;
pub use read::{Detail, Problem, ReadError, Reader};
pub use round::Round;
pub use symbol::{split_context, stable_name};
pub use table::{RepetitiveTable, Sums, Table, add_costs};
pub use write::{Compression, SaveError, Writer, save};
