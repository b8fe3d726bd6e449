//! One part of a Cachegrind or Callgrind file, as its lines have it: costs by function, with no
//! stacks. It is what is read, written and summed. Everything else uses a [`Profile`](crate::Profile).

use rustc_hash::FxHashMap;

use crate::{Events, Format, Header, NameId, Names, Table};

/// Rows may come in any order and may repeat: the writers sort them, add them up and leave out
/// those without cost.
#[derive(Clone, Debug)]
pub struct FlatProfile {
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

impl FlatProfile {
    pub fn new(format: Format, events: Events) -> Self {
        let width = events.columns.len();
        FlatProfile {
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

/// The parts of a function's name in a Callgrind file, such as `f'2'g'main`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EntryName<'a> {
    pub(crate) function: &'a [u8],
    pub(crate) recursion: u16,
    /// `g'main`.
    pub(crate) callers: Option<&'a [u8]>,
}

impl<'a> EntryName<'a> {
    pub(crate) fn parse(name: &'a [u8]) -> Self {
        let Some(at) = first_separator(name) else {
            return Self { function: name, recursion: 1, callers: None };
        };
        let (function, suffix) = (&name[..at], &name[at + 1..]);
        let mut pieces = suffix.splitn(2, |&byte| byte == b'\'');
        match pieces.next().and_then(|level| str::from_utf8(level).ok()?.parse::<u16>().ok()) {
            Some(level) => Self { function, recursion: level.max(2), callers: pieces.next() },
            None => Self { function, recursion: 1, callers: Some(suffix) },
        }
    }

    pub(crate) fn spell(self) -> Vec<u8> {
        let level = (self.recursion > 1).then(|| self.recursion.to_string());
        let pieces = [Some(self.function), level.as_deref().map(str::as_bytes), self.callers];
        pieces.into_iter().flatten().collect::<Vec<_>>().join(&b'\'')
    }
}

fn first_separator(name: &[u8]) -> Option<usize> {
    let mut is_quoted = false;
    for at in memchr::memchr_iter(b'\'', name) {
        match (name[..at].last(), name.get(at + 1)) {
            _ if is_quoted => is_quoted = false,
            // C++ has `f::'lambda'()`; Rust has lifetimes and characters as generic arguments.
            (Some(b':'), _) => is_quoted = true,
            // Python has `<method 'get' of 'dict' objects>`.
            (Some(b' '), _) if is_quoted_word(&name[at + 1..]) => is_quoted = true,
            (None | Some(b'<' | b'&' | b' ' | b'('), _) | (_, None | Some(b'>' | b',')) => {}
            _ => return Some(at),
        }
    }
    None
}

fn is_quoted_word(after_quote: &[u8]) -> bool {
    let is_of_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_.".contains(byte);
    after_quote.iter().find(|byte| !is_of_word(byte)) == Some(&b'\'')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_splits_into_function_recursion_and_callers() {
        for (name, function, recursion, callers) in [
            ("f", "f", 1, None),
            ("f'2", "f", 2, None),
            ("f'3'g'main", "f", 3, Some("g'main")),
            ("main'(below main)", "main", 1, Some("(below main)")),
            ("f'0x0000000000001040", "f", 1, Some("0x0000000000001040")),
            ("<&'static str as T<'a>>::f'2", "<&'static str as T<'a>>::f", 2, None),
            ("<method 'get' of 'dict' objects>", "<method 'get' of 'dict' objects>", 1, None),
            ("f::<'x'>", "f::<'x'>", 1, None),
            ("f()::'lambda'()::operator()()'2", "f()::'lambda'()::operator()()", 2, None),
        ] {
            let (function, callers) = (function.as_bytes(), callers.map(str::as_bytes));
            let parsed = EntryName::parse(name.as_bytes());
            assert_eq!(parsed, EntryName { function, recursion, callers }, "{name}");
            assert_eq!(parsed.spell(), name.as_bytes());
        }
    }
}
