//! What functions are called in a profile.

use std::borrow::Cow;

use emul_callgraph::FunctionId;
use emul_symbols::{FunctionKind, demangle};

use super::functions::Function;
use super::{Binaries, BinaryId, Functions};
use crate::{Naming, Unnamed};

pub(crate) const BELOW_MAIN: &str = "(below main)";
const START_UP_FUNCTIONS: &[&str] =
    &["_start", "__libc_start_main", "__libc_start_call_main", "generic_start_main"];

pub(crate) struct FunctionNames {
    naming: Naming,
    /// By [`FunctionId`]. Demangling is slow, so only the names that are asked for.
    known: Vec<Option<Box<str>>>,
}

impl FunctionNames {
    pub(super) fn new(naming: Naming) -> Self {
        Self { naming, known: Vec::new() }
    }

    pub(super) fn of(
        &mut self,
        id: FunctionId,
        functions: &Functions,
        binaries: &Binaries,
    ) -> &str {
        let index = id.0 as usize;
        self.known.resize(functions.len(), None);
        if self.known[index].is_none() {
            let function = functions[id];
            let name = self.recorded(function, binaries);
            self.known[index] =
                Some(name.unwrap_or_else(|| self.made_up(function, binaries)).into());
        }
        self.known[index].as_deref().unwrap_or_default()
    }

    /// A runtime may name its code after running it.
    pub(super) fn forget_generated(&mut self, functions: &Functions) {
        for (name, id) in self.known.iter_mut().zip(0..) {
            name.take_if(|_| functions[FunctionId(id)].start.binary == BinaryId::GENERATED);
        }
    }

    pub(crate) fn readable<'a>(&self, symbol: &'a str) -> Cow<'a, str> {
        if self.naming.demangle { demangle(symbol) } else { symbol.into() }
    }

    fn recorded(&self, function: Function, binaries: &Binaries) -> Option<String> {
        if function.start.binary == BinaryId::GENERATED {
            return Some(binaries.generated_function(function.start)?.name.clone());
        }
        let symbol = function.symbol.filter(|symbol| {
            symbol.kind == FunctionKind::Symbol || self.naming.unnamed == Unnamed::ByBinary
        })?;
        let name = binaries.object(function.start.binary)?.name_of(symbol)?;
        Some(if function.is_stub() {
            format!("{}@plt", self.readable(&name))
        } else if START_UP_FUNCTIONS.contains(&&*name) && !self.naming.show_below_main {
            BELOW_MAIN.into()
        } else {
            self.readable(&name).into_owned()
        })
    }

    fn made_up(&self, function: Function, binaries: &Binaries) -> String {
        let address = function.start.address;
        let binary = binaries.path(function.start.binary).and_then(|path| path.file_name());
        let binary = binary.map_or("[generated code]".into(), |name| name.to_string_lossy());
        match self.naming.unnamed {
            Unnamed::Lumped => "???".into(),
            Unnamed::ByAddress if function.is_stub() => format!("{address:#018x} [PLT]"),
            Unnamed::ByAddress => format!("{address:#018x}"),
            Unnamed::ByBinary if address == 0 => binary.into(),
            Unnamed::ByBinary => format!("{binary}+{address:#x}"),
        }
    }
}
