//! A map from address ranges to what is mapped there.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

/// The attributes of a run of pages. They stay true of any part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::linux) struct Mapping {
    /// The `PROT_*` bits that the guest asked for.
    pub protection: i32,
    pub shared: bool,
    pub backing: Backing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Backing {
    Anonymous,
    /// The main stack, and the room that it has yet to grow into.
    Stack,
    /// `origin` is the address that the file's first byte would have. A deleted file has no path.
    File {
        path: Option<Rc<Path>>,
        origin: u64,
    },
    /// System V shared memory, attached at `origin`.
    Segment {
        origin: u64,
        size: u64,
    },
}

impl Mapping {
    pub(in crate::linux) fn is_writable(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
    }

    pub(super) fn is_executable(&self) -> bool {
        self.protection & libc::PROT_EXEC != 0
    }

    pub(super) fn moved_by(mut self, distance: u64) -> Self {
        if let Backing::File { origin, .. } | Backing::Segment { origin, .. } = &mut self.backing {
            *origin = origin.wrapping_add(distance);
        }
        self
    }
}

/// Ends and attributes by start. Equal neighbours are always joined.
#[derive(Default)]
pub(super) struct Mappings(BTreeMap<u64, (u64, Mapping)>);

impl Mappings {
    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, &Mapping)> {
        let (&start, (end, mapping)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, mapping))
    }

    /// The mappings that overlap `range`, in order and clipped to it.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Mapping)> {
        let first = self.at(range.start).map_or(range.start, |(first, _)| first.start);
        self.0
            .range(first..range.end.max(first))
            .map(move |(&start, (end, mapping))| {
                (start.max(range.start)..range.end.min(*end), mapping)
            })
            .filter(|(part, _)| !part.is_empty())
    }

    pub(super) fn insert(&mut self, mut range: Range<u64>, mapping: Mapping) {
        self.remove(range.clone());
        for neighbour in [range.start.wrapping_sub(1), range.end] {
            if let Some((other, _)) = self.at(neighbour).filter(|(_, other)| **other == mapping) {
                self.0.remove(&other.start);
                range = range.start.min(other.start)..range.end.max(other.end);
            }
        }
        self.0.insert(range.start, (range.end, mapping));
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
    }

    fn split_at(&mut self, address: u64) {
        if let Some((_, (end, mapping))) = self.0.range_mut(..address).next_back()
            && address < *end
        {
            let upper = (std::mem::replace(end, address), mapping.clone());
            self.0.insert(address, upper);
        }
    }
}
