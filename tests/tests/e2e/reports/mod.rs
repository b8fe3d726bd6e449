//! The commands that read profiles: report, annotate, diff, merge and export.

mod account;
mod annotate;
mod compare;
mod diagnosis;
mod exports;
mod job_exports;
mod loops;
mod other_tools;
mod ownership;
mod page;
mod stacks;
mod threads;
mod valgrind_files;

use std::path::Path;

use emul_tests::{Finished, Run, Scratch, Source};
use serde_json::Value;

/// A name that means something in HTML, SVG, DOT, folded stacks and a terminal.
const AWKWARD_NAME: &str = "</script><b id=x>\"a\\\";&amp;]]>\x1b[31m";

/// `words` are split at spaces.
#[track_caller]
fn emul(dir: &Scratch, words: &str) -> Finished {
    dir.emul().env_remove("COLUMNS").args(words.split(' ')).succeed()
}

#[track_caller]
fn json(dir: &Scratch, words: &str) -> Value {
    serde_json::from_str(&emul(dir, &format!("{words} --json")).stdout).unwrap()
}

fn rows(report: &Value) -> &[Value] {
    report["rows"].as_array().unwrap()
}

#[track_caller]
fn row<'a>(report: &'a Value, function: &str) -> &'a Value {
    rows(report).iter().find(|row| row["function"] == function).expect(function)
}

#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_u64().expect("a count")
}

/// Profiles a program into `out`.
#[track_caller]
fn profile(dir: &Scratch, out: &str, program: &Path, arguments: &[&str]) {
    let out = format!("--callgrind-out-file={out}");
    dir.emul()
        .env("OMP_NUM_THREADS", "2")
        .args(["-q", &out])
        .arg(program)
        .args(arguments)
        .succeed();
}

fn expr() -> Source {
    Source::file("sample-programs/diagnosis/expr.rs")
        .command("rustc --edition 2021 -C opt-level=3 -g $SRC -o $OUT")
}

/// A folder with a profile of `expr.rs` in `out`.
fn profiled_expr() -> Scratch {
    let dir = Scratch::new();
    profile(&dir, "out", &expr().build(), &[]);
    dir
}

/// A folder with a profile in `out` whose function, command and source line are [`AWKWARD_NAME`].
fn awkward_profile() -> Scratch {
    let dir = Scratch::new();
    dir.write("a.c", format!("{AWKWARD_NAME}\n"));
    let body =
        format!("fl=a.c\nfn=main\ncfn={AWKWARD_NAME}\ncalls=1 1\n1 5\nfn={AWKWARD_NAME}\n1 5\n");
    dir.write("out", format!("version: 1\ncmd: {AWKWARD_NAME}\nevents: Ir\n{body}totals: 5\n"));
    dir
}

fn line_with(source: &Source, marker: &str) -> u64 {
    let text = std::fs::read_to_string(source.path()).unwrap();
    text.lines().position(|line| line.contains(marker)).expect(marker) as u64 + 1
}
