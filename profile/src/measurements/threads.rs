//! What `--cores`, `--timeline`, `--data` and `--syscalls` observe. Everything is named in full,
//! so rows of different runs can stand side by side. Times are simulated cycles.

use serde::{Deserialize, Serialize};

use super::{Account, Category, Stack};

/// A line of source, and the function that it is in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceFrame {
    pub function: String,
    /// Empty if it is not known.
    pub file: String,
    pub line: u32,
}

/// A place in the user's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CodeSite {
    /// The user's frames, innermost first. With none on the stack, the innermost of any.
    pub frames: Vec<SourceFrame>,
    /// The library function that the first one calls, or empty.
    pub callee: String,
    /// What those were chosen from.
    #[serde(skip)]
    pub stack: Stack,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub enum Storage {
    Global,
    Stack,
    Heap,
    #[default]
    Other,
}

/// A variable, a thread's stack, or all the blocks from one allocation site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DataObject {
    pub storage: Storage,
    /// Empty for the heap.
    pub name: String,
    pub allocated_at: Option<CodeSite>,
}

/// One process on simulated cores, from its start to its end or while a `--region` was open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadProfile {
    pub command: String,
    pub cores: u32,
    pub elapsed: u64,
    pub threads: Vec<ThreadTime>,
    pub waits: Vec<Waits>,
    pub regions: Vec<ParallelRegion>,
    pub locks: Vec<ContendedLock>,
    pub sharing: Vec<Sharing>,
    /// The time for which one thread worked alone, outside regions, and its largest parts.
    pub serial: u64,
    pub serial_sites: Vec<(CodeSite, u64)>,
    pub timeline: Option<Timeline>,
    /// It has a section of its own.
    #[serde(skip)]
    pub account: Account,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadTime {
    /// From 1, in order of creation.
    pub number: u32,
    pub start: u64,
    pub end: u64,
    pub work: u64,
    /// The part of its work that was spent on contended lines.
    pub stalled: u64,
    /// Summed over the threads after the first, this is the time for which any of them worked.
    pub lead: u64,
    pub is_in_openmp_team: bool,
    pub created_at: Option<CodeSite>,
    /// Where most of its work was, by samples.
    pub busiest: Vec<(CodeSite, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum WaitKind {
    Lock,
    Barrier,
    Condition,
    Join,
    /// A thread of a pool has nothing to do.
    Idle,
    /// A spin or a futex that is none of those.
    Signal,
    Sleep,
    SystemCall,
    Core,
    Ordering,
    Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waits {
    pub thread: u32,
    #[serde(serialize_with = "WaitKind::as_first_stored")]
    pub kind: WaitKind,
    pub site: CodeSite,
    pub count: u64,
    pub cycles: u64,
    /// The part of `cycles` that was not spent blocked.
    pub spinning: u64,
}

/// All the visits to one OpenMP parallel region.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParallelRegion {
    pub site: CodeSite,
    pub visits: u64,
    /// The time for which any visit was open.
    pub elapsed: u64,
    /// What `elapsed` would lose if the work between each two barriers were spread evenly.
    pub imbalance: u64,
    /// By thread number, without the stalls on contended lines.
    pub work: Vec<(u32, u64)>,
    /// Of all its threads together.
    pub lock_waiting: u64,
    pub sharing: u64,
}

/// A lock that was waited for, or several in one object that are taken at one site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContendedLock {
    pub object: DataObject,
    pub offset: u64,
    pub locks: u64,
    pub threads: u32,
    pub acquisitions: u64,
    pub waits: u64,
    pub waiting: u64,
    /// `None` for a lock that a plain store releases.
    pub holding: Option<u64>,
    /// With the waiting at each, the longest first.
    pub sites: Vec<(CodeSite, u64)>,
}

/// The contended lines of one object that are shared in one way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharing {
    pub is_false: bool,
    /// It is how a runtime's barrier or the like works.
    pub is_internal: bool,
    pub lines: u64,
    /// Those that lost time on them.
    pub threads: u32,
    pub misses: u64,
    pub cycles: u64,
    /// The costliest of them.
    pub examples: Vec<SharedLine>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedLine {
    pub address: u64,
    pub misses: u64,
    pub cycles: u64,
    /// The costliest first.
    pub uses: Vec<LineUse>,
}

/// The accesses of one thread, from one site, to one object in a line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineUse {
    pub thread: u32,
    pub object: DataObject,
    /// Of the lowest byte touched, in the object.
    pub offset: u64,
    /// The ranges of bytes touched, counted from the start of the line.
    pub bytes: Vec<(u32, u32)>,
    pub writes: bool,
    pub site: CodeSite,
    pub cycles: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// Spans shorter than this were merged to save memory, or 0.
    pub resolution: u64,
    pub labels: Vec<String>,
    /// By thread and track, and then in order of time, with a call before those inside it.
    pub spans: Vec<TimelineSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Track {
    Work,
    Wait,
    Region,
    Call,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineSpan {
    pub thread: u32,
    pub track: Track,
    /// An index into the labels.
    pub label: u32,
    pub start: u64,
    pub length: u64,
}

/// The data misses in one object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataMisses {
    pub object: DataObject,
    /// Of the largest block that missed.
    pub bytes: u64,
    pub first_level: u64,
    pub last_level: u64,
    pub coherence: u64,
    pub cycles: u64,
    /// Where most of the first-level misses were.
    pub sites: Vec<(CodeSite, u64)>,
}

/// One thread's calls of one system call for one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SystemCalls {
    pub thread: u32,
    pub name: String,
    pub caller: String,
    pub calls: u64,
    pub errors: u64,
    /// Real time.
    pub nanoseconds: u64,
    #[serde(skip)]
    pub stack: Stack,
}

