//! `--parallel`, against the same program with threads that take turns.

use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source, valgrind_headers};
use serde_json::Value;

use crate::libraries::report;

/// Threads could race to bind a function lazily.
fn program() -> Option<PathBuf> {
    let source = Source::file("tests/programs/parallel/at_once.c");
    Some(source.flags(&format!("-Wl,-z,now -I{}", valgrind_headers()?.display())).build())
}

/// Of the program's own functions, summed over all parts: the calls, and the exact events.
fn exact_counts(options: &[&str], arguments: &[&str]) -> Option<Vec<Value>> {
    let dir = Scratch::new();
    dir.emul().args(["-o", "out"]).args(options).arg(program()?).args(arguments).succeed();
    let table = report(&dir, &dir.files("out").join(" "));
    let counts = ["leaf", "tree", "work"].into_iter().flat_map(|name| {
        let row = table["rows"].as_array().unwrap().iter().find(|it| it["function"] == name);
        let row = row.unwrap_or_else(|| panic!("no {name} with {options:?}"));
        let events = ["Ir", "Dr", "Dw"].map(|event| &row["exclusive"][event]);
        assert!(events.iter().all(|it| it.is_u64()), "{row}");
        events.into_iter().chain([&row["calls"]]).cloned().collect::<Vec<_>>()
    });
    Some(counts.collect())
}

#[test]
fn instructions_accesses_and_calls_are_those_of_a_serial_run() {
    // 80 threads are more than get an engine each.
    for threads in ["4", "80"] {
        let Some(expected) = exact_counts(&[], &[threads]) else { return };
        let sample = ["--parallel", "--sample", "--sample-period=100000"];
        for options in [&sample[..1], &sample, &["--parallel", "--region=team"]] {
            assert_eq!(
                exact_counts(options, &[threads]).unwrap(),
                expected,
                "{threads} {options:?}"
            );
        }
    }
}

#[test]
fn dumps_and_checkpoints_lose_nothing_while_other_threads_run() {
    let Some(expected) = exact_counts(&[], &["4"]) else { return };
    for option in ["--checkpoint-every=0", "--separate-threads=yes", "--checkpoint-every=0.01"] {
        assert_eq!(
            exact_counts(&["--parallel", option], &["4", "dump"]).unwrap(),
            expected,
            "{option}"
        );
    }
}

#[test]
fn the_heap_is_followed_across_threads() {
    let (dir, Some(program)) = (Scratch::new(), program()) else { return };
    let run =
        dir.emul().args(["--parallel", "--heap", "-o", "out"]).arg(program).arg("4").succeed();
    assert!(run.stderr.contains("each thread had a whole LL"), "{run}");
    let heap = report(&dir, "--heap out");
    let site = heap["sites"].as_array().unwrap().iter().find(|it| it["function"] == "work");
    let totals = &site.expect("the block's line")["totals"];
    assert_eq!([&totals["allocations"], &totals["unfreed_bytes"]], [12_800, 0]);
}

#[test]
fn an_openmp_worker_is_under_the_call_that_opened_its_region() {
    let source = r#"static volatile long sink;
        __attribute__((noipa)) void work(long n) { for (long i = 0; i < n; i++) sink; }
        __attribute__((noipa)) void phase(long n) {
            #pragma omp parallel num_threads(3)
            work(n);
        }
        __attribute__((noipa)) void small(void) { phase(100000); sink; }
        __attribute__((noipa)) void large(void) { phase(300000); sink; }
        int main(void) { for (int i = 0; i < 10; i++) small(), large(); }"#;
    let program = Source::text("phases.c", source).flags("-fopenmp").build();
    let [serial, parallel] = ["--parallel=no", "--parallel"].map(|option| {
        let dir = Scratch::new();
        dir.emul().args([option, "-o", "out"]).arg(&program).succeed();
        let folded = dir.emul().args(["export", "--format=folded", "--event=Ir", "out"]).succeed();
        Vec::from_iter(folded.stdout.lines().filter(|it| it.contains(";work ")).map(str::to_owned))
    });
    assert!(serial.iter().all(|stack| stack.contains(";main;")), "{serial:?}");
    assert_eq!(parallel, serial);
}

#[test]
fn it_is_refused_where_threads_must_take_turns() {
    for option in ["--deterministic", "--cores", "--timeline"] {
        let given = if option == "--cores" { "--cores=2" } else { option };
        let run = Scratch::new().emul().args(["--parallel", given, "true"]).finish();
        let is_clear = run.stderr.lines().count() == 1 && run.stderr.contains(option);
        assert!(run.status.code() == Some(125) && is_clear, "{run}");
    }
}
