//! No thread and no signal is starved, whatever the other threads do.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use emul_tests::{Run, Scratch, Source};
use rustix::process::{Pid, Signal, kill_process};

use crate::seeds::seeds;

/// One for each kind of busy thread in the program.
const SEEDS: u64 = 13;
/// In simulated microseconds. On one core, each try for a lock can take several time slices.
const LONGEST_STEP: u64 = 100_000;

/// A starved step never ends. Where the clock is simulated, its length is checked too.
fn no_step_starves(options: &[&str]) {
    let program = Source::file("tests/programs/scheduler/mix.c").build();
    for seed in seeds(SEEDS) {
        let dir = Scratch::new();
        let mut emul = dir.emul();
        emul.args(options).arg(&program).arg(seed.to_string());
        let finished = emul.finish_within(Duration::from_secs(60));
        assert!(finished.status.success(), "{finished}");
        let slowest: u64 = finished.stdout.lines().last().unwrap().parse().unwrap();
        assert!(!options.contains(&"--deterministic") || slowest <= LONGEST_STEP, "{finished}");
    }
}

#[test]
fn in_the_default_mode() {
    no_step_starves(&[]);
}

#[test]
fn in_a_deterministic_run() {
    no_step_starves(&["--deterministic"]);
}

#[test]
fn while_nothing_is_counted() {
    no_step_starves(&["--deterministic", "--instr-atstart=no"]);
}

#[test]
fn on_simulated_cores() {
    no_step_starves(&["--cores=4"]);
}

#[test]
fn on_fewer_cores_than_threads() {
    no_step_starves(&["--cores=1"]);
    no_step_starves(&["--deterministic", "--cores=2"]);
}

#[test]
fn a_vfork_child_outlives_the_exit_the_death_and_the_exec_of_its_parent() {
    let text = r#"
        #include <pthread.h>
        #include <signal.h>
        #include <unistd.h>
        volatile int has_started;
        void *spawn(void *unused) {
            if (vfork() == 0) {
                has_started = 1;
                usleep(50000);
                execlp("echo", "echo", "child", NULL);
            }
            for (;;) pause();
        }
        int main(int count, char **arguments) {
            pthread_create(&(pthread_t){0}, 0, spawn, 0);
            while (!has_started) usleep(100);
            if (arguments[1][0] == 'k') raise(SIGTERM);
            if (arguments[1][0] == 'e') execlp("true", "true", NULL);
            _exit(3);
        }
    "#;
    let program = Source::text("orphan.c", text).flags("-pthread").build();
    for mode in ["--cache-sim=no", "--deterministic", "--cores=2"] {
        for (how, status) in [("quit", "3"), ("kill", "143"), ("exec", "0")] {
            // The substitution waits for the child, which has the pipe too.
            let script = r#"out=$("$@"); echo $out $?"#;
            let dir = Scratch::new();
            let mut shell = dir.command("sh");
            shell.args(["-c", script, "sh"]).arg(dir.emul().get_program());
            let finished = shell.args(["-q", mode]).arg(&program).arg(how).succeed();
            assert_eq!(finished.stdout, format!("child {status}\n"), "{finished}");
        }
    }
}

#[test]
fn a_signal_gets_past_a_thread_whose_output_nobody_reads() {
    let text = r#"
        #include <pthread.h>
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        char flood[1 << 20];
        void *writer(void *unused) { for (;;) write(1, flood, sizeof flood); }
        void quit(int signal) { _exit(7); }
        int main(void) {
            signal(SIGTERM, quit);
            pthread_create(&(pthread_t){0}, 0, writer, 0);
            for (;;) pause();
        }
    "#;
    let program = Source::text("flood.c", text).flags("-pthread").build();
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.arg("--deterministic").arg(program).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = emul.spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let has_ended = (0..600).any(|_| {
        std::thread::sleep(Duration::from_millis(100));
        child.try_wait().unwrap().is_some()
    });
    drop(output);
    assert_eq!((has_ended, child.wait().unwrap().code()), (true, Some(7)));
}

#[test]
fn a_deterministic_process_reaches_a_deadline_although_another_keeps_waking_it() {
    let text = r#"
        #include <time.h>
        #include <unistd.h>
        double now(void) {
            struct timespec time;
            clock_gettime(CLOCK_MONOTONIC, &time);
            return time.tv_sec + time.tv_nsec / 1e9;
        }
        int main(void) {
            int ticks[2];
            pipe(ticks);
            if (fork() == 0) {
                close(ticks[0]);
                for (;;) usleep(10000), write(ticks[1], "", 1);
            }
            close(ticks[1]);
            for (double end = now() + 0.05; now() < end;)
                if (read(ticks[0], &(char){0}, 1) != 1) return 1;
        }
    "#;
    let program = Source::text("ticks.c", text).build();
    Scratch::new().emul().arg("--deterministic").arg(program).succeed();
}
