//! `emul check`, as a project and its CI would use it.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use emul_tests::{Finished, Run, Scratch, Source, valgrind_headers};
use serde_json::Value;

/// `worker ROUNDS WRITES` spins, writes, reads its input, and exits with `$STATUS`.
const WORKER: &str = r#"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((noipa)) void spin(long rounds) { for (volatile long i = 0; i < rounds; i++) {} }
int main(int argc, char **argv) {
    spin(atol(argv[1]));
    for (int i = argc > 2 ? atoi(argv[2]) : 0; i > 0; i--)
        if (write(1, ".", 1) != 1) return 1;
    for (long rounds; scanf("%ld", &rounds) == 1;) spin(rounds);
    fputs("the worker's last words\n", stderr);
    return getenv("STATUS") ? atoi(getenv("STATUS")) : 0;
}
"#;

const BASELINE: &str = "emul.baseline.toml";

fn project() -> Scratch {
    let dir = Scratch::new();
    link(&dir, Source::text("worker.c", WORKER).build());
    dir
}

fn link(dir: &Scratch, program: PathBuf) {
    std::os::unix::fs::symlink(&program, dir.path().join(program.file_name().unwrap())).unwrap();
}

/// A benchmark whose command is the words of `command`.
fn bench(name: &str, command: &str) -> String {
    format!("[[bench]]\nname = {name:?}\ncommand = {:?}\n", Vec::from_iter(command.split(' ')))
}

fn check(dir: &Scratch, config: &str) -> Command {
    dir.write("emul.toml", config);
    let mut command = dir.emul();
    command.arg("check");
    command
}

fn update(dir: &Scratch, config: &str) -> String {
    check(dir, config).arg("--update").succeed();
    dir.read(BASELINE)
}

#[track_caller]
fn expect(finished: &Finished, status: i32, phrases: &[&str]) {
    assert_eq!(finished.status.code(), Some(status), "{finished}");
    let printed = format!("{}{}", finished.stdout, finished.stderr);
    for phrase in phrases {
        assert!(printed.contains(phrase), "no `{phrase}` in {finished}");
    }
}

/// The events of the first benchmark.
fn measure(dir: &Scratch, config: &str) -> Value {
    let printed = check(dir, config).args(["--update", "--format=json"]).succeed().stdout;
    serde_json::from_str::<Value>(&printed).unwrap()["benchmarks"][0]["events"].take()
}

#[test]
fn the_messages_lead_from_nothing_to_a_passing_check() {
    let dir = project();
    let run = |arguments: &[&str]| dir.emul().arg("check").args(arguments).finish();
    expect(&run(&[]), 2, &["emul check --init"]);
    expect(&run(&["--init", "--", "./worker", "1000"]), 0, &["emul check --update"]);
    expect(&run(&["--init", "--", "./other"]), 2, &["exists already"]);
    expect(&run(&[]), 2, &["no baseline", "emul check --update"]);
    expect(&run(&["--update"]), 0, &["Wrote emul.baseline.toml"]);
    expect(&run(&[]), 0, &["1 passed"]);
    expect(&run(&["wroker"]), 2, &["the benchmarks are worker"]);
}

#[test]
fn the_gate_finds_a_small_regression_in_a_noisy_program() {
    let dir = Scratch::new();
    link(&dir, Source::file("sample-programs/diagnosis/wordfreq.rs").build());
    let config =
        |flag| format!("limits = {{ Ir = '0.1%' }}\n{}", bench("w", &format!("./wordfreq {flag}")));
    let baseline = update(&dir, &config("--ignored"));

    let mut elsewhere = check(&dir, &config("--ignored"));
    elsewhere.envs((0..100).map(|it| (format!("VARIABLE_{it}"), "value"))).current_dir("/");
    elsewhere.arg("--update").arg("--config").arg(dir.path().join("emul.toml")).succeed();
    assert_eq!(dir.read(BASELINE), baseline);

    expect(&check(&dir, &config("--ignored")).finish(), 0, &[]);
    expect(
        &check(&dir, &config("--regress")).finish(),
        1,
        &["wordfreq::checksum", "wordfreq::count"],
    );
}

#[test]
fn every_format_names_the_culprit() {
    let dir = project();
    update(&dir, &bench("w", "./worker 100000"));
    let formats = ["table", "markdown", "json", "junit"];
    let mut slower = check(&dir, &bench("w", "./worker 200000"));
    expect(&slower.args(formats.map(|it| format!("--save={it}={it}.out"))).finish(), 1, &["spin"]);
    for format in formats {
        assert!(dir.read(&format!("{format}.out")).contains("spin"), "{format}");
    }
    let json: Value = serde_json::from_str(&dir.read("json.out")).unwrap();
    let culprit = &json["benchmarks"][0]["events"]["Cy"]["culprits"][0];
    assert_eq!([&culprit["name"], &culprit["caller"]], ["spin", "main"]);
}

