//! Stands in for gperftools' CPU profiler: its calls mark out an interval of the run, which is
//! written as an exact pprof profile, and its sampler never starts.
//!
//! With `CPUPROFILESIGNAL`, the library's own handler makes those calls. The rest of its API needs
//! no sampler, and runs as it is.

use std::error::Error;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use emul_callgraph::FunctionId;
use emul_emulator::{CodeEvent, GuestAddr, ProcessEvent, ToolEvent};
use emul_profile::{AtomicFile, sum_parts};
use emul_report::export::{Format, Options, export};

use super::{Analysis, Dump, Run};
use crate::Settings;
use crate::code::Code;
use crate::convert::Part;
use crate::guest_text::{read_string, read_word};
use crate::messages::Log;
use crate::output::distinct_name;
use crate::recorder::Trigger;

/// gperftools samples 100 times a second. This is that many instructions, at one a cycle.
const INSTRUCTIONS_PER_SAMPLE: u64 = 30_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Start,
    StartWithOptions,
    Stop,
    Flush,
    IsEnabled,
    GetState,
}

impl Call {
    fn of(function: FunctionId, code: &mut Code) -> Option<Self> {
        match code.own_name(function)? {
            "ProfilerStart" => Some(Self::Start),
            "ProfilerStartWithOptions" => Some(Self::StartWithOptions),
            "ProfilerFlush" => Some(Self::Flush),
            "ProfilerGetCurrentState" => Some(Self::GetState),
            "ProfilerStop" => Some(Self::Stop),
            "ProfilingIsEnabledForAllThreads" => Some(Self::IsEnabled),
            _ => None,
        }
    }
}

/// It starts and stops with a dump, so that it is a number of whole parts.
struct Interval {
    /// As the program gave it.
    name: PathBuf,
    path: PathBuf,
    parts: Vec<Part>,
    /// The date in seconds, and the guest's instructions, when it started.
    started: (u64, u64),
    /// The call that the next dump is for.
    pending: Option<Call>,
    has_thread_filter: bool,
}

pub(super) struct Gperftools {
    answers_calls: bool,
    /// Where the profile of the whole run goes, if one is wanted.
    whole_run: Option<PathBuf>,
    simulated_date: Option<u64>,
    interval: Option<Interval>,
}

impl Gperftools {
    pub(super) fn new(settings: &Settings) -> Option<Self> {
        let (answers_calls, whole_run) =
            (settings.measurements.gperftools, settings.measurements.cpu_profile.clone());
        (answers_calls || whole_run.is_some()).then_some(Self {
            answers_calls,
            whole_run,
            simulated_date: None,
            interval: None,
        })
    }

    /// Returns what the call does.
    fn answer(&mut self, call: Call, run: &mut Run<'_>) -> u64 {
        let argument = GuestAddr(run.guest.argument(0));
        let trigger = match (call, &mut self.interval) {
            (Call::Start | Call::StartWithOptions, None) => {
                let mut interval = self.begin(read_string(run.guest, argument).into(), run);
                if AtomicFile::create_private(&interval.path).is_err() {
                    return 0;
                }
                let options = (call == Call::StartWithOptions).then(|| run.guest.argument(1));
                let filter = options.and_then(|options| read_word(run.guest, GuestAddr(options)));
                interval.has_thread_filter = filter.is_some_and(|function| function != 0);
                self.interval = Some(Interval { pending: Some(Call::Start), ..interval });
                "ProfilerStart"
            }
            (Call::Stop | Call::Flush, Some(interval)) => {
                interval.pending = Some(call);
                if call == Call::Stop { "ProfilerStop" } else { "ProfilerFlush" }
            }
            (Call::GetState, interval) => {
                let state = profiler_state(interval.as_ref(), run.guest.instructions());
                return run.guest.write(argument, &state).into();
            }
            (Call::IsEnabled, Some(_)) => return 1,
            _ => return 0,
        };
        *run.dump = Some(Trigger::Option(trigger.into()));
        1
    }

    fn begin(&self, name: PathBuf, run: &Run<'_>) -> Interval {
        let path = std::path::absolute(&name).unwrap_or(name.clone());
        let now = || SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs());
        Interval {
            name,
            path: distinct_name(&path, false, run.recorder.identity, run.recorder.rank),
            parts: Vec::new(),
            started: (self.simulated_date.unwrap_or_else(now), run.guest.instructions()),
            pending: None,
            has_thread_filter: false,
        }
    }
}

/// A `struct ProfilerState`.
fn profiler_state(interval: Option<&Interval>, instructions: u64) -> Vec<u8> {
    let (mut words, mut name, mut samples) = ([0; 2], [0; 1024], 0);
    if let Some(Interval { name: given, started, .. }) = interval {
        words = [1, started.0];
        let given = given.as_os_str().as_encoded_bytes().iter();
        name[..1023].iter_mut().zip(given).for_each(|(to, from)| *to = *from);
        samples = (instructions.saturating_sub(started.1) / INSTRUCTIONS_PER_SAMPLE) as u32;
    }
    [words.map(u64::to_le_bytes).as_flattened(), &name, &samples.to_le_bytes()].concat()
}

impl Analysis for Gperftools {
    fn hooks(&self, function: FunctionId, code: &mut Code) -> bool {
        self.answers_calls && Call::of(function, code).is_some()
    }

    fn on(&mut self, event: ToolEvent<'_>, run: &mut Run<'_>) {
        match event {
            // A new program or process has no share in an earlier interval.
            ToolEvent::Process(ProcessEvent::Identified { simulated_date, .. }) => {
                self.simulated_date = simulated_date;
                self.interval = self.whole_run.clone().map(|name| self.begin(name, run));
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
        let started = self.interval.as_mut().filter(|it| it.pending != Some(Call::Start));
        started.into_iter().for_each(|interval| interval.parts.push(part.clone()));
    }

    fn dumped(&mut self, trigger: &Trigger, log: &mut Log) {
        let Some(interval) = &mut self.interval else { return };
        let call = interval.pending.take();
        let is_over = call == Some(Call::Stop)
            || matches!(trigger, Trigger::Termination(_) | Trigger::Exec { is_followed: false });
        if is_over || call == Some(Call::Flush) {
            let path = interval.path.display();
            match write(&interval.path, &interval.parts) {
                Ok(()) if is_over => log.inform(&[format!("pprof profile: {path}")]),
                Ok(()) => {}
                Err(error) => log.error(&format!("cannot write {path}: {error}")),
            }
            if is_over && interval.has_thread_filter {
                log.warn(&format!("filter_in_thread was not called, so {path} has all threads"));
            }
        }
        self.interval.take_if(|_| is_over);
    }
}

fn write(path: &Path, parts: &[Part]) -> Result<(), Box<dyn Error>> {
    let sum = sum_parts(path, parts.iter().cloned())?;
    let bytes = export(&sum, None, &Options::new(Format::Pprof))?.bytes;
    let mut file = AtomicFile::create_private(path)?;
    file.write_all(&bytes)?;
    Ok(file.commit()?)
}
