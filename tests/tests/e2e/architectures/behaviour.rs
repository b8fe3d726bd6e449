//! Foreign programs print the same and end the same way as under an outside judge.

use std::path::Path;

use emul_tests::{Finished, Run, Scratch, Target, repository};

use super::{qemu, source};

const MODES: [&[&str]; 2] = [&["--tool=none"], &["--branch-sim=yes", "--collect-jumps=yes"]];

fn expect_as(judge: &Finished, mode: &[&str], program: &Path, arguments: &[&Path]) {
    assert!(!judge.stdout.is_empty() && !judge.stdout.contains("FAIL"), "the judge: {judge}");
    let run = Scratch::new().emul().args(mode).arg("-q").arg(program).args(arguments).finish();
    assert!(run.status == judge.status && run.stdout == judge.stdout, "{run}\n=== judge: {judge}");
}

fn expect_as_under_qemu(target: Target, modes: &[&[&str]], program: &Path, arguments: &[&Path]) {
    let dir = Scratch::new();
    let Some(mut qemu) = qemu(&dir, target) else { return };
    let judge = qemu.arg(program).args(arguments).finish();
    modes.iter().for_each(|mode| expect_as(&judge, mode, program, arguments));
}

#[test]
fn portable_programs_behave_as_under_qemu() {
    for case in
        "link_static sys_descriptors thread_exit_group thread_many unwind_cancel unwind_jumps"
            .split(' ')
    {
        for target in Target::foreign() {
            let program = target.build(source(&format!("transparency/{case}.c")));
            expect_as_under_qemu(target, &MODES[1..], &program, &[]);
        }
    }
}

/// qemu-user fails these, so the judge is the same source built for the host.
#[test]
fn portable_programs_behave_as_on_the_host() {
    let cases = "code_dlopen_reuse proc_exec proc_fork_threaded sig_nested_wait sig_restart thread_futexes thread_main_exits";
    for case in cases.split(' ') {
        let source = || source(&format!("transparency/{case}.c"));
        let judge = Scratch::new().command(source().build()).finish();
        Target::foreign()
            .for_each(|target| expect_as(&judge, MODES[1], &target.build(source()), &[]));
    }
}

#[test]
fn structs_flags_faults_and_changing_code_are_as_under_qemu() {
    for target in Target::foreign() {
        let program = target.build(source("architectures/kernel.c"));
        expect_as_under_qemu(target, &[MODES[0], MODES[1], &["--deterministic"]], &program, &[]);
    }
}

#[test]
fn atomics_hold_between_processes() {
    let source = || source("architectures/shared_atomics.c");
    let judge = Scratch::new().command(source().build()).succeed();
    for target in Target::foreign() {
        let exclusives = (target == Target::AARCH64).then_some("-mno-outline-atomics");
        for flags in [""].into_iter().chain(exclusives) {
            expect_as(&judge, &["--tool=cachegrind"], &target.build(source().flags(flags)), &[]);
        }
    }
}

#[test]
fn lua_behaves_as_under_qemu() {
    let script = repository().join("tests/programs/architectures/tour.lua");
    for target in Target::foreign() {
        expect_as_under_qemu(target, &MODES, &target.lua("-Og"), &[&script]);
    }
}
