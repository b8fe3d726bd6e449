//! The [`Tool`] that both profiling tools are.

mod gperftools;
mod process;
mod system_time;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use emul_callgraph::{FunctionId, FunctionTraits};
use emul_emulator::{
    AllocatorPart, CodeEvent, ExecPlan, Guest, GuestAddr, HiddenFile, JumpKind, ObjectId,
    Observation, ProcessEvent, ThreadId, Tool,
};
use emul_profile::SaveError;

use crate::client_requests::{self, Request};
use crate::code::Code;
use crate::collecting::Collecting;
use crate::family::{Family, Identity};
use crate::measure::Meters;
use crate::messages::{Log, Progress, backtrace};
use crate::recorder::{Recorder, Surroundings, Trigger};
use crate::selection::{Effect, Selection};
use crate::{Legacy, LogTarget, Settings, ToolKind};
pub use gperftools::Exporter;
pub(crate) use gperftools::GperftoolsCall;
use process::Exec;
use system_time::SystemTime;

/// How this emul was started.
pub struct Invocation {
    /// The guest's program and arguments.
    pub command: Vec<OsString>,
    /// `argv[0]` and options that give another emul the same settings, in any folder and
    /// environment.
    pub options: Vec<OsString>,
    /// Given if this emul follows the guest's `exec`.
    pub legacy: Option<Legacy>,
    pub write_pprof: Exporter,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{0}")]
    Output(SaveError),
    #[error("cannot write the log file {}: {}", .0.display(), .1)]
    LogFile(PathBuf, io::Error),
    #[error("cannot log to descriptor {0}: {1}")]
    LogDescriptor(RawFd, io::Error),
    #[error("cannot map shared memory: {0}")]
    Memory(io::Error),
}

pub struct Profiler {
    settings: Settings,
    command: String,
    options: Vec<OsString>,
    /// Paths in messages are relative to it, if it is where the user started emul.
    home_folder: Option<PathBuf>,
    family: Family,
    log: Log,
    progress: Progress,
    code: Code,
    selection: Selection,
    collecting: Collecting,
    recorder: Recorder,
    meters: Meters,
    system_time: SystemTime,
    write_pprof: Exporter,
    /// Where the stretch that is being copied for gperftools' users goes.
    stretch: Option<PathBuf>,
    exec: Exec,
}

impl Profiler {
    /// Fails if the log or the profile could not be written.
    pub fn new(settings: Settings, invocation: Invocation) -> Result<Self, SetupError> {
        let Invocation { command, options, legacy, write_pprof } = invocation;
        let family = Family::join(legacy.and_then(|it| it.counters)).map_err(SetupError::Memory)?;
        let own = legacy.filter(|legacy| legacy.pid == std::process::id());
        let identity = own.map_or_else(|| family.register_process(), |it| it.identity);
        let mut recorder = Recorder::new(&settings, identity, &family);
        match legacy {
            Some(legacy) => recorder.files.adopt(legacy.held, own.is_some()),
            None if settings.tool == ToolKind::None => {}
            None => {
                let named = settings.output.name.expand(std::process::id(), identity.sequence);
                recorder.files.check(&named).map_err(SetupError::Output)?;
            }
        }
        let log_file = match legacy {
            Some(legacy) => legacy.log.and_then(|number| HiddenFile::adopt(number).ok()),
            None => open_log(&settings.logging.target, identity)?,
        };
        let log = Log::new(log_file, settings.logging.quiet);
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        let is_watched = settings.conventions.additions && !log.is_quiet() && log.is_terminal();
        let mut profiler = Self {
            command: words.join(" "),
            options,
            home_folder: std::env::current_dir().ok().filter(|_| legacy.is_none()),
            progress: Progress::new(is_watched),
            code: Code::new(settings.naming.clone()),
            selection: Selection::new(&settings),
            collecting: Collecting::new(&settings.collection),
            meters: Meters::new(&settings),
            system_time: SystemTime::default(),
            write_pprof,
            stretch: None,
            exec: Exec::default(),
            family,
            log,
            recorder,
            settings,
        };
        if legacy.is_some() && own.is_none() {
            profiler.open_own_log();
        }
        profiler.begin_whole_run_stretch();
        Ok(profiler)
    }

