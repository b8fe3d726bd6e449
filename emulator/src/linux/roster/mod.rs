//! Lets a process save its profile when another of the run ends it with SIGKILL.
//!
//! SIGKILL cannot be caught, so the sender holds it back. It marks each victim as doomed in shared
//! memory, wakes it, and waits until it has left the roster. A doomed process runs no more guest
//! code: it writes its profile and kills itself. Then the guest's call is made, for any others.
//!
//! Each process has a slot, and holds a record lock on the byte of the shared file that has the
//! slot's number. The kernel drops that lock when the process dies or runs a native program, and
//! names its owner by an id that is valid in the asker's PID namespace. So the roster has no stale
//! entries, and only a process that emul is running is ever woken.
//!
//! `emul control` finds the processes in the same way, and leaves its requests in the [`mailbox`].

#![allow(unsafe_code)]

pub(super) mod mailbox;

use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{SIGBUS, SIGCONT, SIGKILL};
use serde::{Deserialize, Serialize};
use syscalls::Sysno;

use super::shared_counters::SharedCounters;
use super::{host, procfs};
use crate::Ending;

const SLOTS: usize = 1 << 12;
/// The shared counters: four of the run's, two for each slot, and the mailbox.
const NEXT_SLOT: usize = 0;
/// Processes that are being started and have no slot yet.
const NEWBORN: usize = 1;
/// Set once any process has asked for SIGKILL at its parent's death.
const HAS_DEPENDANTS: usize = 2;
/// The id of the run's first process.
const FOUNDER: usize = 3;
const FIRST_SLOT: usize = 4;
const MAILBOX: usize = FIRST_SLOT + 2 * SLOTS;
const COUNTERS: usize = MAILBOX + mailbox::WORDS;

/// The states of a slot.
const RUNNING: u64 = 0;
const DOOMED: u64 = 1;
/// It is writing its profile, to end or to `exec`.
const SAVING: u64 = 2;
/// It is running, and a nudge is being sent, which would kill a program that emul does not run.
const NUDGED: u64 = 3;

/// The host never blocks SIGBUS in a thread of emul's.
const WAKING_SIGNALS: [i32; 2] = [SIGCONT, SIGBUS];
/// How long a sender waits for a process to enrol, to notice its doom, and to write its profile.
const NEWBORN_PATIENCE: Duration = Duration::from_secs(5);
const DOOMED_PATIENCE: Duration = Duration::from_secs(10);
const SAVING_PATIENCE: Duration = Duration::from_secs(300);

/// Whom a SIGKILL is for, by the host's ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    /// The process that this thread is in.
    Thread(i32),
    Group(i32),
    AllOthers,
    /// The children that have asked for SIGKILL at this process's death.
    Dependants,
}

/// What a SIGKILL has been found to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Victims {
    NoneOfOurs,
    /// They may be gone by now.
    Others,
    /// The caller must end this process, which passes the signal on to the rest.
    IncludeSelf,
}

/// What the emul after an `exec` needs to join the same roster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RosterLink {
    pub file: RawFd,
    /// The process that made the link. If it is another, it was the parent of a vfork child.
    pub pid: u32,
}

pub(super) struct Roster {
    shared: SharedCounters,
    /// `None` if all are taken, or the counters are in no file.
    slot: Option<usize>,
    kills_own_group: bool,
}

pub(super) struct Member {
    pub slot: usize,
    pub pid: i32,
}

impl Roster {
    /// The host's signal handlers must be in place.
    pub(super) fn join(link: Option<RosterLink>) -> std::io::Result<Self> {
        let adopted = link.and_then(|link| SharedCounters::adopt(COUNTERS, link.file).ok());
        let shared = adopted.map_or_else(|| SharedCounters::new(COUNTERS), Ok)?;
        let mut roster = Self { shared, slot: None, kills_own_group: false };
        _ = roster.shared[FOUNDER].compare_exchange(0, std::process::id().into(), SeqCst, SeqCst);
        roster.enrol();
        if link.is_some_and(|link| link.pid != std::process::id()) {
            roster.stop_expecting_child();
        }
        Ok(roster)
    }

