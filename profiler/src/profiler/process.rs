//! Following the guest through threads, `fork`, `exec` and its end.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use emul_cachesim::Event;
use emul_emulator::{
    Ending, ExecPlan, Guest, GuestAddr, GuestControl, HiddenFile, Note, ProcessEvent,
    SyscallRecord, in_hidden_copy,
};
use emul_profile::{NoteKind, Unprofiled};

use super::{Profiler, Resumed, open_log};
use crate::checkpoints::Schedule;
use crate::messages::{Log, Summary, backtrace, banner, fatal_signal, nothing_counted};
use crate::process_tree::{Counter, Identity};
use crate::recorder::Trigger;
use crate::{Dialect, LogTarget, Pattern, ToolKind};

/// A program that has a summary beside the run's gets a full one from this size on.
const NOTABLE_INSTRUCTIONS: u64 = 10_000_000;

const SIGTERM: i32 = 15;

/// How far an `exec` has got.
#[derive(Default)]
pub(super) struct Exec {
    /// What the current system call is to start.
    planned: Option<NextProgram>,
    is_instrumenting: bool,
    is_followed: bool,
    /// The profile is closed. If the guest runs on, the kernel has refused.
    is_under_way: bool,
}

enum NextProgram {
    Profiled,
    Unprofiled(Unprofiled),
}

impl Profiler {
    pub(super) fn process_event(&mut self, event: ProcessEvent<'_>, guest: &mut dyn GuestControl) {
        let is_profiling = self.settings.tool != ToolKind::None;
        match event {
            ProcessEvent::ThreadStarted { parent } => {
                if parent.is_none() {
                    self.greet();
                }
                self.recorder.note_thread(guest.thread());
                self.collecting.thread_started(&self.processes, guest);
            }
            ProcessEvent::ThreadEnded => {
                // A vfork child ends as a thread when its `exec` succeeds.
                self.note_next_program();
                self.collecting.thread_ended(&self.processes, guest);
            }
            ProcessEvent::CodeMapped(mapping) if is_profiling => {
                self.code.binaries.map(mapping, guest)
            }
            ProcessEvent::Identified { pid, .. } if is_profiling => {
                self.code.binaries.generated.process_identified(pid)
            }
            ProcessEvent::SyscallStarting { name, first_argument } => {
                self.exec.planned = None;
                self.exec.is_instrumenting = guest.is_instrumenting();
                self.progress.before_syscall(name, first_argument, &mut self.log);
            }
            ProcessEvent::Syscall(call) => self.syscall_returned(call, guest),
            ProcessEvent::SignalDelivered { .. } => self.collecting.enter_handler(guest),
            ProcessEvent::SignalReturned => self.collecting.leave_handler(guest),
            ProcessEvent::Waiting { remind_at } => remind_at.set(self.while_waiting(guest)),
            ProcessEvent::Ordered { order, reply } => _ = reply.set(self.obey(order, guest)),
            ProcessEvent::Forked => self.forked(guest),
            ProcessEvent::LosingPrivileges if is_profiling => {
                self.recorder.files.reserve(self.settings.dialect == Dialect::Emul);
                self.code.binaries.open_debug_files();
            }
            ProcessEvent::Replacing { is_followed } => self.replacing(is_followed, guest),
            ProcessEvent::Ending(ending) => self.ending(ending, guest),
            ProcessEvent::Note(note) => self.note(note),
            _ => {}
        }
    }

    fn note(&mut self, note: &Note) {
        let notes = &mut self.recorder.notes;
        match note {
            Note::Refusal(text) => notes.add(NoteKind::Refusal, text),
            Note::Approximation(text) => notes.add(NoteKind::Approximation, text),
            Note::DependsOn(source) => notes.add(
                NoteKind::Variation,
                &["counts may vary between runs: the program depends on ", source].concat(),
            ),
        }
    }

    fn syscall_returned(&mut self, call: &SyscallRecord, guest: &mut dyn GuestControl) {
        self.exec.planned = None;
        self.code.binaries.generated.syscall_returned(call.name);
        if has_forked(call, guest) {
            self.processes.add(Counter::Started, 1);
        }
        if self.exec.is_under_way && call.name.starts_with("execve") {
            self.exec_failed();
        }
        self.collecting.follow_regions(&self.processes, guest);
    }