    fn dump(&mut self, trigger: &Trigger, guest: &mut dyn Guest) {
        let Self { settings, command, family, code, log, meters, .. } = self;
        self.progress.erase(log);
        self.recorder.dump(
            trigger,
            Surroundings { settings, command, family, code, log, meters },
            guest,
        );
    }

    fn zero(&mut self, guest: &mut dyn Guest) {
        guest.discard_counts();
        self.meters.clear();
    }

    fn dump_for(&mut self, option: &str, function: FunctionId, guest: &mut dyn Guest) {
        let trigger = Trigger::Option(format!("{option}={}", self.code.name(function)));
        self.dump(&trigger, guest);
    }

    fn entered(&mut self, function: FunctionId, guest: &mut dyn Guest) {
        self.selection.note_entered(function, &self.family);
        if self.selection.has(function, Effect::DumpBefore) {
            self.dump_for("--dump-before", function, guest);
        }
        if self.selection.has(function, Effect::ZeroBefore) {
            self.zero(guest);
        }
        if self.selection.has(function, Effect::Toggle) {
            self.collecting.toggle(guest);
        }
        if self.selection.has(function, Effect::Region) {
            self.collecting.enter_region(&self.family, guest);
        }
        if self.selection.has(function, Effect::Escape) {
            self.collecting.leave_handler(guest);
        }
        if let Some(call) = self.selection.gperftools_call(function) {
            let result = self.answer_gperftools(call, guest);
            guest.return_at_once(result);
        }
    }

    fn left(&mut self, function: FunctionId, guest: &mut dyn Guest) {
        if self.selection.has(function, Effect::Region) {
            self.collecting.leave_region(&self.family, guest);
        }
        if self.selection.has(function, Effect::Toggle) {
            self.collecting.toggle(guest);
        }
        if self.selection.has(function, Effect::DumpAfter) {
            self.dump_for("--dump-after", function, guest);
        }
    }

    fn slice_ended(&mut self, guest: &mut dyn Guest) {
        self.collecting.follow_regions(&self.family, guest);
        self.progress.update(guest.instructions(), &mut self.log);
        if let Some(blocks) = self.settings.collection.dump_every_blocks
            && self.recorder.blocks_in_part(guest) >= blocks
        {
            self.dump(&Trigger::Option(format!("--dump-every-bb={blocks}")), guest);
        }
    }

    fn set_instrumenting(&mut self, on: bool, guest: &mut dyn Guest) {
        match (guest.is_instrumenting() == on, self.settings.tool) {
            (true, ToolKind::Cachegrind) => {
                let (request, state) = if on { ("START", "enabled") } else { ("STOP", "disabled") };
                self.log.inform(&[format!(
                    "Warning: CACHEGRIND_{request}_INSTRUMENTATION called, but instrumentation is \
                     already {state}"
                )]);
            }
            (true, _) => {}
            (false, tool) => {
                if on && tool == ToolKind::Callgrind {
                    guest.empty_caches();
                }
                guest.set_instrumenting(on);
            }
        }
    }

    fn print_for_guest(&mut self, text: &str, with_backtrace: bool, guest: &dyn Guest) {
        self.progress.erase(&mut self.log);
        self.log.relay(text);
        if with_backtrace {
            self.log.write_lines(&backtrace(guest, &mut self.code));
        }
    }
}

impl Tool for Profiler {
    fn object_at(&mut self, address: GuestAddr) -> ObjectId {
        self.code.binaries.object_at(address)
    }

    fn function_at(&mut self, target: GuestAddr) -> FunctionId {
        self.code.function_called_at(target)
    }

