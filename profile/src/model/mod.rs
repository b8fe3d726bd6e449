//! The one model of a profile: the code that ran, the calling contexts that it ran in, and what
//! that cost.
//!
//! A context's own cost is the sum over its [`Executions`] of count times the fixed costs of the
//! block's instructions, plus its [`Extra`]s. Its [`Origin`]s are the stack on which that cost
//! arose. [`Call`]s and [`Jump`]s are Callgrind's figures: exact once they are summed by function,
//! but no guide to stacks.

mod flatten;
mod import;

use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    Events, Format, Header, Measurements, NameId, Names, Position, Positions, RepetitiveTable,
    Table, add_costs, add_multiple, evaluate,
};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An index into [`Profile::objects`].
    ObjectId,
    /// An index into [`Profile::functions`].
    FunctionId,
    /// An index into [`Profile::inlined_calls`].
    InlinedCallId,
    /// A row of [`Profile::instructions`].
    InstructionId,
    /// An index into [`Profile::blocks`].
    BlockId,
    /// An index into [`Profile::contexts`].
    ContextId,
}

#[derive(Clone, Debug)]
pub struct Profile {
    /// That of its projection. A Cachegrind profile has no calls.
    pub format: Format,
    pub header: Header,
    /// Those that its projection lists, and that users see.
    pub events: Events,
    /// What a row of costs holds. Each of `events` is a column here, or derived from them.
    pub columns: Events,
    /// What its projection tells apart.
    pub positions: Positions,
    /// Whether it is from a file alone, which has no stacks and no inlined calls. Each of its
    /// "instructions" is then a line of that file.
    pub is_imported: bool,
    /// The modelled machine and the version of the model.
    pub model: String,
    /// What the run approximated or missed, a sentence each.
    pub notes: Vec<crate::Note>,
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
    pub jumps: Vec<Jump>,
    pub measurements: Measurements,
}

/// Enough about a file to notice that it changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub path: NameId,
    /// Empty if it has none.
    #[serde(with = "crate::companion::bytes_as_numbers")]
    pub build_id: Vec<u8>,
    pub stamp: Option<Stamp>,
}

/// A source file that existed at the time of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub path: NameId,
    pub stamp: Stamp,
}

