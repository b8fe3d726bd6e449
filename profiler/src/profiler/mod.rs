//! The [`Tool`] that both profiling tools are.

mod control;
mod oracle;
mod process;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use emul_callgraph::FunctionId;
use emul_emulator::{
    CodeEvent, ExecPlan, Guest, GuestControl, HiddenFile, ProcessEvent, Tool, ToolEvent,
    in_hidden_copy,
};
use emul_profile::{NoteKind, SaveError};
use serde::{Deserialize, Serialize};

use crate::analysis::Analyses;
use crate::checkpoints::Schedule;
use crate::client_requests::{self, Request};
use crate::code::Code;
use crate::collecting::Collecting;
use crate::messages::{Log, Progress, backtrace};
use crate::process_tree::{Identity, ProcessTree, TreeLink};
use crate::recorder::{Recorder, Surroundings, Trigger};
use crate::selection::{Effect, Selection};
use crate::{Dialect, LogTarget, Origin, Settings, ToolKind};
use process::Exec;

/// How this emul was started.
pub struct Invocation {
    /// The guest's program and arguments.
    pub command: Vec<OsString>,
    pub origin: Origin,
    /// Given if this emul follows the guest's `exec`.
    pub resumed: Option<Resumed>,
}

/// The profiler's share of the state that crosses an `exec`.
#[derive(Serialize, Deserialize)]
pub struct Resumed {
    pub origin: Origin,
    /// Whether instrumentation was on at the `exec`.
    pub was_instrumenting: bool,
    processes: TreeLink,
    identity: Identity,
    /// Whose identity that is. After a `vfork`, it is the parent's.
    pid: u32,
    home_folder: Option<OsString>,
    log: Option<RawFd>,
    /// Output files that were opened ahead of need.
    held: [Option<RawFd>; 3],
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
    origin: Origin,
    /// Where the user started emul. Paths in messages are relative to it.
    home_folder: Option<PathBuf>,
    processes: ProcessTree,
    log: Log,
    progress: Progress,
    code: Code,
    selection: Selection,
    collecting: Collecting,
    recorder: Recorder,
    analyses: Analyses,
    checkpoints: Schedule,
    exec: Exec,
}

impl Profiler {
    /// Fails if the log or the profile could not be written.
    pub fn new(settings: Settings, invocation: Invocation) -> Result<Self, SetupError> {
        let Invocation { command, origin, resumed } = invocation;
        let link = resumed.as_ref().map(|it| it.processes.clone());
        let processes =
            link.map_or_else(ProcessTree::new, ProcessTree::join).map_err(SetupError::Memory)?;
        let resumed = resumed.as_ref();
        let own = resumed.filter(|resumed| resumed.pid == std::process::id());
        let identity = own.map_or_else(|| processes.register_process(), |it| it.identity);
        let mut recorder = Recorder::new(&settings, identity, &processes);
        match resumed {
            Some(resumed) => recorder.files.adopt(resumed.held, own.is_some()),
            None if settings.tool == ToolKind::None => {}
            None => {
                let named = settings.output.name.expand(std::process::id(), identity.sequence);
                recorder.files.check(&named).map_err(SetupError::Output)?;
            }
        }
        let log_file = match resumed {
            Some(resumed) => resumed.log.and_then(|number| HiddenFile::adopt(number).ok()),
            None => open_log(&settings.logging.target, identity)?,
        };
        let log = Log::new(log_file, settings.logging.quiet);
        let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
        let is_watched = settings.dialect == Dialect::Emul && !log.is_quiet() && log.is_terminal();
        let mut profiler = Self {
            command: words.join(" "),
            origin,
            home_folder: match resumed {
                Some(resumed) => resumed.home_folder.clone().map(PathBuf::from),
                None => std::env::current_dir().ok(),
            },
            progress: Progress::new(is_watched, &settings),
            code: Code::new(settings.naming.clone(), settings.dialect),
            selection: Selection::new(&settings),
            collecting: Collecting::new(&settings.collection),
            analyses: Analyses::new(&settings),
            checkpoints: Schedule::new(settings.output.checkpoints),
            exec: Exec::default(),
            processes,
            log,
            recorder,
            settings,
        };
        if resumed.is_some() && own.is_none() {
            profiler.open_own_log();
        }
        Ok(profiler)
    }

    fn dump(&mut self, trigger: &Trigger, guest: &mut dyn GuestControl) {
        guest.stop_threads(self);
        let Self { settings, command, processes, code, log, analyses, .. } = self;
        self.progress.erase(log);
        self.recorder.dump(
            trigger,
            Surroundings { settings, command, processes, code, log, analyses },
            guest,
        );
    }

    fn zero(&mut self, guest: &mut dyn GuestControl) {
        guest.discard_counts();
        self.analyses.reset();
        self.recorder.files.remove_checkpoint();
    }

