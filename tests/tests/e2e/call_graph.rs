//! Calls and inclusive costs, against Callgrind's where it gets them right.

mod stacks;

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use emul_tests::{Calls, ProfileText, Run, Scratch, Source, require, valgrind, valgrind_link};

pub(crate) fn program(name: &str) -> PathBuf {
    Source::file(format!("tests/programs/callgraph/{name}")).build()
}

fn profile(program: &Path, options: &[&str]) -> ProfileText {
    let dir = Scratch::new();
    dir.emul().args(["-o", "out"]).args(options).arg(program).succeed();
    dir.profile("out")
}

fn is_own(name: &str) -> bool {
    name.starts_with("my_") || name.starts_with("main")
}

/// The calls that the program's own functions make. Inclusive costs are kept only where they hold
/// nothing of the C library's, which depends on what else Valgrind loads.
fn own_calls(profile: &ProfileText) -> BTreeMap<(String, String), Calls> {
    const PURE: [&str; 6] = ["leaf", "tail", "recursive", "even", "odd", "wrapper"];
    let mut calls = profile.calls();
    calls.retain(|(caller, callee), _| is_own(caller) || is_own(callee));
    for ((_, callee), calls) in &mut calls {
        if !PURE.iter().any(|name| callee.starts_with(&format!("my_{name}"))) {
            calls.instructions = 0;
        }
    }
    calls
}

fn own_instructions(profile: &ProfileText) -> BTreeMap<String, u64> {
    let own = profile.functions().into_iter().filter(|(name, _)| is_own(name));
    own.map(|(name, costs)| (name, costs["Ir"])).collect()
}

#[test]
fn calls_and_costs_are_callgrinds() {
    let Some(valgrind) = valgrind() else { return };
    let shapes = program("shapes.c");
    for options in [
        "",
        "--separate-recs=4",
        "--separate-recs=1",
        "--separate-recs=4 --separate-recs3=my_recursive",
        "--separate-callers2=my_leaf --separate-callers1=my_odd",
        "--fn-skip=my_wrapper",
        "--toggle-collect=my_wrapper --toggle-collect=my_recursive",
        "--toggle-collect=my_signalled",
        "--toggle-collect=my_catcher --collect-atstart=yes",
        "--zero-before=my_library_calls",
    ] {
        let [ours, theirs] = [&valgrind_link(), &valgrind].map(|tool| {
            let dir = Scratch::new();
            let mut command = dir.command(tool);
            command.args(["--tool=callgrind", "--callgrind-out-file=out"]);
            command.args(options.split_whitespace()).arg(&shapes).succeed();
            dir.profile("out")
        });
        let mut expected = own_calls(&theirs);
        if options.starts_with("--toggle-collect=my_wrapper") {
            // Callgrind adds the four that `main` causes while collection is off.
            expected.get_mut(&("my_tail".into(), "my_leaf".into())).unwrap().count -= 4;
        }
        assert_eq!(own_calls(&ours), expected, "{options}");
        assert_eq!(own_instructions(&ours), own_instructions(&theirs), "{options}");
    }
}

/// `callgrind_annotate` would take the cost of such a call for its caller's own.
#[test]
fn no_call_lacks_a_count_in_a_child_or_when_collection_starts_late() {
    let dir = Scratch::new();
    dir.emul().args(["--toggle-collect=my_leaf", "-o", "late"]).arg(program("shapes.c")).succeed();
    dir.emul().args(["-o", "shell.%p", "sh", "-c", "(true); true"]).succeed();
    let files = ["late", "shell"].into_iter().flat_map(|prefix| dir.files(prefix));
    let profiles: Vec<_> = files.map(|name| dir.read(&name)).collect();
    assert_eq!(profiles.len(), 3);
    assert!(profiles.iter().all(|text| text.contains("calls=1 ") && !text.contains("calls=0 ")));
}