/// A function that has code of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    /// Without suffixes for recursion or callers.
    pub name: NameId,
    pub object: ObjectId,
    /// The file of its first instruction.
    pub file: NameId,
    /// The address and line of that instruction, or zeros if they are not known.
    #[serde(skip)]
    pub start: (u64, u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct InlinedCall {
    /// The function that was inlined.
    pub callee: NameId,
    /// Where it was called.
    pub file: NameId,
    pub line: u32,
    /// The inlined call whose body makes this one; `None` if the enclosing function does.
    pub within: Option<InlinedCallId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instruction {
    /// The function that contains the address. It is not the context's function after a jump
    /// into the middle of another.
    pub function: FunctionId,
    /// The address in the function's object as linked.
    pub address: u64,
    pub file: NameId,
    pub line: u32,
    /// The innermost inlined call that it belongs to.
    pub inlined: Option<InlinedCallId>,
}

/// Instructions that run together: `length` consecutive ids from `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    pub first: InstructionId,
    pub length: u32,
}

impl Block {
    /// Its rows in [`Profile::instructions`].
    pub fn rows(self) -> Range<usize> {
        self.first.index()..self.first.index() + self.length as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Context {
    /// `None` for a root. A run without call tracking has all its cost in roots.
    pub function: Option<FunctionId>,
    pub origin: Origin,
    /// The thread's number, if threads were counted apart.
    pub thread: Option<u32>,
    /// How many frames of the function are open, as far as `--separate-recs` counts: 2 is
    /// Callgrind's `f'2`. It is 0 if the companion did not say.
    #[serde(skip)]
    pub recursion: u16,
    /// Those that `--separate-callers` tells apart, as Callgrind spells them: `g'main`.
    #[serde(skip)]
    pub callers: Option<NameId>,
    /// Whether its cost is partly an estimate from samples.
    #[serde(skip)]
    pub is_sampled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    Root,
    /// Its callers are not known, and can only be inferred from the calls into it.
    Shared,
    /// Called from an earlier context. Without a site, it is a thread's first frame, or the work
    /// that an OpenMP thread does for the `caller` that opened its region.
    Call {
        caller: ContextId,
        site: Option<InstructionId>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Executions {
    pub context: ContextId,
    pub block: BlockId,
    pub count: u64,
}

/// A cost that only some executions have, such as a miss. A large program has millions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(Rust, packed(4))]
pub struct Extra {
    pub context: ContextId,
    pub instruction: InstructionId,
    /// An index into the events' columns.
    pub column: u8,
    pub amount: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub caller: ContextId,
    /// The call or jump instruction; `None` from a root.
    pub site: Option<InstructionId>,
    pub callee: ContextId,
    /// 0 for a frame that was opened before counting began.
    pub count: u64,
    /// Whether the callee's function had a frame open already, whose call includes this one's cost.
    #[serde(skip)]
    pub is_nested: bool,
}

/// Only the projection stores jumps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    pub context: ContextId,
    pub from: InstructionId,
    pub to: Position,
    pub taken: u64,
    pub is_conditional: bool,
}

impl Profile {
    pub fn new(columns: Events) -> Self {
        let width = columns.columns.len();
        Profile {
            format: Format::Callgrind,
            header: Header::default(),
            events: columns.clone(),
            columns,
            positions: Positions::LINE,
            is_imported: false,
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
            jumps: Vec::new(),
            measurements: Measurements::default(),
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

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.columns.columns.len()
    }

    /// The function that the projection charges with an instruction of `code` in a context.
    pub fn charged_function(&self, context: ContextId, code: FunctionId) -> FunctionId {
        let function = self.contexts[context.index()].function;
        function.filter(|_| self.format == Format::Callgrind).unwrap_or(code)
    }

    /// Sums all own costs into `rows` rows. `row_of` takes a context and the function whose code ran.
    pub fn sum_own_costs(
        &self,
        rows: usize,
        row_of: impl Fn(ContextId, FunctionId) -> usize,
    ) -> Table<()> {
        // A block can run on from one function into the next.
        let (mut pieces, mut starts) = (Table::new(self.width()), vec![0]);
        for block in &self.blocks {
            let first = pieces.len();
            for row in block.rows() {
                let function = self.instructions.keys()[row].function;
                if pieces.keys()[first..].last() != Some(&function) {
                    pieces.push(function);
                }
                add_costs(pieces.row_mut(pieces.len() - 1), self.instructions.row(row));
            }
            starts.push(pieces.len());
        }
        let mut sums = Table::zeroed(rows, self.width());
        // A piece nearly always goes to the same row, so its counts are added up before its costs.
        let mut pending = vec![(0, 0u64); pieces.len()];
        for &Executions { context, block, count } in &self.executions {
            let range = starts[block.index()]..starts[block.index() + 1];
            for (piece, (row, times)) in range.clone().zip(&mut pending[range]) {
                let new_row = row_of(context, pieces.keys()[piece]);
                if *row != new_row && *times != 0 {
                    add_multiple(sums.row_mut(*row), pieces.row(piece), std::mem::take(times));
                }
                (*row, *times) = (new_row, times.saturating_add(count));
            }
        }
        for ((row, times), (_, costs)) in pending.into_iter().zip(pieces.iter()) {
            add_multiple(sums.row_mut(row), costs, times);
        }
        for extra in &self.extras {
            let function = self.instructions.keys()[extra.instruction.index()].function;
            let sum = &mut sums.row_mut(row_of(extra.context, function))[usize::from(extra.column)];
            *sum = sum.saturating_add(extra.amount);
        }
        sums
    }

    /// For each column of `events`.
    pub fn totals(&self) -> Vec<u64> {
        let totals = self.checked_totals().expect("totals are checked when a profile is read");
        let terms = self.events.columns.iter().map(|event| self.columns.terms(&event.name));
        terms.map(|terms| evaluate(&terms.unwrap_or_default(), &totals)).collect()
    }

    /// The sum of each column; `None` if one overflows.
    pub fn checked_totals(&self) -> Option<Vec<u64>> {
        let mut counts = vec![0u64; self.blocks.len()];
        for executions in &self.executions {
            let count = &mut counts[executions.block.index()];
            *count = count.checked_add(executions.count)?;
        }
        let mut totals = vec![0u64; self.width()];
        for (block, &count) in self.blocks.iter().zip(&counts).filter(|&(_, &count)| count != 0) {
            for row in block.rows() {
                let costs = totals.iter_mut().zip(self.instructions.row(row));
                for (total, cost) in costs.filter(|&(_, &cost)| cost != 0) {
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
