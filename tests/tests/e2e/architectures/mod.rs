//! The Unicorn engine: AArch64 and RISC-V against qemu-user and counts made by hand, and x86-64
//! against the native engine.

mod behaviour;
mod counts;
mod engines;
mod refusals;
mod tools;

use std::path::Path;
use std::process::Command;

use emul_tests::{ProfileText, Run, Scratch, Source, Target, available};

pub(crate) use engines::compare_engines;

fn source(name: &str) -> Source {
    Source::file(format!("tests/programs/{name}"))
}

fn qemu(dir: &Scratch, target: Target) -> Option<Command> {
    let name = format!("qemu-{}", target.0);
    let mut command = dir.command(&name);
    command.arg("-L").arg(target.sysroot());
    available(&name, "qemu-user").then_some(command)
}

fn profile(program: &Path, options: &[&str]) -> ProfileText {
    let dir = Scratch::new();
    dir.emul().args(["-o", "out"]).args(options).arg(program).succeed();
    dir.profile("out")
}
