//! Profiles as data.
//!
//! A [`Profile`] is the one model of a run's costs. A Cachegrind or Callgrind file is a projection
//! of it, a [`FlatProfile`], and the file's [`companion`] stores what the projection leaves out. A
//! file without a companion is imported into the same model.

mod atomic;
mod call_graph;
mod checksum;
pub mod companion;
pub mod diff;
mod estimates;
mod event;
mod filter;
pub mod flat;
mod function_name;
mod header;
mod load;
pub mod measurements;
mod merge;
pub mod model;
mod names;
mod note;
mod ownership;
mod provenance;
mod rank;
mod read;
mod round;
mod stored;
mod table;
pub mod text;
mod write;

pub use atomic::{AtomicFile, PRIVATE_MODE, overwrite};
pub use call_graph::{CallGraph, Edge};
pub use checksum::Checksum;
pub use estimates::{Estimates, plus_or_minus};
pub use event::{DerivedEvent, Event, Events, evaluate};
pub use filter::{Candidate, Filter, FilterError};
pub use flat::{FlatProfile, Position, Positions};
pub use function_name::{
    Spellings, bare_name, display_name, is_clone, is_outlined, is_script_function,
    is_standard_python, plain_name, script_source, stable_name,
};
pub use header::{Description, Format, Header, model_difference};
pub use load::{
    Gap, Inputs, LoadError, Loaded, NewestRun, ThreadTotals, checkpoint_beside, load, load_stored,
    looks_like_profile, remove_leftovers, remove_profile, sum_parts,
};
pub use measurements::Measurements;
pub use merge::{MergeError, Merger};
pub use model::Profile;
pub use names::{NameId, Names};
pub use note::{Note, NoteKind};
pub use ownership::{CodeFacts, Ownership};
pub use provenance::{
    Ended, FileNames, Job, Ordinal, Provenance, RunId, Unprofiled, describe_signal,
};
pub use rank::Rank;
pub use read::{Detail, Problem, ReadError, Reader};
pub use round::Round;
pub use stored::Stored;
pub use table::{MappedCosts, RepetitiveTable, Sums, Table, add_costs, add_multiple};
pub use write::{Compression, SaveError, Writer, save};
