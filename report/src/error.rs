//! Why a request cannot be answered from a profile.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no event {name}; the choices are {known}")]
    UnknownEvent { name: String, known: String },
    #[error("the profiles have no event in common")]
    NoCommonEvent,
    #[error(transparent)]
    Limit(#[from] emul_profile::diff::LimitError),
}
