//! `--cores` and its reports, on programs whose faults and arithmetic are known.

use std::collections::BTreeMap;

use emul_tests::{ParallelSample, Run, Scratch, Source, require};
use serde_json::Value;

use super::{emul, json, number};

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}

/// Leaves the profile in `out`, and gives the program's output and its thread profile.
fn thread_profile(
    dir: &Scratch,
    sample: &ParallelSample,
    phase: &str,
    cores: u32,
    is_fixed: bool,
) -> (String, Value) {
    let mut command = dir.emul();
    command.args(["-q", "--deterministic", "-o", "out", &format!("--cores={cores}")]);
    sample.add_arguments(command.arg(&sample.executable), phase, cores, is_fixed);
    (command.succeed().stdout, json(dir, "report out --threads")["processes"][0].take())
}

fn diagnose(name: &str, core_counts: &[u32]) {
    let (Some(sample), dir) = (ParallelSample::build(name), Scratch::new()) else { return };
    for (&(phase, kind), &cores) in
        sample.phases.iter().flat_map(|it| core_counts.iter().map(move |cores| (it, cores)))
    {
        let (output, faulty) = thread_profile(&dir, &sample, phase, cores, false);
        let found: Vec<_> = items(&faulty["findings"])
            .iter()
            .map(|it| (it["kind"].clone(), it["site"]["position"].clone()))
            .collect();
        let expected = (kind.into(), sample.position_of(&format!("FAULT:{phase}")).into());
        assert_eq!(found, [expected], "{phase} on {cores}");

        let (same_output, fixed) = thread_profile(&dir, &sample, phase, cores, true);
        assert!(items(&fixed["findings"]).is_empty(), "{phase} on {cores}: {}", fixed["findings"]);
        assert!(number(&fixed["elapsed"]) < number(&faulty["elapsed"]), "{phase} on {cores}");
        assert_eq!(same_output, output);
    }
}

