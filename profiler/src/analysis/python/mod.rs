//! `--jit-names` for CPython: samples of the line that each open Python function is at.

mod frames;
mod line_table;

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, Guest, GuestAddr, ThreadId, ToolEvent};
use emul_profile::is_standard_python;
use emul_profile::measurements::{LineSamples, ScriptLines};
use rustc_hash::FxHashMap;

use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use frames::{Frames, Position};

/// A thread calls these with its `PyThreadState`, when it starts and after it has blocked.
const TAKE_THE_LOCK: [&str; 2] = ["PyEval_RestoreThread", "PyEval_AcquireThread"];

#[derive(Default)]
pub(super) struct PythonLines {
    threads: FxHashMap<ThreadId, PythonThread>,
    frames: Frames,
    samples: FxHashMap<Position, LineSamples>,
}

struct PythonThread {
    state: GuestAddr,
    /// Its time at its last sample.
    sampled_at: u64,
}

impl Analysis for PythonLines {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        takes_the_lock(function, code)
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            ToolEvent::Code(CodeEvent::Entered { function, .. })
                if takes_the_lock(function, run.code) =>
            {
                let (state, sampled_at) = (GuestAddr(run.guest.argument(0)), run.guest.time());
                let thread = self.threads.entry(run.guest.thread());
                thread.or_insert(PythonThread { state, sampled_at }).state = state;
            }
            ToolEvent::Progress => self.sample(run.guest),
            _ => {}
        }
    }

    fn reset(&mut self) {
        self.samples.clear();
    }

    fn add_to(&mut self, part: &mut Part, _: &mut Dump<'_>) {
        let mut lines = ScriptLines::default();
        for (Position { function, line }, samples) in self.samples.drain() {
            lines.add(self.frames.symbol(function), line, samples);
        }
        if let Some(companion) = &mut part.companion {
            companion.measurements.script_lines = lines;
        }
    }
}

impl PythonLines {
    /// A suite's round is too short to sample.
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        (settings.naming.jit_names && settings.collection.round.is_none()).then(Self::default)
    }

    fn sample(&mut self, guest: &dyn Guest) {
        let Some(thread) = self.threads.get_mut(&guest.thread()) else { return };
        let now = guest.time();
        let weight = now.saturating_sub(std::mem::replace(&mut thread.sampled_at, now));
        if !guest.is_collecting(guest.thread()) {
            return;
        }
        let mut sample = FxHashMap::<Position, LineSamples>::default();
        let stack = self.frames.stack(thread.state, guest);
        let users =
            stack.iter().position(|it| !is_standard_python(self.frames.symbol(it.function)));
        for (depth, position) in stack.into_iter().enumerate() {
            for position in [position, Position { line: 0, ..position }] {
                let open = LineSamples { count: 1, open: weight, ..LineSamples::default() };
                let samples = sample.entry(position).or_insert(open);
                *(if depth == 0 { &mut samples.own } else { &mut samples.calling }) = weight;
                if depth > 0 && Some(depth) == users {
                    samples.in_library = weight;
                }
            }
        }
        sample
            .into_iter()
            .for_each(|(at, samples)| self.samples.entry(at).or_default().add(samples));
    }
}

fn takes_the_lock(function: FunctionId, code: &Code) -> bool {
    code.by_exported_name(function, |name, _| TAKE_THE_LOCK.contains(&name).then_some(())).is_some()
}
