//! The command line of a run.

use std::path::Path;

use emul_tests::{Run, Scratch, Source, valgrind_link};

#[test]
fn a_bad_option_gets_one_line_before_the_guest_runs() {
    for (options, complaint) in [
        ("--cach-sim=yes", "'--cache-sim'"),
        ("--cache-sim=maybe", "yes, no"),
        ("--D1=32768,0,64", "associativity"),
        ("--tool=memcheck --leak-check=full", "memcheck needs the real Valgrind"),
        ("--tool=cachegrind --dump-instr=yes", "needs --tool=callgrind"),
        ("-o missing/out", "cannot write"),
        ("-o .", "cannot write"),
        ("-o %q{EMUL_UNSET}", "EMUL_UNSET is not set"),
        ("--log-file=missing/log", "log file"),
        ("--log-fd=77", "descriptor 77"),
    ] {
        let dir = Scratch::new();
        let run = dir.emul().args(options.split(' ')).args(["echo", "ran"]).finish();
        assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(125), 1), "{run}");
        assert!(run.stderr.contains(complaint) && run.stdout.is_empty(), "{run}");
        assert_eq!(dir.files(""), [""; 0]);
    }
}

#[test]
fn what_follows_the_program_is_the_programs() {
    let run =
        Scratch::new().emul().args(["run", "-q", "echo", "--tool=x", "--", "report"]).succeed();
    assert_eq!((&*run.stdout, &*run.stderr), ("--tool=x -- report\n", ""));
}

#[test]
fn the_name_valgrind_changes_the_defaults() {
    let events = |options: &[&str]| {
        let dir = Scratch::new();
        let mut valgrind = dir.command(valgrind_link());
        valgrind.args(["--tool=cachegrind", "--cachegrind-out-file=out"]).args(options);
        valgrind.arg("true").succeed();
        assert_eq!(dir.files(""), ["out"]);
        dir.profile("out").events().join(" ")
    };
    assert_eq!(events(&["--vgdb=no", "--fair-sched=try", "--error-exitcode=3"]), "Ir");
    assert_eq!(events(&["--xml=no", "--command-line-only=yes", "--trace-syscalls=no"]), "Ir");
    assert_eq!(events(&["--LL=5242880,2,64"]), "Ir I1mr ILmr Dr D1mr DLmr Dw D1mw DLmw");
    assert_eq!(events(&["--cache-sim=yes", "--cache-sim=no", "--LL=5242880,2,64"]), "Ir");
}

#[test]
fn the_link_hands_other_tools_to_the_next_valgrind() {
    let (dir, link) = (Scratch::new(), valgrind_link());
    let script = |name: &str, text: &str| {
        let path = dir.write(&format!("{name}/valgrind"), format!("#!/bin/sh\n{text}\n"));
        dir.command("chmod").arg("+x").arg(&path).succeed();
        dir.path().join(name)
    };
    let wrapper = script("wrapper", &format!("exec '{}' \"$@\"", link.display()));
    let real = script("real", "echo real \"$@\"");
    let run = |folders: &[&Path], arguments: &str| {
        let path = std::env::join_paths([link.parent().unwrap()].iter().chain(folders)).unwrap();
        dir.command(&link).env("PATH", path).args(arguments.split(' ')).finish()
    };
    assert_eq!(
        run(&[&real], "--tool=dhat --mode=copy x").stdout,
        "real --tool=dhat --mode=copy x\n"
    );
    assert_eq!(run(&[&wrapper, &real], "--leak-check=full x").stdout, "real --leak-check=full x\n");
    assert!(run(&[&real], "--version").stdout.contains("emul"));
    let alone = run(&[&wrapper], "x");
    assert!(alone.status.code() == Some(1) && alone.stderr.contains("memcheck"), "{alone}");
}

#[test]
fn only_the_name_valgrind_reads_stored_options() {
    let dir = Scratch::new();
    dir.write("home/.valgrindrc", "--tool=cachegrind\n--cachegrind-out-file=home --memcheck:x=y");
    dir.write(".valgrindrc", "\u{feff}--cachegrind:branch-sim=yes\r\n");
    for program in [&*valgrind_link(), emul_tests::emul_path()] {
        let mut command = dir.command(program);
        command.env("HOME", dir.path().join("home"));
        command.env("VALGRIND_OPTS", "--branch-sim=no --cachegrind-out-file=out");
        command.arg("true").succeed();
    }
    assert_eq!(dir.profile("out").events(), ["Ir", "Bc", "Bcm", "Bi", "Bim"]);
    assert_eq!(dir.files("callgrind.out.").len(), 1);

    let options =
        ["--command-line-only=yes", "--tool=cachegrind", "--cachegrind-out-file=bare", "true"];
    dir.command(valgrind_link()).args(options).succeed();
    assert_eq!(dir.profile("bare").events(), ["Ir"]);
}

#[test]
fn the_shim_replaces_only_its_own_link() {
    let dir = Scratch::new();
    for _ in 0..2 {
        dir.emul().args(["shim", "new/bin"]).succeed();
    }
    let run = dir.command(dir.path().join("new/bin/valgrind")).arg("--version").succeed();
    assert!(run.stdout.starts_with("valgrind-3."), "{run}");

    dir.write("valgrind", "the real one");
    assert_eq!(dir.emul().args(["shim", "."]).finish().status.code(), Some(2));
    assert_eq!(dir.read("valgrind"), "the real one");
}

#[test]
fn a_preloaded_library_reaches_only_the_guest() {
    let source = "#include <unistd.h>
        __attribute__((constructor)) static void greet(void) { _exit(write(1, \"once\", 4) - 4); }";
    let library = Source::text("preload.c", source).flags("-shared -fPIC").build();
    let dir = Scratch::new();
    let run = dir.emul().env("LD_PRELOAD", library).args(["-o", "out", "true"]).succeed();
    assert_eq!(run.stdout, "once");
    assert!(dir.profile("out").functions().contains_key("greet"));
}
