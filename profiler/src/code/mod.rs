//! What the guest's code addresses stand for: binaries, functions and source lines.

mod binaries;
mod copies;
mod functions;
mod generated;
mod names;
mod ownership;
mod sources;

pub(crate) use binaries::{Binaries, BinaryId, Location};
pub(crate) use functions::Functions;
use generated::GeneratedCode;
pub(crate) use names::FunctionNames;
pub(crate) use sources::{Source, Sources};

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use emul_callgraph::FunctionId;
use emul_emulator::{GuestAddr, JumpKind};
use emul_profile::{Candidate, Filter, display_name, is_outlined};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Dialect, Naming};

/// How glibc's resolver begins, by which it is known in a stripped loader.
const RESOLVER_PROLOGUES: [&[u8]; 3] = [
    // push rbx; mov rbx, rsp; and rsp, …
    b"\x53\x48\x89\xe3\x48\x83\xe4",
    // stp x8, x9, [sp, #-208]!; stp x6, x7, [sp, #16]
    b"\xe8\x27\xb3\xa9\xe6\x1f\x01\xa9",
    // addi sp, sp, -144; sd ra, 72(sp); sd a0, 8(sp)
    b"\x75\x71\x86\xe4\x2a\xe4",
];
/// `endbr64`, or `bti c` or the `nop` in its place, which may come first.
const LANDING_PADS: [&[u8]; 3] = [b"\x1f\x20\x03\xd5", b"\xf3\x0f\x1e\xfa", b"\x5f\x24\x03\xd5"];

pub(crate) struct Code {
    pub binaries: Binaries,
    pub functions: Functions,
    pub names: FunctionNames,
    pub sources: Sources,
    copies: copies::CopyTables,
    /// Where the functions of each binary's static libraries start.
    linked_in: FxHashMap<BinaryId, FxHashSet<u64>>,
}

impl Code {
    pub(crate) fn new(naming: Naming, dialect: Dialect) -> Self {
        Self {
            binaries: Binaries::new(naming.debug_folder.clone()),
            functions: Functions::new(dialect == Dialect::Emul),
            copies: copies::CopyTables::default(),
            sources: Sources::new(naming.inlined_calls),
            names: FunctionNames::new(naming),
            linked_in: FxHashMap::default(),
        }
    }

    pub(crate) fn function_called_at(&mut self, target: GuestAddr) -> FunctionId {
        self.functions.called_at(&self.binaries, self.binaries.locate_now(target))
    }

    pub(crate) fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind {
        self.functions.classify_jump(&self.binaries, from, self.binaries.locate_now(target))
    }

    pub(crate) fn name(&mut self, function: FunctionId) -> &str {
        self.names.of(function, &self.functions, &self.binaries)
    }

    /// The name by which options and analyses pick a function out. A stub has none: it bears its
    /// target's, and must not set off what is meant for that.
    pub(crate) fn own_name(&mut self, function: FunctionId) -> Option<&str> {
        (!self.functions[function].is_stub()).then(|| self.name(function))
    }

    /// For a message. The line is known once the function is in a part.
    pub(crate) fn display_name(&mut self, function: FunctionId) -> String {
        let line = self.sources.known(self.functions[function].start).line;
        let name = self.names.of(function, &self.functions, &self.binaries);
        display_name(name, line.map(|it| (&self.sources.names[it.file], it.line))).into_owned()
    }

    pub(crate) fn is_in_loader(&self, function: FunctionId) -> bool {
        let path = self.binaries.path(self.functions[function].start.binary);
        path.and_then(Path::file_name).is_some_and(|name| name.as_bytes().starts_with(b"ld-"))
    }

    pub(crate) fn is_lazy_binding_resolver(&self, id: FunctionId) -> bool {
        let function = self.functions[id];
        let known = self.binaries.object(function.start.binary).zip(function.symbol);
        let Some((object, symbol)) = known.filter(|_| self.is_in_loader(id)) else { return false };
        match object.name_of(symbol) {
            Some(name) => name.starts_with("_dl_runtime_resolve"),
            None => object.bytes_from(symbol.start).is_some_and(|code| {
                let code =
                    LANDING_PADS.iter().find_map(|it| code.strip_prefix(*it)).unwrap_or(code);
                RESOLVER_PROLOGUES.iter().any(|prologue| code.starts_with(prologue))
            }),
        }
    }