    fn forked(&mut self, guest: &mut dyn GuestControl) {
        self.recorder = self.recorder.of_child(&self.settings, &self.processes);
        self.log.after_fork();
        self.checkpoints = Schedule::new(self.settings.output.checkpoints);
        self.collecting.forked(&self.processes, guest);
        if self.settings.dialect == Dialect::Emul {
            self.zero(guest);
            // `callgrind_annotate` takes the cost of a call without a count for the caller's own.
            guest.count_open_calls();
        }
        if self.settings.logging.silent_after_fork {
            self.log.silence();
        } else if self.open_own_log() {
            self.greet();
        }
    }

    /// Gives a new process a log file of its own, if the name allows. Returns whether it did.
    pub(super) fn open_own_log(&mut self) -> bool {
        let logging = &self.settings.logging;
        if !matches!(&logging.target, LogTarget::File(name) if name.is_per_process()) {
            return false;
        }
        let opened = open_log(&logging.target, self.recorder.identity);
        let opened = opened.inspect_err(|error| self.log.warn(&error.to_string()));
        opened.map(|file| self.log = Log::new(file, logging.quiet)).is_ok()
    }

    fn greet(&mut self) {
        if self.settings.dialect == Dialect::Valgrind {
            self.log.inform(&banner(&self.settings, &self.command));
        }
    }

    pub(super) fn exec_plan(
        &mut self,
        program: &Path,
        arguments: &[OsString],
        can_follow: bool,
    ) -> ExecPlan {
        let children = &self.settings.children;
        let matches = |patterns: &[Pattern], text: &std::ffi::OsStr| {
            patterns.iter().any(|pattern| pattern.matches(&text.to_string_lossy()))
        };
        let is_followed = children.follow
            && !matches(&children.skipped_programs, program.as_os_str())
            && !arguments.iter().any(|it| matches(&children.skipped_arguments, it));
        self.exec.planned = Some(match is_followed && can_follow {
            true => NextProgram::Profiled,
            false => NextProgram::Unprofiled(Unprofiled {
                program: program.display().to_string(),
                by_request: !is_followed,
            }),
        });
        if !is_followed {
            return ExecPlan::Native;
        }
        let identity = self.recorder.identity;
        ExecPlan::follow(&Resumed {
            origin: self.origin.clone(),
            was_instrumenting: self.exec.is_instrumenting,
            identity: match self.settings.dialect {
                Dialect::Emul => Identity { images: identity.images + 1, ..identity },
                Dialect::Valgrind => Identity { parts: 0, ..identity },
            },
            pid: std::process::id(),
            home_folder: self.home_folder.clone().map(PathBuf::into_os_string),
            processes: self.processes.link(),
            log: self.log.file().map(HiddenFile::inherit_across_exec),
            held: self.recorder.files.inherit_across_exec(),
        })
    }

    /// Records that the planned program starts, so that readers can tell if it has no profile.
    fn note_next_program(&mut self) {
        match self.exec.planned.take() {
            Some(NextProgram::Profiled) => self.processes.add(Counter::Started, 1),
            Some(NextProgram::Unprofiled(program)) => self.recorder.note_unprofiled(program),
            None => {}
        }
    }

    fn replacing(&mut self, is_followed: bool, guest: &mut dyn GuestControl) {
        self.note_next_program();
        self.exec = Exec { is_followed, is_under_way: true, ..Exec::default() };
        self.collecting.close_regions(&self.processes);
        if self.settings.dialect == Dialect::Emul {
            self.conclude(&Trigger::Exec { is_followed }, guest);
        } else if self.settings.tool == ToolKind::Callgrind && !self.exec.is_followed {
            self.recorder.leave_placeholder(None, &mut self.log);
        }
    }

    /// What the guest does from here on is a profile of its own.
    fn exec_failed(&mut self) {
        let is_followed = std::mem::take(&mut self.exec).is_followed;
        self.collecting.reopen_regions(&self.processes);
        if self.settings.dialect == Dialect::Emul && self.settings.tool != ToolKind::None {
            if !is_followed {
                self.recorder.move_aside(&mut self.log);
                self.processes.add(Counter::Started, 1);
            }
            self.recorder.begin_next_program(&self.processes);
        }
    }

    fn ending(&mut self, ending: Ending, guest: &mut dyn GuestControl) {
        self.exec = Exec::default();
        self.collecting.close_regions(&self.processes);
        if let Ending::Signal(signal) = ending {
            self.progress.erase(&mut self.log);
            let frames = backtrace(guest, &mut self.code);
            self.log.inform(&[vec![String::new(), fatal_signal(signal)], frames].concat());
        }
        // Launchers follow SIGTERM or a rank's failure with a SIGKILL to the process group, Open
        // MPI's after a second. A large profile takes longer, so it is written outside the group.
        let is_failed_rank = self.recorder.rank.is_some() && ending != Ending::Exit(0);
        let is_pressed = is_failed_rank || ending == Ending::Signal(SIGTERM);
        let mut conclude = || self.conclude(&Trigger::Termination(ending), guest);
        if !(is_pressed && in_hidden_copy(&mut conclude)) {
            conclude();
        }
    }

