//! A process's dealings with files in a deterministic run: what its calls change, what it is shown,
//! and whether something outside the run has been at them.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT};
use syscalls::Sysno;

use super::files::{Change, Field, FileTable, Slot};
use super::path_watch::PathWatch;
use super::status::GuestStatus;
use crate::linux::address_space::AddressSpace;
use crate::linux::call::Call;
use crate::linux::clock::{BOOT_DATE, NANOSECONDS, START_DATE, from_timespec};
use crate::linux::host::FileStatus;
use crate::linux::platform::descriptor::Entries;
use crate::linux::procfs;
use crate::linux::random::Random;

const POLLING: &str = "when a process outside the run ends, or makes or removes a file";
const TOO_MANY: &str = "the times and inode numbers of more files than emul keeps track of";
/// The C library sizes its buffers by what `stat` suggests, which depends on the file system.
const BLOCK_SIZE: u64 = 4096;
const TIMES: [Field; 4] = [Field::Accessed, Field::Modified, Field::Changed, Field::Born];

/// What a process remembers between calls.
#[derive(Default)]
pub(in crate::linux) struct FileHistory {
    /// How many inode numbers it has given out.
    made: u64,
    paths: PathWatch,
    leak: Option<&'static str>,
}

impl FileHistory {
    /// What the last call let in that may differ from run to run.
    pub(super) fn take_leak(&mut self) -> Option<&'static str> {
        self.leak.take()
    }
}

pub(in crate::linux) struct FileSystem<'a> {
    pub(super) table: FileTable<'a>,
    pub(super) history: &'a mut FileHistory,
    pub(super) memory: &'a AddressSpace,
    /// The process whose descriptors the calling thread has, if not the running carrier's.
    pub(super) view: Option<i32>,
    pub(super) now: u64,
    /// Tells this process from the others of the run.
    pub(super) pid: i32,
}

impl<'a> FileSystem<'a> {
    /// Does its work at the run's first call. The run's standard streams count as its own.
    pub(super) fn start(&mut self) {
        if self.table.now() == START_DATE {
            for stream in 0..=2 {
                let is_input = |file: &FileStatus| stream == 0 && is_regular(file);
                let file =
                    self.open_file(stream).filter(|it| !is_input(it) && !it.is_memory_device());
                self.made(file.filter(|file| self.slot(file).is_none()));
            }
            self.table.advance_to(START_DATE);
        }
    }

    /// Records what a successful call has done.
    pub(super) fn after(&mut self, call: &Call, result: u64) {
        use Sysno::*;
        let Some(name) = call.name else { return };
        let (first, at) = (|index| (None, index), |index: usize| (Some(index - 1), index));
        match name {
            write | writev | pwrite64 | pwritev | pwritev2 | ftruncate | fallocate | sendfile => {
                self.written(call.int(0));
            }
            copy_file_range | splice => self.written(call.int(2)),
            truncate => self.change(follow(&self.path(call, first(0))), Change::Contents),
            fchmod | fchown => self.change(self.open_file(call.int(0)), Change::Attributes),
            chmod | chown => self.change(follow(&self.path(call, first(0))), Change::Attributes),
            fchmodat | fchownat => self.change(follow(&self.path(call, at(1))), Change::Attributes),
            utimensat => self.times_set(call),
            utime | utimes => self.change(follow(&self.path(call, first(0))), Change::Attributes),

            creat => self.created(&self.path(call, first(0)), result as RawFd),
            mkdir | mknod => self.named(&self.path(call, first(0)), true),
            mkdirat | mknodat => self.named(&self.path(call, at(1)), true),
            symlink => self.named(&self.path(call, first(1)), true),
            symlinkat => self.named(&self.path(call, at(2)), true),
            unlink | rmdir => self.named(&self.path(call, first(0)), false),
            unlinkat => self.named(&self.path(call, at(1)), false),
            link | rename => {
                [0, 1].map(first).into_iter().for_each(|it| self.named(&self.path(call, it), false))
            }
            linkat | renameat | renameat2 => {
                [1, 3].map(at).into_iter().for_each(|it| self.named(&self.path(call, it), false));
            }
            bind | chdir | fchdir | chroot | mount | umount2 | setns => self.table.count_renaming(),

            socket | accept | accept4 | memfd_create => self.made(self.open_file(result as RawFd)),
            getdents64 => self.listed(call, result),
            mmap if call.int(3) & (libc::MAP_SHARED | libc::MAP_ANONYMOUS) == libc::MAP_SHARED
                && call.int(2) & libc::PROT_WRITE != 0 =>
            {
                self.written(call.int(4));
            }
            _ => {}
        }
    }

    /// A call has found out whether something is at `path`.
    pub(in crate::linux) fn looked(&mut self, path: &Path, exists: bool) {
        if self.history.paths.looked(path, exists, self.table.renamings()) {
            self.history.leak = Some(POLLING);
        }
    }

    /// `open` has made the file.
    pub(in crate::linux) fn created(&mut self, path: &Path, descriptor: RawFd) {
        self.made(self.open_file(descriptor));
        self.named(path, false);
    }

    pub(in crate::linux) fn written(&mut self, descriptor: RawFd) {
        self.change(self.open_file(descriptor).filter(is_regular), Change::Contents);
    }

    pub(super) fn made(&mut self, file: Option<FileStatus>) {
        // The two ends of a socket pair are made at one moment.
        self.history.made += 1;
        let seed = (self.now + self.history.made) ^ (self.pid as u64) << 40;
        // Above the numbers that file systems give out, and exact in a `double`.
        let number = 1 << 52 | Random::new(seed).next() >> 12;
        self.change(file, Change::Made(number));
    }

