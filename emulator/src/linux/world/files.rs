//! Inode numbers and times, for the files, pipes and sockets that a run makes or changes.
//!
//! The host's differ from run to run. So each change is recorded as it is made, in a table that all
//! the processes of the run share, and `stat` answers from that. Files that the run has not touched
//! keep their own numbers and times: caches such as Python's `.pyc` files depend on them.
//!
//! A change is dated by the simulated clock, and always later than the one before.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxBuildHasher;

use crate::linux::clock::START_DATE;
use crate::linux::host::FileStatus;

const SLOTS: usize = 1 << 18;
const MOST_PROBES: usize = 256;
/// The table has the time of the last change, the number of changes to folders, and then the slots.
const LAST_CHANGE: usize = 0;
const RENAMINGS: usize = 1;
const FIRST_SLOT: usize = 2;
pub(super) const WORDS: usize = FIRST_SLOT + SLOTS * SLOT_WORDS;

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
}
const SLOT_WORDS: usize = Field::HostModified as usize + 1;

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
    /// The date of the last change.
    pub(super) fn now(self) -> u64 {
        START_DATE + self.0[LAST_CHANGE].load(SeqCst)
    }

    /// Begins a change.
    pub(super) fn advance_to(self, date: u64) {
        let next = |last: u64| Some((last + 1).max(date.saturating_sub(START_DATE)));
        let _ = self.0[LAST_CHANGE].fetch_update(SeqCst, SeqCst, next);
    }

    /// How often the run has changed what a path leads to.
    pub(super) fn renamings(self) -> u64 {
        self.0[RENAMINGS].load(SeqCst)
    }

    pub(super) fn count_renaming(self) {
        self.0[RENAMINGS].fetch_add(1, SeqCst);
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
        Some(slot)
    }

    fn probes(self, key: u64) -> impl Iterator<Item = Slot<'a>> {
        let slots = (0..MOST_PROBES).map(move |step| ((key >> 1) as usize + step) % SLOTS);
        slots.map(move |index| Slot(&self.0[FIRST_SLOT + index * SLOT_WORDS..][..SLOT_WORDS]))
    }
}

fn key(file_system: u64, inode: u64) -> u64 {
    FxBuildHasher.hash_one((file_system, inode)) | 1
}
