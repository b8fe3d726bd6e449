//! Why a request cannot be answered from a profile.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no event {name}; the choices are {known}")]
    UnknownEvent { name: String, known: String },
    #[error("the profiles have no event in common")]
    NoCommonEvent,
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
    #[error("{0}")]
    Pattern(String),
    #[error("expected two paths, as in OLD=NEW")]
    Remap,
    #[error(transparent)]
    Limit(#[from] emul_profile::diff::LimitError),
}
