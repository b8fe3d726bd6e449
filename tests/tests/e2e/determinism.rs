//! With `--deterministic`, a run prints and counts the same every time.

use std::path::Path;
use std::process::{Command, Stdio};

use emul_tests::{Costs, Run, Scratch, Source};

const ENTROPY: &str = "tests/programs/determinism/entropy.c";
const OPTIONS: [&str; 4] =
    ["--deterministic", "--tool=cachegrind", "--branch-sim=yes", "--cachegrind-out-file=out.%n"];

/// What the program printed, and the totals of each of its processes.
fn run(program: &Path, adjust: impl FnOnce(&mut Command)) -> (String, Vec<Costs>) {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    adjust(emul.env_clear().args(OPTIONS));
    let finished = emul.arg(program).succeed();
    assert!(!finished.stderr.contains("may vary"), "{finished}");
    (finished.stdout, dir.files("out.").iter().map(|name| dir.profile(name).totals()).collect())
}

fn line<'a>(output: &'a str, name: &str) -> &'a str {
    output.lines().find_map(|line| line.strip_prefix(name)).expect("the program prints it")
}

#[test]
fn every_source_of_chance_is_fixed() {
    let program = Source::file(ENTROPY).build();
    let first = run(&program, |_| {});
    assert_eq!((line(&first.0, "slept "), first.1.len()), ("5400", 2));
    for _ in 0..3 {
        assert_eq!(run(&program, |_| {}), first);
    }
}

#[test]
fn threads_hash_keys_and_a_progress_clock_count_the_same() {
    let program = Source::file("sample-programs/diagnosis/wordfreq.rs").build();
    assert_eq!(run(&program, |_| {}), run(&program, |_| {}));
}

#[test]
fn the_seed_changes_the_random_bytes_and_the_layout() {
    let program = Source::file(ENTROPY).build();
    let [one, other] = ["--seed=1", "--seed=2"].map(|seed| run(&program, |it| _ = it.arg(seed)).0);
    for source in ["getrandom ", "rdrand ", "urandom ", "AT_RANDOM ", "stack ", "heap ", "mapping "]
    {
        assert_ne!(line(&one, source), line(&other, source), "{source}");
    }
}

#[test]
fn the_environment_moves_nothing() {
    let program = Source::file(ENTROPY).build();
    let variables = (0..100).map(|number| (format!("NAME_{number}"), "value"));
    let (bare, crowded) = (run(&program, |_| {}).0, run(&program, |it| _ = it.envs(variables)).0);
    for place in ["stack ", "heap ", "mapping "] {
        assert_eq!(line(&bare, place), line(&crowded, place), "{place}");
    }
}

#[test]
fn simulated_ids_work_across_a_process_tree() {
    let script = "trap 'echo caught' USR1; sh -c 'kill -USR1 $PPID'; cat /proc/$$/comm; echo $$";
    let output = || Scratch::new().emul().args(OPTIONS).args(["sh", "-c", script]).succeed().stdout;
    let first = output();
    assert!(first.starts_with("caught\nsh\n"), "{first}");
    assert_eq!(output(), first);
}

#[test]
fn what_leaks_in_is_named() {
    let dir = Scratch::new();
    let mut echo = dir.command("echo").stdout(Stdio::piped()).spawn().unwrap();
    let finished = dir.emul().args(OPTIONS).arg("cat").stdin(echo.stdout.take().unwrap()).succeed();
    echo.wait().unwrap();
    assert!(finished.stderr.contains("a pipe from outside"), "{finished}");
}

#[test]
fn an_instruction_whose_result_depends_on_the_vendor_is_named() {
    let text = r#"int main(int count) { if (count > 1) asm("rcpps %xmm0, %xmm0"); }"#;
    let program = Source::text("estimate.c", text).build();
    let notes = |arguments: &[&str]| {
        Scratch::new().emul().args(OPTIONS).arg(&program).args(arguments).succeed().stderr
    };
    assert!(notes(&["run"]).contains("rcpps") && !notes(&[]).contains("may vary"));
}

#[test]
fn the_simulated_date_never_reaches_the_kernel() {
    // The time is invalid, so that the host's clock is safe even if this test fails.
    let text = r#"
        #include <errno.h>
        #include <semaphore.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int main(void) {
            syscall(SYS_clock_settime, CLOCK_REALTIME, &(struct timespec){-1, -1});
            int refused = errno == EPERM;
            sem_t *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
            struct timespec deadline = {time(0), 50000000}, after;
            sem_init(shared, 1, 0), sem_timedwait(shared, &deadline);
            clock_gettime(CLOCK_REALTIME, &after);
            printf("%d %d", refused, after.tv_nsec >= deadline.tv_nsec);
        }
    "#;
    let program = Source::text("dates.c", text).build();
    assert_eq!(run(&program, |_| {}).0, "1 1");
}
