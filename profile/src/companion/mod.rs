//! What the Cachegrind and Callgrind formats cannot hold: calling contexts, inlined functions,
//! costs per instruction, and the identity of the binaries and sources.
//!
//! A context's own cost is the sum over its [`Executions`] of count times the fixed costs of the
//! block's instructions, plus its [`Extra`]s.

mod file;
mod measurements;
mod study;
mod validate;
mod wire;

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::{Events, NameId, Names, RepetitiveTable, Table};
pub(crate) use file::MAGIC;
pub use file::{DecodeError, decode, path_for, write};
pub use measurements::{CallTotals, Decade, MeasuredCalls, Transfers};
pub use study::{
    CodeSite, ContendedLock, DataMisses, DataObject, LineUse, ParallelRegion, SharedLine, Sharing,
    SourceFrame, Storage, Study, SystemCalls, ThreadTime, Timeline, TimelineSpan, Track, WaitKind,
    Waits,
};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An index into [`Companion::objects`].
    ObjectId,
    /// An index into [`Companion::functions`].
    FunctionId,
    /// An index into [`Companion::inlined_calls`].
    InlinedCallId,
    /// A row of [`Companion::instructions`].
    InstructionId,
    /// An index into [`Companion::blocks`].
    BlockId,
    /// An index into [`Companion::contexts`].
    ContextId,
}

/// The companion of one part of a profile.
#[derive(Clone, Debug)]
pub struct Companion {
    /// Each of the profile's events, as a column or derived.
    pub events: Events,
    /// The modelled machine and the version of the model.
    pub model: String,
    /// What the run approximated or missed, a sentence each.
    pub notes: Vec<String>,
    pub names: Names,
    pub objects: Vec<Object>,
    pub sources: Vec<Source>,
    pub functions: Vec<Function>,
    /// An inlined call comes after the one that it is inside.
    pub inlined_calls: Vec<InlinedCall>,
    /// Each with what one execution always costs.
    pub instructions: RepetitiveTable<Instruction>,
    pub blocks: Vec<Block>,
    /// A context comes after the one that it originates from.
    pub contexts: Vec<Context>,
    pub executions: Vec<Executions>,
    pub extras: Vec<Extra>,
    /// Inclusive costs, summed over the calls, so recursion includes nested ones repeatedly.
    pub calls: Table<Call>,
    /// From `--calls`. Rows may repeat; they add up.
    pub measured_calls: Vec<MeasuredCalls>,
    /// From `--io`. Rows may repeat; they add up.
    pub transfers: Vec<Transfers>,
    /// From `--cores`: one for each process.
    pub studies: Vec<Study>,
    /// From `--data`. Rows may repeat; they add up.
    pub data_misses: Vec<DataMisses>,
    /// From `--syscalls`. Rows may repeat; they add up.
    pub system_calls: Vec<SystemCalls>,
}

/// Enough about a file to notice that it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    /// Nanoseconds since 1970.
    pub modified: u64,
}

impl Stamp {
    pub fn of(path: &Path) -> Option<Stamp> {
        let metadata = path.metadata().ok()?;
        let nanoseconds = metadata.mtime().wrapping_mul(1_000_000_000);
        let modified = nanoseconds.wrapping_add(metadata.mtime_nsec()) as u64;
        Some(Stamp { size: metadata.size(), modified })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub path: NameId,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
    pub stamp: Option<Stamp>,
}

/// A source file that existed at the time of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub path: NameId,
    pub stamp: Stamp,
}

/// A function that has code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// Without suffixes for recursion or callers.
    pub name: NameId,
    pub object: ObjectId,
    /// The file of its first instruction.
    pub file: NameId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InlinedCall {
    /// The function that was inlined.
    pub callee: NameId,
    /// Where it was called.
    pub file: NameId,
    pub line: u32,
    /// The inlined call whose body makes this one; `None` if the enclosing function does.
    pub within: Option<InlinedCallId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// The function that contains the address. It is not the context's function in a skipped
    /// function or stub, or after a jump into the middle of another.
    pub function: FunctionId,
    /// The address in the function's object as linked.
    pub address: u64,
    pub file: NameId,
    pub line: u32,
    /// The innermost inlined call that it belongs to.
    pub inlined: Option<InlinedCallId>,
}

