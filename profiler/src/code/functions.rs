//! Which function an address belongs to, and what a jump between two of them means.

use std::ops::{Index, Range};

use emul_callgraph::FunctionId;
use emul_emulator::JumpKind;
use emul_symbols::{self as symbols, FunctionKind, Object};
use rustc_hash::FxHashMap;

use super::{Binaries, BinaryId, Location};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Function {
    pub start: Location,
    /// `None` where the binary says nothing, as in generated code.
    pub symbol: Option<symbols::Function>,
    /// Whether its costs and calls are shown as its caller's.
    pub is_skipped: bool,
}

impl Function {
    fn new(start: Location, symbol: Option<symbols::Function>) -> Self {
        Self { start, symbol, is_skipped: false }
    }

    fn kind(&self) -> Option<FunctionKind> {
        self.symbol.map(|symbol| symbol.kind)
    }

    pub(crate) fn is_stub(&self) -> bool {
        self.kind() == Some(FunctionKind::Stub)
    }

    /// Whether users would look through it for a caller.
    pub(crate) fn is_hidden(&self) -> bool {
        self.is_skipped || self.is_stub()
    }

    /// Whether the binary records where it begins and ends.
    fn has_bounds(&self) -> bool {
        !matches!(self.kind(), None | Some(FunctionKind::Gap))
    }
}

/// One id for each function of each binary.
pub(crate) struct Functions {
    /// With `false`, only a symbol makes a jump a call, as in Callgrind.
    trusts_unwind_tables: bool,
    functions: Vec<Function>,
    ids: FxHashMap<Location, FunctionId>,
}

impl Functions {
    pub(super) fn new(trusts_unwind_tables: bool) -> Self {
        Self { trusts_unwind_tables, functions: Vec::new(), ids: FxHashMap::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.functions.len()
    }

    pub(crate) fn skip(&mut self, id: FunctionId) {
        self.functions[id.0 as usize].is_skipped = true;
    }

    /// Where nothing marks the functions' bounds, each target of a call is one.
    pub(super) fn called_at(&mut self, binaries: &Binaries, target: Location) -> FunctionId {
        // Generated code can get a name, and with it another start, at any time.
        let known = self.ids.get(&target).filter(|_| target.binary != BinaryId::GENERATED);
        known.copied().unwrap_or_else(|| self.intern(describe(binaries, target)))
    }

    /// The function that holds an instruction, and other addresses for which that is the answer.
    pub(crate) fn containing(
        &mut self,
        binaries: &Binaries,
        location: Location,
    ) -> (FunctionId, Range<u64>) {
        let Location { binary, address } = location;
        let symbol = binaries.object(binary).and_then(|object| object.function_at(address));
        let (start, same) = match (symbol, binaries.generated_function(location)) {
            (Some(symbol), _) => (symbol.start, symbol.start..symbol.end),
            (None, Some(generated)) => (generated.start, 0..0),
            // All the rest of a binary is taken as one function.
            (None, _) => (0, 0..0),
        };
        (self.intern(Function::new(Location { binary, address: start }, symbol)), same)
    }

    pub(super) fn classify_jump(
        &mut self,
        binaries: &Binaries,
        from: FunctionId,
        target: Location,
    ) -> JumpKind {
        let from = self[from];
        if from.start.binary != target.binary {
            return JumpKind::Enters(self.called_at(binaries, target));
        }
        let Some(object) = binaries.object(target.binary) else {
            return self.classify_generated_jump(binaries, from, target);
        };
        if from.symbol.is_some_and(|it| (it.start..it.end).contains(&target.address)) {
            return JumpKind::Within;
        }
        let to = describe(binaries, target);
        let is_start = to.start == target
            && match self.trusts_unwind_tables {
                true => from.has_bounds() || to.has_bounds(),
                false => to.kind() == Some(FunctionKind::Symbol),
            };
        if from.is_stub() && to.is_stub() {
            // Lazy binding passes through further stubs on its way to the resolver.
            JumpKind::Within
        } else if is_cold_part(object, from, to) {
            JumpKind::Rejoins(self.intern(to))
        } else if is_start
            || is_cold_part(object, to, from)
            || object.section_at(from.start.address) != object.section_at(target.address)
        {
            JumpKind::Enters(self.intern(to))
        } else if self.trusts_unwind_tables
            && from.kind() == Some(FunctionKind::Frame)
            && to.has_bounds()
        {
            // Without symbols, a cold part is known only by its jump back.
            JumpKind::Rejoins(self.intern(to))
        } else {
            JumpKind::Within
        }
    }

    fn classify_generated_jump(
        &mut self,
        binaries: &Binaries,
        from: Function,
        target: Location,
    ) -> JumpKind {
        let own = binaries.generated_function(from.start);
        match binaries.generated_function(target).filter(|&it| Some(it) != own) {
            Some(to) if to.start == target.address => {
                JumpKind::Enters(self.called_at(binaries, target))
            }
            Some(_) => JumpKind::Rejoins(self.called_at(binaries, target)),
            None => JumpKind::Within,
        }
    }

    fn intern(&mut self, function: Function) -> FunctionId {
        *self.ids.entry(function.start).or_insert_with(|| {
            self.functions.push(function);
            FunctionId(self.functions.len() as u32 - 1)
        })
    }
}

impl Index<FunctionId> for Functions {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }
}

fn describe(binaries: &Binaries, target: Location) -> Function {
    let object = binaries.object(target.binary);
    let symbol = object.and_then(|object| object.function_at(target.address));
    let known = symbol.filter(|&symbol| {
        symbol.kind != FunctionKind::Gap || object.is_some_and(|it| it.name_of(symbol).is_some())
    });
    let generated = binaries.generated_function(target).map(|function| function.start);
    let address = known.map(|symbol| symbol.start).or(generated).unwrap_or(target.address);
    Function::new(Location { address, ..target }, symbol)
}

fn is_cold_part(object: &Object, part: Function, whole: Function) -> bool {
    let parent = part.symbol.and_then(|symbol| object.cold_parent(symbol));
    parent.is_some() && parent == whole.symbol
}
