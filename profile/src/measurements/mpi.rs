//! A rank's MPI calls, on a clock that runs only while the rank works.
//!
//! Nothing here says how long a call took: that depends on the other ranks, and comes from
//! replaying them together. So a call is stored as the [`Operation`]s that it stands for.
//!
//! Communicators, groups and requests are numbered in the order in which the rank made them. A
//! request is referred to by its *age*, which is 1 for the latest. Windows and files count as
//! communicators, and ranks are those within the communicator.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Stack;
use crate::Rank;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MpiTrace {
    pub rank: Rank,
    pub network: Network,
    /// If not, its clock counts instructions.
    pub is_in_cycles: bool,
    /// Where the first step begins, on the clock of the process's threads.
    pub start: u64,
    pub ending: TraceEnding,
    pub sites: Vec<MpiSite>,
    /// What the steps leave out, in a few words, and how often it happened.
    pub omissions: Vec<(String, u64)>,
    /// Which of the measurements' thread profiles is its process's, if cores were simulated.
    pub threads: Option<u32>,
    /// The work of other threads, if the clock does not allow for it.
    pub work_beside: u64,
    /// Where calls were made and samples were taken.
    #[serde(skip)]
    pub places: Vec<Stack>,
    #[serde(skip)]
    pub steps: Stream<Step>,
    #[serde(skip)]
    pub polls: Stream<Polls>,
}

/// The `[network]` section of a machine file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub latency: u32,
    pub overhead: u32,
    pub poll: u32,
    pub kibibyte: u32,
    pub eager_limit: u32,
}

impl Network {
    /// The cycles for which `bytes` occupy a link.
    pub fn transfer(self, bytes: u64) -> u64 {
        bytes.saturating_mul(self.kibibyte.into()).div_ceil(1024)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TraceEnding {
    /// The program ended, or was last seen, before `MPI_Finalize` had returned.
    Unfinished,
    Finalized,
    Aborted,
    /// There was no room for more steps.
    CutOff,
}

/// The calls of one MPI function from one place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MpiSite {
    /// As C spells it.
    pub function: String,
    /// As `--calls` names it.
    pub caller: String,
    pub place: u32,
    /// Whether costs were being collected.
    pub is_collected: bool,
    /// Tests and probes that found nothing. They have no steps.
    pub failed_polls: u64,
    /// Those that had something to wait for and after which the program went on working, and that work.
    pub polls_before_work: u64,
    pub work_after_polls: u64,
    pub polling: Polling,
}

/// What tells whether the number of polls at a site depends on when messages come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Polling {
    /// The failed polls that had no active request.
    pub idle: u64,
    /// From each failed poll to the next poll.
    pub work_between: u64,
    /// The polls that found something.
    pub finds: u64,
    /// How many were made again before the next wait or collective, and the work until then.
    pub resumed: u64,
    pub work_until_resumed: u64,
}

/// Failed polls at a site that were followed by work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Polls {
    /// The steps between the last of these and this one.
    pub steps: u64,
    pub site: u32,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// Since the last step.
    pub work: u64,
    pub event: StepEvent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StepEvent {
    /// It returns when all that its operations wait for is complete.
    Call {
        site: u32,
        size: Size,
        operations: Vec<Operation>,
    },
    /// The rank was found working at this place.
    Sample {
        place: u32,
    },
    Group(GroupRecipe),
    End,
}

/// The bytes that a call hands over or gets, as far as its own rank knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Size {
    #[default]
    Unknown,
    Bytes(u64),
    /// For each rank of the communicator.
    PerRank(u64),
    /// So many, and whatever its receives get.
    AndReceived(u64),
}

/// Those up to `Access` make a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Send {
        communicator: u32,
        to: u32,
        tag: u32,
        bytes: Option<u64>,
        mode: SendMode,
    },
    /// `None` is a wildcard. A probe leaves the message where it is.
    Receive {
        communicator: u32,
        from: Option<u32>,
        tag: Option<u32>,
        is_probe: bool,
    },
    Collective {
        communicator: u32,
        pattern: Pattern,
        root: u32,
        size: Size,
    },
    /// Makes the next communicator, even if the rank is left out of it.
    Derive {
        parent: u32,
        recipe: CommunicatorRecipe,
    },
    Access {
        window: u32,
        target: u32,
        bytes: Option<u64>,
        reads: bool,
        has_request: bool,
    },
    Wait {
        age: u64,
    },
    /// The request joins those of which the rank takes whichever completes first.
    Offer {
        age: u64,
        pool: u32,
    },
    /// In the real run, this one of the pool's did.
    WaitAny {
        age: u64,
        pool: u32,
    },
    /// Where a wildcard's message came from in the real run.
    Matched {
        age: u64,
        from: u32,
    },
    Cancel {
        age: u64,
    },
    /// Waits for the accesses so far. A target of `None` is every rank.
    Flush {
        window: u32,
        target: Option<u32>,
    },
    Lock {
        window: u32,
        target: Option<u32>,
        is_exclusive: bool,
    },
    Unlock {
        window: u32,
        target: Option<u32>,
    },
    /// Tells each rank of a group that an epoch has begun or has ended.
    Notify {
        window: u32,
        group: u32,
        is_end: bool,
    },
    /// Waits to be told that by each.
    Expect {
        window: u32,
        group: u32,
        is_end: bool,
    },
}

