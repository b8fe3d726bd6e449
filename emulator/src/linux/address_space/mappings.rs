//! A map from address ranges to what is mapped there.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use rangemap::RangeMap;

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
    /// `origin` is the address that the file's first byte would have.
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

/// Equal neighbours are always joined. Empty ranges are ignored.
#[derive(Default)]
pub(super) struct Mappings(RangeMap<u64, Mapping>);

impl Mappings {
    pub(super) fn at(&self, address: u64) -> Option<(Range<u64>, &Mapping)> {
        self.0.get_key_value(&address).map(|(range, mapping)| (range.clone(), mapping))
    }

    /// The mappings that overlap `range`, in order and clipped to it.
    pub(super) fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Mapping)> {
        let Range { start, end } = range;
        (self.0.overlapping(range))
            .map(move |(whole, mapping)| (whole.start.max(start)..whole.end.min(end), mapping))
            .filter(|(part, _)| !part.is_empty())
    }

    pub(super) fn insert(&mut self, range: Range<u64>, mapping: Mapping) {
        if !range.is_empty() {
            self.0.insert(range, mapping);
        }
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }
}
