//! Tells the user's functions from those of libraries and runtimes, also when linked statically.

use emul_callgraph::FunctionId;
use emul_symbols::Object;
use rustc_hash::FxHashSet;

use super::Code;

const LIBRARY_FOLDERS: &[&str] = &["/usr", "/lib", "/lib64", "/opt", "/nix"];
/// How the functions of runtimes begin.
const RUNTIME_PREFIXES: &[&str] = &[
    "_",
    "std::",
    "core::",
    "alloc::",
    "runtime.",
    "syscall.",
    "internal/",
    "os.",
    "bufio.",
    "fmt.",
    "pthread_",
];
const OPENMP_PREFIXES: &[&str] = &["GOMP_", "gomp_", "__kmp"];
const THREAD_STARTS: &[&str] = &["clone", "clone3", "start_thread"];

impl Code {
    pub(crate) fn is_users(&mut self, function: FunctionId) -> bool {
        let start = self.functions[function].start;
        let is_installed = self.binaries.path(start.binary).is_some_and(|path| {
            let is_shared = path.file_name().is_some_and(|it| it.to_string_lossy().contains(".so"));
            is_shared && LIBRARY_FOLDERS.iter().any(|folder| path.starts_with(folder))
        });
        let name = self.name(function).trim_start_matches(['<', '&']);
        let is_runtime = THREAD_STARTS.contains(&name)
            || RUNTIME_PREFIXES.iter().chain(OPENMP_PREFIXES).any(|it| name.starts_with(it));
        if is_installed || is_runtime {
            return false;
        }
        let object = self.binaries.object(start.binary);
        let linked_in = self.linked_in.entry(start.binary);
        !linked_in
            .or_insert_with(|| object.map(linked_in_from).unwrap_or_default())
            .contains(&start.address)
    }

    pub(crate) fn is_in_openmp(&mut self, function: FunctionId) -> bool {
        let library = self.binaries.file_name(self.functions[function].start.binary);
        ["libgomp", "libomp", "libiomp"].iter().any(|prefix| library.starts_with(prefix))
            || OPENMP_PREFIXES.iter().any(|prefix| self.name(function).starts_with(prefix))
    }
}

/// Where `main` has debug information, the functions that have none came from static libraries.
fn linked_in_from(object: &Object) -> FxHashSet<u64> {
    let Some((main, _)) = object.function_names().find(|(_, name)| name == "main") else {
        return FxHashSet::default();
    };
    let mut starts: Vec<u64> = object.function_names().map(|(start, _)| start).collect();
    starts.sort_unstable();
    let without = FxHashSet::from_iter(object.without_debug_info(&starts));
    if without.contains(&main) { FxHashSet::default() } else { without }
}