impl Operation {
    pub const WORLD: u32 = 0;
    pub const SELF: u32 = 1;
    /// The one group that no recipe makes.
    pub const EMPTY_GROUP: u32 = 0;
    /// Tags from here on are not the program's, and no wildcard matches them.
    pub const INTERNAL_TAG: u32 = 1 << 31;

    pub fn makes_request(&self) -> bool {
        match self {
            Self::Send { .. } | Self::Receive { .. } => true,
            Self::Collective { .. } | Self::Derive { .. } => true,
            Self::Access { has_request, .. } => *has_request,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SendMode {
    Standard,
    Buffered,
    Synchronous,
}

/// Who needs whose data in a collective call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pattern {
    /// A barrier that takes no time, for the start and the end of MPI.
    Meeting,
    Barrier,
    Broadcast,
    Scatter,
    Reduce,
    Gather,
    Allreduce,
    Allgather,
    Alltoall,
    Scan,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommunicatorRecipe {
    Duplicate,
    /// A rank without a colour is left out.
    Split {
        colour: Option<u32>,
        key: i32,
    },
    /// If `is_private`, only the members make the call.
    Group {
        group: u32,
        is_private: bool,
    },
    /// So many of the parent's first ranks.
    First(u32),
    /// The length of each dimension of the parent's grid, and whether it is kept.
    Subgrid(Vec<(u32, bool)>),
    /// An intercommunicator. The other side's `leader` is a communicator and a rank in it, which
    /// count only at the local leader.
    Bridge {
        local_leader: u32,
        leader: Option<(u32, u32)>,
        tag: u32,
    },
    /// Both sides of an intercommunicator.
    Merge {
        is_high: bool,
    },
}

impl CommunicatorRecipe {
    /// Which subgrid a rank of the grid is in, and its rank there.
    pub fn place_in_subgrid(dimensions: &[(u32, bool)], mut rank: u32) -> (u32, u32) {
        let (mut places, mut strides) = ([0u32; 2], [1u32; 2]);
        for &(length, is_kept) in dimensions.iter().rev() {
            let (which, length) = (usize::from(is_kept), length.max(1));
            places[which] += rank % length * strides[which];
            strides[which] = strides[which].saturating_mul(length);
            rank /= length;
        }
        places.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupRecipe {
    Of {
        communicator: u32,
    },
    /// Ranges of ranks: first, last and stride.
    Pick {
        group: u32,
        ranges: Vec<[i32; 3]>,
        excludes: bool,
    },
    Union(u32, u32),
    Intersection(u32, u32),
    Difference(u32, u32),
}

/// Encoded items. While a rank runs, all but the latest are in a file.
#[derive(Clone, Debug)]
pub struct Stream<T> {
    earlier: Option<(Arc<File>, u64)>,
    bytes: Arc<Vec<u8>>,
    items: PhantomData<T>,
}

impl<T> Default for Stream<T> {
    fn default() -> Self {
        Self::new(None, Vec::new())
    }
}

impl<T> Stream<T> {
    pub fn encode(item: &T, out: &mut Vec<u8>)
    where
        T: Serialize,
    {
        postcard::to_io(item, out).expect("memory can be written, and every list knows its length");
    }

    /// `earlier` is a file and the length of what it holds.
    pub fn new(earlier: Option<(File, u64)>, bytes: Vec<u8>) -> Self {
        let earlier = earlier.map(|(file, length)| (file.into(), length));
        Self { earlier, bytes: bytes.into(), items: PhantomData }
    }

    /// Those in memory, which in a profile that was read is all. Damage ends them.
    pub fn iter(&self) -> impl Iterator<Item = T>
    where
        T: DeserializeOwned,
    {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (item, after) = postcard::take_from_bytes(std::mem::take(&mut rest)).ok()?;
            rest = after;
            Some(item)
        })
    }

    pub(crate) fn append(&mut self, piece: &[u8]) {
        Arc::make_mut(&mut self.bytes).extend_from_slice(piece);
    }

    /// Gives all the bytes, a little at a time.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        const PIECE: usize = 1 << 18;
        let earlier = self.earlier.iter().flat_map(|(file, length)| {
            (0..*length).step_by(PIECE).map(move |offset| {
                let mut piece = vec![0; PIECE.min((length - offset) as usize)];
                file.read_exact_at(&mut piece, offset).map(|()| piece)
            })
        });
        earlier.chain(self.bytes.chunks(PIECE).map(|piece| Ok(piece.to_vec())))
    }
}
