//! What the processes of one run tell each other, through shared memory.

mod best;

use std::hash::BuildHasher;
use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use emul_cachesim::Event;
use emul_emulator::SharedCounters;
use emul_profile::{Job, RunId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::messages::Totals;
use crate::output::own_job;
use best::Best;

/// Linux's `PID_MAX_LIMIT`.
const PIDS: usize = 1 << 22;
/// Patterns beyond this many are never reported as unmatched.
const PATTERNS: usize = 1 << 12;

/// The bits in which a hash of each note that has been given is marked.
const NOTES: usize = 1 << 20;

const TOTALS: usize = 16;
const MATCHED_PATTERNS: usize = TOTALS + Event::COUNT;
const COSTLIEST_PROGRAM: usize = MATCHED_PATTERNS + PATTERNS / 64;
const GIVEN_NOTES: usize = COSTLIEST_PROGRAM + Best::WORDS;
const USED_PIDS: usize = GIVEN_NOTES + NOTES / 64;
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
    /// Programs whose profile has been written.
    Profiled,
    /// Not 0 once the first process has summed up the run. Later programs speak for themselves.
    Summed,
    /// See [`Totals::skipped`].
    Skipped,
    CycleMargin,
}

pub(crate) struct ProcessTree {
    shared: SharedCounters,
    pub run: RunId,
    pub job: Option<Job>,
}

/// What the emul after an `exec` needs to be of the same run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TreeLink {
    run: RunId,
    job: Option<Job>,
    file: Option<RawFd>,
    /// To go on from, if a limit on file sizes has kept the counters out of a file.
    counts: [u64; 3],
}

/// Which process and program this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    const CARRIED: [Counter; 3] = [Counter::Processes, Counter::Begun, Counter::Started];

    /// Of a new run.
    pub(crate) fn new() -> io::Result<Self> {
        Self::join(TreeLink {
            run: RunId::starting_now(),
            job: own_job(),
            file: None,
            counts: [0, 0, 1],
        })
    }

    pub(crate) fn join(link: TreeLink) -> io::Result<Self> {
        let TreeLink { run, job, file, counts } = link;
        if let Some(shared) = file.and_then(|file| SharedCounters::adopt(COUNTERS, file).ok()) {
            return Ok(Self { shared, run, job });
        }
        let tree = Self { shared: SharedCounters::new(COUNTERS)?, run, job };
        Self::CARRIED.into_iter().zip(counts).for_each(|(counter, count)| tree.add(counter, count));
        Ok(tree)
    }

    /// Gives a new program its number.
    pub(crate) fn register_program(&self) -> u64 {
        self.shared[Counter::Begun as usize].fetch_add(1, Relaxed) + 1
    }

    /// How many programs there have been so far.
    pub(crate) fn programs(&self) -> u64 {
        self.get(Counter::Begun).max(self.get(Counter::Started))
    }

    pub(crate) fn link(&self) -> TreeLink {
        let (file, counts) =
            (self.shared.inherit_across_exec(), Self::CARRIED.map(|it| self.get(it)));
        TreeLink { run: self.run, job: self.job.clone(), file, counts }
    }

    pub(crate) fn register_process(&self) -> Identity {
        Identity {
            sequence: self.shared[Counter::Processes as usize].fetch_add(1, Relaxed) + 1,
            reuses_pid: self.set_bit(USED_PIDS, std::process::id() as usize % PIDS),
            images: 0,
            parts: 0,
        }
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.shared[counter as usize].load(SeqCst)
    }

    pub(crate) fn add(&self, counter: Counter, amount: u64) {
        self.shared[counter as usize].fetch_add(amount, SeqCst);
    }

    pub(crate) fn subtract(&self, counter: Counter, amount: u64) {
        self.shared[counter as usize].fetch_sub(amount, Relaxed);
    }

    pub(crate) fn add_program(&self, totals: &Totals) {
        for event in totals.events() {
            self.shared[TOTALS + event as usize].fetch_add(totals.of(event), SeqCst);
        }
        self.add(Counter::Skipped, totals.skipped);
        self.add(Counter::CycleMargin, totals.cycle_margin);
        self.add(Counter::Profiled, 1);
    }

    /// Over the programs that have ended.
    pub(crate) fn total(&self, event: Event) -> u64 {
        self.shared[TOTALS + event as usize].load(SeqCst)
    }

    pub(crate) fn offer_as_costliest<T: Serialize>(&self, cost: u64, program: impl FnOnce() -> T) {
        Best(&self.shared[COSTLIEST_PROGRAM..GIVEN_NOTES]).offer(cost, program);
    }

    pub(crate) fn costliest<T: DeserializeOwned>(&self) -> Option<T> {
        Best(&self.shared[COSTLIEST_PROGRAM..GIVEN_NOTES]).get()
    }

    /// True for only one of the programs that have this to say.
    pub(crate) fn is_first_to_note(&self, text: &str) -> bool {
        let hash = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(text);
        !self.set_bit(GIVEN_NOTES, hash as usize % NOTES)
    }

    pub(crate) fn mark_matched(&self, pattern: usize) {
        if pattern < PATTERNS {
            self.set_bit(MATCHED_PATTERNS, pattern);
        }
    }

    pub(crate) fn has_matched(&self, pattern: usize) -> bool {
        pattern >= PATTERNS
            || self.shared[MATCHED_PATTERNS + pattern / 64].load(Relaxed) >> (pattern % 64) & 1 == 1
    }

    /// Returns whether it was set before.
    fn set_bit(&self, first_counter: usize, index: usize) -> bool {
        let bit = 1 << (index % 64);
        self.shared[first_counter + index / 64].fetch_or(bit, Relaxed) & bit != 0
    }
}

impl Identity {
    pub(crate) fn is_first_process(self) -> bool {
        self.sequence == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_id_that_comes_again_is_noticed() {
        let processes = ProcessTree::new().unwrap();
        let [first, second] = [(); 2].map(|()| processes.register_process());
        assert!(first.is_first_process() && !first.reuses_pid);
        assert!(second.sequence == 2 && second.reuses_pid);
    }
}
