//! Stands in for gperftools' CPU profiler: its calls mark out an interval of the run, which is
//! written as an exact pprof profile, and its sampler never starts.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, ProcessEvent, ToolEvent};
use emul_profile::{AtomicFile, sum_parts};
use emul_report::export::{Format, Options, export};

use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use crate::guest_text::read_string;
use crate::messages::Log;
use crate::output::distinct_name;
use crate::recorder::Trigger;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Start,
    Stop,
    IsEnabled,
}

impl Call {
    fn of(function: FunctionId, code: &mut Code) -> Option<Self> {
        // A stub bears its target's name.
        let is_stub = code.functions[function].is_stub();
        match code.name(function) {
            _ if is_stub => None,
            "ProfilerStart" | "ProfilerStartWithOptions" => Some(Self::Start),
            "ProfilerStop" => Some(Self::Stop),
            "ProfilingIsEnabledForAllThreads" => Some(Self::IsEnabled),
            _ => None,
        }
    }
}

/// An interval starts and stops with a dump, so that it is a number of whole parts.
#[derive(Default)]
enum State {
    #[default]
    Off,
    Starting(PathBuf),
    Recording {
        path: PathBuf,
        parts: Vec<Part>,
        is_stopping: bool,
    },
}

pub(super) struct Gperftools {
    answers_calls: bool,
    /// Where the profile of the whole run goes, if one is wanted.
    whole_run: Option<PathBuf>,
    state: State,
}

impl Gperftools {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let (answers_calls, whole_run) =
            (settings.measurements.gperftools, settings.measurements.cpu_profile.clone());
        (answers_calls || whole_run.is_some()).then_some(Self {
            answers_calls,
            whole_run,
            state: State::Off,
        })
    }

    /// Returns what the call does.
    fn answer(&mut self, call: Call, run: &mut Run<'_>) -> u64 {
        match (call, &mut self.state) {
            (Call::Start, State::Off) => {
                let name = PathBuf::from(read_string(run.guest, GuestAddr(run.guest.argument(0))));
                self.state =
                    State::Starting(own_path(&std::path::absolute(&name).unwrap_or(name), run));
                *run.dump = Some(Trigger::Option("ProfilerStart".into()));
                1
            }
            (Call::Stop, State::Recording { is_stopping, .. }) => {
                *is_stopping = true;
                *run.dump = Some(Trigger::Option("ProfilerStop".into()));
                0
            }
            (Call::IsEnabled, State::Recording { .. }) => 1,
            _ => 0,
        }
    }
}

impl State {
    fn recording(path: PathBuf) -> Self {
        Self::Recording { path, parts: Vec::new(), is_stopping: false }
    }
}

impl Analysis for Gperftools {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.answers_calls && Call::of(function, code).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            // A new program or process has no share in an earlier interval.
            ToolEvent::Process(
                ProcessEvent::ThreadStarted { parent: None } | ProcessEvent::Forked,
            ) => {
                let path = self.whole_run.as_deref().map(|path| own_path(path, run));
                self.state = path.map_or(State::Off, State::recording);
            }
            ToolEvent::Code(CodeEvent::Entered { function, outermost: true })
                if self.answers_calls =>
            {
                if let Some(call) = Call::of(function, run.code) {
                    let result = self.answer(call, run);
                    run.guest.answer(result);
                }
            }
            _ => {}
        }
    }

    fn add_to(&mut self, part: &mut Part, _: &mut Dump<'_>) {
        if let State::Recording { parts, .. } = &mut self.state {
            parts.push(part.clone());
        }
    }

    fn dumped(&mut self, trigger: &Trigger, log: &mut Log) {
        let is_end =
            matches!(trigger, Trigger::Termination(_) | Trigger::Exec { is_followed: false });
        self.state = match std::mem::take(&mut self.state) {
            State::Starting(path) => State::recording(path),
            State::Recording { path, parts, is_stopping } if is_stopping || is_end => {
                match write(&path, parts) {
                    Ok(()) => log.inform(&[format!("pprof profile: {}", path.display())]),
                    Err(error) => log.error(&format!("cannot write {}: {error}", path.display())),
                }
                State::Off
            }
            state => state,
        };
    }
}

fn own_path(path: &Path, run: &Run<'_>) -> PathBuf {
    distinct_name(path, false, run.recorder.identity, run.recorder.rank)
}

fn write(path: &Path, parts: Vec<Part>) -> Result<(), Box<dyn Error>> {
    let sum = sum_parts(path, parts.into_iter().map(|part| (part.profile, part.companion)))?;
    let bytes = export(&sum, None, &Options::new(Format::Pprof))?.bytes;
    let mut file = AtomicFile::create_private(path)?;
    file.write_all(&bytes)?;
    Ok(file.commit()?)
}