impl SystemCalls {
    /// The caller where there is none, or it is the dynamic loader.
    pub const START_UP: &str = "(start-up)";
}

impl WaitKind {
    pub const ALL: [Self; 11] = {
        use WaitKind::*;
        [Lock, Barrier, Condition, Join, Idle, Signal, Sleep, SystemCall, Core, Ordering, Task]
    };

    pub fn name(self) -> &'static str {
        let names = [
            "lock",
            "barrier",
            "condition",
            "join",
            "idle",
            "spin or futex",
            "sleep",
            "system call",
            "no core",
            "ordering",
            "task",
        ];
        names[self as usize]
    }
}

impl SourceFrame {
    /// `sim.cpp:12`, or the function where the line is not known.
    pub fn position(&self) -> String {
        match self.file.rsplit('/').next().filter(|name| !name.is_empty()) {
            Some(name) => format!("{name}:{}", self.line),
            None => self.function.clone(),
        }
    }
}

impl CodeSite {
    pub fn position(&self) -> String {
        self.frames.first().map(SourceFrame::position).unwrap_or_default()
    }
}

impl ThreadProfile {
    /// So that those who use it can add and index without checking.
    pub(crate) fn is_consistent(&self) -> bool {
        let is_labelled = |timeline: &Timeline| {
            timeline.spans.iter().all(|span| {
                (span.label as usize) < timeline.labels.len()
                    && span.start.checked_add(span.length).is_some()
            })
        };
        self.cores > 0
            && self.account.is_consistent(self.regions.len())
            && self.threads.iter().all(|thread| thread.start <= thread.end)
            && self.timeline.as_ref().is_none_or(is_labelled)
    }

    /// Of all threads.
    pub fn work(&self) -> u64 {
        self.threads.iter().fold(0, |sum, thread| sum.saturating_add(thread.work))
    }

    pub fn stalled(&self) -> u64 {
        self.threads.iter().fold(0, |sum, thread| sum.saturating_add(thread.stalled))
    }

    /// The time of all the cores together.
    pub fn capacity(&self) -> u64 {
        self.elapsed.saturating_mul(self.cores.into())
    }

    /// The share of that which was work.
    pub fn efficiency(&self) -> f64 {
        (self.account.total(Category::Work) as f64 / self.capacity().max(1) as f64).min(1.0)
    }
}
