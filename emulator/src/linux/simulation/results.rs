//! Takes what varies between runs out of the kernel's answers.

use std::mem::offset_of;
use std::os::fd::RawFd;
use std::path::PathBuf;

use libc::signalfd_siginfo;
use syscalls::Errno;
use syscalls::Sysno::*;

use super::clocks::USAGE_WORDS;
use super::file_system::FileSystem;
use crate::linux::arch::Call;
use crate::linux::host::{self, FileStatus, SysResult};
use crate::linux::kernel::Kernel;
use crate::linux::platform::fixed;
use crate::linux::procfs;
use crate::linux::signal::SignalInfo;
use crate::{GuestAddr, ThreadId};

/// `/dev/random` and `/dev/urandom`.
const RANDOM_DEVICES: [u64; 2] = [libc::makedev(1, 8), libc::makedev(1, 9)];
const OTHER_PROCESSES: &str = "the timing of other processes";

impl Kernel<'_> {
    /// Rewrites what a call has stored, and returns the result that the guest gets.
    pub(in crate::linux) fn make_repeatable(
        &mut self,
        id: ThreadId,
        call: &Call,
        result: SysResult,
    ) -> SysResult {
        let is_lock = call.name == Some(flock)
            || (call.name == Some(fcntl)
                && matches!(call.int(1), libc::F_SETLK | libc::F_OFD_SETLK));
        let is_refused = is_lock && matches!(result, Err(Errno::EAGAIN | Errno::EACCES));
        if call.name == Some(kill) && call.int(1) == 0 {
            let process = PathBuf::from(format!("/proc/{}", call.int(0)));
            self.with_files(id, |files| files.looked(&process, result.is_ok()));
        }
        if self.simulation.has_relatives && (is_refused || call.name == Some(shmat)) {
            self.note_leak(OTHER_PROCESSES);
        }
        let value = result?;
        self.with_files(id, |files| files.after(call, value));
        self.rewrite_result(id, call, value)
    }

    /// Runs `action` if this run keeps track of its files, and names what that lets in.
    pub(in crate::linux) fn with_files(
        &mut self,
        id: ThreadId,
        action: impl FnOnce(&mut FileSystem),
    ) {
        let Some(table) = self.identities.files() else { return };
        let thread = &self.threads[id];
        let has_own_view = self.carriers.nearest(thread.carrier) != host::current_carrier();
        let now = self.clock().now();
        let mut files = FileSystem {
            table,
            history: &mut self.simulation.files,
            memory: &self.memory,
            view: has_own_view.then(|| self.identities.to_host(thread.tid)),
            now,
            pid: thread.process.pid.get(),
        };
        files.start();
        action(&mut files);
        if let Some(source) = self.simulation.files.take_leak() {
            self.note_leak(source);
        }
    }

    fn rewrite_result(&mut self, id: ThreadId, call: &Call, result: u64) -> SysResult {
        let Some(name) = call.name else { return Ok(result) };
        match name {
            getppid | getpgrp | getpgid | getsid | setsid => return Ok(self.guest_id(result)),
            // A child that borrows our memory is created by a call that blocks.
            vfork | clone | clone3 => return Ok(self.guest_id(result)),
            fcntl if call.int(1) == libc::F_GETOWN => return Ok(self.guest_id(result)),
            wait4 => {
                self.reaped(call.int(2), result != 0, call.address(3))?;
                return Ok(self.guest_id(result));
            }
            waitid => {
                self.reaped(call.int(3), true, call.address(4))?;
                self.rewrite_signal_info(call.address(2))?;
            }
            rt_sigtimedwait => self.rewrite_signal_info(call.address(1))?,
            // The ranks of an MPI job tell by their hosts' names which of them can share memory.
            uname if self.identities.are_simulated() => {
                self.memory.write(call.address(0), fixed::system_names().as_flattened())?;
            }
            getrandom => self.write_random(call.address(0), result)?,
            read | pread64 | readv | preadv | preadv2 | recvfrom | recvmsg | recvmmsg => {
                self.received(call, result)?;
            }
            accept | accept4 | connect => self.note_leak("a socket"),
            pipe | pipe2 => self.made_channel(id, call.address(0))?,
            socketpair => self.made_channel(id, call.address(3))?,
            epoll_ctl if call.int(1) == libc::EPOLL_CTL_ADD => self.simulation.watch(call.int(2)),
            timerfd_create => {
                self.simulation.timers.create_descriptor(result as RawFd, call.int(0))
            }
            close => self.simulation.timers.close_descriptor(call.int(0)),
            inotify_add_watch | io_uring_setup | io_setup => {
                self.simulation.watches_outside = true;
                self.note_leak("the timing of asynchronous file operations");
            }
            msgrcv | semop | semtimedop | mq_timedreceive => self.note_leak(OTHER_PROCESSES),
            _ => {}
        }
        Ok(result)
    }

    fn guest_id(&self, id: u64) -> u64 {
        i64::from(self.identities.to_guest(id as i32)) as u64
    }

    fn rewrite_id(&self, address: GuestAddr) -> SysResult<()> {
        let id = self.memory.read_u32(address)?;
        self.memory.write_u32(address, self.guest_id(id.into()) as u32)
    }

    fn reaped(&mut self, options: i32, found: bool, usage: GuestAddr) -> SysResult<()> {
        if (options & libc::WNOHANG != 0 && !found) || self.threads.count() > 1 {
            self.note_leak(OTHER_PROCESSES);
        }
        self.memory.write_optional(usage, [0; USAGE_WORDS])
    }

    fn rewrite_signal_info(&mut self, address: GuestAddr) -> SysResult<()> {
        let Some(words) = self.memory.read_optional(address)? else { return Ok(()) };
        let info = self.repeatable_signal_info(SignalInfo(words));
        self.memory.write_words(address, info.0)
    }

    /// Translates the sender's id, drops a child's CPU times, and counts a timer's overruns.
    pub(in crate::linux) fn repeatable_signal_info(&mut self, mut info: SignalInfo) -> SignalInfo {
        let code = info.0[1] as i32;
        if code == libc::SI_TIMER {
            return self.simulation.timers.complete_signal(info);
        }
        let is_from_child = info.signal() == libc::SIGCHLD && code > 0;
        if is_from_child {
            info.0[4..6].fill(0);
        }
        if is_from_child || matches!(code, libc::SI_USER | libc::SI_TKILL) {
            let sender = info.0[2] as u32;
            info.0[2] = info.0[2] >> 32 << 32 | self.guest_id(sender.into());
            if !is_from_child && sender != 0 && sender != std::process::id() {
                self.note_leak("a signal from another process");
            }
        }
        info
    }

    fn write_random(&mut self, address: GuestAddr, length: u64) -> SysResult<()> {
        let mut chunk = [0; 256];
        for offset in (0..length).step_by(chunk.len()) {
            let size = (length - offset).min(256) as usize;
            self.random.fill(&mut chunk[..size]);
            self.memory.write(address + offset, &chunk[..size])?;
        }
        Ok(())
    }

    fn received(&mut self, call: &Call, length: u64) -> SysResult<()> {
        let Ok(status) = FileStatus::of(call.int(0)) else { return Ok(()) };
        match status.kind {
            libc::S_IFCHR if RANDOM_DEVICES.contains(&status.device) => {
                for (address, length) in self.filled_buffers(call, length)? {
                    self.write_random(address, length)?;
                }
            }
            libc::S_IFIFO | libc::S_IFSOCK if length > 0 && self.simulation.has_relatives => {
                self.note_leak(OTHER_PROCESSES);
            }
            _ if length > 0 && self.simulation.leads_outside(&status) => {
                self.note_leak(match status.kind {
                    libc::S_IFIFO => "a pipe from outside",
                    libc::S_IFSOCK => "a socket",
                    _ => "input from a terminal",
                })
            }
            _ if call.name == Some(read) && is_signal_descriptor(call.int(0), length) => {
                for record in (0..length).step_by(size_of::<signalfd_siginfo>()) {
                    self.rewrite_signal_record(call.address(1) + record)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn rewrite_signal_record(&mut self, record: GuestAddr) -> SysResult<()> {
        let field = |offset: usize| record + offset as u64;
        let code = self.memory.read_u32(field(offset_of!(signalfd_siginfo, ssi_code)))?;
        if code as i32 != libc::SI_TIMER {
            return self.rewrite_id(field(offset_of!(signalfd_siginfo, ssi_pid)));
        }
        let id = self.memory.read_u32(field(offset_of!(signalfd_siginfo, ssi_tid)))?;
        let overruns = self.simulation.timers.signal_taken(id as i32);
        self.memory.write_u32(field(offset_of!(signalfd_siginfo, ssi_overrun)), overruns)
    }

    /// Where a read has put its `length` bytes.
    fn filled_buffers(&self, call: &Call, mut length: u64) -> SysResult<Vec<(GuestAddr, u64)>> {
        if let Some(read | pread64) = call.name {
            return Ok(vec![(call.address(1), length)]);
        }
        let mut buffers = Vec::new();
        for index in 0..call.arguments[2] {
            let [address, size] = self.memory.read_words(call.address(1) + index * 16)?;
            buffers.push((GuestAddr(address), size.min(length)));
            length = length.saturating_sub(size);
        }
        Ok(buffers)
    }

    fn made_channel(&mut self, id: ThreadId, descriptors: GuestAddr) -> SysResult<()> {
        for end in [descriptors, descriptors + 4] {
            let descriptor = self.memory.read_u32(end)? as RawFd;
            self.with_files(id, |files| files.made(files.open_file(descriptor)));
            let status = FileStatus::of(descriptor);
            self.simulation.own_channels.extend(status.map(|status| status.inode));
        }
        Ok(())
    }
}

fn is_signal_descriptor(descriptor: RawFd, length_read: u64) -> bool {
    const RECORD_SIZE: u64 = size_of::<signalfd_siginfo>() as u64;
    (1..=32).contains(&(length_read / RECORD_SIZE))
        && length_read.is_multiple_of(RECORD_SIZE)
        && std::fs::read_link(procfs::base_folder(None, descriptor))
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[signalfd]")
}
