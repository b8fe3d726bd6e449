//! On x86-64 the two engines write the same profile.

use std::path::Path;

use emul_tests::{Run, Scratch, Source, repository};

use super::{profile, source};
use crate::modes::TOOLS;

/// Every event, line by line, and every call and jump.
pub(crate) fn compare_engines(program: &Path, tool: &str, options: &[&str]) {
    let tool_option = format!("--tool={tool}");
    let mut options =
        [&[&*tool_option, "--branch-sim=yes", "--cpu=x86-64-v2", "--deterministic"], options]
            .concat();
    if tool == "callgrind" {
        options.extend(["--collect-bus=yes", "--collect-jumps=yes", "--dump-instr=yes"]);
        options.extend(["--compress-pos=no", "--compress-strings=no"]);
    }
    let [native, unicorn] = ["--engine=native", "--engine=unicorn"]
        .map(|engine| profile(program, &[&options[..], &[engine]].concat()));
    assert!(native.totals()["Ir"] > 0 && native.events().contains(&"CyMem"));
    assert_eq!(unicorn.totals(), native.totals(), "{program:?} {options:?}");
    let [native, unicorn] = [&native, &unicorn].map(|profile| {
        let names_the_run = |line: &str| line.starts_with("pid:") || line.starts_with("desc: Run:");
        let mut lines = Vec::from_iter(profile.text().lines().filter(|it| !names_the_run(it)));
        lines.sort_unstable();
        lines
    });
    assert_eq!(unicorn.len(), native.len(), "{program:?} {options:?}");
    for (native, unicorn) in native.into_iter().zip(unicorn) {
        assert_eq!(unicorn, native, "{program:?} {options:?}");
    }
}

#[test]
fn the_engines_agree_on_the_counting_cases() {
    let files = repository()
        .join("tests/programs/counting")
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path());
    let cases = Vec::from_iter(
        files.filter(|it| it.extension() == Some("S".as_ref()) && !it.ends_with("vector.S")),
    );
    assert!(cases.len() >= 24);
    for case in cases {
        let program = Source::file(case).build();
        TOOLS.into_iter().for_each(|tool| compare_engines(&program, tool, &[]));
    }
}

/// Unicorn runs the plain version of the cycle model's predictor.
#[test]
fn the_engines_agree_on_random_branches() {
    let program = crate::cycles::branchy_program(3);
    TOOLS.into_iter().for_each(|tool| compare_engines(&program, tool, &["--cycles=yes"]));
}

#[test]
fn the_engines_agree_on_programs_with_libraries() {
    for name in ["shapes.c", "exceptions.cpp", "coroutines.c"] {
        let program = source(&format!("callgraph/{name}")).build();
        compare_engines(&program, "callgrind", &[]);
        compare_engines(&program, "callgrind", &["--cacheuse=yes"]);
    }
}

#[test]
fn x86_programs_behave_as_natively() {
    for case in ["code_jit_rwx", "code_jit_dual_map", "cpu_stack_tricks", "sig_abort"] {
        let program = source(&format!("transparency/{case}.c")).build();
        let native = Scratch::new().command(&program).finish();
        let run = Scratch::new().emul().args(["-q", "--engine=unicorn"]).arg(program).finish();
        assert!(run.status == native.status && run.stdout == native.stdout, "{run}\n=== {native}");
    }
}
