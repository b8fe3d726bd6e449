//! Why a request cannot be answered from a profile.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no event {name}; the choices are {known}")]
    UnknownEvent { name: String, known: String },
    #[error("the profiles have no event in common")]
    NoCommonEvent,
    #[error("{} lacks events that the first file has", .0.display())]
    OtherEvents(PathBuf),
    #[error("no function that ran matches `{wanted}`; the nearest are {nearest}")]
    NoFunction { wanted: String, nearest: String },
    #[error("a Cachegrind profile has no calls; run with --tool=callgrind")]
    NoCalls,
    #[error("the profile has no addresses and no companion file; run with --dump-instr=yes")]
    NoAddresses,
    #[error("threads cannot be listed under --focus or --ignore; report on each thread's file")]
    FilteredThreads,
    #[error("only html and flamegraph can compare with a base")]
    NoComparison,
    #[error("nothing of the kind was measured; run with {0}, and keep the companion file")]
    NotMeasured(&'static str),
    #[error("{} is not from a rank of a parallel job", .0.display())]
    NoRank(PathBuf),
    #[error("rank {0} comes twice, under names that do not say so; merge each rank's files first")]
    RepeatedRank(u32),
    #[error("{0}")]
    NoReplay(String),
    #[error("rank {1} has no event {0}")]
    NoEventInRank(String, u32),
    #[error(transparent)]
    Load(#[from] emul_profile::LoadError),
    #[error("{0}")]
    Pattern(String),
    #[error("expected two paths, as in OLD=NEW")]
    Remap,
    #[error(transparent)]
    Limit(#[from] emul_profile::diff::LimitError),
}
