//! Follows an allocator through its tail calls.
//!
//! `malloc` often ends by jumping to another function, whose return then gives the block. A tool
//! cannot know that from the symbols, so it is learnt here from the jumps that are asked about.

use emul_callgraph::{FunctionId, FunctionTraits};
use rustc_hash::FxHashMap;

use crate::{AllocatorPart, CodeOracle, GuestAddr, JumpKind, ObjectId, Tool};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    None,
    Allocator,
    Continuation,
}

/// A tool, with its answers about allocators completed.
pub(crate) struct WithAllocators<'t> {
    pub tool: &'t mut dyn Tool,
    /// Of the functions that the engine has asked about, and of those that allocators jump to.
    roles: FxHashMap<FunctionId, Role>,
}

impl<'t> WithAllocators<'t> {
    pub(crate) fn new(tool: &'t mut dyn Tool) -> Self {
        Self { tool, roles: FxHashMap::default() }
    }
}

impl CodeOracle for WithAllocators<'_> {
    fn object_at(&mut self, address: GuestAddr) -> ObjectId {
        self.tool.object_at(address)
    }

    fn function_at(&mut self, target: GuestAddr) -> FunctionId {
        self.tool.function_at(target)
    }

    fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind {
        let kind = self.tool.classify_jump(from, target);
        if let (JumpKind::Enters(to), Some(Role::Allocator | Role::Continuation)) =
            (kind, self.roles.get(&from))
            && self.tool.allocator_part(to, target).is_none()
        {
            self.roles.insert(to, Role::Continuation);
        }
        kind
    }

    fn traits(&mut self, function: FunctionId) -> FunctionTraits {
        self.tool.traits(function)
    }

    fn inlined_copy_at(&mut self, address: GuestAddr) -> crate::CopySpan {
        self.tool.inlined_copy_at(address)
    }

    fn function_name(&mut self, address: GuestAddr) -> String {
        self.tool.function_name(address)
    }

    fn allocator_part(
        &mut self,
        function: FunctionId,
        address: GuestAddr,
    ) -> Option<AllocatorPart> {
        match self.roles.get(&function) {
            Some(Role::None) => None,
            Some(Role::Continuation) => Some(AllocatorPart::Body),
            Some(Role::Allocator) | None => {
                let part = self.tool.allocator_part(function, address);
                self.roles.insert(function, part.map_or(Role::None, |_| Role::Allocator));
                part
            }
        }
    }
}
