//! Takes what varies between runs out of the kernel's answers.

use std::mem::offset_of;
use std::os::fd::RawFd;
use std::path::PathBuf;

use libc::signalfd_siginfo;
use syscalls::Sysno::*;

use super::channels::Channel;
use super::determinism::{Caller, Determinism};
use super::stored_ids;
use super::timers::Key;
use crate::GuestAddr;
use crate::linux::call::Call;
use crate::linux::host::{FileStatus, SysResult};
use crate::linux::platform::fixed;
use crate::linux::procfs;
use crate::linux::signal::SignalInfo;

/// `/dev/random` and `/dev/urandom`.
const RANDOM_DEVICES: [u64; 2] = [libc::makedev(1, 8), libc::makedev(1, 9)];

impl Determinism {
    /// Rewrites what a call has stored, and returns the result that the guest gets.
    pub(in crate::linux) fn after_call(
        &mut self,
        caller: &Caller,
        call: &Call,
        result: SysResult,
    ) -> SysResult {
        stored_ids::restore_guest_ids(call, caller.memory, &self.identities, result);
        self.after_socket_call(caller, call, result);
        if call.name == Some(kill) && call.int(1) == 0 && !self.is_of_the_run(call.int(0)) {
            let process = PathBuf::from(format!("/proc/{}", call.int(0)));
            self.with_files(caller, |files| files.looked(&process, result.is_ok()));
        }
        let value = result?;
        self.with_files(caller, |files| files.after(call, value));
        self.rewrite_result(caller, call, value)
    }

    fn rewrite_result(&mut self, caller: &Caller, call: &Call, result: u64) -> SysResult {
        let Some(name) = call.name else { return Ok(result) };
        match name {
            getppid | getpgrp | getpgid | getsid | setsid => return Ok(self.guest_id(result)),
            // A vfork child is created by a call that blocks.
            vfork | clone | clone3 => return Ok(self.guest_id(result)),
            fcntl if call.int(1) == libc::F_GETOWN => return Ok(self.guest_id(result)),
            wait4 => {
                clear_usage(caller, call.address(3))?;
                return Ok(self.guest_id(result));
            }
            waitid => {
                clear_usage(caller, call.address(4))?;
                self.rewrite_signal_info(caller, call.address(2))?;
            }
            rt_sigtimedwait => self.rewrite_signal_info(caller, call.address(1))?,
            // The ranks of an MPI job tell by their hosts' names which of them can share memory.
            uname if self.identities.are_simulated() => {
                caller.memory.write(call.address(0), fixed::system_names().as_flattened())?;
            }
            getrandom => self.write_random(caller, call.address(0), result)?,
            read | pread64 | readv | preadv | preadv2 | recvfrom | recvmsg | recvmmsg => {
                self.received(caller, call, result)?;
            }
            pipe | pipe2 => self.made_channel(caller, call.address(0))?,
            socketpair => self.made_channel(caller, call.address(3))?,
            epoll_ctl if call.int(1) == libc::EPOLL_CTL_ADD => self.watch(call.int(2)),
            timerfd_create => self.timers.create_descriptor(result as RawFd, call.int(0)),
            close => _ = self.timers.remove(Key::Descriptor(call.int(0))),
            inotify_add_watch | io_uring_setup | io_setup => {
                self.watches_outside = true;
                self.note_leak("the timing of asynchronous file operations");
            }
            msgrcv | semop | semtimedop | mq_timedreceive => {
                self.note_leak("a message queue or System V semaphore, which any process can use");
            }
            _ => {}
        }
        Ok(result)
    }

    fn guest_id(&self, id: u64) -> u64 {
        i64::from(self.identities.to_guest(id as i32)) as u64
    }

    fn rewrite_id(&self, caller: &Caller, address: GuestAddr) -> SysResult<()> {
        let id = caller.memory.read_u32(address)?;
        caller.memory.write_u32(address, self.guest_id(id.into()) as u32)
    }

    /// Whether the guest's id for a process or a group is that of one of the run's.
    fn is_of_the_run(&self, id: i32) -> bool {
        id == 0 || self.rota.has_had(self.identities.to_host(id).unsigned_abs())
    }

    fn rewrite_signal_info(&mut self, caller: &Caller, address: GuestAddr) -> SysResult<()> {
        let Some(words) = caller.memory.read_optional(address)? else { return Ok(()) };
        let info = self.repeatable_signal_info(SignalInfo(words));
        caller.memory.write_words(address, info.0)
    }

