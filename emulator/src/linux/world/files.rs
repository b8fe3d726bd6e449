//! Inode numbers and times, for the files, pipes and sockets that a run makes or changes.
//!
//! The host's differ from run to run. So each change is recorded as it is made, in a table that all
//! the processes of the run share, and `stat` answers from that. Files that the run has not touched
//! keep their own numbers and times: caches such as Python's `.pyc` files depend on them.
//!
//! A file that the run writes must be newer than those, or `make` would never be done. That is why
//! the *file clock* starts in 2036, and not with the simulated clock. It advances by the simulated
//! time of every process, so a later change has a later time, whoever makes it.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxBuildHasher;

use crate::linux::clock::NANOSECONDS;
use crate::linux::host::FileStatus;

/// Midnight UTC on 1 January 2036, which 32 bits still hold.
pub(super) const EPOCH: u64 = 2_082_758_400 * NANOSECONDS;
const SLOTS: usize = 1 << 18;
const MOST_PROBES: usize = 256;
/// The size of the table: the file clock, and then the slots.
pub(super) const WORDS: usize = 1 + SLOTS * SLOT_WORDS;

/// The words of a slot. Zero stands for the host's value.
#[derive(Clone, Copy)]
pub(super) enum Field {
    /// A hash of the host's device and inode number.
    Key,
    Number,
    Accessed,
    Modified,
    Changed,
    Born,
    /// The host's time of modification when the slot was last brought up to date.
    HostModified,
    /// The host's id of the process that did that.
    Writer,
}
const SLOT_WORDS: usize = Field::Writer as usize + 1;

#[derive(Clone, Copy)]
pub(super) struct Slot<'a>(&'a [AtomicU64]);

impl Slot<'_> {
    pub(super) fn get(self, field: Field) -> Option<u64> {
        Some(self.0[field as usize].load(SeqCst)).filter(|&value| value != 0)
    }

    pub(super) fn set(self, field: Field, value: u64) {
        self.0[field as usize].store(value, SeqCst);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Change {
    /// With the inode number to show.
    Made(u64),
    Contents,
    Attributes,
}

#[derive(Clone, Copy)]
pub(super) struct FileTable<'a>(pub &'a [AtomicU64]);

impl<'a> FileTable<'a> {
    pub(super) fn now(self) -> u64 {
        EPOCH + self.0[0].load(SeqCst)
    }

    pub(super) fn advance(self, nanoseconds: u64) {
        self.0[0].fetch_add(nanoseconds, SeqCst);
    }

    pub(super) fn find(self, file_system: u64, inode: u64) -> Option<Slot<'a>> {
        let key = key(file_system, inode);
        let mut used = self.probes(key).take_while(|slot| slot.get(Field::Key).is_some());
        used.find(|slot| slot.get(Field::Key) == Some(key))
    }

    /// `None` if the table is full.
    pub(super) fn record(self, file: &FileStatus, change: Change) -> Option<Slot<'a>> {
        let key = key(file.file_system, file.inode);
        let slot = self.probes(key).find(|slot| {
            let claim = slot.0[Field::Key as usize].compare_exchange(0, key, SeqCst, SeqCst);
            claim.is_ok() || claim == Err(key)
        })?;
        let stamped: &[Field] = match change {
            Change::Made(number) => {
                slot.set(Field::Number, number);
                &[Field::Born, Field::Accessed, Field::Modified, Field::Changed]
            }
            Change::Contents => &[Field::Accessed, Field::Modified, Field::Changed],
            Change::Attributes => &[Field::Changed],
        };
        let now = self.now();
        stamped.iter().for_each(|&field| slot.set(field, now));
        slot.set(Field::HostModified, file.modified);
        slot.set(Field::Writer, std::process::id().into());
        Some(slot)
    }

    fn probes(self, key: u64) -> impl Iterator<Item = Slot<'a>> {
        let slots = (0..MOST_PROBES).map(move |step| ((key >> 1) as usize + step) % SLOTS);
        slots.map(move |index| Slot(&self.0[1 + index * SLOT_WORDS..][..SLOT_WORDS]))
    }
}

fn key(file_system: u64, inode: u64) -> u64 {
    FxBuildHasher.hash_one((file_system, inode)) | 1
}
