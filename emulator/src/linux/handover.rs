//! What one emul tells the next when it follows the guest's `exec`.
//!
//! The kernel carries over most of a process's state by itself. The rest travels as one argument:
//! lists of hexadecimal numbers, with dots between numbers and commas between lists.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::limits::Limits;
use super::seccomp::Filters;
use super::startup::HANDOVER_PREFIX;
use crate::LaunchError;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Handover {
    /// The guest's `argv[0]`.
    pub first_argument: OsString,
    /// Holds the program, if that was given as a descriptor. The new emul closes it.
    pub program: Option<RawFd>,
    pub limits: Limits,
    pub filters: Filters,
    /// The rest is a deterministic run's state.
    pub seed: u64,
    pub cycles: u64,
    pub has_relatives: bool,
    pub alarm: [u64; 2],
    pub identities: Option<RawFd>,
}

impl Handover {
    pub(super) fn encode(&self) -> OsString {
        let lists: [Vec<u64>; 6] = [
            self.first_argument.as_bytes().iter().map(|&byte| byte.into()).collect(),
            self.program.iter().map(|&descriptor| descriptor as u64).collect(),
            self.limits.to_words(),
            self.filters.to_words(),
            vec![self.seed, self.cycles, self.has_relatives.into(), self.alarm[0], self.alarm[1]],
            self.identities.iter().map(|&descriptor| descriptor as u64).collect(),
        ];
        let hexadecimal = |list: Vec<u64>| {
            list.iter().map(|number| format!("{number:x}")).collect::<Vec<_>>().join(".")
        };
        format!("{HANDOVER_PREFIX}{}", lists.map(hexadecimal).join(",")).into()
    }

    /// `text` is without the prefix.
    pub(super) fn decode(text: &OsStr) -> Result<Self, LaunchError> {
        Self::parse(text).ok_or_else(|| {
            LaunchError::Setup(format!("{HANDOVER_PREFIX}... is for emul's own use"))
        })
    }

    fn parse(text: &OsStr) -> Option<Self> {
        let numbers = |list: &str| {
            list.split_terminator('.').map(|number| u64::from_str_radix(number, 16).ok()).collect()
        };
        let lists: Vec<Vec<u64>> = text.to_str()?.split(',').map(numbers).collect::<Option<_>>()?;
        let [first_argument, program, limits, filters, simulation, identities] =
            lists.try_into().ok()?;
        let [seed, cycles, has_relatives, period, left] = simulation.try_into().ok()?;
        Some(Self {
            first_argument: OsString::from_vec(first_argument.iter().map(|&it| it as u8).collect()),
            program: program.first().map(|&descriptor| descriptor as RawFd),
            limits: Limits::from_words(&limits),
            filters: Filters::from_words(&filters)?,
            seed,
            cycles,
            has_relatives: has_relatives != 0,
            alarm: [period, left],
            identities: identities.first().map(|&descriptor| descriptor as RawFd),
        })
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
    use super::*;

    #[test]
    fn survives_the_trip() {
        let full = Handover {
            first_argument: OsString::from_vec(b"-a,b.\xff".to_vec()),
            program: Some(1000),
            limits: Limits::from_words(&[7, 10, 20]),
            filters: Filters::from_words(&[1, 0x7fff_0000_0000_0006]).unwrap(),
            seed: u64::MAX,
            cycles: 5,
            has_relatives: true,
            alarm: [1, 2],
            identities: Some(1001),
        };
        for handover in [Handover::default(), full] {
            let text = handover.encode().into_string().unwrap();
            let text = text.strip_prefix(HANDOVER_PREFIX).unwrap();
            assert_eq!(Handover::decode(text.as_ref()).unwrap(), handover);
        }
        assert!(Handover::decode("nonsense".as_ref()).is_err());
    }
}