    /// For a process outside the run, which has opened the file of one within. It gets no slot.
    pub(super) fn visit(file: File) -> std::io::Result<Self> {
        Ok(Self {
            shared: SharedCounters::open(COUNTERS, file)?,
            slot: None,
            kills_own_group: false,
        })
    }

    pub(super) fn founder(&self) -> i32 {
        self.shared[FOUNDER].load(SeqCst) as i32
    }

    /// Brings a process out of a blocking call, unless it is ending or about to `exec`.
    pub(super) fn nudge(&self, &Member { slot, pid }: &Member) {
        if self.change_state(slot, RUNNING, NUDGED) {
            let _ = host::nudge(pid, pid);
            self.change_state(slot, NUDGED, RUNNING);
        }
    }

    pub(super) fn link(&self) -> Option<RosterLink> {
        Some(RosterLink { file: self.shared.inherit_across_exec()?, pid: std::process::id() })
    }

    /// Call it before a `fork`, or a vfork child's `exec`. A kill then waits for the new process.
    pub(super) fn expect_child(&self) {
        self.shared[NEWBORN].fetch_add(1, SeqCst);
    }

    pub(super) fn stop_expecting_child(&self) {
        _ = self.shared[NEWBORN].fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
    }

    pub(super) fn after_fork(&mut self) {
        self.enrol();
        self.stop_expecting_child();
    }

    fn enrol(&mut self) {
        // After an `exec` the process still has its old slot, which it keeps until it has a new one.
        let next = || self.shared[NEXT_SLOT].fetch_add(1, SeqCst) as usize % SLOTS;
        let is_free =
            |&slot: &usize| self.lock(libc::F_SETLK, libc::F_WRLCK, slot..slot + 1).is_some();
        self.slot = std::iter::repeat_with(next).take(SLOTS).find(is_free);
        if let Some(slot) = self.slot {
            self.state(slot).store(RUNNING, SeqCst);
            for others in [0..slot, slot + 1..SLOTS] {
                self.lock(libc::F_SETLK, libc::F_UNLCK, others);
            }
        }
        let mut signal = 0;
        // SAFETY: this only writes the integer.
        unsafe { libc::prctl(libc::PR_GET_PDEATHSIG, &raw mut signal) };
        self.set_parent_death_signal(signal);
    }

    pub(super) fn set_parent_death_signal(&self, signal: i32) {
        let parent = if signal == SIGKILL { std::os::unix::process::parent_id().into() } else { 0 };
        self.shared[HAS_DEPENDANTS].fetch_or(parent, SeqCst);
        self.slot.inspect(|&slot| self.dies_with(slot).store(parent, SeqCst));
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.slot.is_some_and(|slot| self.state(slot).load(SeqCst) == DOOMED)
    }

    /// Has senders wait until the next program has enrolled. Fails if this process is doomed.
    pub(super) fn begin_exec(&self) -> bool {
        let Some(slot) = self.slot else { return true };
        // The sender of a nudge may have been killed in the middle.
        let (started, state) = (Instant::now(), self.state(slot));
        while state.load(SeqCst) == NUDGED && started.elapsed() < NEWBORN_PATIENCE {
            sleep(Duration::from_micros(500));
        }
        self.interrupt(slot, SAVING)
    }

    pub(super) fn exec_failed(&self) {
        self.slot.inspect(|&slot| self.state(slot).store(RUNNING, SeqCst));
    }

    /// Gives the ending that the process really has, as a waking signal may look like the cause.
    pub(super) fn begin_ending(&self, ending: Ending) -> Ending {
        let state = self.slot.map(|slot| self.state(slot).swap(SAVING, SeqCst));
        if state == Some(DOOMED) { Ending::Signal(SIGKILL) } else { ending }
    }

