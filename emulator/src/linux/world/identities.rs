//! Process and thread ids that are the same in every run.
//!
//! They lie above any id that the kernel gives out, so one that escapes untranslated names nobody.
//! All the processes of a run share one table, so they can pass ids to each other.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxBuildHasher;
use syscalls::Sysno;

use super::files::{self, FileTable};
use crate::Launch;
use crate::linux::SharedCounters;
use crate::linux::host::HostCall;
use crate::linux::random::Random;

/// The kernel's `PID_MAX_LIMIT`.
const HOST_IDS: usize = 1 << 22;
const FIRST_GUEST_ID: usize = 5_000_000;
const GUEST_IDS: usize = 1 << 20;
/// The rest of the table is the run's [`FileTable`].
const FILES: usize = HOST_IDS + GUEST_IDS;
/// After this many ids that are in use, the next is taken regardless.
const ATTEMPTS: usize = 16;
const RANK_VARIABLES: [&str; 3] = ["PMIX_RANK=", "PMI_RANK=", "OMPI_COMM_WORLD_RANK="];

/// Whether the program is a rank of an MPI job, or was started by one.
pub(in crate::linux) fn is_rank(launch: &Launch) -> bool {
    let is_set = |name: &&str| {
        launch.inheritance.environment.iter().any(|it| it.as_bytes().starts_with(name.as_bytes()))
    };
    RANK_VARIABLES.iter().any(is_set)
}

/// The guest's id for each of the host's, and then the reverse. Without a table, they are the same.
#[derive(Default)]
pub(in crate::linux) struct Identities(Option<SharedCounters>);

impl Identities {
    pub(super) const REAL: &'static Self = &Self(None);

    /// Names this process, and those that it can ask about. The names depend on the command, so
    /// that different commands that run at once do not pick the same temporary files.
    pub(in crate::linux) fn new(launch: &Launch, seed: u64) -> Self {
        // Ranks exchange their ids, but each is then a run of its own.
        if is_rank(launch) {
            return Self::default();
        }
        let identities = Self(SharedCounters::new(FILES + files::WORDS).ok());
        let command = (Path::new(&launch.program).file_name(), &launch.arguments);
        let mut random = Random::new(seed ^ FxBuildHasher.hash_one(command));
        for call in [Sysno::getpid, Sysno::getppid, Sysno::getpgid, Sysno::getsid] {
            let (name, id) = (identities.reserve(&mut random), HostCall::new(call, []).run());
            if let Ok(id @ 1..) = id
                && identities.to_guest(id as i32) == id as i32
            {
                identities.bind(name, id as i32);
            }
        }
        identities
    }

    pub(in crate::linux) fn adopt(table: RawFd) -> Self {
        Self(SharedCounters::adopt(FILES + files::WORDS, table).ok())
    }

    pub(in crate::linux) fn inherit_across_exec(&self) -> Option<RawFd> {
        self.0.as_ref()?.inherit_across_exec()
    }

    pub(in crate::linux) fn are_simulated(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn files(&self) -> Option<FileTable<'_>> {
        self.0.as_ref().map(|table| FileTable(&table[FILES..]))
    }

    /// Picks the id of a thread or process that is about to be created.
    pub(super) fn reserve(&self, random: &mut Random) -> i32 {
        let Some(table) = &self.0 else { return 0 };
        let first = random.next() as usize % GUEST_IDS;
        let claim = |&slot: &usize| {
            table[HOST_IDS + slot].compare_exchange(0, HOST_IDS as u64, SeqCst, SeqCst).is_ok()
        };
        let free = (first..first + ATTEMPTS).map(|slot| slot % GUEST_IDS).find(claim);
        (FIRST_GUEST_ID + free.unwrap_or(first)) as i32
    }

    /// Gives a reserved id to the host's `id`, and returns what the guest is to see.
    pub(in crate::linux) fn bind(&self, reserved: i32, id: i32) -> i32 {
        let Some(table) = &self.0 else { return id };
        table[HOST_IDS + reserved as usize - FIRST_GUEST_ID].store(id as u64, SeqCst);
        table[id as usize].store(reserved as u64, SeqCst);
        reserved
    }

    /// Negative ids, which name process groups, stay negative.
    pub(in crate::linux) fn to_guest(&self, id: i32) -> i32 {
        self.look_up(id, Some(id.unsigned_abs() as usize).filter(|&index| index < HOST_IDS))
    }

    pub(in crate::linux) fn to_host(&self, id: i32) -> i32 {
        let slot = (id.unsigned_abs() as usize).checked_sub(FIRST_GUEST_ID);
        self.look_up(id, slot.filter(|&slot| slot < GUEST_IDS).map(|slot| HOST_IDS + slot))
    }

    fn look_up(&self, id: i32, index: Option<usize>) -> i32 {
        match self.0.as_ref().zip(index).and_then(|(table, index)| table.get(index)) {
            Some(entry) if entry.load(SeqCst) != 0 => entry.load(SeqCst) as i32 * id.signum(),
            _ => id,
        }
    }

    /// The host's path for one such as `/proc/PID/task/TID/comm`, if that is different.
    pub(in crate::linux) fn host_path(&self, path: &Path) -> Option<PathBuf> {
        let translate = |part: &OsStr| match part.to_str().and_then(|part| part.parse().ok()) {
            Some(id) => self.to_host(id).to_string().into(),
            None => part.to_owned(),
        };
        let is_affected = self.are_simulated() && path.starts_with("/proc");
        is_affected.then(|| path.iter().map(translate).collect()).filter(|host| host != path)
    }
}
