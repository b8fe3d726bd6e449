//! A process that gets SIGKILL keeps its costs.

use std::io::Read;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use emul_tests::{Run, Scratch};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::call_graph::program;
use crate::runs::{notes, report};

/// Runs an endless program until `file` appears.
fn kill_from_outside(dir: &Scratch, options: &[&str], file: &str) {
    let mut emul = dir.emul();
    emul.args(["-q", "-o", "out", "--checkpoint-every=0.05"]).args(options);
    let mut child = emul.arg(program("long.c")).arg("0").spawn().unwrap();
    let (started, companion) = (Instant::now(), dir.path().join(format!("emul.{file}")));
    while !companion.exists() && started.elapsed() < Duration::from_secs(120) {
        sleep(Duration::from_millis(5));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[test]
fn a_run_that_is_killed_from_outside_leaves_a_checkpoint() {
    for option in ["--tool=callgrind", "--tool=cachegrind", "--separate-threads=yes", "--cores=2"] {
        let dir = Scratch::new();
        kill_from_outside(&dir, &[option], "out");
        let report = report(&dir, &["out"]);
        assert!(notes(&report).contains("only a checkpoint"), "{report}");
        assert!(report["totals"]["Ir"].as_u64() >= Some(100_000), "{report}");
    }
}

#[test]
fn a_checkpoint_never_replaces_a_whole_profile() {
    let dir = Scratch::new();
    dir.emul().args(["-o", "out", "true"]).succeed();
    let whole = dir.read("out");
    kill_from_outside(&dir, &[], "out_checkpoint");
    assert!(dir.read("out") == whole);
    let report = report(&dir, &["out"]);
    assert!(report["command"].as_str().unwrap().ends_with("long 0"), "{report}");
    assert!(report["runs"] == 1 && notes(&report).contains("only a checkpoint"), "{report}");
}

#[test]
fn checkpoints_change_no_count_and_leave_no_file() {
    for option in ["--branch-sim=yes", "--separate-threads=yes", "--dump-every-bb=1000000"] {
        let dir = Scratch::new();
        let files_with = |interval: &str| {
            let mut emul = dir.emul();
            emul.args(["-o", "out", "--deterministic", option, "--checkpoint-every", interval]);
            emul.arg(program("long.c")).arg("4").succeed();
            let body = |name: &String| dir.read(name).split("events:").last().map(str::to_owned);
            (dir.files(""), dir.files("out").iter().map(body).collect::<Vec<_>>())
        };
        // The second run with checkpoints finds its name taken.
        let [first, second, without] = ["0.005", "0.005", "0"].map(files_with);
        assert!(first == without && second == without, "{option}: {:?}", first.0);
    }
}

/// The run must be whole, with the costs of `work`.
fn kill_within(how: &str, state: &str, option: &str) {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    let run =
        emul.args(["-q", "-o", "out", option]).arg(program("killer.c")).args([how, state]).finish();
    let expected = if how == "everyone" { (None, Some(9)) } else { (Some(0), None) };
    assert_eq!((run.status.code(), run.status.signal()), expected, "{run}");
    let files = dir.files("out");
    let work = |file: &String| Some(dir.profile(file).functions().get("work")?["Ir"]);
    assert!(files.iter().filter_map(work).sum::<u64>() > 400_000, "{run}");
    let notes = notes(&report(&dir, &files));
    assert!(notes.contains("(SIGKILL)") && !notes.contains("partial"), "{run}{notes}");
}

#[test]
fn a_process_keeps_its_costs_however_another_of_the_run_kills_it() {
    for option in ["--deterministic=no", "--deterministic=yes"] {
        for how in ["kill", "group", "tgkill", "queue", "pidfd", "everyone", "orphan"] {
            kill_within(how, "read", option);
        }
    }
}

#[test]
fn a_process_keeps_its_costs_whatever_it_is_doing_when_it_is_killed() {
    let waits = ["sigsuspend", "sigwait", "pselect", "futex", "threads"];
    for option in ["--deterministic=no", "--deterministic=yes", "--cores=2"] {
        for state in ["busy", "stopped", "newborn", "spawning", "exec"].into_iter().chain(waits) {
            kill_within("kill", state, option);
        }
    }
}

#[test]
fn a_program_that_is_terminated_as_it_starts_has_a_profile() {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.args(["-o", "out"]).arg(program("killer.c")).args(["terminate", "spawning"]).succeed();
    let notes = notes(&report(&dir, &dir.files("out")));
    assert!(notes.contains("(SIGTERM)") && !notes.contains("partial"), "{notes}");
}

#[test]
fn a_sigkill_that_follows_sigterm_does_not_cut_the_profile_short() {
    const PIPE_SIZE: usize = 64 << 10;
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.args(["-q", "-o", "/dev/stdout", "--dump-instr=yes", "sh", "-c", "kill $$"]);
    let mut child = emul.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    // The pipe keeps the writing from finishing before the kill.
    let (mut pipe, mut profile) = (child.stdout.take().unwrap(), vec![0]);
    pipe.read_exact(&mut profile).unwrap();
    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
    assert!(pipe.read_to_end(&mut profile).unwrap() > 2 * PIPE_SIZE);
    dir.write("out", profile);
    assert!(notes(&report(&dir, &["out"])).contains("(SIGTERM)"));
}