macro_rules! diagnoses {
    ($($test:ident: $name:literal on $cores:expr,)*) => {
        $(#[test] fn $test() { diagnose($name, &$cores) })*
    };
}

diagnoses! {
    sim_with_libgomp_is_diagnosed: "sim-gcc" on [2, 4],
    sim_with_libomp_is_diagnosed: "sim-clang" on [4],
    openmp_with_libgomp_is_diagnosed: "openmp-gcc" on [4],
    openmp_with_libomp_is_diagnosed: "openmp-clang" on [2],
    openmp_linked_statically_is_diagnosed: "openmp-static" on [2],
    pthreads_from_gcc_are_diagnosed: "pthreads-gcc" on [2],
    pthreads_from_clang_are_diagnosed: "pthreads-clang" on [4],
    cpp_threads_from_gcc_are_diagnosed: "threads-gcc" on [4],
    cpp_threads_from_clang_are_diagnosed: "threads-clang" on [2],
    rayon_is_diagnosed: "rayon" on [4],
}

#[test]
fn sims_figures_are_those_of_its_header() {
    let (Some(sim), dir) = (ParallelSample::build("sim-gcc"), Scratch::new()) else { return };
    let region = thread_profile(&dir, &sim, "imbalance", 4, false).1["regions"][0].take();
    let work: Vec<_> =
        items(&region["work"]).iter().map(|it| number(&it["cycles"]) as f64).collect();
    let sixteenths = work.iter().map(|cycles| (16.0 * cycles / work.iter().sum::<f64>()).round());
    assert_eq!((sixteenths.collect(), number(&region["visits"])), (vec![1.0, 3.0, 5.0, 7.0], 4));

    let locked = thread_profile(&dir, &sim, "lock", 4, false).1;
    let lock = &locked["locks"][0];
    assert_eq!(
        (lock["name"].as_str(), number(&lock["acquisitions"])),
        (Some("abm::ledger_mutex"), 20_000)
    );
    assert!(
        (20_000 * 400..number(&locked["elapsed"])).contains(&number(&lock["holding"])),
        "{lock}"
    );
    assert!(
        locked["findings"][0]["explanation"].to_string().contains("`abm::ledger`, is true sharing")
    );

    let line = thread_profile(&dir, &sim, "share", 4, false).1["sharing"][0]["costliest"][0].take();
    let writes = items(&line["uses"]).iter().filter(|it| it["writes"] == true);
    let mut bytes: Vec<_> =
        writes.map(|it| (number(&it["thread"]), it["bytes"].to_string())).collect();
    bytes.sort();
    assert_eq!(bytes, [1, 2, 3, 4].map(|it| (it, format!("[[{},{}]]", 8 * it - 8, 8 * it))));
    assert!(emul(&dir, "report out --threads").stdout.contains("1. False sharing of `tally`"));
}

#[test]
fn data_names_the_vector_and_accounts_for_every_miss() {
    let (Some(sim), dir) = (ParallelSample::build("sim-gcc"), Scratch::new()) else { return };
    for options in ["--tool=cachegrind", "--cores=2"] {
        let mut command = dir.emul();
        command.args(["-q", "--data", "-o", "out", options]).arg(&sim.executable);
        sim.add_arguments(&mut command, "aos", 2, false);
        command.succeed();
        let (report, totals) = (json(&dir, "report out --data"), dir.profile("out").totals());
        let first = &report["objects"][0];
        let name = first["object"]["name"].as_str().unwrap();
        assert!(
            name.starts_with("std::vector<abm::Agent<double>> allocated at sim.cpp:"),
            "{name}"
        );
        assert_eq!(first["bytes"], 100_000 * 128);
        assert_eq!(first["sites"][0]["site"]["position"], sim.position_of("FAULT:aos"));
        let misses: u64 = items(&report["objects"]).iter().map(|it| number(&it["D1m"])).sum();
        assert_eq!(misses, totals["D1mr"] + totals["D1mw"], "{options}");
    }
}

#[test]
fn sixty_four_cores_repeat_exactly_and_account_for_all_time() {
    let (Some(sample), dir) = (ParallelSample::build("pthreads-gcc"), Scratch::new()) else {
        return;
    };
    let first = thread_profile(&dir, &sample, "share", 64, false);
    let profile = dir.profile("out").totals();
    assert_eq!(thread_profile(&dir, &sample, "share", 64, false), first);
    assert_eq!(dir.profile("out").totals(), profile);
    assert!(
        first.1["findings"][0]["title"].to_string().contains(&sample.position_of("BLOCK:share"))
    );
    assert_eq!(items(&first.1["threads"]).len(), 65);
    for thread in items(&first.1["threads"]) {
        let [start, work, waiting, end] =
            ["start", "work", "waiting", "end"].map(|it| number(&thread[it]));
        assert_eq!(start + work + waiting, end, "{thread}");
    }
}

/// Each of `rounds` turns passes a line from one thread to the other and back.
const PING_PONG: &str = "
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>
static _Alignas(64) volatile long ball[8];
static sem_t turn[2];
__attribute__((noinline)) void hit(void) { ball[0]++; }
static void *play(void *side) {
    for (int round = 0; round < 500; round++) {
        sem_wait(&turn[(long)side]);
        hit();
        sem_post(&turn[!side]);
    }
    return 0;
}
int main(void) {
    pthread_t other;
    sem_init(&turn[0], 0, 1);
    sem_init(&turn[1], 0, 0);
    pthread_create(&other, 0, play, (void *)1);
    play(0);
    pthread_join(other, 0);
    usleep(10000);
    printf(\"%ld %ld\", ball[0], sysconf(_SC_NPROCESSORS_ONLN));
}";

#[test]
fn a_line_that_changes_hands_misses_each_time_on_two_cores_and_never_on_one() {
    let (program, dir) = (Source::text("ping.c", PING_PONG).build(), Scratch::new());
    for (cores, read_misses, coherence_misses) in [(1, 1, 0), (2, 1000, 2 * 999)] {
        let options = ["-q", "--tool=cachegrind", "-o", "out", &format!("--cores={cores}")];
        assert_eq!(
            dir.emul().args(options).arg(&program).succeed().stdout,
            format!("1000 {cores}")
        );
        let hit = dir.profile("out").function("hit");
        assert_eq!((hit["D1mr"], hit["Cm"]), (read_misses, coherence_misses));
        let first = json(&dir, "report out --threads")["processes"][0]["threads"][0].take();
        let waited =
            |kind| items(&first["waits"]).iter().find(|it| it["kind"] == kind).expect(kind);
        assert_eq!(waited("condition")["site"]["position"], "ping.c:11");
        assert!((29_000_000..31_000_000).contains(&number(&waited("sleep")["cycles"])), "{first}");
    }
}

/// The thread profile of a phase of `pthreads.c`, with 8 times its usual work.
fn long_phase(phase: &str, cores: u32) -> Option<Value> {
    let (sample, dir) = (ParallelSample::build("pthreads-gcc")?, Scratch::new());
    let mut command = dir.emul();
    command.args(["-q", "--deterministic", "-o", "out", &format!("--cores={cores}")]);
    sample.add_arguments(command.arg(&sample.executable), phase, cores, false);
    command.arg("8").succeed();
    Some(json(&dir, "report out --threads")["processes"][0].take())
}

#[test]
fn a_long_fight_over_a_mutex_takes_few_turns_and_the_time_that_it_does_natively() {
    let [Some(one), Some(two)] = [1, 2].map(|cores| long_phase("lock", cores)) else { return };
    // On Zen 3 it is 0.45, as waking the other thread takes longer than the work.
    let speed_up = number(&one["elapsed"]) as f64 / number(&two["elapsed"]) as f64;
    assert!((0.40..0.50).contains(&speed_up), "{speed_up}");
    let lock = &two["locks"][0];
    assert_eq!(lock["acquisitions"], 160_000);
    assert!(number(&lock["waits"]) < 8000, "{lock}");
    let kinds = Vec::from_iter(items(&two["findings"]).iter().map(|it| &it["kind"]));
    assert_eq!(kinds, ["lock"]);
}

#[test]
fn a_line_serves_atomic_operations_at_one_rate_however_many_cores_queue() {
    for cores in [2, 4] {
        let Some(profile) = long_phase("total", cores) else { return };
        // Two for each `line_transfer`.
        let each = number(&profile["elapsed"]) as f64 / 8e6;
        assert!((each / 42.5 - 1.0).abs() < 0.1, "{each} cycles on {cores} cores");
    }
}

#[test]
fn serial_code_that_calls_rand_is_not_simply_to_be_shared() {
    let source = "#include <stdlib.h>
        int main(int count, char **words) {
            volatile unsigned sum = 0;
            for (int i = 0; i < 500000; i++) sum = count > 1 ? rand() : sum * 3 + i;
            #pragma omp parallel
            sum;
        }";
    let (program, dir) = (Source::text("fill.c", source).flags("-fopenmp").build(), Scratch::new());
    for (arguments, names_rand_r) in [(&["rand"][..], true), (&[], false)] {
        dir.emul().args(["-q", "--cores=4", "-o", "out"]).arg(&program).args(arguments).succeed();
        let finding = json(&dir, "report out --threads")["processes"][0]["findings"][0].take();
        assert_eq!(finding["kind"], "serial code");
        assert_eq!(finding["advice"].to_string().contains("rand_r"), names_rand_r, "{finding}");
    }
}

#[test]
fn scale_gives_the_speed_up_of_the_arithmetic_and_its_limit() {
    let (Some(sample), dir) = (ParallelSample::build("pthreads-gcc"), Scratch::new()) else {
        return;
    };
    let points = |words: &str| {
        let mut command = dir.emul();
        command.args(["scale", "--cores=1,2,4", "--json", "--"]).arg(&sample.executable);
        let report: Value =
            serde_json::from_str(&command.args(words.split(' ')).succeed().stdout).unwrap();
        let point = |it: &Value| {
            (it["speed_up"].as_f64().unwrap(), it["limit"].as_str().unwrap().to_owned())
        };
        items(&report["program"]["points"]).iter().map(point).collect::<Vec<_>>()
    };
    for (words, expected, limit) in [
        ("imbalance {cores}", [1.0, 4.0 / 3.0, 16.0 / 7.0], "imbalance at"),
        // Twice the work, so that starting the process and its threads is under 3% of the time.
        ("imbalance {cores} fixed 2", [1.0, 2.0, 4.0], ""),
        ("imbalance 2 fixed", [1.0, 2.0, 2.0], "too few threads"),
    ] {
        let points = points(words);
        let is_close =
            points.iter().zip(expected).all(|(it, right)| (it.0 / right - 1.0).abs() < 0.05);
        assert!(is_close && points[2].1.starts_with(limit), "{words}: {points:?}");
    }
    let failed = dir.emul().args(["scale", "--", "false"]).finish();
    assert!(
        failed.status.code() == Some(2) && failed.stderr.contains("--cores=1 failed"),
        "{failed}"
    );
}

#[test]
fn the_trace_covers_each_threads_time_once() {
    let (Some(sim), dir) = (ParallelSample::build("sim-gcc"), Scratch::new()) else { return };
    let mut command = dir.emul();
    sim.add_arguments(
        command.args(["-q", "--cores=2", "--timeline", "-o", "out"]).arg(&sim.executable),
        "imbalance",
        2,
        false,
    );
    command.succeed();
    let trace: Value =
        serde_json::from_str(&emul(&dir, "export out --format=perfetto").stdout).unwrap();
    let spans = |category: &'static str| {
        items(&trace["traceEvents"]).iter().filter(move |it| it["cat"] == category)
    };
    for thread in items(&json(&dir, "report out --threads")["processes"][0]["threads"]) {
        let cycles = |category| -> u64 {
            let own = spans(category).filter(|it| it["tid"] == 10 * number(&thread["number"]));
            own.map(|it| number(&it["args"]["cycles"])).sum()
        };
        assert_eq!(["work", "wait"].map(cycles), ["work", "waiting"].map(|it| number(&thread[it])));
    }
    let region = format!("region at {}", sim.position_of("FAULT:imbalance"));
    assert_eq!(spans("region").filter(|it| it["name"] == region).count(), 2 * 4);
    assert!(spans("call").any(|it| it["name"].to_string().contains("abm::interact")));
}

const CALLER: &str = "
#include <pthread.h>
#include <unistd.h>
__attribute__((noinline)) void *probe(void *times) {
    for (long i = 0; i < (long)times; i++) if (access(i % 3 ? \".\" : \"missing\", F_OK) > 0) break;
    return 0;
}
int main(void) {
    pthread_t other;
    pthread_create(&other, 0, probe, (void *)30);
    probe((void *)6);
    return pthread_join(other, 0);
}";

#[test]
fn a_static_c_library_is_not_taken_for_the_caller() {
    let (program, dir) =
        (Source::text("caller.c", CALLER).flags("-static").build(), Scratch::new());
    dir.emul().args(["-q", "--syscalls", "-o", "out"]).arg(&program).succeed();
    let report = json(&dir, "report out --syscalls");
    let rows = items(&report["by_thread_and_caller"]).iter().filter(|it| it["name"] == "access");
    assert_eq!(Vec::from_iter(rows.map(|it| &it["caller"])), ["probe", "probe"]);
}

#[test]
fn system_calls_are_those_that_strace_counts() {
    let (program, dir) = (Source::text("caller.c", CALLER).build(), Scratch::new());
    dir.emul().args(["-q", "--syscalls", "-o", "out"]).arg(&program).succeed();
    let report = json(&dir, "report out --syscalls");
    let counts = |row: &Value| ["calls", "errors"].map(|it| number(&row[it]));
    let rows = items(&report["by_thread_and_caller"]).iter().filter(|it| it["caller"] == "probe");
    let by_thread: BTreeMap<_, _> = rows.map(|it| (number(&it["thread"]), counts(it))).collect();
    assert_eq!(by_thread, [(1, [6, 2]), (2, [30, 10])].into());

    require!("strace", "strace");
    dir.command("strace")
        .args(["-cf", "-o", "trace", "-U", "name,calls,errors"])
        .arg(&program)
        .succeed();
    // The join may find the thread gone, rseq is refused, and `execve` comes before the program.
    let is_comparable = |name: &str| !["futex", "rseq", "execve", "total"].contains(&name);
    let trace = dir.read("trace");
    let native = trace.lines().filter_map(|line| {
        let words: Vec<_> = line.split_whitespace().chain(["0"]).collect();
        Some((words[0], [words.get(1)?.parse().ok()?, words[2].parse().ok()?]))
    });
    let emulated =
        items(&report["system_calls"]).iter().map(|it| (it["name"].as_str().unwrap(), counts(it)));
    assert_eq!(
        emulated.filter(|it| is_comparable(it.0)).collect::<BTreeMap<_, _>>(),
        native.filter(|it| is_comparable(it.0)).collect(),
    );
}

#[test]
fn what_cannot_work_is_refused() {
    let dir = Scratch::new();
    emul(&dir, "-q -o out true");
    for (words, cause) in [
        ("--cores=0 true", "from 1 to 256"),
        ("--cores=2 --cycles=no true", "--cores needs --cache-sim=yes and --cycles=yes"),
        ("--timeline --cacheuse true", "--timeline cannot be used with"),
        ("--data --cache-sim=no true", "--data needs --cache-sim=yes"),
        ("--syscalls --tool=none true", "--syscalls needs --tool="),
        ("report out --threads", "run with --cores=N"),
        ("report out --data", "run with --data=yes"),
        ("export out --format=perfetto", "run with --timeline=yes"),
    ] {
        let run = dir.emul().args(words.split(' ')).finish();
        assert!(!run.status.success() && run.stderr.contains(cause), "{run}");
    }
}
