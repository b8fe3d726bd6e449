//! The functions that are open at system calls, kept so that a reader can choose the user's.

use std::sync::Arc;

use emul_callgraph::FunctionId;
use emul_emulator::Guest;
use emul_profile::measurements::{Stack, StackFrame};
use rustc_hash::FxHashMap;

use super::calls::{CallMeter, public_names};
use crate::code::Code;

const DEEPEST: usize = 256;
/// A recursion has stacks without end. Once this many frames are kept, a new stack loses all but
/// the innermost frame of each function and the one that it called, which still names its cause.
const MOST_FRAMES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct FunctionStacks {
    ids: FxHashMap<Vec<FunctionId>, usize>,
    frames: usize,
}

impl FunctionStacks {
    /// Numbers the current thread's stack.
    pub(super) fn current(&mut self, code: &Code, guest: &dyn Guest) -> usize {
        let open = guest.backtrace(DEEPEST).into_iter().map(|(function, _)| function);
        let mut stack: Vec<_> = open.filter(|&it| !code.functions[it].is_hidden()).collect();
        if self.frames > MOST_FRAMES && !self.ids.contains_key(&stack) {
            let is_first = |at: usize| stack.get(at).is_some_and(|it| !stack[..at].contains(it));
            let kept = (0..stack.len()).filter(|&at| is_first(at) || is_first(at + 1));
            stack = kept.map(|at| stack[at]).collect();
        }
        let unused = self.ids.len();
        *self.ids.entry(stack).or_insert_with_key(|stack| {
            self.frames += stack.len();
            unused
        })
    }

    /// The stacks since the last time, by their numbers.
    pub(super) fn take(&mut self, code: &mut Code, calls: Option<&CallMeter>) -> Vec<Stack> {
        let ids = std::mem::take(self).ids;
        let starts = ids.keys().flatten().map(|&function| code.functions[function].start);
        code.sources.look_up_all(&code.binaries, starts.collect());
        let (mut stacks, mut frames) = (vec![Stack::default(); ids.len()], FxHashMap::default());
        for (functions, id) in ids {
            let frame = |it| frames.entry(it).or_insert_with(|| describe(it, code, calls)).clone();
            stacks[id] = Stack(functions.into_iter().map(frame).collect());
        }
        stacks
    }
}

fn describe(function: FunctionId, code: &mut Code, calls: Option<&CallMeter>) -> Arc<StackFrame> {
    let measured_as = calls.and_then(|calls| calls.name_of(function));
    let public_name = measured_as
        .map_or_else(|| public_names(code.aliases(function)).swap_remove(0), str::to_owned);
    let (name, line) = (code.name(function).to_owned(), code.first_line(function));
    let frame = code.stack_frame(function, name, line);
    Arc::new(StackFrame { public_name, is_measured: measured_as.is_some(), ..frame })
}