#[test]
fn inclusive_cost_is_own_cost_plus_calls() {
    for name in ["shapes.c", "coroutines.c", "exceptions.cpp"] {
        if name.ends_with(".cpp") {
            require!("c++", "g++");
        }
        let profile = profile(&program(name), &[]);
        let calls = profile.calls();
        let sum = |side: fn(&(String, String)) -> &String, name: &String| {
            let calls = calls.iter().filter(|(ends, _)| side(ends) == name);
            calls.map(|(_, calls)| calls.instructions).sum::<u64>()
        };
        for (name, own) in own_instructions(&profile) {
            let (incoming, outgoing) = (sum(|ends| &ends.1, &name), sum(|ends| &ends.0, &name));
            // A signal handler has no caller.
            assert!(name == "my_handler" || incoming == own + outgoing, "{name}");
        }
    }
}

/// A tree inlines calls, which then open no frame unless a path ends inside them.
#[test]
fn no_tier_changes_a_call_or_a_cost() {
    require!("c++", "g++");
    for name in ["shapes.c", "coroutines.c", "exceptions.cpp"] {
        let program = program(name);
        let [expected, others @ ..] = ["trees", "warm-up", "first-tier", "warm-up,tree-inlining"]
            .map(|disabled| {
                let disabled = format!("--disable-optimisation={disabled}");
                let options = ["--deterministic", "--branch-sim=yes", &disabled];
                let profile = profile(&program, &options);
                let (_, costs) = profile.text().split_once("\nevents:").unwrap();
                (disabled, costs.to_owned())
            });
        for (disabled, costs) in others {
            let difference = costs.lines().zip(expected.1.lines()).find(|(a, b)| a != b);
            assert_eq!(difference, None, "{name} with {disabled}");
        }
    }
}

#[test]
fn a_stub_is_its_callers_unless_asked_for() {
    let shapes = program("shapes.c");
    assert_eq!(profile(&shapes, &[]).call("my_library_calls", "qsort").count, 3);
    let unskipped = profile(&shapes, &["--skip-plt=no"]);
    assert_eq!(unskipped.call("my_library_calls", "qsort@plt").count, 3);
    assert_eq!(unskipped.call("qsort@plt", "qsort").count, 3);
}

#[test]
fn cost_returns_to_a_function_after_an_exception_or_a_cold_part() {
    require!("c++", "g++");
    let profile = profile(&program("exceptions.cpp"), &[]);
    assert_eq!(profile.call("my_catcher", "my_middle").count, 6);
    assert_eq!(profile.call("my_catcher", "my_work").count, 6);
    assert_eq!(profile.call("my_mostly_hot", "my_work").count, 100);
    assert_eq!(profile.call("main", "my_mostly_hot").count, 1);
}

#[test]
fn each_coroutine_keeps_its_own_frames() {
    let profile = profile(&program("coroutines.c"), &[]);
    assert_eq!(profile.call("step", "work").count, 100);
    assert_eq!(profile.call("main", "work").count, 51);
    let [first, second] = ["first", "second"].map(|name| profile.call(name, "step"));
    assert_eq!((first.count, second.count), (50, 50));
    assert!(first.instructions.min(second.instructions) > 50 * 100 * 5);
    assert!(!profile.functions().contains_key("step'2"));
}

#[test]
fn a_recursion_can_be_a_million_deep() {
    let source = "#include <pthread.h>
        static volatile long sink;
        __attribute__((noipa)) void *down(void *n) { if (n) down((char *)n - 1); sink++; return n; }
        int main(void) {
            pthread_t thread; pthread_attr_t attributes;
            pthread_attr_init(&attributes);
            pthread_attr_setstacksize(&attributes, 128 << 20);
            pthread_create(&thread, &attributes, down, (void *)1000000);
            return pthread_join(thread, 0);
        }";
    let profile = profile(&Source::text("deep.c", source).build(), &[]);
    assert_eq!(profile.call("down", "down'2").count, 1);
    assert_eq!(profile.call("down'2", "down'2").count, 999_999);
}

