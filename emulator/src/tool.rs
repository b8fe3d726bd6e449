//! What a profiling tool tells the emulator, and what it may do to a run.

use std::ffi::OsString;
use std::path::Path;

use emul_cachesim::Event;
use emul_callgraph::{FunctionId, FunctionTraits, Timing};

pub use crate::execution::ObjectId;
use crate::{
    Architecture, Counts, GuestAddr, HeapFunction, Observation, Place, ProcessEvent, ThreadId,
};

/// What the emulator asks about code.
///
/// It asks while translating, in any order and about code that may never run, and keeps the answers
/// for as long as the code stays mapped. So answering must have no effect, beyond handing out ids
/// and filling caches. All but `object_at` need call tracking.
///
/// Where threads run in parallel, any of them may ask, though never two at once, nor during an
/// event. So an oracle keeps nothing in thread-local storage, and shares nothing outside its tool.
pub trait CodeOracle {
    fn object_at(&mut self, address: GuestAddr) -> ObjectId;

    /// The function that a call to `target` enters.
    fn function_at(&mut self, target: GuestAddr) -> FunctionId;

    /// What a jump to `target` means while `from` has the top frame.
    fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind;

    fn traits(&mut self, function: FunctionId) -> FunctionTraits;

    /// The name of the function that holds an instruction, for a message.
    fn function_name(&mut self, address: GuestAddr) -> String;

    /// Whether `address` is in an inlined copy of a function that the tool watches.
    fn inlined_copy_at(&mut self, _address: GuestAddr) -> CopySpan {
        CopySpan { mark: CopyMark::NONE, length: u64::MAX }
    }

    /// What `function` does to the heap, if it starts at `address` and its calls are to be observed.
    fn heap_function_at(&mut self, _: FunctionId, _address: GuestAddr) -> Option<HeapFunction> {
        None
    }
}

/// The tool's own number for the watched functions that some inlined code is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CopyMark(pub u32);

impl CopyMark {
    pub const NONE: Self = Self(0);
}

#[derive(Clone, Copy, Debug)]
pub struct CopySpan {
    pub mark: CopyMark,
    /// For how many bytes the mark stays the same.
    pub length: u64,
}