#[test]
fn a_step_summary_is_added_to_and_bencher_gets_the_totals() {
    let dir = project();
    let config = bench("w", "./worker 1000");
    let instructions = measure(&dir, &config)["Ir"]["new"].as_f64();
    dir.write("summary", "Earlier words\n");
    let mut check = check(&dir, &config);
    check.env("GITHUB_STEP_SUMMARY", "summary").arg("--save=markdown=summary");
    let metrics: Value =
        serde_json::from_str(&check.arg("--format=bencher").succeed().stdout).unwrap();
    assert_eq!(metrics["w"]["Ir"]["value"].as_f64(), instructions);
    assert!(dir.read("summary").starts_with("Earlier words\n\n### emul check"));
}

#[test]
fn a_loss_of_parallelism_is_a_regression() {
    let source = r#"
        #include <pthread.h>
        static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
        static void *work(void *is_locked) {
            if (is_locked) pthread_mutex_lock(&lock);
            for (volatile long i = 0; i < 1000000; i++) {}
            if (is_locked) pthread_mutex_unlock(&lock);
            return 0;
        }
        int main(int argc, char **argv) {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, argv[1]);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
        }"#;
    let dir = Scratch::new();
    link(&dir, Source::text("team.c", source).build());
    let config = |command| bench("t", command) + "options = ['--cores=4']";
    let baseline = update(&dir, &config("./team"));
    let locked = check(&dir, &config("./team locked")).finish();
    expect(&locked, 1, &["t: elapsed rose"]);
    assert!(!locked.stdout.contains("Cy rose"), "{locked}");

    let older: Vec<_> = baseline.lines().filter(|line| !line.starts_with("elapsed")).collect();
    dir.write(BASELINE, older.join("\n"));
    expect(&check(&dir, &config("./team")).finish(), 0, &["the baseline has no elapsed"]);
}

#[test]
fn work_that_follows_a_clock_is_refused() {
    let source = r#"
        #include <signal.h>
        #include <sys/time.h>
        #include <time.h>
        #include <x86intrin.h>
        static volatile sig_atomic_t is_over;
        static void end(int signal) { is_over = 1; }
        __attribute__((noipa)) void work(void) { for (volatile int i = 0; i < 10000; i++) {} }
        int main(int argc, char **argv) {
            unsigned long long start = __rdtsc();
            switch (argv[1][0]) {
            case 'c': for (clock_t first = clock(); clock() - first < 3000;) work(); break;
            case 't': while (__rdtsc() - start < 9000000) work(); break;
            case 's':
                signal(SIGALRM, end);
                setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 3000}, 0);
                while (!is_over) work();
                break;
            default: for (int i = 0; i < 100; i++) clock(), work();
            }
        }"#;
    let dir = Scratch::new();
    link(&dir, Source::text("timed.c", source).build());
    for kind in ["clock", "time-stamp", "signal"] {
        let refused = check(&dir, &bench("t", &format!("./timed {kind}"))).arg("--update").finish();
        expect(&refused, 2, &["follows the clock", "`work`"]);
    }
    update(&dir, &bench("t", "./timed fixed"));
}

#[test]
fn a_cap_holds_whatever_the_baseline_says() {
    let dir = project();
    let config = |cap| bench("w", "./worker 100000") + &format!("limits.Ir = {{ cap = '{cap}' }}");
    update(&dir, &config("1k"));
    expect(&check(&dir, &config("1k")).finish(), 1, &["its limit is cap 1,000"]);
    expect(&check(&dir, &config("1G")).finish(), 0, &[]);
}

#[test]
fn costs_cover_children_that_outlive_their_parent() {
    let dir = project();
    let instructions = |script| {
        let config = format!("[[bench]]\nname = 'tree'\ncommand = ['sh', '-c', '{script}']");
        measure(&dir, &config)["Ir"]["new"].as_f64().unwrap()
    };
    let one = instructions("./worker 9000000");
    let three = instructions("./worker 9000000; ./worker 9000000; ./worker 9000000 &");
    assert!((2.9..3.1).contains(&(three / one)), "{one} and {three}");
    let with_daemon = instructions("./worker 9000000; setsid --fork ./worker 9000000");
    assert!((1.9..2.1).contains(&(with_daemon / one)), "{one} and {with_daemon}");
}

#[test]
fn a_benchmark_has_its_folder_input_and_region() {
    let dir = project();
    dir.write("data/rounds", "1000");
    let config =
        |rounds| bench("w", &format!("../worker {rounds}")) + "cwd = 'data'\nregion = 'spin'\n";
    let instructions = |config: String| measure(&dir, &config)["Ir"]["new"].as_u64().unwrap();
    assert_eq!(
        instructions(config(1000) + "stdin = 'data/rounds'"),
        2 * instructions(config(1000))
    );
}

