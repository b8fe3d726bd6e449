//! Descriptors of emul's own, in a table that the guest owns.
//!
//! They sit at high numbers, which the system call layer treats as closed. When the guest wants
//! one of those numbers, the file moves to another.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::rc::{Rc, Weak};

use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A higher number would make the kernel's table, which every fork copies, needlessly large.
const HIGHEST_START: u64 = 32768;
/// How many numbers at the top of the table are tried first.
const BAND: u64 = 16;

thread_local! {
    static REGISTRY: RefCell<Vec<Weak<Entry>>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug)]
struct Entry {
    file: RefCell<File>,
    inherited: std::cell::Cell<bool>,
}

/// An open file that the guest cannot see, close or overwrite. Clones share it. It survives `fork`,
/// and `exec` only after [`Self::inherit_across_exec`].
#[derive(Clone, Debug)]
pub struct HiddenFile(Rc<Entry>);

impl HiddenFile {
    /// Hides a copy of an open descriptor, and leaves the original as it is.
    pub fn duplicate(original: impl AsFd) -> io::Result<Self> {
        Self::duplicate_number(original.as_fd().as_raw_fd())
    }

    /// Like [`Self::duplicate`], for a number that may not be open.
    pub fn duplicate_number(original: RawFd) -> io::Result<Self> {
        duplicate_high(original).map(Self::register)
    }

    /// Takes over the descriptor whose number an earlier emul got from
    /// [`Self::inherit_across_exec`]. Fails unless the descriptor has come through an `exec`.
    pub fn adopt(number: RawFd) -> io::Result<Self> {
        if let Some(known) = Self::with_number(number) {
            return Ok(known);
        }
        // SAFETY: this only reads a flag, and fails if the number is not open.
        let flags = unsafe { libc::fcntl(number, libc::F_GETFD) };
        if number <= libc::STDERR_FILENO || flags != 0 {
            return Err(Errno::BADF.into());
        }
        // SAFETY: it is open, and nothing in this process owns it: it is no standard stream, and
        // everything that we open or adopt is closed on `exec`.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
        Ok(Self::register(descriptor))
    }

    /// Keeps the file open in the emul that follows the guest's `exec`, and returns its number
    /// there. Numbers change while the guest runs, so call this from [`crate::Tool::plan_exec`].
    pub fn inherit_across_exec(&self) -> RawFd {
        self.0.inherited.set(true);
        self.number()
    }

    /// Lends the descriptor, for example to `openat` or to ask whether it is a terminal.
    pub fn with_file<T>(&self, action: impl FnOnce(&File) -> T) -> T {
        action(&self.0.file.borrow())
    }

    pub(super) fn number(&self) -> RawFd {
        self.0.file.borrow().as_raw_fd()
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.0.inherited.get()
    }

    pub(super) fn all() -> Vec<Self> {
        REGISTRY.with_borrow(|entries| entries.iter().filter_map(Weak::upgrade).map(Self).collect())
    }

    pub(super) fn with_number(number: RawFd) -> Option<Self> {
        REGISTRY.with_borrow(|entries| {
            entries.iter().filter_map(Weak::upgrade).map(Self).find(|file| file.number() == number)
        })
    }

    /// Frees the current number for the guest.
    pub(super) fn relocate(&self) -> io::Result<()> {
        let moved = duplicate_high(self.number())?;
        self.0.file.replace(moved.into());
        Ok(())
    }

    fn register(descriptor: OwnedFd) -> Self {
        let entry =
            Rc::new(Entry { file: RefCell::new(descriptor.into()), inherited: false.into() });
        REGISTRY.with_borrow_mut(|entries| {
            entries.retain(|entry| entry.strong_count() > 0);
            entries.push(Rc::downgrade(&entry));
        });
        Self(entry)
    }
}

impl Write for HiddenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_file(|mut file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Copies a descriptor to just beyond the soft limit if the hard one allows, else to just below.
fn duplicate_high(original: RawFd) -> io::Result<OwnedFd> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(u64::MAX));
    let mut lowest = soft.clamp(1024, HIGHEST_START).min(hard.saturating_sub(BAND)).max(3);
    let result = loop {
        // SAFETY: creates a descriptor and touches no memory.
        let copy = unsafe { libc::fcntl(original, libc::F_DUPFD_CLOEXEC, lowest as libc::c_int) };
        if copy >= 0 {
            // SAFETY: the descriptor is new, so nothing else owns it.
            break Ok(unsafe { OwnedFd::from_raw_fd(copy) });
        }
        let error = io::Error::last_os_error();
        if error.raw_os_error() != Some(libc::EMFILE) || lowest == 3 {
            break Err(error);
        }
        lowest = lowest.saturating_sub(BAND).max(3);
    };
    let _ = setrlimit(Resource::Nofile, limit);
    result
}
