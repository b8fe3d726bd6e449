//! The account of cores times elapsed time, on cases whose losses are known from their source.

use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source, available};
use serde_json::Value;

use super::threads::items;
use super::{emul, json, number};

const SOURCE: &str = "tests/programs/parallel/losses.c";

fn build(compiler: &str) -> PathBuf {
    Source::file(SOURCE).command(&format!("{compiler} -O2 -g -fopenmp $SRC -o $OUT")).build()
}

fn measure(dir: &Scratch, program: &PathBuf, case: &str) -> Value {
    let options = ["-q", "--deterministic", "--cores=4", "--region=measured", "-o", "out"];
    dir.emul().env_remove("OMP_NUM_THREADS").args(options).arg(program).arg(case).succeed();
    json(dir, "report out --threads")["processes"][0].take()
}

fn position_of(marker: &str) -> String {
    let text = std::fs::read_to_string(Source::file(SOURCE).path()).unwrap();
    format!("losses.c:{}", text.lines().position(|line| line.ends_with(marker)).unwrap() + 1)
}

/// Each with the part that it loses to, that part's share in per cent, and the kind of its finding.
const CASES: [(&str, &str, f64, &str); 17] = [
    ("even", "work", 100.0, ""),
    ("nested", "work", 100.0, ""),
    ("taskloop", "work", 100.0, ""),
    ("serial", "serial code", 37.5, "serial code"),
    ("single", "serial code", 75.0, "serial code"),
    ("cancellable", "imbalance", 75.0, "imbalance"),
    ("critical", "locks", 75.0, "lock"),
    ("ordered", "ordering", 75.0, "ordering"),
    ("doacross", "ordering", 75.0, "ordering"),
    ("barriers", "barriers", 100.0, "barrier"),
    ("tasks", "tasks", 100.0, "tasks"),
    ("forking", "forking", 100.0, "overhead"),
    ("pair", "too few threads", 50.0, "too few threads"),
    ("faults", "page faults", 100.0, "page faults"),
    ("sleeping", "sleeping", 100.0, "sleeping"),
    // The threads that have finished spin on the one core, for as long as their runtime sees fit.
    ("pinned", "lack of a core", f64::NAN, "lack of a core"),
    ("streaming", "bandwidth", f64::NAN, "bandwidth"),
];

fn check_every_case(compiler: &str) {
    let (program, dir) = (build(compiler), Scratch::new());
    for (case, part, expected, kind) in CASES {
        let run = measure(&dir, &program, case);
        let (account, elapsed) = (run["account"].as_object().unwrap(), number(&run["elapsed"]));
        assert_eq!(account.values().map(number).sum::<u64>(), 4 * elapsed, "{case}");
        let share = 25.0 * number(&account[part]) as f64 / elapsed as f64;
        let is_right =
            if expected.is_nan() { share > 50.0 } else { (share - expected).abs() < 5.0 };
        assert!(is_right, "{case}: {account:?}");

        let kinds = Vec::from_iter(items(&run["findings"]).iter().map(|it| &it["kind"]));
        assert_eq!(kinds.first().map_or("", |it| it.as_str().unwrap()), kind, "{case}");
        assert!(kinds.len() <= 1 || expected.is_nan(), "{case}: {kinds:?}");
        assert!(
            items(&run["regions"]).iter().all(|it| number(&it["elapsed"]) <= elapsed),
            "{case}"
        );

        let tasks = || items(&run["tasks"]).iter().map(|it| number(&it["count"])).sum::<u64>();
        let waits = || items(&run["threads"]).iter().flat_map(|it| items(&it["waits"]));
        match case {
            "serial" => assert_eq!(run["findings"][0]["site"]["position"], position_of("SERIAL")),
            "tasks" => assert_eq!(tasks(), 2046),
            "taskloop" => {
                // A round is one multiplication, of three cycles.
                let grain = number(&run["tasks"][0]["work"]) / tasks();
                assert!(tasks() == 64 && (300_000..303_000).contains(&grain), "{}", run["tasks"]);
            }
            "ordered" => assert!(waits().all(|wait| wait["kind"] != "lock")),
            "forking" => assert_eq!(items(&run["regions"]).len(), 3),
            "streaming" => {
                let region = &run["regions"][0];
                let rate = region["gigabytes_per_second"]["RAM"].as_f64().unwrap();
                assert!((40.0..45.0).contains(&rate), "{region}");
                // Two arrays of 8 MiB are read, and one of them is written back.
                assert!(
                    (20 << 20..=25 << 20).contains(&number(&region["bytes"]["RAM"])),
                    "{region}"
                );
            }
            _ => {}
        }
    }
}

#[test]
fn libgomp_s_losses_are_those_of_the_arithmetic() {
    check_every_case("gcc");
}

#[test]
fn libomp_s_losses_are_those_of_the_arithmetic() {
    if available("clang", "clang") {
        check_every_case("clang");
    }
}

#[test]
fn the_machine_file_sets_the_bandwidth() {
    let (program, dir) = (build("gcc"), Scratch::new());
    dir.write("wide.toml", "[threads]\nram_bandwidth = 1000\n");
    let options = ["-q", "--cores=4", "--machine=wide.toml", "--region=measured", "-o", "out"];
    dir.emul().args(options).arg(program).arg("streaming").succeed();
    assert_eq!(json(&dir, "report out --threads")["processes"][0]["account"]["bandwidth"], 0);
}

#[test]
fn the_first_screen_has_the_answer_and_scale_has_the_same() {
    let (program, dir) = (build("gcc"), Scratch::new());
    measure(&dir, &program, "ordered");
    let text = emul(&dir, "report out --threads").stdout;
    let screen = Vec::from_iter(text.lines().take(20)).join("\n");
    for words in ["inside --region", "1. Threads wait for their turn", "100.0%  in all"] {
        assert!(screen.contains(words), "{text}");
    }
    let scale = format!("scale --cores=1,4 --with=--region=measured {} ordered", program.display());
    let text = emul(&dir, &scale).stdout;
    assert!(text.lines().nth(3).unwrap().contains("25%  ordering at losses.c:"), "{text}");
}

#[test]
fn low_efficiency_has_a_finding_even_if_it_is_only_start_up() {
    let dir = Scratch::new();
    emul(&dir, "-q --cores=4 -o out true");
    assert_eq!(
        json(&dir, "report out --threads")["processes"][0]["findings"][0]["kind"],
        "start-up"
    );
}

#[test]
fn bound_threads_are_on_the_cores_that_they_asked_for() {
    let text = r#"
        #define _GNU_SOURCE
        #include <omp.h>
        #include <sched.h>
        #include <stdio.h>
        int main(void) {
            int cores[6];
        #pragma omp parallel
            cores[omp_get_thread_num()] = sched_getcpu();
            for (int i = 0; i < omp_get_num_places(); i++) printf("%d", cores[i]);
        }
    "#;
    for compiler in ["gcc", "clang"].into_iter().filter(|it| available(it, it)) {
        let build = format!("{compiler} -fopenmp $SRC -o $OUT");
        let program = Source::text("places.c", text).command(&build).build();
        for mode in ["--deterministic=no", "--deterministic=yes"] {
            let dir = Scratch::new();
            let mut command = dir.emul();
            command.env("OMP_PLACES", "cores").env("OMP_PROC_BIND", "close");
            command.env_remove("OMP_NUM_THREADS").args(["-q", "--cores=6", mode]).arg(&program);
            let run = command.succeed();
            assert_eq!((&*run.stdout, &*run.stderr), ("012345", ""), "{compiler} {mode}");
        }
    }
}