#[test]
fn system_calls_can_be_limited() {
    let dir = project();
    let config = |writes| bench("w", &format!("./worker 1 {writes}")) + "limits = { syscalls = 2 }";
    update(&dir, &config(1));
    expect(&check(&dir, &config(3)).finish(), 0, &[]);
    expect(&check(&dir, &config(4)).finish(), 1, &["sysCount rose by 3", "write"]);
}

#[test]
fn seeds_give_a_range() {
    let dir = Scratch::new();
    link(&dir, Source::file("sample-programs/diagnosis/wordfreq.rs").build());
    let instructions = &measure(&dir, &(bench("w", "./wordfreq --no-pool") + "seeds = 3"))["Ir"];
    let [least, greatest] = [0, 1].map(|end| instructions["new_range"][end].as_u64().unwrap());
    assert!(
        (least + 1..greatest).contains(&instructions["new"].as_u64().unwrap()),
        "{instructions}"
    );
}

#[test]
fn a_broken_benchmark_leaves_the_baseline_alone() {
    let dir = project();
    let good = bench("w", "./worker 1");
    let baseline = update(&dir, &good);
    let words = "the worker's last words";
    for (config, phrases) in [
        (good.clone() + "env = { STATUS = 3 }", &["status 3", words][..]),
        (good.clone() + "region = 'spni'", &["nothing was counted", "spin", words]),
        (good.clone() + "limits = { ir = 1 }", &["`ir`", "Ir"]),
        (good.clone() + "stdin = 'absent'", &["absent"]),
        (good.clone() + "options = ['--machine=abacus']", &["abacus"]),
        (bench("w", "./absent"), &["./absent"]),
        (bench("w", "./worker 999999999999999") + "timeout = 0.2", &["stopped after 0.2 s"]),
    ] {
        let with_another = format!("{}{config}", bench("another", "./worker 2"));
        expect(&check(&dir, &with_another).arg("--update").finish(), 2, phrases);
        assert_eq!(dir.read(BASELINE), baseline);
    }
}

#[test]
fn a_lost_profile_fails_a_check_and_a_scaling_study() {
    let dir = project();
    let config =
        |script: &str| format!("[[bench]]\nname = 's'\ncommand = ['sh', '-c', '{script}']");
    let baseline = update(&dir, &config("./worker 1000; :"));
    // The child's profile is removed as if a full disk had swallowed it.
    let loses = "./worker 9000000; rm -f kept/*/callgrind.out.2* kept/*/*/callgrind.out.2*; :";
    for arguments in [&["--keep=kept"][..], &["--keep=kept", "--update"]] {
        expect(&check(&dir, &config(loses)).args(arguments).finish(), 2, &["costs were lost"]);
        assert_eq!(dir.read(BASELINE), baseline);
    }
    let scale =
        dir.emul().args(["scale", "--cores=2", "--keep=kept", "--", "sh", "-c", loses]).finish();
    expect(&scale, 2, &["lost some of its costs"]);
}

#[test]
fn each_part_that_a_program_names_is_a_benchmark() {
    let Some(headers) = valgrind_headers() else { return };
    let source = r#"
        #include <stdlib.h>
        #include <valgrind/callgrind.h>
        __attribute__((noipa)) void spin(long rounds) { for (volatile long i = 0; i < rounds; i++) {} }
        static void measure(const char *name, long rounds) {
            CALLGRIND_ZERO_STATS;
            CALLGRIND_START_INSTRUMENTATION;
            spin(rounds);
            CALLGRIND_STOP_INSTRUMENTATION;
            CALLGRIND_DUMP_STATS_AT(name);
        }
        int main(int argc, char **argv) {
            CALLGRIND_DUMP_STATS_AT("Metadata: codspeed-cpp 1.0");
            measure("a.c::first", 100000);
            measure("a.c::second", atol(argv[1]));
        }"#;
    let dir = Scratch::new();
    link(&dir, Source::text("parts.c", source).flags(&format!("-I{}", headers.display())).build());
    update(&dir, &bench("p", "./parts 100000"));
    let mut slower = check(&dir, &bench("p", "./parts 103000"));
    expect(&slower.finish(), 1, &["p/a.c::second: Cy rose", "spin", "1 regressed, 1 passed"]);
    expect(&slower.arg("p/a.c::first").finish(), 0, &["1 passed"]);
}

