//! What the benchmark runs.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use emul_tests::{Run, Scratch, available, kernels, repository};

/// Each list with whether it is held out.
const PROGRAMS: [(&str, bool); 2] = [
    (include_str!("../../../accuracy/programs.txt"), false),
    (include_str!("../../../accuracy/held_out.txt"), true),
];

pub(crate) enum Subject {
    /// In this executable. See `kernels/harness.h`.
    Kernel(PathBuf),
    Program(Program),
}

pub(crate) struct Program {
    pub(crate) words: Vec<String>,
    pub(crate) input: Option<String>,
    /// The one with which it succeeds.
    pub(crate) status: i32,
}

impl Program {
    fn parse(command: &str) -> Self {
        let mut words = Vec::from_iter(command.trim_start().split('|').map(str::to_owned));
        let mut last = |mark: char| Some(words.pop_if(|it| it.starts_with(mark))?.split_off(1));
        let status = last('=').map_or(0, |it| it.parse().expect("a status"));
        Self { input: last('<'), status, words }
    }

    /// Runs it under `wrapper`, and gives what that prints.
    pub(crate) fn run(&self, dir: &Scratch, mut wrapper: Command) -> String {
        if let Some(input) = &self.input {
            wrapper.stdin(File::open(dir.path().join(input)).expect("inputs.py has written it"));
        }
        let run = wrapper.args(&self.words).finish();
        assert_eq!(run.status.code(), Some(self.status), "{run}");
        run.stdout
    }
}

pub(crate) struct Case {
    /// `JOB/WAY` for a kernel.
    pub(crate) name: String,
    pub(crate) subject: Subject,
    /// No parameter or rule of the model may be chosen by these.
    pub(crate) held_out: bool,
}

impl Case {
    pub(crate) fn job(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(job, _)| job)
    }
}

pub(crate) fn all(dir: &Scratch) -> Vec<Case> {
    let kernel = |kernels::Kernel { name, executable, held_out }| Case {
        name,
        subject: Subject::Kernel(executable),
        held_out,
    };
    let mut cases = Vec::from_iter(kernels::all().into_iter().map(kernel));
    dir.command("python3").arg(repository().join("tests/accuracy/inputs.py")).succeed();
    for (list, held_out) in PROGRAMS {
        for line in list.lines().filter(|line| !line.starts_with('#')) {
            let (name, command) = line.split_once(' ').expect("a name and a command");
            let program = Program::parse(command);
            if program.words[0].starts_with("./") || available(&program.words[0], name) {
                cases.push(Case {
                    name: name.to_owned(),
                    subject: Subject::Program(program),
                    held_out,
                });
            }
        }
    }
    cases
}