pub trait Tool: CodeOracle {
    fn on(&mut self, event: ToolEvent<'_>, guest: &mut dyn GuestControl);

    /// Without `can_follow`, the program runs natively whatever the plan.
    fn plan_exec(&mut self, program: &Path, arguments: &[OsString], can_follow: bool) -> ExecPlan;
}

/// Something that has happened to the thread that the [`Guest`] shows.
#[derive(Clone, Copy, Debug)]
pub enum ToolEvent<'a> {
    Process(ProcessEvent<'a>),
    Code(CodeEvent),
    /// Comes after about every 100,000 instructions.
    Progress,
    /// One of Valgrind's. It keeps the guest's default unless it gets a [`GuestControl::answer`].
    ClientRequest([u64; 6]),
    /// What the thread has done since the last event, in order.
    Observed(&'a [Observation]),
    /// Its calls since then that had no [`CodeEvent::Entered`], of functions with a timing.
    Timed(&'a [TimedCall]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JumpKind {
    /// The cost stays with the top frame.
    Within,
    /// A tail call: a new frame, which ends with the one below it.
    Enters(FunctionId),
    /// From a `.cold` part back into its function, which ends the part's frame.
    Rejoins(FunctionId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeEvent {
    /// A hooked function is about to run its first instruction; its frame is open.
    Entered { function: FunctionId, outermost: bool },
    /// Its frame has closed: by a return, or else by unwinding.
    Left { function: FunctionId, outermost: bool, returned: bool },
    /// The thread is about to run inlined code with this mark. `outermost` says that it was inside no
    /// copy before. The mark is `NONE` if it is back in a call that a copy has made.
    EnteredCopy { mark: CopyMark, outermost: bool },
    /// It is inside no copy any more, nor in any call that one has made.
    LeftCopies,
}

/// One call, or several that were alike. Times are in hundredths, as [`Guest::time`] is.
#[derive(Clone, Copy, Debug)]
pub struct TimedCall {
    pub function: FunctionId,
    /// Neither a skipped function nor, for an allocator, one that allocates for its own caller.
    pub caller: Option<FunctionId>,
    /// As many as its [`Timing`] asks for.
    pub arguments: [u64; Timing::MOST_ARGUMENTS],
    pub progress: CallProgress,
}

#[derive(Clone, Copy, Debug)]
pub enum CallProgress {
    /// A [`CodeEvent::Left`] will end it.
    Open { since: u64 },
    /// `result` is known only if arguments were asked for.
    Returned { calls: u64, time_each: u64, result: u64 },
}

/// A call of an answerable function that has just returned. Where it is made again in the same way, the
/// engine may return at once as it did, and the tool gets no event. Only the call itself is counted.
pub struct StandingAnswer {
    pub function: FunctionId,
    /// As they were at its entry.
    pub stack_pointer: GuestAddr,
    pub arguments: [u64; Self::MOST_ARGUMENTS],
    /// Words of 32 bits that must still hold what they do now.
    pub inputs: Vec<GuestAddr>,
    /// Those that it has written, which get the same values again.
    pub outputs: Vec<GuestAddr>,
    pub result: u64,
    /// The tool's own, for [`AnsweredCalls`].
    pub label: u32,
    pub times: u64,
    /// The least instructions between any two answers.
    pub pause: u64,
}

impl StandingAnswer {
    pub const MOST_ARGUMENTS: usize = 6;
}

#[derive(Default)]
pub struct AnsweredCalls {
    /// By label.
    pub counts: Vec<(u32, u64)>,
    /// The instructions since the last of them.
    pub since_last: u64,
}

pub enum ExecPlan {
    /// Run it under a new emul, whose tool gets this state.
    Follow(Vec<u8>),
    Native,
}

impl ExecPlan {
    /// The new tool finds `state` with [`crate::Inheritance::tool_state`].
    pub fn follow(state: &impl serde::Serialize) -> Self {
        Self::Follow(postcard::to_stdvec(state).expect("every list knows its length"))
    }
}

/// The stopped guest, as seen from the thread that an event happened to.
pub trait Guest {
    fn architecture(&self) -> Architecture;

    fn thread(&self) -> ThreadId;

    fn threads(&self) -> Vec<ThreadId>;

    /// Whether the whole range could be read.
    fn read(&self, address: GuestAddr, bytes: &mut [u8]) -> bool;

    /// An integer argument, counted from 0, of the function just entered.
    fn argument(&self, index: usize) -> u64;

    fn return_value(&self) -> u64;

    /// The open frames' functions and call sites, innermost first, at most `depth` of them.
    fn backtrace(&self, depth: usize) -> Vec<(FunctionId, Option<GuestAddr>)>;

    /// Executed by all threads, collected or not.
    fn instructions(&self) -> u64;

    /// This thread's simulated cycles so far, or its instructions where cycles are not modelled.
    fn cycles(&self) -> u64 {
        emul_cachesim::Cycles::of_hundredths(self.time()).0
    }

    /// The same in hundredths.
    fn time(&self) -> u64;

    /// Where cores are simulated, this thread's time on the clock that they share.
    fn clock(&self) -> u64;

    /// Where this thread is. Its context names the whole stack, for the rest of the run.
    fn place(&mut self) -> Place;

    fn stack_pointer(&self) -> GuestAddr;

    /// The memory that this thread's stack can take up.
    fn stack(&self) -> std::ops::Range<GuestAddr>;

    fn is_collecting(&self, thread: ThreadId) -> bool;

    fn is_instrumenting(&self) -> bool;

    /// Whether the engine heeds [`CodeOracle::heap_function_at`].
    fn observes_allocations(&self) -> bool;
}

/// What a tool may do to the stopped guest and to its counts.
pub trait GuestControl: Guest {
    /// Whether the whole range could be written.
    fn write(&mut self, address: GuestAddr, bytes: &[u8]) -> bool;

    /// Gives a client request its result, or has the function just entered return it without running.
    fn answer(&mut self, value: u64);

    /// Begins the pause before the next standing answer, and perhaps adds one. They all end at a system
    /// call, and when another thread runs.
    fn keep_answering(&mut self, answer: Option<&StandingAnswer>);

    fn withdraw_answers(&mut self);

    /// Those since the last time.
    fn take_answered(&mut self) -> AnsweredCalls;

    /// Stops the threads that run in parallel, until this event is over. Meanwhile they may have
    /// questions. This must come before the counts are taken or the process is copied.
    fn stop_threads(&mut self, oracle: &mut dyn CodeOracle);

    /// The collected costs since the last call, of one thread's contexts (which needs
    /// `separate_threads`) or of all. They start again from zero; caches and frames stay. The call
    /// of a function just entered is left for the next time.
    fn take_counts(&mut self, thread: Option<ThreadId>) -> Counts;

    fn discard_counts(&mut self);

    /// Frees the counters and stacks of a process that is ending, after its last counts are taken.
    fn finish_counting(&mut self);

    /// Counts a call for each of this thread's open frames.
    fn count_open_calls(&mut self);

    /// Needs call tracking. While it is off, caches, predictors and frames are still updated.
    fn set_collecting(&mut self, thread: ThreadId, on: bool);

    /// While a thread is excluded, it collects nothing and is not observed, and the time in which
    /// no other works is cut out of the shared clock. [`Guest::is_collecting`] stays as it was.
    fn set_excluded(&mut self, on: bool);

    /// Excludes this thread for the rest of its life, without stopping the clock.
    fn exclude_thread(&mut self);

    /// Stopping closes all frames.
    fn set_instrumenting(&mut self, on: bool);

    /// From now on a thread's stacks hang from a place in another, for which it works, or with
    /// `None` from nothing. Calls and their inclusive costs stay as they are.
    fn set_parent(&mut self, thread: ThreadId, parent: Option<Place>);

    fn empty_caches(&mut self);

    /// This thread has got something done, so it is not spinning, however often it pauses.
    fn note_progress(&mut self);

    /// Adds one of the plan's `tool_events` to this thread's last system call instruction.
    fn charge(&mut self, event: Event, amount: u64);
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// One object, whose functions have no names and no traits, and never jump to each other.
    /// Where allocations are observed, each block begins a `realloc`.
    pub(crate) struct PlainCode(pub fn(GuestAddr) -> FunctionId);

    impl CodeOracle for PlainCode {
        fn object_at(&mut self, _: GuestAddr) -> ObjectId {
            ObjectId(0)
        }

        fn function_at(&mut self, target: GuestAddr) -> FunctionId {
            self.0(target)
        }

        fn classify_jump(&mut self, _: FunctionId, _: GuestAddr) -> JumpKind {
            JumpKind::Within
        }

        fn traits(&mut self, _: FunctionId) -> FunctionTraits {
            FunctionTraits::default()
        }

        fn function_name(&mut self, _: GuestAddr) -> String {
            String::new()
        }

        fn heap_function_at(&mut self, _: FunctionId, _: GuestAddr) -> Option<HeapFunction> {
            Some(HeapFunction::Resizes { size: 1 })
        }
    }
}
