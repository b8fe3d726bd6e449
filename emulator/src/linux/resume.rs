//! What one emul tells the next when it follows the guest's `exec`.
//!
//! The kernel carries over most of a process's state by itself. The rest, the tool's included,
//! travels as one argument. A file would not do: a vfork child has descriptors of its own, and the
//! guest's limits may forbid another.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::limits::Limits;
use super::roster::RosterLink;
use super::seccomp::Filters;

/// It starts the argument, and has the version of what follows.
const PREFIX: &str = concat!("--resume-", env!("CARGO_PKG_VERSION"), "=");

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Resume {
    /// The guest's `argv[0]`.
    pub first_argument: OsString,
    /// Holds the program, if that was given as a descriptor. The new emul closes it.
    pub program: Option<RawFd>,
    /// The guest's. The host blocks all signals until the new emul can catch them.
    pub signal_mask: Option<u64>,
    pub limits: Limits,
    pub filters: Filters,
    pub roster: Option<RosterLink>,
    /// From [`crate::ExecPlan::follow`].
    pub tool: Vec<u8>,
    /// The rest is a deterministic run's state.
    pub seed: u64,
    pub cycles: u64,
    pub rota: Option<RotaLink>,
    pub alarm: [u64; 2],
    pub identities: Option<RawFd>,
}

/// Where the new emul finds its seat among the processes that take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RotaLink {
    pub file: RawFd,
    pub seat: usize,
}

impl Resume {
    pub(super) fn to_argument(&self) -> OsString {
        let bytes = postcard::to_stdvec(self).expect("every list knows its length");
        format!("{PREFIX}{}", hex::encode(bytes)).into()
    }

    pub(super) fn from_argument(argument: &OsStr) -> Option<Self> {
        postcard::from_bytes(&hex::decode(argument.to_str()?.strip_prefix(PREFIX)?).ok()?).ok()
    }

    /// Where to find `asked`, which is either the `program` or one of its interpreters.
    pub(super) fn locate(&self, program: &Path, asked: &Path) -> PathBuf {
        match self.program {
            Some(descriptor) if asked == program => format!("/proc/self/fd/{descriptor}").into(),
            _ => asked.to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStringExt;

    use super::super::seccomp::Filter;
    use super::*;

    #[test]
    fn it_survives_as_an_argument() {
        let mut resume = Resume {
            first_argument: OsString::from_vec(b"-a\xff".to_vec()),
            limits: Limits::fixed(None),
            tool: vec![0, 255],
            seed: u64::MAX,
            ..Resume::default()
        };
        resume.filters.add(Filter::new(vec![0x7fff_0000_0000_0006]).unwrap());
        assert_eq!(Resume::from_argument(&resume.to_argument()), Some(resume));
        assert_eq!(Resume::from_argument(format!("{PREFIX}00").as_ref()), None);
    }
}