    /// Taking the counts resets them, so a copy of the process does it. A checkpoint that fails
    /// loses nothing, and is not worth a message.
    fn checkpoint(&mut self, guest: &mut dyn GuestControl) {
        let started = Instant::now();
        guest.stop_threads(self);
        if self.recorder.files.prepare_checkpoint() {
            in_hidden_copy(|| {
                self.log = Log::new(None, true);
                self.recorder.files.redirect_to_checkpoint();
                self.dump(&Trigger::Checkpoint, guest);
            });
        }
        self.checkpoints.restart_after(started.elapsed(), guest.instructions());
    }

    fn dump_for(&mut self, option: &str, function: FunctionId, guest: &mut dyn GuestControl) {
        let trigger = Trigger::Option(format!("{option}={}", self.code.name(function)));
        self.dump(&trigger, guest);
    }

    fn entered(&mut self, function: FunctionId, guest: &mut dyn GuestControl) {
        self.selection.note_entered(function, &mut self.code, &self.processes);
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
            self.collecting.enter_region(&self.processes, guest);
        }
        if self.selection.has(function, Effect::Escape) {
            self.collecting.leave_handler(guest);
        }
    }

    fn left(&mut self, function: FunctionId, guest: &mut dyn GuestControl) {
        if self.selection.has(function, Effect::Region) {
            self.collecting.leave_region(&self.processes, guest);
        }
        if self.selection.has(function, Effect::Toggle) {
            self.collecting.toggle(guest);
        }
        if self.selection.has(function, Effect::DumpAfter) {
            self.dump_for("--dump-after", function, guest);
        }
    }

    fn slice_ended(&mut self, guest: &mut dyn GuestControl) {
        self.collecting.follow_regions(&self.processes, guest);
        self.progress.update(guest, &mut self.log);
        if let Some(blocks) = self.settings.collection.dump_every_blocks
            && self.recorder.blocks_in_part(guest) >= blocks
        {
            self.dump(&Trigger::Option(format!("--dump-every-bb={blocks}")), guest);
        }
        if self.checkpoints.is_due() {
            self.checkpoint(guest);
        }
    }

    fn set_instrumenting(&mut self, on: bool, guest: &mut dyn GuestControl) {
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

    fn client_request(&mut self, words: [u64; 6], guest: &mut dyn GuestControl) {
        let Some(request) =
            client_requests::decode(words, self.settings.tool, &mut self.code, guest)
        else {
            return;
        };
        if !matches!(request, Request::Ignored { .. }) {
            guest.answer(0);
        }
        match request {
            Request::Ignored { note, answer } => {
                self.recorder.notes.add(NoteKind::Refusal, &note);
                answer.into_iter().for_each(|answer| guest.answer(answer));
            }
            Request::Answer(answer) => guest.answer(answer),
            Request::Print { text, backtrace } => {
                self.print_for_guest(&text, backtrace, guest);
                guest.answer(text.len() as u64);
            }
            Request::Dump { label } => self.dump(&Trigger::Request(label), guest),
            Request::Zero => self.zero(guest),
            Request::ToggleCollection => self.collecting.toggle(guest),
            Request::Instrument { on } => self.set_instrumenting(on, guest),
        }
    }

    fn tell_analyses(&mut self, event: ToolEvent<'_>, guest: &mut dyn GuestControl) {
        let Self { code, processes, recorder, .. } = self;
        if let Some(trigger) = self.analyses.on(event, guest, code, processes, recorder) {
            self.dump(&trigger, guest);
        }
    }
}

impl Tool for Profiler {
    fn on(&mut self, event: ToolEvent<'_>, guest: &mut dyn GuestControl) {
        // What the analyses find at the end of something belongs in the part that it may dump.
        let is_end = matches!(
            event,
            ToolEvent::Code(CodeEvent::Left { .. })
                | ToolEvent::Process(ProcessEvent::Replacing { .. } | ProcessEvent::Ending(_))
        );
        if is_end {
            self.tell_analyses(event, guest);
        }
        match event {
            ToolEvent::Process(event) => self.process_event(event, guest),
            ToolEvent::Code(CodeEvent::Entered { function, outermost: true }) => {
                self.entered(function, guest)
            }
            ToolEvent::Code(CodeEvent::Left { function, outermost: true, .. }) => {
                self.left(function, guest)
            }
            ToolEvent::Code(CodeEvent::EnteredCopy { mark, outermost }) => {
                self.selection.note_entered_copy(mark, &self.processes);
                if outermost {
                    self.collecting.enter_region(&self.processes, guest);
                }
            }
            ToolEvent::Code(CodeEvent::LeftCopies) => {
                self.collecting.leave_region(&self.processes, guest)
            }
            ToolEvent::Progress => self.slice_ended(guest),
            ToolEvent::ClientRequest(words) => self.client_request(words, guest),
            ToolEvent::Code(_) | ToolEvent::Observed(_) | ToolEvent::Timed(_) => {}
        }
        if !is_end {
            self.tell_analyses(event, guest);
        }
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
