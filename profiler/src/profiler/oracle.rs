//! The profiler's answers about code. They use the settings and the binaries, and change nothing
//! but what [`crate::code::Code`] remembers of those.

use emul_callgraph::{FunctionId, FunctionTraits};
use emul_emulator::{CodeOracle, CopySpan, GuestAddr, HeapFunction, JumpKind, ObjectId};

use super::Profiler;

impl CodeOracle for Profiler {
    fn object_at(&mut self, address: GuestAddr) -> ObjectId {
        self.code.binaries.object_at(address)
    }

    fn function_at(&mut self, target: GuestAddr) -> FunctionId {
        self.code.function_called_at(target)
    }

    fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind {
        self.code.classify_jump(from, target)
    }

    fn traits(&mut self, function: FunctionId) -> FunctionTraits {
        let mut traits = self.selection.traits(function, &mut self.code, &self.settings);
        self.analyses.add_hooks(function, &mut traits, &mut self.code);
        if traits.skipped {
            self.code.functions.skip(function);
        }
        traits
    }

    fn function_name(&mut self, address: GuestAddr) -> String {
        let function = self.code.function_called_at(address);
        self.code.name(function).to_owned()
    }

    fn inlined_copy_at(&mut self, address: GuestAddr) -> CopySpan {
        self.code.inlined_copy_at(address, |name| self.selection.copy_mark(name))
    }

    fn heap_function_at(&mut self, function: FunctionId, at: GuestAddr) -> Option<HeapFunction> {
        let is_start = self.code.binaries.locate_now(at) == self.code.functions[function].start;
        is_start.then(|| self.analyses.heap_function(function, &self.code)).flatten()
    }
}