/// Instructions that run together: `length` consecutive ids from `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub first: InstructionId,
    pub length: u32,
}

impl Block {
    /// Its rows in [`Companion::instructions`].
    pub fn rows(self) -> Range<usize> {
        self.first.index()..self.first.index() + self.length as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context {
    /// `None` for a root. A run without call tracking has all its cost in roots.
    pub function: Option<FunctionId>,
    pub origin: Origin,
    /// The thread's number, if threads were counted apart.
    pub thread: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Root,
    /// Reached by this call, and perhaps again by recursion from below.
    Call {
        caller: ContextId,
        site: Option<InstructionId>,
    },
    /// Stands for every path that got no context of its own. The stacks above it can only be
    /// inferred from the calls into it.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Executions {
    pub context: ContextId,
    pub block: BlockId,
    pub count: u64,
}

/// A cost that only some executions have, such as a miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extra {
    pub context: ContextId,
    pub instruction: InstructionId,
    /// An index into the events' columns.
    pub column: u8,
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub caller: ContextId,
    /// The call or jump instruction; `None` from a root.
    pub site: Option<InstructionId>,
    pub callee: ContextId,
    /// 0 for a frame that was opened before counting began.
    pub count: u64,
}

impl Companion {
    pub fn new(events: Events) -> Self {
        let width = events.columns.len();
        Companion {
            events,
            model: String::new(),
            notes: Vec::new(),
            names: Names::default(),
            objects: Vec::new(),
            sources: Vec::new(),
            functions: Vec::new(),
            inlined_calls: Vec::new(),
            instructions: RepetitiveTable::new(width),
            blocks: Vec::new(),
            contexts: Vec::new(),
            executions: Vec::new(),
            extras: Vec::new(),
            calls: Table::new(width),
            measured_calls: Vec::new(),
            transfers: Vec::new(),
            studies: Vec::new(),
            data_misses: Vec::new(),
            system_calls: Vec::new(),
        }
    }

    /// Records an object and how its file looks now.
    pub fn add_object(&mut self, path: &Path, build_id: &[u8]) -> ObjectId {
        let (stamp, path) = (Stamp::of(path), self.names.intern_path(path));
        self.objects.push(Object { path, build_id: build_id.to_vec(), stamp });
        ObjectId(self.objects.len() as u32 - 1)
    }

    pub fn add_function(&mut self, function: Function) -> FunctionId {
        self.functions.push(function);
        FunctionId(self.functions.len() as u32 - 1)
    }

    pub fn add_inlined_call(&mut self, call: InlinedCall) -> InlinedCallId {
        self.inlined_calls.push(call);
        InlinedCallId(self.inlined_calls.len() as u32 - 1)
    }

    /// The sum of each column; `None` if one overflows.
    pub fn checked_totals(&self) -> Option<Vec<u64>> {
        let mut counts = vec![0u64; self.blocks.len()];
        for executions in &self.executions {
            let count = &mut counts[executions.block.index()];
            *count = count.checked_add(executions.count)?;
        }
        let mut totals = vec![0u64; self.events.columns.len()];
        for (block, &count) in self.blocks.iter().zip(&counts).filter(|&(_, &count)| count != 0) {
            for row in block.rows() {
                for (total, cost) in totals.iter_mut().zip(self.instructions.row(row)) {
                    *total = total.checked_add(cost.checked_mul(count)?)?;
                }
            }
        }
        for extra in &self.extras {
            let total = &mut totals[usize::from(extra.column)];
            *total = total.checked_add(extra.amount)?;
        }
        Some(totals)
    }

    /// Records how the source files of the instructions and inlined calls look now.
    pub fn stamp_sources(&mut self) {
        let mut is_source = vec![false; self.names.ids().len()];
        let of_instructions = self.instructions.keys().iter().map(|instruction| instruction.file);
        for file in of_instructions.chain(self.inlined_calls.iter().map(|call| call.file)) {
            is_source[file.index()] = file != NameId::UNKNOWN;
        }
        let files = self.names.ids().filter(|name| is_source[name.index()]);
        self.sources = files
            .filter_map(|path| Some(Source { path, stamp: Stamp::of(self.names.path(path))? }))
            .collect();
    }
}
