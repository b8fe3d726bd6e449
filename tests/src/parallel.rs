//! The parallel sample programs, whose phases each have a fault and a repaired twin.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use crate::{Run, Source, available, cache_dir, missing, repository};

const RAYON: &str = "sample-programs/parallel/rayon";

/// One sample, built with one compiler.
pub struct ParallelSample {
    pub name: String,
    pub executable: PathBuf,
    /// Each phase, with the kind of finding that its fault deserves.
    pub phases: &'static [(&'static str, &'static str)],
    source: PathBuf,
    is_openmp: bool,
}

const USUAL_PHASES: &[(&str, &str)] =
    &[("share", "false sharing"), ("imbalance", "imbalance"), ("lock", "lock")];

impl ParallelSample {
    pub const NAMES: [&str; 10] = [
        "sim-gcc",
        "sim-clang",
        "openmp-gcc",
        "openmp-clang",
        "openmp-static",
        "pthreads-gcc",
        "pthreads-clang",
        "threads-gcc",
        "threads-clang",
        "rayon",
    ];

    /// `None` if something that it needs is not installed.
    pub fn build(name: &str) -> Option<Self> {
        let (program, family) = name.split_once('-').unwrap_or((name, ""));
        let (c, cpp) = if family == "clang" { ("clang", "clang++") } else { ("gcc", "g++") };
        let (file, compiler, flags, phases): (_, _, _, &[_]) = match program {
            "sim" => (
                "diagnosis/sim.cpp",
                cpp,
                "-std=c++17 -fopenmp -I/usr/include/eigen3",
                USUAL_PHASES,
            ),
            "threads" => ("parallel/threads.cpp", cpp, "-std=c++17 -pthread", USUAL_PHASES),
            "openmp" => (
                "parallel/openmp.c",
                c,
                "-fopenmp",
                &[
                    ("critical", "lock"),
                    ("phases", "imbalance"),
                    ("tasks", "imbalance"),
                    ("neighbours", "false sharing"),
                ],
            ),
            "pthreads" => (
                "parallel/pthreads.c",
                c,
                "-pthread",
                &[
                    ("share", "false sharing"),
                    ("total", "true sharing"),
                    ("imbalance", "imbalance"),
                    ("turns", "imbalance"),
                    ("lock", "lock"),
                    ("spin", "lock"),
                ],
            ),
            _ => return Some(Self::rayon()),
        };
        let is_openmp = flags.contains("-fopenmp");
        let has_headers = |header: &str, package: &str| {
            let text =
                format!("echo '#include <{header}>' | {compiler} {flags} -x c++ -M - >/dev/null");
            let found = Command::new("sh").args(["-c", &text]).finish().status.success();
            found || {
                missing(&format!("{header} is missing; install {package}"));
                false
            }
        };
        let link = if family == "static" { "-static" } else { "" };
        let is_buildable = available(compiler, if family == "clang" { "clang" } else { "g++" })
            && (!is_openmp || has_headers("omp.h", "libomp-dev"))
            && (program != "sim" || has_headers("Eigen/Core", "libeigen3-dev"));
        is_buildable.then(|| {
            let source = Source::file(format!("sample-programs/{file}"))
                .command(&format!("{compiler} -O2 -g {flags} {link} $SRC -o $OUT"));
            let (executable, source) = (source.build(), source.path().to_owned());
            Self { name: name.to_owned(), executable, phases, source, is_openmp }
        })
    }

    fn rayon() -> Self {
        let (project, target) = (repository().join(RAYON), cache_dir("rayon"));
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--release", "--locked", "--target-dir"]).arg(&target);
        let run = cargo.current_dir(&project).finish_within(Duration::from_secs(900));
        assert!(run.status.success(), "{run}");
        Self {
            name: "rayon".to_owned(),
            executable: target.join("release/rayon-faults"),
            phases: USUAL_PHASES,
            source: project.join("src/main.rs"),
            is_openmp: false,
        }
    }

    /// Makes `command` run a phase. It is the executable, or whatever is to start that.
    pub fn add_arguments(&self, command: &mut Command, phase: &str, threads: u32, is_fixed: bool) {
        command.env("OMP_NUM_THREADS", threads.to_string()).arg(phase);
        command.args((!self.is_openmp).then(|| threads.to_string()));
        command.args(is_fixed.then_some("fixed"));
    }

    /// `file.c:12`, for the line whose comment starts with `marker`.
    pub fn position_of(&self, marker: &str) -> String {
        let text = std::fs::read_to_string(&self.source).expect("the source is there");
        let line = text.lines().position(|line| line.contains(&format!("// {marker}")));
        let name = self.source.file_name().unwrap_or_default().display();
        format!("{name}:{}", line.unwrap_or_else(|| panic!("no {marker} in {name}")) + 1)
    }
}