    /// Puts the run's own figures in the answer to a `stat`.
    pub(in crate::linux) fn show(&mut self, status: &mut GuestStatus) {
        let file = status.file();
        if matches!(file.kind, libc::S_IFREG | libc::S_IFDIR) {
            status.set_block_size(BLOCK_SIZE);
        }
        let is_stored = matches!(file.kind, libc::S_IFREG | libc::S_IFDIR | libc::S_IFLNK);
        let slot = self.slot(&file);
        if !is_stored || (slot.is_none() && procfs::is_kernel_file_system(file.file_system)) {
            TIMES.into_iter().for_each(|field| status.set_time(field, START_DATE));
        }
        let Some(slot) = slot else { return };
        if is_stored && slot.get(Field::HostModified).unwrap_or(0) != file.modified {
            // Through a mapping, or by a program that runs natively.
            self.change(Some(file), Change::Contents);
        }
        slot.get(Field::Number).into_iter().for_each(|number| status.set_inode(number));
        for field in TIMES {
            slot.get(field).into_iter().for_each(|time| status.set_time(field, time));
        }
    }

    /// What a link in `/proc` to a pipe or a socket is to say.
    pub(in crate::linux) fn channel_name(&self, link: &Path) -> Option<String> {
        let target = link.read_link().ok()?;
        let (kind, _) = target.to_str()?.split_once(":[")?;
        Some(format!("{kind}:[{}]", self.slot(&follow(link)?)?.get(Field::Number)?))
    }

    /// The name has been added to its folder, or removed from it.
    fn named(&mut self, path: &Path, is_new: bool) {
        let file = path.symlink_metadata().ok().map(FileStatus::from);
        if is_new {
            self.made(file)
        } else {
            self.change(file, Change::Attributes)
        }
        self.change(path.parent().and_then(follow), Change::Contents);
        self.table.count_renaming();
    }

    fn times_set(&mut self, call: &Call) {
        let follows = call.int(3) & libc::AT_SYMLINK_NOFOLLOW == 0;
        let path = self.path(call, (Some(0), 1));
        let status =
            || if follows { follow(&path) } else { path.symlink_metadata().ok().map(Into::into) };
        let now = [0, UTIME_NOW as u64];
        let given = self.memory.read_optional::<4>(call.address(2)).ok().flatten();
        let times = given.map_or([now; 2], |[a, b, c, d]| [[a, b], [c, d]]);
        // A time that was copied from another of the run's files must not reach the disk.
        let host_times = times.map(|time| {
            let simulated = START_DATE..BOOT_DATE + self.now + NANOSECONDS;
            let is_simulated = from_timespec(time).is_ok_and(|time| simulated.contains(&time));
            Timespec { tv_sec: 0, tv_nsec: if is_simulated { UTIME_NOW } else { UTIME_OMIT } }
        });
        let host_times =
            Timestamps { last_access: host_times[0], last_modification: host_times[1] };
        let flags = if follows { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let _ = rustix::fs::utimensat(CWD, &path, &host_times, flags);

        let Some(file) = status() else { return };
        self.change(Some(file), Change::Attributes);
        let Some(slot) = self.slot(&file) else { return };
        for (field, time) in [Field::Accessed, Field::Modified].into_iter().zip(times) {
            match time[1] as i64 {
                UTIME_OMIT => {}
                UTIME_NOW => slot.set(field, self.table.now()),
                // Zero leaves the host's, which is right for a time that the table cannot hold.
                _ => slot
                    .set(field, from_timespec(time).ok().filter(|&it| it != u64::MAX).unwrap_or(0)),
            }
        }
    }

    fn listed(&self, call: &Call, length: u64) {
        let mut entries = vec![0; length as usize];
        let Some(folder) = self.open_file(call.int(0)) else { return };
        if self.memory.read(call.address(1), &mut entries).is_err() {
            return;
        }
        for inode in Entries(&mut entries).filter_map(|entry| entry.first_chunk_mut()) {
            let slot = self.table.find(folder.file_system, u64::from_le_bytes(*inode));
            *inode = slot.and_then(|slot| slot.get(Field::Number)).map_or(*inode, u64::to_le_bytes);
        }
        let _ = self.memory.write(call.address(1), &entries);
    }

    fn change(&mut self, file: Option<FileStatus>, change: Change) {
        let Some(file) = file else { return };
        self.table.advance_to(BOOT_DATE + self.now);
        if self.table.record(&file, change).is_none() {
            self.history.leak = Some(TOO_MANY);
        }
    }

    fn slot(&self, file: &FileStatus) -> Option<Slot<'a>> {
        self.table.find(file.file_system, file.inode)
    }

    pub(super) fn open_file(&self, descriptor: RawFd) -> Option<FileStatus> {
        match self.view {
            None => FileStatus::of(descriptor).ok(),
            view => follow(&procfs::base_folder(view, descriptor)),
        }
    }

    /// emul's way to what a call names, given which arguments are the folder and the path.
    fn path(&self, call: &Call, (folder, path): (Option<usize>, usize)) -> PathBuf {
        let base = procfs::base_folder(self.view, folder.map_or(libc::AT_FDCWD, |it| call.int(it)));
        match self.memory.read_path(call.address(path)) {
            Ok(path) if !path.is_empty() => base.join(OsStr::from_bytes(path.as_bytes())),
            _ => base,
        }
    }
}

fn follow(path: &Path) -> Option<FileStatus> {
    path.metadata().ok().map(FileStatus::from)
}

fn is_regular(file: &FileStatus) -> bool {
    file.kind == libc::S_IFREG
}
