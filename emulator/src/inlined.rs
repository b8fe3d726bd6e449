//! Follows threads into and out of the inlined copies of the functions that a tool watches.
//!
//! A copy has no call and no frame: it is some ranges of another function's code. So a thread is
//! inside one if its next instruction is, or if any of its frames was opened by an instruction that
//! is. That is worked out afresh before each run of the engine, which makes it right after
//! recursion, exceptions and `longjmp` without any bookkeeping. The engine's part is to stop wherever
//! the answer can change:
//!
//! - A block never spans the edge of a copy, and the engine stops when control crosses one.
//! - A frame that runs a copy is marked so that its return stops too, even after a tail call.

use emul_callgraph::{FunctionId, Site};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::meter::Meter;
use crate::{CodeEvent, CodeOracle, CopyMark, GuestAddr, InstructionId, JumpKind, ThreadId};

#[derive(Default)]
pub(crate) struct InlinedCopies {
    /// Those that have ever been in a copy.
    threads: FxHashMap<ThreadId, Thread>,
}

#[derive(Default)]
struct Thread {
    is_inside: bool,
    /// That of its next instruction, when it last stopped.
    mark: CopyMark,
    /// The signal handlers that interrupted it inside a copy, the last time that each was called.
    handlers: FxHashSet<FunctionId>,
}

impl InlinedCopies {
    /// The current thread is about to run the instruction at `pc`. Gives what the tool is to be told.
    pub(crate) fn update(
        &mut self,
        pc: GuestAddr,
        meter: &mut Meter,
        tool: &mut dyn CodeOracle,
    ) -> Option<CodeEvent> {
        let mark =
            if meter.tracks_calls() { tool.inlined_copy_at(pc).mark } else { CopyMark::NONE };
        if mark != CopyMark::NONE {
            meter.calls_mut().watch_return();
            let thread = self.threads.entry(meter.thread()).or_default();
            let outermost = !std::mem::replace(&mut thread.is_inside, true);
            let is_news = std::mem::replace(&mut thread.mark, mark) != mark;
            return is_news.then_some(CodeEvent::EnteredCopy { mark, outermost });
        }
        // A coroutine can take its frames to another thread, so any thread's copies matter.
        if self.threads.is_empty() {
            return None;
        }
        let thread = self.threads.entry(meter.thread()).or_default();
        let is_inside = thread.was_called_from_copy(meter, tool);
        thread.mark = mark;
        match (std::mem::replace(&mut thread.is_inside, is_inside), is_inside) {
            (false, true) => Some(CodeEvent::EnteredCopy { mark, outermost: true }),
            (true, false) => Some(CodeEvent::LeftCopies),
            _ => None,
        }
    }

    /// The current thread has just entered a signal handler. That is part of what it interrupts, as
    /// it is of a function that was not inlined.
    pub(crate) fn interrupted(&mut self, meter: &Meter) {
        let thread = self.threads.get_mut(&meter.thread());
        if let Some((thread, handler)) = thread.zip(meter.calls().function()) {
            match thread.is_inside {
                true => thread.handlers.insert(handler),
                false => thread.handlers.remove(&handler),
            };
        }
    }

    /// Forgets the threads that have ended.
    pub(crate) fn retain(&mut self, is_alive: impl Fn(ThreadId) -> bool) {
        let ended = self.threads.iter_mut().filter(|(id, _)| !is_alive(**id));
        ended.for_each(|(_, thread)| *thread = Thread::default());
    }
}

impl Thread {
    fn was_called_from_copy(&self, meter: &Meter, tool: &mut dyn CodeOracle) -> bool {
        meter.calls().backtrace().any(|(function, site)| {
            if site == Site::NONE {
                return self.handlers.contains(&function);
            }
            let site = meter.blocks().instruction(InstructionId(site.0)).address;
            // A function's cold part has a frame of its own, but is no call.
            tool.inlined_copy_at(site).mark != CopyMark::NONE
                && !matches!(tool.classify_jump(function, site), JumpKind::Rejoins(_))
        })
    }
}
