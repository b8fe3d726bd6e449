//! What the processes of one run tell each other: through shared memory while they run, and
//! through an argument across an `exec`.

use std::fmt;
use std::io;
use std::os::fd::RawFd;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;

use emul_emulator::SharedCounters;
use emul_profile::{Job, Rank, RunId};

use crate::output::own_job;

/// Linux's `PID_MAX_LIMIT`.
const PIDS: usize = 1 << 22;
/// Patterns beyond this many are never reported as unmatched.
const PATTERNS: usize = 1 << 12;

const ORIGIN: usize = 8;
const MATCHED_PATTERNS: usize = 16;
const USED_PIDS: usize = MATCHED_PATTERNS + PATTERNS / 64;
const COUNTERS: usize = USED_PIDS + PIDS / 64;

#[derive(Clone, Copy)]
pub(crate) enum Counter {
    Processes,
    /// Programs that have begun, and those that another is known to have started. Either can be
    /// ahead, as a parent and its child run at once.
    Begun,
    Started,
    /// Threads that are inside a `--region`.
    OpenRegions,
    /// Programs whose profile has been written, and their totals.
    Profiled,
    Instructions,
    Cycles,
}

pub(crate) struct ProcessTree(SharedCounters);

/// Which process and program this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    /// 1 for the first process, then in order of birth.
    pub sequence: u64,
    /// Whether an earlier process of the run had this process id.
    pub reuses_pid: bool,
    /// Profiles that earlier programs in this process wrote.
    pub images: u32,
    /// Intermediate parts that this process has written.
    pub parts: u32,
}

impl ProcessTree {
    pub(crate) fn join(counters: Option<RawFd>) -> io::Result<Self> {
        let adopted = counters.and_then(|number| SharedCounters::adopt(COUNTERS, number).ok());
        adopted.map_or_else(Self::found, |counters| Ok(Self(counters)))
    }

    fn found() -> io::Result<Self> {
        let (processes, run) = (Self(SharedCounters::new(COUNTERS)?), RunId::starting_now());
        let job = own_job().map_or([0; 3], |job| [job.id, job.rank.number, job.rank.size]);
        let words = [run.started, run.pid.into()].into_iter().chain(job.map(u64::from));
        processes.0[ORIGIN..].iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        processes.add(Counter::Started, 1);
        Ok(processes)
    }

    pub(crate) fn run(&self) -> RunId {
        let [started, pid] = [0, 1].map(|index| self.0[ORIGIN + index].load(Relaxed));
        RunId { started, pid: pid as u32 }
    }

    pub(crate) fn job(&self) -> Option<Job> {
        let [id, number, size] = [2, 3, 4].map(|index| self.0[ORIGIN + index].load(Relaxed) as u32);
        (size > 0).then_some(Job { id, rank: Rank { number, size } })
    }

    /// Gives a new program its number.
    pub(crate) fn register_program(&self) -> u64 {
        self.0[Counter::Begun as usize].fetch_add(1, Relaxed) + 1
    }

    /// How many programs there have been so far.
    pub(crate) fn programs(&self) -> u64 {
        self.get(Counter::Begun).max(self.get(Counter::Started))
    }

    pub(crate) fn inherit_across_exec(&self) -> Option<RawFd> {
        self.0.inherit_across_exec()
    }

    pub(crate) fn register_process(&self) -> Identity {
        Identity {
            sequence: self.0[Counter::Processes as usize].fetch_add(1, Relaxed) + 1,
            reuses_pid: self.set_bit(USED_PIDS, std::process::id() as usize % PIDS),
            images: 0,
            parts: 0,
        }
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize].load(Relaxed)
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].fetch_add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, counter: Counter, amount: u64) {
        self.0[counter as usize].fetch_sub(amount, Relaxed);
    }

    pub(crate) fn mark_matched(&self, pattern: usize) {
        if pattern < PATTERNS {
            self.set_bit(MATCHED_PATTERNS, pattern);
        }
    }

    pub(crate) fn has_matched(&self, pattern: usize) -> bool {
        pattern >= PATTERNS
            || self.0[MATCHED_PATTERNS + pattern / 64].load(Relaxed) >> (pattern % 64) & 1 == 1
    }

    /// Returns whether it was set before.
    fn set_bit(&self, first_counter: usize, index: usize) -> bool {
        let bit = 1 << (index % 64);
        self.0[first_counter + index / 64].fetch_or(bit, Relaxed) & bit != 0
    }
}

impl Identity {
    pub(crate) fn is_first_process(self) -> bool {
        self.sequence == 1
    }
}

/// What a profiler leaves to the one that follows the guest's `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Legacy {
    pub(crate) identity: Identity,
    /// Whose identity that is. After a `vfork`, it is the parent's.
    pub(crate) pid: u32,
    pub(crate) counters: Option<RawFd>,
    pub(crate) log: Option<RawFd>,
    /// Output files that were opened ahead of need.
    pub(crate) held: [Option<RawFd>; 3],
}

impl Legacy {
    /// The option that carries it.
    pub const OPTION: &str = "legacy";
}

impl fmt::Display for Legacy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { sequence, reuses_pid, images, parts } = self.identity;
        write!(out, "{sequence},{},{images},{parts},{}", u8::from(reuses_pid), self.pid)?;
        let mut descriptors = [self.counters, self.log].into_iter().chain(self.held);
        descriptors.try_for_each(|number| write!(out, ",{}", number.unwrap_or(-1)))
    }
}

impl FromStr for Legacy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fields: Result<Vec<i64>, _> = text.split(',').map(str::parse).collect();
        let Ok(
            &[sequence, reuses_pid, images, parts, pid, counters, log, stream, profile, companion],
        ) = fields.as_deref()
        else {
            return Err("this option is for one emul to give the next");
        };
        let descriptor = |number| RawFd::try_from(number).ok().filter(|&number| number >= 0);
        Ok(Self {
            identity: Identity {
                sequence: sequence as u64,
                reuses_pid: reuses_pid != 0,
                images: images as u32,
                parts: parts as u32,
            },
            pid: pid as u32,
            counters: descriptor(counters),
            log: descriptor(log),
            held: [stream, profile, companion].map(descriptor),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_legacy_survives_as_text() {
        let identity = Identity { sequence: 7, reuses_pid: true, images: 2, parts: 3 };
        let legacy = Legacy {
            identity,
            pid: 5,
            counters: Some(1024),
            log: None,
            held: [None, Some(9), None],
        };
        assert_eq!(legacy.to_string().parse(), Ok(legacy));
        assert!("1,2".parse::<Legacy>().is_err());
    }

    #[test]
    fn a_process_id_that_comes_again_is_noticed() {
        let processes = ProcessTree::join(None).unwrap();
        let [first, second] = [(); 2].map(|()| processes.register_process());
        assert!(first.is_first_process() && !first.reuses_pid);
        assert!(second.sequence == 2 && second.reuses_pid);
    }
}
