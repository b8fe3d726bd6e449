//! Which pipes, sockets and ports are the run's own. All its processes share the table.
//!
//! Nothing is ever removed. A later entry may take an earlier one's place, which then only seems
//! to lead outside.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::linux::host::FileStatus;

/// The kernel numbers pipes and sockets from one counter, so those of a run seldom collide.
const INODES: usize = 1 << 20;
const FIFOS: usize = 1 << 14;
const PORTS: usize = 1 << 16;

const CONNECTIONS: usize = 0;
const FIRST_INODE: usize = 1;
const FIRST_FIFO: usize = FIRST_INODE + INODES;
const FIRST_PORT: usize = FIRST_FIFO + FIFOS;
const FIRST_CLIENT: usize = FIRST_PORT + PORTS;
pub(super) const WORDS: usize = FIRST_CLIENT + PORTS;

/// An entry is the file's key, with two more bits: its kind, or which ends of a FIFO were opened.
const KIND: u64 = 3;
/// The bits of a port's entry.
const LISTENS: u64 = 1;
const PICKED: u64 = 2;
/// Where Linux takes a client's port from.
const CLIENT_PORTS: std::ops::Range<u64> = 32768..61000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::linux) enum Channel {
    /// The run has both ends.
    Closed = 1,
    /// The same, over TCP.
    Loopback = 2,
    /// A socket of the run's that is not connected, and that anybody can reach.
    Open = 3,
}

#[derive(Clone, Copy)]
pub(in crate::linux) struct Channels<'a>(pub(super) &'a [AtomicU64]);

impl<'a> Channels<'a> {
    /// `None` if it leads outside the run, or is no channel.
    pub(in crate::linux) fn get(self, file: &FileStatus) -> Option<Channel> {
        match self.entry(file).load(SeqCst) ^ key(file) {
            1 => Some(Channel::Closed),
            2 => Some(Channel::Loopback),
            3 => Some(Channel::Open),
            _ => (self.fifo(file).load(SeqCst) == key(file) | KIND).then_some(Channel::Closed),
        }
    }

    pub(super) fn of(self, descriptor: RawFd) -> Option<Channel> {
        self.get(&FileStatus::of(descriptor).ok()?)
    }

    pub(super) fn record(self, descriptor: RawFd, channel: Option<Channel>) {
        if let Ok(file) = FileStatus::of(descriptor) {
            self.entry(&file).store(key(&file) | channel.map_or(0, |it| it as u64), SeqCst);
        }
    }

    /// A FIFO is the run's own once it has opened both ends.
    pub(in crate::linux) fn opening_fifo(self, file: &FileStatus, flags: i32) {
        let before = Some(self.fifo(file).load(SeqCst) ^ key(file)).filter(|&ends| ends <= KIND);
        let ends = ((flags & libc::O_ACCMODE) + 1) as u64 & KIND;
        self.fifo(file).store(key(file) | before.unwrap_or(0) | ends, SeqCst);
    }

    pub(super) fn listen(self, port: u16) {
        self.port(port).fetch_or(LISTENS, SeqCst);
    }

    pub(super) fn has_listener(self, port: u16) -> bool {
        self.port(port).load(SeqCst) & LISTENS != 0
    }

    /// Takes a port for a socket that has asked for any. Fails if the run has done so before.
    pub(in crate::linux) fn pick(self, port: u16) -> bool {
        self.port(port).fetch_or(PICKED, SeqCst) & PICKED == 0
    }

    pub(in crate::linux) fn is_picked(self, port: u16) -> bool {
        self.port(port).load(SeqCst) & PICKED != 0
    }

    /// Makes up the port that the guest is shown for the client of a new connection.
    pub(super) fn connect(self, client: u16, server: u16) {
        let count = self.0[CONNECTIONS].fetch_add(1, SeqCst);
        let shown = CLIENT_PORTS.start + count % (CLIENT_PORTS.end - CLIENT_PORTS.start);
        self.0[FIRST_CLIENT + usize::from(client)].store(u64::from(server) << 16 | shown, SeqCst);
    }

    /// That port, if the run has made such a connection.
    pub(super) fn shown_port(self, client: u16, server: u16) -> Option<u16> {
        let entry = self.0[FIRST_CLIENT + usize::from(client)].load(SeqCst);
        (entry != 0 && entry >> 16 == u64::from(server)).then_some(entry as u16)
    }

    fn port(self, port: u16) -> &'a AtomicU64 {
        &self.0[FIRST_PORT + usize::from(port)]
    }

    fn entry(self, file: &FileStatus) -> &'a AtomicU64 {
        &self.0[FIRST_INODE + file.inode as usize % INODES]
    }

    fn fifo(self, file: &FileStatus) -> &'a AtomicU64 {
        &self.0[FIRST_FIFO + file.inode as usize % FIFOS]
    }
}

fn key(file: &FileStatus) -> u64 {
    (file.inode ^ file.file_system.rotate_left(40)) << 2
}
