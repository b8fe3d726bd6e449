//! The programs in `programs/transparency` print the same and end the same way as natively.
//!
//! A case's `build:` and `run:` comments say how to make and start it, and `also:` gives the
//! options of one more run. It prints `FAIL` when a check of its own fails, and exits with 77 when
//! the CPU or the kernel lacks a feature.

use std::ffi::OsString;

use emul_tests::{Run, Scratch, Source, available, repository, skip};

use crate::modes::MODES;

const FOLDER: &str = "tests/programs/transparency";
const FASTER_MODES: &[&[&str]] =
    &[&["--parallel"], &["--parallel", "--sample", "--sample-period=100000"]];
const UNSUPPORTED: i32 = 77;
const PACKAGES: [(&str, &str); 5] = [
    ("musl-gcc", "musl-tools"),
    ("go", "golang-go"),
    ("g++", "g++"),
    ("python3", "python3"),
    ("bash", "bash"),
];

/// The stem and the whole name of each case's file.
fn files() -> impl Iterator<Item = (String, String)> {
    repository().join(FOLDER).read_dir().unwrap().map(|entry| {
        let name = entry.unwrap().file_name().into_string().unwrap();
        (name.split('.').next().unwrap().to_owned(), name)
    })
}

/// Builds the case and gives the command that runs it, unless a tool is missing.
fn prepare(source: &Source) -> Option<Vec<OsString>> {
    let (build, run) = (source.directive("build"), source.directive("run"));
    for (tool, package) in PACKAGES {
        let needed = build.iter().chain(&run).any(|line| line.split(' ').next() == Some(tool));
        if needed && !available(tool, package) {
            return None;
        }
    }
    let words = run.unwrap_or("$OUT").split(' ').map(|word| match word {
        "$OUT" => source.build().into(),
        "$SRC" => source.path().into(),
        "python3" => emul_tests::python().into(),
        _ => word.into(),
    });
    Some(words.collect())
}

fn check(case: &str) {
    let (_, file) = files().find(|(stem, _)| stem == case).expect("the case has a file");
    let source = Source::file(format!("{FOLDER}/{file}"));
    let Some(command) = prepare(&source) else { return };
    let native = Scratch::new().command(&command[0]).args(&command[1..]).finish();
    if native.status.code() == Some(UNSUPPORTED) {
        return skip("needs a CPU or kernel feature that is missing");
    }
    assert!(!native.stdout.is_empty() && !native.stdout.contains("FAIL"), "natively: {native}");
    let own_mode = source.directive("also").map(|options| Vec::from_iter(options.split(' ')));
    for mode in MODES.iter().chain(FASTER_MODES).copied().chain(own_mode.as_deref()) {
        let dir = Scratch::new();
        let emulated = dir.emul().args(mode).arg("-q").args(&command).finish();
        let same = emulated.status == native.status && emulated.stdout == native.stdout;
        assert!(same, "{emulated}\n=== natively: {native}");
    }
}

macro_rules! cases {
    ($($case:ident)*) => {
        $(#[test] fn $case() { check(stringify!($case)) })*

        #[test]
        fn every_file_is_listed() {
            for (stem, file) in files() {
                assert!([$(stringify!($case)),*].contains(&&*stem), "{file} is not tested");
            }
        }
    };
}

cases! {
    code_dlopen_reuse
    code_edges
    code_jit_dual_map
    code_jit_rwx
    code_many_targets
    code_threads
    cpu_alignment_check
    cpu_all_registers
    cpu_rep_strings
    cpu_rip_relative
    cpu_rounding
    cpu_segment_bases
    cpu_stack_tricks
    lang_goroutines
    lang_python
    lang_shell
    link_musl
    link_sanitizer
    link_static
    proc_clone3
    proc_deleted
    proc_exec
    proc_fork_threaded
    sig_abort
    sig_busy_threads
    sig_fault_context
    sig_nested_wait
    sig_restart
    sig_stack_overflow
    sys_arguments
    sys_descriptors
    sys_identity
    sys_io_uring
    sys_memory
    sys_rseq
    sys_seccomp
    sys_timers
    thread_cpu_timers
    thread_exit_group
    thread_futexes
    thread_main_exits
    thread_many
    thread_torture
    unwind_cancel
    unwind_jumps
    unwind_panic
}
