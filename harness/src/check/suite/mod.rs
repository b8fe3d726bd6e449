//! Benchmark suites that people already have, taken apart into their cases.
//!
//! A harness repeats a case until a clock says stop, so a whole run of it says nothing about the
//! case. Each case is therefore run alone, for a fixed number of iterations, and the profiler counts
//! only what the harness would have timed. Building and listing run natively.

mod cargo;
mod go;
mod harness;

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;

use super::config::Bench;
use super::runner::{Failure, Runner, cannot, find_program};
pub(super) use harness::{Case, Harness};

/// What a benchmark's command is, if not a plain program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Suite {
    /// `cargo bench`, whose binaries each have a harness.
    Cargo,
    /// `go test -bench`, likewise.
    GoTest,
    Program(Harness),
}

const NAMES: [(&str, Suite); 7] = [
    ("cargo-bench", Suite::Cargo),
    ("criterion", Suite::Program(Harness::Criterion)),
    ("divan", Suite::Program(Harness::Divan)),
    ("go", Suite::Program(Harness::Go)),
    ("go-test", Suite::GoTest),
    ("google-benchmark", Suite::Program(Harness::Google)),
    ("pytest-benchmark", Suite::Program(Harness::Pytest)),
];

impl Suite {
    pub(super) fn recognise(program: &Path, arguments: &[String]) -> Option<Self> {
        let name = program.file_name()?.to_str()?;
        let mut words = arguments.iter().map(String::as_str).skip_while(|it| it.starts_with('+'));
        match (name, words.next()) {
            ("cargo", Some("bench")) => Some(Self::Cargo),
            ("go", Some("test")) => Some(Self::GoTest),
            _ if name.starts_with("pytest")
                || name == "py.test"
                || arguments.iter().any(|word| word == "pytest") =>
            {
                Some(Self::Program(Harness::Pytest))
            }
            _ => Harness::linked_into(program).ok()?.map(Self::Program),
        }
    }

    /// A benchmark for each case. `scratch` is a folder for what they need while they run.
    pub(super) fn cases(
        self,
        bench: &Bench,
        runner: &Runner<'_>,
        scratch: &Path,
    ) -> Result<Vec<Bench>, Failure> {
        let programs = match self {
            Self::Cargo => cargo::build(bench)?,
            Self::GoTest => go::build(bench, scratch)?,
            Self::Program(harness) => vec![(harness, bench.clone())],
        };
        let mut cases = Vec::new();
        for (harness, program) in programs {
            cases.extend(harness.cases(program, runner, scratch)?);
        }
        match cases.is_empty() {
            true => Err(format!(
                "its suite lists no cases; check its `command`, and that it is a {self} suite"
            )
            .into()),
            false => Ok(cases),
        }
    }
}

/// The cases that each harness would mean by printing `listing`. For the fuzzer.
pub fn listed_cases(listing: &str) -> impl Iterator<Item = String> {
    NAMES.into_iter().flat_map(|(_, suite)| match suite {
        Suite::Program(harness) => harness.listed_ids(listing),
        Suite::Cargo | Suite::GoTest => Vec::new(),
    })
}

impl fmt::Display for Suite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(NAMES.iter().find(|(_, suite)| suite == self).map_or("", |(name, _)| name))
    }
}

impl FromStr for Suite {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = NAMES.iter().find(|(name, _)| *name == text).map(|&(_, suite)| suite);
        found.ok_or_else(|| format!("`suite` is one of {}", NAMES.map(|(name, _)| name).join(", ")))
    }
}

/// The benchmark's build tool. Unlike a benchmark, it gets the caller's environment.
fn build_tool(bench: &Bench) -> Command {
    let mut command = Command::new(find_program(bench));
    command.current_dir(&bench.folder).stdin(Stdio::null());
    command
}

fn output_of(command: &mut Command) -> Result<String, Failure> {
    let tool = Path::new(command.get_program()).to_owned();
    let output = command.output().map_err(|error| cannot("start", &tool, &error))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        false => Err(Failure::with_stderr("it does not build".to_owned(), &output.stderr)),
    }
}