    fn classify_jump(&mut self, from: FunctionId, target: GuestAddr) -> JumpKind {
        let kind = self.code.classify_jump(from, target);
        if let (Some(observer), JumpKind::Enters(to)) = (&mut self.meters.observer, kind) {
            observer.note_tail_call(from, to);
        }
        kind
    }

    fn traits(&mut self, function: FunctionId) -> FunctionTraits {
        let Self { code, settings, .. } = self;
        let mut traits = self.selection.traits(function, code, settings, &self.family);
        traits.hooked |= self.meters.calls.choose(function, &settings.measurements.calls, code);
        traits.hooked |= self.meters.observer.as_mut().is_some_and(|it| it.choose(function, code));
        traits
    }

    fn function_name(&mut self, address: GuestAddr) -> String {
        let function = self.code.function_called_at(address);
        self.code.name(function).to_owned()
    }

    fn on_process_event(&mut self, event: ProcessEvent<'_>, guest: &mut dyn Guest) {
        self.process_event(event, guest);
    }

    fn on_code_event(&mut self, event: CodeEvent, guest: &mut dyn Guest) {
        match event {
            CodeEvent::Entered { function, outermost } => {
                if outermost {
                    self.entered(function, guest);
                }
                if let Some(observer) = &mut self.meters.observer {
                    observer.entered(function, &mut self.code, guest);
                }
                let patterns = self.meters.calls.entered(function, &self.code, guest);
                patterns.into_iter().for_each(|pattern| self.family.mark_matched(pattern));
            }
            CodeEvent::Left { function, outermost, returned } => {
                self.meters.observer.iter_mut().for_each(|it| it.left(function, returned, guest));
                self.meters.calls.left(function, returned, &self.code, guest);
                if outermost {
                    self.left(function, guest);
                }
            }
            CodeEvent::Progress => self.slice_ended(guest),
        }
    }

    fn on_client_request(&mut self, words: [u64; 6], guest: &mut dyn Guest) -> Option<u64> {
        match client_requests::decode(words, self.settings.tool, guest)? {
            Request::Answer(answer) => return Some(answer),
            Request::Print { text, backtrace } => {
                self.print_for_guest(&text, backtrace, guest);
                return Some(text.len() as u64);
            }
            Request::Dump { label } => self.dump(&Trigger::Request(label), guest),
            Request::Zero => self.zero(guest),
            Request::ToggleCollection => self.collecting.toggle(guest),
            Request::Instrument { on } => self.set_instrumenting(on, guest),
        }
        Some(0)
    }

    fn observe(&mut self, thread: ThreadId, observations: &[Observation]) {
        if let Some(observer) = &mut self.meters.observer {
            observer.observe(thread, observations, &self.code);
        }
    }

    fn allocator_part(
        &mut self,
        function: FunctionId,
        address: GuestAddr,
    ) -> Option<AllocatorPart> {
        self.meters.observer.as_mut()?.allocator_part(function, address, &self.code)
    }

    fn plan_exec(&mut self, program: &Path, arguments: &[OsString], can_follow: bool) -> ExecPlan {
        self.exec_plan(program, arguments, can_follow)
    }
}

fn open_log(target: &LogTarget, identity: Identity) -> Result<Option<HiddenFile>, SetupError> {
    match target {
        // A program may be started with stderr closed.
        LogTarget::Descriptor(2) => Ok(HiddenFile::duplicate_number(2).ok()),
        &LogTarget::Descriptor(number) => HiddenFile::duplicate_number(number)
            .map(Some)
            .map_err(|error| SetupError::LogDescriptor(number, error)),
        LogTarget::File(name) => {
            let path = name.expand(std::process::id(), identity.sequence);
            let file = File::create(&path).and_then(HiddenFile::duplicate);
            file.map(Some).map_err(|error| SetupError::LogFile(path, error))
        }
    }
}