    /// Call it when the profile is written. The process may be killed at any moment afterwards.
    pub(super) fn leave(&mut self, ending: Ending) {
        // The end of a PID namespace's first process kills all the others.
        let is_init = std::process::id() == 1;
        if is_init {
            self.save(Target::AllOthers);
        } else if self.shared[HAS_DEPENDANTS].load(SeqCst) != 0 {
            self.save(Target::Dependants);
        }
        self.lock(libc::F_SETLK, libc::F_UNLCK, 0..SLOTS);
        self.slot = None;
        if self.kills_own_group {
            call(Sysno::kill, [0, SIGKILL, 0]);
        }
        if is_init && ending == Ending::Signal(SIGKILL) {
            // It cannot kill itself, so the sender gets time to.
            sleep(Duration::from_secs(1));
        }
    }

    /// Returns once the other processes that a SIGKILL is for have written their profiles.
    pub(super) fn prepare_kill(&mut self, target: Target) -> Victims {
        let has_others = self.save(target);
        if self.reaches(target, &Member { slot: 0, pid: std::process::id() as i32 })
            && target != Target::AllOthers
        {
            self.kills_own_group = matches!(target, Target::Group(_));
            return Victims::IncludeSelf;
        }
        if has_others { Victims::Others } else { Victims::NoneOfOurs }
    }

    fn save(&self, target: Target) -> bool {
        let (started, mut has_victims) = (Instant::now(), false);
        loop {
            let waited = started.elapsed();
            if waited > NEWBORN_PATIENCE {
                // They were killed from outside, or could not be started.
                self.shared[NEWBORN].store(0, SeqCst);
            }
            let mut is_pending = self.shared[NEWBORN].load(SeqCst) > 0;
            let mut victims = self.others();
            victims.retain(|member| self.reaches(target, member));
            // All are doomed before any is woken, so that none sees another die.
            victims.iter().for_each(|member| _ = self.interrupt(member.slot, DOOMED));
            for Member { slot, pid } in victims {
                let is_doomed = self.state(slot).load(SeqCst) == DOOMED;
                // One that was stopped in the middle of saving needs only to go on.
                wake(pid, if is_doomed { &WAKING_SIGNALS } else { &[SIGCONT] });
                is_pending |= waited < if is_doomed { DOOMED_PATIENCE } else { SAVING_PATIENCE };
                has_victims = true;
            }
            // Two processes that kill each other must not wait for each other.
            if !is_pending || self.is_doomed() {
                return has_victims;
            }
            sleep((waited / 8).clamp(Duration::from_micros(500), Duration::from_millis(50)));
        }
    }

    fn reaches(&self, target: Target, &Member { slot, pid }: &Member) -> bool {
        let is_meant = match target {
            Target::Thread(tid) => call(Sysno::tgkill, [pid, tid, 0]) == 0,
            Target::Group(group) => call(Sysno::getpgid, [pid, 0, 0]) == group,
            Target::AllOthers => true,
            Target::Dependants => self.dies_with(slot).load(SeqCst) == std::process::id().into(),
        };
        // The first process of a PID namespace ignores a SIGKILL from within.
        is_meant && pid > 1 && call(Sysno::kill, [pid, 0, 0]) == 0
    }

    pub(super) fn others(&self) -> Vec<Member> {
        let (mut members, mut unexplored) = (Vec::new(), vec![Range { start: 0, end: SLOTS }]);
        while let Some(range) = unexplored.pop() {
            let found = self.lock(libc::F_GETLK, libc::F_WRLCK, range.clone());
            if let Some(lock) = found.filter(|lock| i32::from(lock.l_type) != libc::F_UNLCK) {
                let slot = (lock.l_start as usize).max(range.start);
                members.push(Member { slot, pid: lock.l_pid });
                unexplored.extend([range.start..slot, slot + 1..range.end]);
            }
        }
        members
    }