    /// Translates the sender's id, drops a child's CPU times, and counts a timer's overruns.
    pub(in crate::linux) fn repeatable_signal_info(&mut self, mut info: SignalInfo) -> SignalInfo {
        let code = info.0[1] as i32;
        if code == libc::SI_TIMER {
            return self.timers.complete_signal(info);
        }
        let is_from_child = info.signal() == libc::SIGCHLD && code > 0;
        if is_from_child {
            info.0[4..6].fill(0);
        }
        if is_from_child || matches!(code, libc::SI_USER | libc::SI_TKILL) {
            let sender = info.0[2] as u32;
            info.0[2] = info.0[2] >> 32 << 32 | self.guest_id(sender.into());
            if !is_from_child && sender != 0 && !self.rota.has_had(sender) {
                self.note_leak("a signal from outside the run");
            }
        }
        info
    }

    fn write_random(&mut self, caller: &Caller, address: GuestAddr, length: u64) -> SysResult<()> {
        let mut chunk = [0; 256];
        for offset in (0..length).step_by(chunk.len()) {
            let size = (length - offset).min(256) as usize;
            self.random.fill(&mut chunk[..size]);
            caller.memory.write(address + offset, &chunk[..size])?;
        }
        Ok(())
    }

    fn received(&mut self, caller: &Caller, call: &Call, length: u64) -> SysResult<()> {
        let Ok(status) = FileStatus::of(call.int(0)) else { return Ok(()) };
        match status.kind {
            libc::S_IFCHR if RANDOM_DEVICES.contains(&status.device) => {
                for (address, length) in self.filled_buffers(caller, call, length)? {
                    self.write_random(caller, address, length)?;
                }
            }
            // Anybody can send it a datagram.
            libc::S_IFSOCK if self.channels().get(&status) == Some(Channel::Open) => {
                self.note_leak("a socket");
            }
            _ if length > 0 && self.leads_outside(&status) => self.note_leak(match status.kind {
                libc::S_IFIFO => "a pipe from outside",
                libc::S_IFSOCK => "a socket",
                _ => "input from a terminal",
            }),
            _ if call.name == Some(read) && is_signal_descriptor(call.int(0), length) => {
                for record in (0..length).step_by(size_of::<signalfd_siginfo>()) {
                    self.rewrite_signal_record(caller, call.address(1) + record)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn rewrite_signal_record(&mut self, caller: &Caller, record: GuestAddr) -> SysResult<()> {
        let field = |offset: usize| record + offset as u64;
        let code = caller.memory.read_u32(field(offset_of!(signalfd_siginfo, ssi_code)))?;
        if code as i32 != libc::SI_TIMER {
            return self.rewrite_id(caller, field(offset_of!(signalfd_siginfo, ssi_pid)));
        }
        let id = caller.memory.read_u32(field(offset_of!(signalfd_siginfo, ssi_tid)))?;
        let overruns = self.timers.signal_taken(id as i32);
        caller.memory.write_u32(field(offset_of!(signalfd_siginfo, ssi_overrun)), overruns)
    }

    /// Where a read has put its `length` bytes.
    fn filled_buffers(
        &self,
        caller: &Caller,
        call: &Call,
        mut length: u64,
    ) -> SysResult<Vec<(GuestAddr, u64)>> {
        if let Some(read | pread64) = call.name {
            return Ok(vec![(call.address(1), length)]);
        }
        let mut buffers = Vec::new();
        for index in 0..call.arguments[2] {
            let [address, size] = caller.memory.read_words(call.address(1) + index * 16)?;
            buffers.push((GuestAddr(address), size.min(length)));
            length = length.saturating_sub(size);
        }
        Ok(buffers)
    }

    fn made_channel(&mut self, caller: &Caller, descriptors: GuestAddr) -> SysResult<()> {
        for end in [descriptors, descriptors + 4] {
            let descriptor = caller.memory.read_u32(end)? as RawFd;
            self.with_files(caller, |files| files.made(files.open_file(descriptor)));
            self.channels().record(descriptor, Some(Channel::Closed));
        }
        Ok(())
    }
}

fn clear_usage(caller: &Caller, usage: GuestAddr) -> SysResult<()> {
    caller.memory.write_optional(usage, [0; size_of::<libc::rusage>() / 8])
}

fn is_signal_descriptor(descriptor: RawFd, length_read: u64) -> bool {
    const RECORD_SIZE: u64 = size_of::<signalfd_siginfo>() as u64;
    (1..=32).contains(&(length_read / RECORD_SIZE))
        && length_read.is_multiple_of(RECORD_SIZE)
        && std::fs::read_link(procfs::base_folder(None, descriptor))
            .is_ok_and(|target| target.as_os_str() == "anon_inode:[signalfd]")
}