#[test]
fn a_program_can_have_100_000_functions() {
    const FUNCTIONS: usize = 100_000;
    let mut source = String::from(".globl _start\n.type _start, @function\n_start:\n");
    (0..FUNCTIONS).for_each(|n| writeln!(source, "call f{n}").unwrap());
    source += "mov $60, %eax; xor %edi, %edi; syscall\n.size _start, . - _start\n";
    for n in 0..FUNCTIONS {
        writeln!(source, ".type f{n}, @function; f{n}: nop; ret; .size f{n}, 2").unwrap();
    }
    let calls = profile(&Source::text("wide.S", &source).build(), &[]).calls();
    assert_eq!(calls.len(), FUNCTIONS);
    assert!(calls.values().all(|&calls| calls == Calls { count: 1, instructions: 2 }));
}

#[test]
fn generated_code_is_named_from_the_perf_map() {
    let source = r#"#include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        int main(void) {
            char path[64], *code = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memcpy(code, "\x90\x90\xc3\xc3", 4);
            ((void (*)(void))code)();
            ((void (*)(void))(code + 3))();
            sprintf(path, "/tmp/perf-%d.map", getpid());
            fprintf(fopen(path, "w"), "%lx 3 compiled method\n", (long)code);
            return puts(path) < 0;
        }"#;
    for tool in crate::modes::TOOLS {
        let dir = Scratch::new();
        let program = Source::text("jit.c", source).build();
        let run = dir.emul().args(crate::modes::tool_options(tool)).arg(program).succeed();
        std::fs::remove_file(run.stdout.trim_end()).unwrap();
        let functions = dir.profile("out").functions();
        assert_eq!(functions["compiled method"]["Ir"], 3);
        assert!(functions.keys().any(|name| name.starts_with("[generated code]")));
    }
}

/// KCachegrind would take them for one function.
#[test]
fn functions_of_one_name_have_compressed_ids_of_their_own() {
    let profile = profile(&program("shapes.c"), &["--show-below-main=no"]);
    let definitions = profile.text().lines().filter(|line| line.ends_with(") (below main)"));
    assert!(definitions.count() >= 2, "one is the program's, and one the C library's");
}

#[test]
fn callgrind_annotate_reads_every_variant() {
    require!("callgrind_annotate", "valgrind");
    let shapes = program("shapes.c");
    for options in [
        "",
        "--cache-sim=no",
        "--dump-instr=yes --collect-jumps=yes",
        "--dump-instr=yes --dump-line=no",
        "--compress-strings=no --compress-pos=no",
        "--branch-sim=yes --collect-bus=yes --collect-systime=nsec",
        "--cacheuse=yes",
        "--simulate-wb=yes --simulate-hwpref=yes",
        "--separate-callers=3 --skip-plt=no",
    ] {
        let dir = Scratch::new();
        dir.emul().args(["-o", "out"]).args(options.split_whitespace()).arg(&shapes).succeed();
        let mut annotate = dir.command("callgrind_annotate");
        // It stumbles over annotating sources for a file without lines, Callgrind's own too.
        annotate.args(options.contains("--dump-line=no").then_some("--auto=no"));
        let run = annotate.args(["--threshold=100", "--show=Ir", "--tree=both", "out"]).succeed();
        let total = dir.profile("out").totals()["Ir"].to_string();
        let totals = run.stdout.lines().find(|line| line.contains("PROGRAM TOTALS"));
        assert!(totals.is_some_and(|line| line.replace(',', "").contains(&total)), "{run}");
        assert!(run.stdout.contains("my_recursive") && run.stderr.is_empty(), "{run}");
    }
}

#[test]
fn cg_annotate_reads_every_variant() {
    let Some(valgrind) = valgrind() else { return };
    let shapes = program("shapes.c");
    for option in ["--cache-sim=no", "--branch-sim=yes", "--cycles=no", "--region=my_catcher"] {
        let dir = Scratch::new();
        dir.emul().args(["--tool=cachegrind", "-o", "out", option]).arg(&shapes).succeed();
        let mut annotate = dir.command(valgrind.with_file_name("cg_annotate"));
        let run = annotate.args(["--threshold=0", "out"]).succeed();
        assert!(run.stdout.contains("my_thrower") && run.stderr.is_empty(), "{run}");
    }
}
