//! The processes of a deterministic run take turns on one clock, and none can stall the others.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use emul_tests::{Finished, Run, Scratch, Source, available, python, repository};
use rustix::process::{Pid, Signal, kill_process};

const FOLDER: &str = "tests/programs/determinism";
const OPTIONS: [&str; 3] = ["--deterministic", "--tool=cachegrind", "--cache-sim=no"];

/// Runs a command three times at once, so that each run is load for the others, and gives what all
/// of them printed. `at_once` is false for one that needs a port or a random name to itself.
fn repeats(at_once: bool, command: &[&dyn AsRef<OsStr>]) -> String {
    let command: Vec<_> = command.iter().map(|word| word.as_ref()).collect();
    // The name of the folder is input, so runs that cannot disturb each other share one.
    let shared = Scratch::new();
    let run = || {
        let (own, profiles) = (at_once.then(Scratch::new), Scratch::new());
        let dir = own.as_ref().unwrap_or(&shared);
        let mut emul = dir.emul();
        emul.env_clear().env("PATH", "/usr/bin:/bin").env("PYTHONDONTWRITEBYTECODE", "1");
        emul.args(OPTIONS).arg("-o").arg(profiles.path().join("out.%n"));
        let finished = emul.args(&command).succeed();
        assert!(!finished.stderr.contains("may vary"), "{finished}");
        let totals = profiles.files("out.").into_iter().map(|it| profiles.profile(&it).totals());
        (finished.stdout, totals.collect::<Vec<_>>())
    };
    let [first, second, third] = match at_once {
        true => {
            std::thread::scope(|it| [(); 3].map(|()| it.spawn(run)).map(|it| it.join().unwrap()))
        }
        false => [(); 3].map(|()| run()),
    };
    assert_eq!([&first, &first], [&second, &third], "{command:?}");
    first.0
}

fn script(text: &str) -> String {
    repeats(true, &[&"bash", &"-c", &text])
}

fn case(name: &str) -> String {
    let program = Source::file(format!("{FOLDER}/processes.c")).build();
    Scratch::new().command(&program).arg(name).succeed();
    repeats(name != "streams", &[&program, &name])
}

#[test]
fn a_pipeline_repeats() {
    assert_eq!(script("seq 30000 | sed s/1/x/ | sort | uniq | wc -l"), "30000\n");
}

#[test]
fn background_jobs_and_timeouts_follow_one_clock() {
    let jobs = "(sleep 3600; echo late) & (sleep 60; echo early; date +%T) &
        timeout 1 sleep 1000; echo $?; sleep 9999 & kill -KILL $!; wait; date +%T";
    assert_eq!(script(jobs), "124\nearly\n00:01:00\nlate\n01:00:00\n");
}

#[test]
fn polling_and_fifos_repeat() {
    let polls = "mkfifo go; (read x < go; sleep 0.002; : > t) & echo > go
        until [ -e t ]; do let n++; done; echo $n; wait";
    assert!(script(polls).trim().parse::<u32>().unwrap() > 1);
}

#[test]
fn a_parallel_make_repeats_and_finds_no_file_from_the_future() {
    if available("make", "make") {
        let build = r#"printf 'all: a b c\n\t@cat $^ > $@\na b c: /bin/sh\n\t@echo $@ | tee $@\n' > Makefile
            make -j2 2>&1 | sort; make 2>&1"#;
        assert_eq!(script(build), "a\nb\nc\nmake: 'all' is up to date.\n");
    }
}

#[test]
fn spinning_and_races_in_shared_memory_repeat() {
    case("spin");
}

#[test]
fn signals_and_stops_repeat() {
    case("signals");
    case("stop");
}

#[test]
fn spawned_children_repeat() {
    case("spawn");
}

#[test]
fn pipes_sockets_and_locks_repeat() {
    case("streams");
    case("locks");
}

#[test]
fn a_pool_of_python_workers_repeats() {
    let printed = repeats(false, &[&python(), &repository().join(FOLDER).join("pool.py")]);
    assert!(printed.contains("Worker-1") && printed.contains("Worker-2"), "{printed}");
}

#[test]
fn a_go_client_and_server_repeat() {
    if available("go", "golang-go") {
        let printed = repeats(false, &[&Source::file(format!("{FOLDER}/loopback.go")).build()]);
        assert_eq!(printed.lines().count(), 9);
    }
}

#[test]
fn no_jvm_is_shown_the_files_of_others() {
    let folder = "/tmp/hsperfdata_emul-test";
    assert_eq!(
        script(&format!("mkdir {folder} 2> /dev/null || [ -e {folder} ] || echo none")),
        "none\n"
    );
}

fn shell(dir: &Scratch, options: &[&str], text: &str) -> Command {
    let mut emul = dir.emul();
    emul.args(OPTIONS).args(options).args(["sh", "-c", text]);
    emul
}

fn assert_names(finished: &Finished, leak: &str) {
    assert!(finished.stderr.contains(&format!("depends on {leak}")), "{finished}");
}

#[test]
fn a_daemon_goes_on_after_the_first_process() {
    let (dir, program) = (Scratch::new(), Source::file(format!("{FOLDER}/processes.c")).build());
    let output = dir.emul().args(OPTIONS).arg(program).arg("daemonise").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("daemon"), "{output:?}");
}

#[test]
fn a_native_program_stalls_nobody_and_is_named() {
    let text = "seq 50000 | cat | wc -l; cat /dev/zero | head -c 1 > /dev/null";
    let finished = shell(&Scratch::new(), &["--trace-children-skip=*/cat"], text).succeed();
    assert_eq!(finished.stdout, "50000\n");
    assert_names(&finished, "a program that runs natively");
}

#[test]
fn the_ranks_of_a_job_take_no_turns_and_say_so() {
    let finished = shell(&Scratch::new(), &[], "PMIX_RANK=0 seq 3 | wc -l").succeed();
    assert_eq!(finished.stdout, "3\n");
    assert_names(&finished, "the timing of the other ranks");
}

/// Starts a script that talks to the test, and gives its first line.
fn converse(dir: &Scratch, text: &str) -> (Child, String) {
    let mut emul = shell(dir, &[], text);
    emul.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, mut line) = (emul.spawn().unwrap(), String::new());
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line.trim().into())
}

#[test]
fn one_that_waits_for_the_outside_stalls_nobody() {
    let dir = Scratch::new();
    let (mut child, line) = converse(&dir, "(sleep 0.01; echo ask) & read answer; echo $answer");
    child.stdin.take().unwrap().write_all(b"told\n").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((&*line, &*output.stdout), ("ask", &b"told\n"[..]));
    assert!(String::from_utf8_lossy(&output.stderr).contains("a pipe from outside"));
}

#[test]
fn the_run_goes_on_if_the_one_that_has_the_turn_is_stopped_and_killed_from_outside() {
    // `/proc/self` has the real id.
    let text = "(cd -P /proc/self; echo ${PWD#/proc/}; while :; do :; done) &
        read go; echo alive; wait $!; echo $?";
    let dir = Scratch::new();
    let (mut child, line) = converse(&dir, text);
    let spinner = Pid::from_raw(line.parse().unwrap()).unwrap();
    kill_process(spinner, Signal::STOP).unwrap();
    child.stdin.take().unwrap().write_all(b"\n").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 6]).unwrap();
    kill_process(spinner, Signal::KILL).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.stdout, b"137\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("killed or stopped from outside"));
}
