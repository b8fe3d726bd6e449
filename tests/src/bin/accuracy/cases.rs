//! What the benchmark runs.

use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source, available, repository};

/// Every third job is held out, so new ones go at the end.
const KERNEL_FILES: [&str; 5] =
    ["arithmetic.c", "branches.c", "memory.c", "containers.cpp", "hazards.c"];
const PROGRAMS: &str = include_str!("../../../accuracy/programs.txt");

pub(crate) enum Subject {
    /// In this executable. See `kernels/harness.h`.
    Kernel(PathBuf),
    Program(Vec<String>),
}

pub(crate) struct Case {
    /// `JOB/WAY` for a kernel.
    pub(crate) name: String,
    pub(crate) subject: Subject,
    /// Every third job and program. No parameter or rule of the model may be chosen by these.
    pub(crate) held_out: bool,
}

impl Case {
    pub(crate) fn job(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(job, _)| job)
    }
}

pub(crate) fn build(file: &str) -> PathBuf {
    Source::file(format!("tests/accuracy/kernels/{file}")).build()
}

pub(crate) fn all(dir: &Scratch) -> Vec<Case> {
    let mut cases = Vec::from_iter(KERNEL_FILES.iter().flat_map(|file| kernels(dir, file)));
    for (index, job) in cases.chunk_by_mut(|a, b| a.job() == b.job()).enumerate() {
        job.iter_mut().for_each(|case| case.held_out = index % 3 == 2);
    }
    dir.command("python3").arg(repository().join("tests/accuracy/inputs.py")).succeed();
    for (index, line) in PROGRAMS.lines().filter(|line| !line.starts_with('#')).enumerate() {
        let (name, command) = line.split_once(' ').expect("a name and a command");
        let words = Vec::from_iter(command.trim_start().split('|').map(str::to_owned));
        if words[0].starts_with("./") || available(&words[0], name) {
            let subject = Subject::Program(words);
            cases.push(Case { name: name.to_owned(), subject, held_out: index % 3 == 2 });
        }
    }
    cases
}

fn kernels(dir: &Scratch, file: &str) -> Vec<Case> {
    let executable = build(file);
    let case = |name: &str| Case {
        name: name.to_owned(),
        subject: Subject::Kernel(executable.clone()),
        held_out: false,
    };
    dir.command(&executable).succeed().stdout.lines().map(case).collect()
}