    /// Whether it is not a stub, a cold part or an OpenMP body, which bear another function's name.
    pub(crate) fn is_entry_point(&mut self, function: FunctionId) -> bool {
        self.own_name(function).is_some_and(|name| !name.contains(".cold") && !is_outlined(name))
    }

    /// All of a function's names, without symbol versions; at least one.
    pub(crate) fn aliases(&mut self, function: FunctionId) -> Vec<String> {
        let own = self.name(function).to_owned();
        let symbols = self.symbols(function);
        let readable = symbols.iter().map(|symbol| self.names.readable(symbol).into_owned());
        let unversioned = |name: String| name.split('@').next().unwrap_or_default().to_owned();
        [own].into_iter().chain(readable).map(unversioned).collect()
    }

    /// Recognises a library's function by a name that it is linked by, without a symbol version,
    /// and by the library's file name. Stubs and the loader's own copies are never recognised.
    pub(crate) fn by_exported_name<T>(
        &self,
        function: FunctionId,
        recognise: impl Fn(&str, &str) -> Option<T>,
    ) -> Option<T> {
        if self.functions[function].is_stub() || self.is_in_loader(function) {
            return None;
        }
        let library = self.binaries.file_name(self.functions[function].start.binary);
        let symbols = self.symbols(function);
        symbols.iter().find_map(|symbol| recognise(symbol.split('@').next()?, &library))
    }

    /// Still mangled.
    fn symbols(&self, function: FunctionId) -> Vec<Cow<'_, str>> {
        let function = self.functions[function];
        let known = self.binaries.object(function.start.binary).zip(function.symbol);
        known.map(|(object, symbol)| object.aliases_of(symbol)).unwrap_or_default()
    }

    /// Puts a question about a function to a filter.
    pub(crate) fn ask<T>(
        &mut self,
        filter: &Filter,
        function: FunctionId,
        question: fn(&Filter, Candidate) -> T,
    ) -> T {
        let start = self.functions[function].start;
        let line = filter.looks_at_files().then(|| self.sources.of_function(&self.binaries, start));
        let name = self.name(function).to_owned();
        question(
            filter,
            Candidate {
                name: &name,
                symbol: self.symbols(function).first().map(|symbol| &**symbol),
                file: line.flatten().map(|line| &self.sources.names[line.file]),
            },
        )
    }

    /// Of every binary that was mapped, whether the functions ran or not.
    pub(crate) fn all_function_names(&self) -> Vec<String> {
        let symbols = self.binaries.objects().flat_map(|object| object.function_names());
        let generated =
            self.binaries.generated.names().functions().iter().map(|it| it.name.clone());
        symbols
            .map(|(_, symbol)| self.names.readable(&symbol).into_owned())
            .chain(generated)
            .collect()
    }

    /// The runtime that a function belongs to, if that is one which `--jit-names` can ask.
    pub(crate) fn runtime_of(&self, function: FunctionId) -> Option<&'static str> {
        /// Each with a function that only it exports. CPython's came with its perf map, in 3.12.
        const RUNTIMES: [(&str, &str); 3] = [
            ("PyUnstable_WritePerfMapEntry", "Python"),
            ("napi_module_register", "JavaScript"),
            ("JVM_FindClassFromCaller", "Java"),
        ];
        let language =
            |symbol: &str| RUNTIMES.iter().find(|it| symbol.starts_with(it.0)).map(|it| it.1);
        let object = self.binaries.object(self.functions[function].start.binary);
        // Generated code may be any binary's.
        let mut suspects =
            self.binaries.objects().filter(|it| object.is_none_or(|own| std::ptr::eq(own, *it)));
        suspects.find_map(|it| it.function_names().find_map(|(_, symbol)| language(&symbol)))
    }

    /// Brings what is known up to date with the files, before counts are given names. Returns a
    /// note for each binary whose names were lost.
    pub(crate) fn refresh(&mut self) -> Vec<String> {
        self.binaries.generated.read();
        self.names.forget_generated(&self.functions);
        let overwritten = self.binaries.close_overwritten().into_iter();
        overwritten
            .map(|path| {
                format!("{} was overwritten during the run, so its code is unnamed", path.display())
            })
            .collect()
    }
}
