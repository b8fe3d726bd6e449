//! The facts from which a reader tells the user's functions from those of libraries and runtimes.

use emul_callgraph::FunctionId;
use emul_profile::Ownership;
use emul_profile::measurements::{SourceFrame, StackFrame};
use emul_symbols::{InlineFrameId, Object, SourceLine};
use rustc_hash::FxHashSet;

use super::{BinaryId, Code};

const OPENMP_PREFIXES: &[&str] = &["GOMP_", "gomp_", "__kmp"];

impl Code {
    /// The rule that a reader applies unless it is told otherwise.
    pub(crate) fn ownership(&self) -> Ownership {
        let paths = (0..self.binaries.len() as u32).map(|id| self.object_name(BinaryId(id)));
        Ownership::new(&[], &paths.collect::<Vec<_>>())
    }

    pub(crate) fn is_in_my_binary(&self, function: FunctionId) -> bool {
        let object = self.object_name(self.functions[function].start.binary);
        !object.is_empty() && self.ownership().is_my_object(&object)
    }

    /// A frame called `name` in the code of `function`, which differ if it is an inlined call.
    pub(crate) fn stack_frame(
        &mut self,
        function: FunctionId,
        name: String,
        line: Option<SourceLine>,
    ) -> StackFrame {
        let file = line.map(|it| self.sources.names[it.file].to_owned()).unwrap_or_default();
        StackFrame {
            source: SourceFrame { function: name, file, line: line.map_or(0, |it| it.line) },
            object: self.object_name(self.functions[function].start.binary),
            is_linked_in: line.is_none() && self.is_linked_in(function),
            ..StackFrame::default()
        }
    }

    /// The line at which a function begins, in the function itself and not in a call inlined there.
    pub(crate) fn first_line(&mut self, function: FunctionId) -> Option<SourceLine> {
        let start = self.functions[function].start;
        let source = self.sources.look_up(&self.binaries, start.binary, &[start.address])[0];
        let frame = |id: Option<InlineFrameId>| id.map(|id| self.sources.frames[id.0 as usize]);
        let calls = std::iter::successors(frame(source.inlined), |call| frame(call.caller));
        calls.last().map_or(source.line, |outermost| outermost.call_site)
    }

    fn object_name(&self, binary: BinaryId) -> String {
        self.binaries.path(binary).map(|path| path.display().to_string()).unwrap_or_default()
    }

    fn is_linked_in(&mut self, function: FunctionId) -> bool {
        let start = self.functions[function].start;
        let object = self.binaries.object(start.binary);
        let linked_in = self.linked_in.entry(start.binary);
        linked_in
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