#[test]
fn a_baseline_that_does_not_fit_says_what_to_do() {
    let dir = project();
    let [a, b] = ["a", "b"].map(|name| bench(name, "./worker 1"));
    let baseline = update(&dir, &a);
    expect(
        &check(&dir, &b).finish(),
        2,
        &["b: it is not in the baseline", "a: it is in the baseline"],
    );
    let other_cache = a.clone() + "options = ['--D1=16384,4,64']";
    expect(&check(&dir, &other_cache).finish(), 2, &["another model", "--update"]);

    dir.write(BASELINE, format!("\u{feff}{}", baseline.replace('\n', "\r\n")));
    expect(&check(&dir, &a).finish(), 0, &[]);
    dir.write(BASELINE, format!("<<<<<<< HEAD\n{baseline}"));
    expect(&check(&dir, &a).finish(), 2, &["emul.baseline.toml:1:", "--update"]);
    assert_eq!(update(&dir, &a), baseline);
}

#[test]
fn a_new_cycle_model_outdates_only_the_cycles_of_a_baseline() {
    let dir = project();
    let config = |rounds, limits| bench("w", &format!("./worker {rounds}")) + limits;
    let baseline = update(&dir, &config(100_000, ""));
    dir.write(BASELINE, baseline.replace("Machine = \"default v", "Machine = \"default v0"));
    let upgrade = ["another version of emul's cycle model", "emul check --update"];
    expect(&check(&dir, &config(100_000, "")).finish(), 2, &upgrade);
    expect(&check(&dir, &config(100_000, "limits.Ir = '1%'")).finish(), 0, &[]);
    expect(&check(&dir, &config(200_000, "limits.Ir = '1%'")).finish(), 1, &["Ir rose", "spin"]);
}

#[test]
fn updating_one_benchmark_keeps_the_others() {
    let dir = project();
    let config = |rounds| ["a", "b"].map(|it| bench(it, &format!("./worker {rounds}"))).concat();
    update(&dir, &config(100_000));
    check(&dir, &config(200_000)).args(["--update", "a"]).succeed();
    expect(&check(&dir, &config(200_000)).finish(), 1, &["b: Cy rose", "1 regressed, 1 passed"]);
}

#[test]
fn a_benchmark_that_lists_its_folder_sees_the_same_files_every_time() {
    let dir = Scratch::new();
    check(&dir, &bench("fails", "false")).arg("--update").finish();
    assert_eq!(dir.files(""), ["emul.toml"]);

    let config = bench("list", "ls -a") + "limits = { Ir = 0 }";
    update(&dir, &config);
    expect(&check(&dir, &config).arg("--save=junit=report.xml").finish(), 0, &[]);
}

/// Says that it runs, by a file of the name given, and goes on until there is a file `go`. It holds
/// a lock on its file for as long as it lives.
const WAITER: &str = r#"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>
int main(int argc, char **argv) {
    if (argc > 2 && fork() == 0) {
        setsid();
        if (fork()) return 0;
        argv[1] = argv[2];
    }
    char name[100];
    sprintf(name, "%s.new", argv[1]);
    if (flock(creat(name, 0600), LOCK_EX) || rename(name, argv[1])) return 1;
    while (access("go", F_OK)) usleep(1000);
}
"#;

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_killed_check_leaves_no_baseline_and_no_process() {
    let dir = Scratch::new();
    link(&dir, Source::text("waiter.c", WAITER).build());
    let mut check = check(&dir, &bench("w", "./waiter first daemon"));
    let mut check = check.arg("--update").env("TMPDIR", dir.path()).spawn().unwrap();
    let files = ["first", "daemon"].map(|name| dir.path().join(name));
    wait_until(|| files.iter().all(|file| file.exists()));
    let has_ended = |file| std::fs::File::open(file).unwrap().try_lock().is_ok();
    assert!(!files.iter().any(has_ended));

    check.kill().unwrap();
    check.wait().unwrap();
    wait_until(|| files.iter().all(has_ended));
    assert_eq!(dir.files(BASELINE), [""; 0]);
}

#[test]
fn two_updates_at_once_lose_neither() {
    let dir = Scratch::new();
    link(&dir, Source::text("waiter.c", WAITER).build());
    let config = ["a", "b"].map(|it| bench(it, &format!("./waiter {it}"))).concat();
    dir.write("emul.toml", config);
    let start = |name| dir.emul().args(["check", "--update", name]).stdout(Stdio::null()).spawn();
    let updates = ["a", "b"].map(|name| start(name).unwrap());
    // Both have read the baseline by now.
    wait_until(|| ["a", "b"].iter().all(|name| dir.path().join(name).exists()));
    dir.write("go", "");
    assert!(updates.into_iter().all(|mut update| update.wait().unwrap().success()));
    let baseline = dir.read(BASELINE);
    assert!(baseline.contains("[bench.a.") && baseline.contains("[bench.b."), "{baseline}");
}