    fn lock(&self, command: i32, kind: i32, slots: Range<usize>) -> Option<libc::flock> {
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: slots.start as i64,
            l_len: slots.len() as i64,
            l_pid: 0,
        };
        // A length of 0 would mean the rest of the file.
        let file = self.shared.file().filter(|_| !slots.is_empty())?.with_file(File::as_raw_fd);
        // SAFETY: these commands only access the struct.
        (unsafe { libc::fcntl(file, command, &raw mut lock) } == 0).then_some(lock)
    }

    /// Changes the state of a process that is running.
    fn interrupt(&self, slot: usize, to: u64) -> bool {
        let change = |from| matches!(from, RUNNING | NUDGED).then_some(to);
        self.state(slot).fetch_update(SeqCst, SeqCst, change).is_ok()
    }

    fn change_state(&self, slot: usize, from: u64, to: u64) -> bool {
        self.state(slot).compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn state(&self, slot: usize) -> &AtomicU64 {
        &self.shared[FIRST_SLOT + 2 * slot]
    }

    /// The process whose death kills the slot's, or 0.
    fn dies_with(&self, slot: usize) -> &AtomicU64 {
        &self.shared[FIRST_SLOT + 2 * slot + 1]
    }
}

impl Target {
    /// `None` unless the call sends SIGKILL, and names somebody. `arguments` have the host's ids.
    pub(super) fn of(name: Sysno, arguments: [u64; 6]) -> Option<Self> {
        const PIDFD_SIGNAL_PROCESS_GROUP: i32 = 4;
        let group_of =
            |pid| Some(call(Sysno::getpgid, [pid, 0, 0])).filter(|&it| it >= 0).map(Self::Group);
        match (name, arguments.map(|argument| argument as i32)) {
            (Sysno::kill, [0, SIGKILL, ..]) => group_of(0),
            (Sysno::kill, [-1, SIGKILL, ..]) => Some(Self::AllOthers),
            (Sysno::kill, [group @ ..0, SIGKILL, ..]) => group.checked_neg().map(Self::Group),
            (Sysno::kill | Sysno::tkill | Sysno::rt_sigqueueinfo, [id, SIGKILL, ..]) => {
                Some(Self::Thread(id))
            }
            (Sysno::tgkill | Sysno::rt_tgsigqueueinfo, [pid, tid, SIGKILL, ..]) => {
                (call(Sysno::tgkill, [pid, tid, 0]) == 0).then_some(Self::Thread(tid))
            }
            (Sysno::pidfd_send_signal, [file, SIGKILL, _, flags @ (0..=2 | 4), ..]) => {
                match pid_of(file)? {
                    pid if flags == PIDFD_SIGNAL_PROCESS_GROUP => Some(Self::Group(pid)),
                    pid => Some(Self::Thread(pid)),
                }
            }
            _ => None,
        }
    }
}

/// Of a pidfd, or of an open `/proc/PID`, which serves as one.
fn pid_of(file: RawFd) -> Option<i32> {
    let facts = fs::read_to_string(format!("/proc/thread-self/fdinfo/{file}")).ok()?;
    let stated = facts.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
    stated.or_else(|| {
        let path = fs::read_link(format!("/proc/thread-self/fd/{file}")).ok()?;
        path.to_str()?.strip_prefix("/proc/")?.parse().ok()
    })
}

/// Signals each thread, since only one of them may be in the call that keeps emul from running.
fn wake(pid: i32, signals: &[i32]) {
    for tid in procfs::tasks(pid).filter(|&tid| tid != pid).chain([pid]) {
        signals.iter().for_each(|&signal| _ = call(Sysno::tgkill, [pid, tid, signal]));
    }
}

/// For `kill`, `tgkill` and `getpgid`. Gives -1 on failure.
fn call(name: Sysno, [first, second, third]: [i32; 3]) -> i32 {
    assert!(matches!(name, Sysno::kill | Sysno::tgkill | Sysno::getpgid));
    // SAFETY: these calls take no pointers.
    unsafe { libc::syscall(name.id().into(), first, second, third) as i32 }
}
