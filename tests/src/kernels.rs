//! The kernels of the accuracy benchmark. `tests/accuracy/kernels/harness.h` says how they are run.

use std::path::PathBuf;
use std::process::Command;

use crate::{Run, Source};

const HELD_OUT: &str = "held_out.c";
const FILES: [&str; 7] =
    ["arithmetic.c", "branches.c", "memory.c", "containers.cpp", "hazards.c", "mixed.c", HELD_OUT];

/// Has a run count one round of a kernel, once its caches are warm.
pub const LAST_ROUND: &str = "--region=last_round";

pub struct Kernel {
    /// `JOB/WAY`.
    pub name: String,
    pub executable: PathBuf,
    pub held_out: bool,
}

pub fn build(file: &str) -> PathBuf {
    Source::file(format!("tests/accuracy/kernels/{file}")).build()
}

pub fn all() -> Vec<Kernel> {
    let of_file = |file: &str| {
        let (executable, held_out) = (build(file), file == HELD_OUT);
        let kernel =
            |name: &str| Kernel { name: name.to_owned(), executable: executable.clone(), held_out };
        Vec::from_iter(Command::new(&executable).succeed().stdout.lines().map(kernel))
    };
    FILES.into_iter().flat_map(of_file).collect()
}