    /// Writes this program's last part and its summary.
    fn conclude(&mut self, trigger: &Trigger, guest: &mut dyn GuestControl) {
        self.progress.erase(&mut self.log);
        let is_main = self.recorder.identity.is_first_process() && !self.exec.is_followed;
        let mut path = None;
        let warnings = self.unmatched_patterns(is_main);
        if self.settings.tool != ToolKind::None {
            warnings.iter().for_each(|it| self.recorder.notes.add(NoteKind::Warning, it));
            self.dump(trigger, guest);
            if self.settings.naming.jit_names {
                self.code.binaries.generated.remove_file();
            }
            path = match self.exec.is_followed {
                true => self.recorder.move_aside(&mut self.log),
                false => self.recorder.written_path().map(Path::to_owned),
            };
            if is_main && self.settings.dialect == Dialect::Emul {
                self.recorder.remove_leftovers(&self.settings, &self.processes);
            }
            self.processes.add_program(&self.recorder.tally.totals);
        }
        self.processes.add(Counter::Summed, is_main.into());
        if !self.log.is_quiet() {
            let lines = self.summary(path.as_deref(), is_main);
            self.log.inform(&lines);
        }
        warnings.iter().for_each(|warning| self.log.warn(warning));
        if is_main && self.settings.tool != ToolKind::None && self.processes.total(Event::Ir) == 0 {
            self.log.warn(&nothing_counted(&self.settings, guest.is_instrumenting()));
        }
    }

    /// Each program tells the others what it has matched, and the main one warns of the rest.
    fn unmatched_patterns(&mut self, is_main: bool) -> Vec<String> {
        let (filter, code) = (self.settings.graph.filter.as_ref(), &mut self.code);
        self.selection.note_matches(filter, code, &self.processes);
        match is_main && self.settings.dialect == Dialect::Emul && self.settings.tracks_calls() {
            true => self.selection.unmatched(filter, code, &self.processes),
            false => Vec::new(),
        }
    }

    fn summary(&mut self, path: Option<&Path>, is_main: bool) -> Vec<String> {
        let (settings, recorder) = (&self.settings, &self.recorder);
        let relative = path.and_then(|path| path.strip_prefix(self.home_folder.as_ref()?).ok());
        let logging = &settings.logging;
        let has_own_log = matches!(&logging.target, LogTarget::File(name) if name.is_per_process());
        let is_joint = settings.dialect == Dialect::Emul && !logging.verbose && !has_own_log;
        let summary = Summary {
            is_joint,
            settings,
            processes: &self.processes,
            command: &self.command,
            rank: recorder.rank,
            tally: &recorder.tally,
            prediction: self.analyses.prediction(),
            notes: recorder.all_notes(settings, &self.processes, &self.command),
            on_behaviour: &recorder.notes,
            path: relative.or(path),
        };
        let code = &mut self.code;
        if settings.tool == ToolKind::None {
            return summary.note_lines();
        } else if settings.dialect == Dialect::Valgrind {
            return summary.valgrinds();
        } else if is_joint && !is_main {
            summary.offer(code);
            if self.processes.get(Counter::Summed) == 0 {
                return summary.notes_on_behaviour();
            }
        }
        let is_notable = is_main || recorder.tally.totals.of(Event::Ir) >= NOTABLE_INSTRUCTIONS;
        if !is_notable || recorder.rank.is_some_and(|rank| rank.number > 0) {
            summary.brief()
        } else if is_main && is_joint {
            summary.of_run(code)
        } else {
            let run_totals = summary.run_totals().filter(|_| is_main);
            summary.full(code).into_iter().chain(run_totals).collect()
        }
    }
}

/// Whether the call has made a process with memory of its own.
fn has_forked(call: &SyscallRecord, guest: &dyn Guest) -> bool {
    const CLONE_VM: u64 = 0x100;
    let mut flags = [0; 8];
    let flags = match call.name {
        "fork" => 0,
        "clone" => call.arguments[0],
        "clone3" if guest.read(GuestAddr(call.arguments[0]), &mut flags) => {
            u64::from_le_bytes(flags)
        }
        _ => return false,
    };
    call.result > 0 && flags & CLONE_VM == 0
}
