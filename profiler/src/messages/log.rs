//! Where emul's messages go during a run.

use std::io::{IsTerminal, Write};

use emul_emulator::HiddenFile;
use emul_profile::text::printable;

pub(crate) struct Log {
    /// `None` if stderr was closed.
    file: Option<HiddenFile>,
    quiet: bool,
    /// Of the guest's process, also in a hidden copy of it.
    pid: u32,
    /// Whether the guest's last message ended in mid-line.
    guest_line_open: bool,
}

impl Log {
    pub(crate) fn new(file: Option<HiddenFile>, quiet: bool) -> Self {
        Self { file, quiet, pid: std::process::id(), guest_line_open: false }
    }

    pub(crate) fn after_fork(&mut self) {
        self.pid = std::process::id();
    }

    pub(crate) fn file(&self) -> Option<&HiddenFile> {
        self.file.as_ref()
    }

    pub(crate) fn silence(&mut self) {
        self.quiet = true;
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.quiet || self.file.is_none()
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.file.as_ref().is_some_and(|log| log.with_file(|file| file.is_terminal()))
    }

    /// Lines that `-q` leaves out.
    pub(crate) fn inform(&mut self, lines: &[String]) {
        if !self.quiet {
            self.write_lines(lines);
        }
    }

    pub(crate) fn warn(&mut self, warning: &str) {
        self.write_lines(&[format!("Warning: {warning}")]);
    }

    pub(crate) fn error(&mut self, error: &str) {
        self.write_lines(&[format!("Error: {error}")]);
    }

    /// Text from a client request, which need not be whole lines.
    pub(crate) fn relay(&mut self, text: &str) {
        let mut output = String::new();
        for line in text.split_inclusive('\n') {
            if !self.guest_line_open {
                output += &format!("**{}** ", self.pid);
            }
            output += line;
            self.guest_line_open = !line.ends_with('\n');
        }
        self.write(&output);
    }

    /// In one write, so that processes do not mix their lines.
    pub(crate) fn write_lines(&mut self, lines: &[String]) {
        let pid = self.pid;
        let mut output = String::from(if self.guest_line_open { "\n" } else { "" });
        output.extend(lines.iter().map(|line| format!("=={pid}== {}\n", printable(line))));
        self.guest_line_open = false;
        self.write(&output);
    }

    pub(crate) fn write(&mut self, text: &str) {
        if let Some(file) = &mut self.file {
            // There is nowhere left to report that the log cannot be written.
            _ = file.write_all(text.as_bytes());
        }
    }
}
