//! Which benchmarks the names on the command line stand for.
//!
//! A benchmark of the configuration can turn out to be several: the cases of a suite, or the parts
//! that a program names. Those are called `NAME/PART`.

use super::Error;
use super::config::Bench;

pub(super) struct Selection<'a> {
    benches: &'a [Bench],
    /// Empty for all.
    names: &'a [String],
}

impl<'a> Selection<'a> {
    pub(super) fn new(benches: &'a [Bench], names: &'a [String]) -> Result<Self, Error> {
        let selection = Self { benches, names };
        match names.iter().find(|name| selection.owner(name).is_none()) {
            Some(name) => Err(unknown(name, benches.iter().map(|bench| &*bench.name))),
            None => Ok(selection),
        }
    }

    /// Those of the configuration that have to run.
    pub(super) fn benches(&self) -> Vec<&'a Bench> {
        let is_needed = |bench: &&Bench| {
            self.names.is_empty() || self.names.iter().any(|given| self.overlap(given, &bench.name))
        };
        self.benches.iter().filter(is_needed).collect()
    }

    pub(super) fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|given| self.is_within(name, given))
    }

    /// Whether one is the other, or a group that holds it.
    fn overlap(&self, first: &str, second: &str) -> bool {
        self.is_within(first, second) || self.is_within(second, first)
    }

    /// Refuses a name that is none of those that were found, nor a group of them.
    pub(super) fn expect_among(&self, found: &[&str]) -> Result<(), Error> {
        let is_found = |given: &&String| found.iter().any(|name| self.overlap(name, given));
        match self.names.iter().find(|given| !is_found(given)) {
            Some(given) => Err(unknown(given, found.iter().copied())),
            None => Ok(()),
        }
    }

    /// The benchmark of the configuration that has this name, or a part of this name.
    pub(super) fn owner(&self, name: &str) -> Option<&'a Bench> {
        let owners = self.benches.iter().filter(|bench| has_prefix(name, &bench.name));
        owners.max_by_key(|bench| bench.name.len())
    }

    pub(super) fn is_within(&self, name: &str, group: &str) -> bool {
        let owner = |name| self.owner(name).map(|bench| &bench.name);
        has_prefix(name, group) && owner(name) == owner(group)
    }
}

fn has_prefix(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn unknown<'n>(name: &str, known: impl Iterator<Item = &'n str>) -> Error {
    Error::UnknownBench { name: name.to_owned(), known: known.collect::<Vec<_>>().join(", ") }
}
