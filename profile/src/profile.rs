//! One part of a Cachegrind or Callgrind file.

use rustc_hash::FxHashMap;

use crate::{Events, NameId, Names, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Own costs by file, function name and line. Everything else is left out when writing.
    Cachegrind,
    Callgrind,
}

/// Rows may come in any order and may repeat: the writers sort them, add them up and leave out
/// those without cost.
#[derive(Clone, Debug)]
pub struct Profile {
    pub format: Format,
    pub header: Header,
    pub events: Events,
    pub positions: Positions,
    pub names: Names,
    /// Exclusive costs.
    pub costs: Table<Site>,
    /// Inclusive costs.
    pub calls: Table<Call>,
    pub jumps: Vec<Jump>,
    /// Callgrind's `summary:` line, if it is not the sum of `costs`.
    pub summary: Option<Vec<u64>>,
    functions: Vec<Function>,
    function_ids: FxHashMap<Function, FunctionId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub creator: Option<String>,
    pub pid: Option<u64>,
    /// The program and its arguments, joined by spaces.
    pub command: String,
    pub part: Option<u64>,
    pub thread: Option<u64>,
    pub descriptions: Vec<Description>,
}

/// A `desc: KEY: VALUE` line, such as `I1 cache` or `Trigger`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub key: String,
    pub value: String,
}

impl Description {
    /// The key that names the modelled machine and the version of the model.
    pub const MACHINE: &str = "Machine";
    /// The key that names the processor that the guest was shown.
    pub const CPU: &str = "CPU";

    /// The key that gives the number of simulated cores.
    pub const CORES: &str = "Cores";

    /// Whether counts are comparable only between profiles that agree on this.
    pub fn is_of_model(&self) -> bool {
        !self.value.is_empty()
            && (self.key.ends_with(" cache")
                || [Self::MACHINE, Self::CPU, Self::CORES].contains(&&*self.key))
    }
}

/// Says how two machine models differ, in what both describe.
pub fn model_difference(first: &[Description], second: &[Description]) -> Option<String> {
    first.iter().filter(|first| first.is_of_model()).find_map(|first| {
        let second =
            second.iter().find(|second| second.key == first.key && second.is_of_model())?;
        (!first.value.split_whitespace().eq(second.value.split_whitespace()))
            .then(|| format!("{} is `{}` against `{}`", first.key, first.value, second.value))
    })
}

impl Header {
    pub fn describe(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.descriptions.push(Description { key: key.into(), value: value.into() });
    }
}

/// Which fields of a [`Position`] mean something: `--dump-instr` and `--dump-line`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Positions {
    pub address: bool,
    pub line: bool,
}

impl Positions {
    pub const LINE: Positions = Positions { address: false, line: true };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(pub(crate) u32);

impl FunctionId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub object: NameId,
    /// The file of its first instruction. A Cachegrind file knows neither this nor the object.
    pub file: NameId,
    /// With Callgrind's suffixes for recursion and callers, as in `f'2'main`.
    pub name: NameId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    /// The address in the object as linked.
    pub address: u64,
    pub file: NameId,
    /// 0 if unknown.
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub function: FunctionId,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub from: Site,
    /// The callee and its first instruction.
    pub to: Site,
    /// 0 for a frame that was open before the part began.
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Jump {
    pub from: Site,
    pub to: Site,
    pub taken: u64,
    /// How often a conditional jump was reached; `None` for one that is always taken.
    pub executed: Option<u64>,
}

impl Profile {
    pub fn new(format: Format, events: Events) -> Self {
        let width = events.columns.len();
        Profile {
            format,
            header: Header::default(),
            events,
            positions: Positions::LINE,
            names: Names::default(),
            costs: Table::new(width),
            calls: Table::new(width),
            jumps: Vec::new(),
            summary: None,
            functions: Vec::new(),
            function_ids: FxHashMap::default(),
        }
    }

    pub fn intern_function(&mut self, function: Function) -> FunctionId {
        *self.function_ids.entry(function).or_insert_with(|| {
            self.functions.push(function);
            FunctionId(self.functions.len() as u32 - 1)
        })
    }

    pub fn function(&self, id: FunctionId) -> Function {
        self.functions[id.index()]
    }

    /// Indexed by [`FunctionId`].
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    pub fn totals(&self) -> Vec<u64> {
        self.costs.totals()
    }
}
