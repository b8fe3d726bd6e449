//! Checks a decoded companion, so that those who use it can index and add without checking.

use crate::measurements::ThreadProfile;
use crate::model::{ContextId, FunctionId, InstructionId, Origin};
use crate::{Events, NameId, Profile};

/// More than an engine makes. Blocks may overlap, so longer ones would let a small file ask for
/// time and memory that grow with the square of its size.
const LONGEST_BLOCK: u32 = 256;

pub(super) fn is_consistent(companion: &Profile) -> bool {
    has_consistent_events(companion)
        && has_consistent_code(companion)
        && has_consistent_counts(companion)
        && companion.measurements.thread_profiles.iter().all(ThreadProfile::is_consistent)
        && companion.checked_totals().is_some()
}

fn has_consistent_events(companion: &Profile) -> bool {
    let width = companion.width();
    let mut terms = companion.columns.derived.iter().flat_map(|derived| &derived.terms);
    (1..=Events::MAX).contains(&width)
        && companion.instructions.width() == width
        && companion.calls.width() == width
        && terms.all(|&(_, column)| column < width)
}

fn has_consistent_code(companion: &Profile) -> bool {
    let Profile { objects, sources, functions, inlined_calls, instructions, blocks, .. } =
        companion;
    let is_name = |name: NameId| name.index() < companion.names.ids().len();
    objects.iter().all(|object| is_name(object.path))
        && sources.iter().all(|source| is_name(source.path))
        && functions.iter().all(|function| {
            is_name(function.name)
                && is_name(function.file)
                && function.object.index() < objects.len()
        })
        && inlined_calls.iter().enumerate().all(|(index, call)| {
            is_name(call.callee)
                && is_name(call.file)
                && call.within.is_none_or(|outer| outer.index() < index)
        })
        && instructions.keys().iter().all(|instruction| {
            instruction.function.index() < functions.len()
                && is_name(instruction.file)
                && instruction.inlined.is_none_or(|call| call.index() < inlined_calls.len())
        })
        && blocks
            .iter()
            .all(|block| block.length <= LONGEST_BLOCK && block.rows().end <= instructions.len())
}

fn has_consistent_counts(companion: &Profile) -> bool {
    let is_context = |id: ContextId| id.index() < companion.contexts.len();
    let is_function = |id: FunctionId| id.index() < companion.functions.len();
    let is_instruction = |id: InstructionId| id.index() < companion.instructions.len();
    companion.contexts.iter().enumerate().all(|(index, context)| {
        context.function.is_none_or(is_function)
            && context.callers.is_none_or(|name| name.index() < companion.names.ids().len())
            && match context.origin {
                Origin::Call { caller, site } => {
                    caller.index() < index && site.is_none_or(is_instruction)
                }
                Origin::Root | Origin::Shared => true,
            }
    }) && companion.executions.iter().all(|executions| {
        is_context(executions.context) && executions.block.index() < companion.blocks.len()
    }) && companion.extras.iter().all(|extra| {
        is_context(extra.context)
            && is_instruction(extra.instruction)
            && usize::from(extra.column) < companion.width()
    }) && companion.calls.keys().iter().all(|call| {
        is_context(call.caller) && is_context(call.callee) && call.site.is_none_or(is_instruction)
    })
}
