//! `emul control` reaches a program whatever it is doing, and the program does not notice.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use emul_tests::{Finished, Run, Scratch, Source, emul_path, skip};
use rustix::process::{Pid, Signal, geteuid, kill_process};

/// `idle.c` under emul.
struct Idler {
    dir: Scratch,
    child: Child,
}

impl Idler {
    /// Returns once it has run `before`.
    fn start(how: &str, options: &[&str]) -> Self {
        let (dir, program) =
            (Scratch::new(), Source::file("tests/programs/control/idle.c").build());
        let mut emul = dir.emul();
        emul.args(["-q", "-o", "out"]).args(options).arg(program).arg(how);
        let child = emul.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut idler = Self { dir, child };
        idler.await_output();
        idler
    }

    fn await_output(&mut self) {
        self.child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    fn end_wait(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    }

    /// Returns once it has run `after`.
    fn go_on(&mut self) {
        self.end_wait();
        self.await_output();
    }

    fn finish(&mut self) {
        self.end_wait();
        assert!(self.child.wait().unwrap().success());
    }

    fn try_control(&self, words: &[&str]) -> Finished {
        self.dir.emul().args(["control", &self.child.id().to_string()]).args(words).finish()
    }

    fn control(&self, words: &[&str]) -> String {
        let finished = self.try_control(words);
        assert!(finished.status.success(), "{finished}");
        finished.stdout
    }

    /// Whether a file has the costs of `before`, and of `after`.
    fn has(&self, file: &str) -> [bool; 2] {
        let functions = self.dir.profile(file).functions();
        ["before", "after"].map(|name| functions.get(name).is_some_and(|it| it["Ir"] > 1000))
    }
}

impl Drop for Idler {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn assert_refused(finished: &Finished, why: &str) {
    let is_one_line = finished.stderr.lines().count() == 1 && finished.stdout.is_empty();
    assert!(finished.status.code() == Some(2) && is_one_line, "{finished}");
    assert!(finished.stderr.contains(why), "{finished}");
}

#[test]
fn zero_and_dump_give_what_ran_between_them_however_the_program_waits() {
    for how in ["read", "poll", "pselect", "epoll", "busy", "threads", "sigwait", "write"] {
        for mode in ["--deterministic=no", "--deterministic=yes"] {
            let mut idler = Idler::start(how, &[mode]);
            idler.control(&["zero"]);
            idler.go_on();
            assert!(idler.control(&["dump"]).ends_with("/out.1\n"), "{how} {mode}");
            assert_eq!(idler.has("out.1"), [false, true], "{how} {mode}");
            idler.finish();
            assert_eq!(idler.has("out"), [false, false], "{how} {mode}");
        }
    }
}

#[test]
fn a_sleep_is_neither_cut_short_nor_begun_again() {
    let mut idler = Idler::start("sleep", &[]);
    while idler.child.try_wait().unwrap().is_none() {
        idler.try_control(&["status"]);
    }
    assert!(idler.child.wait().unwrap().success());
}

#[test]
fn start_and_stop_choose_what_is_counted() {
    let mut idler = Idler::start("read", &["--instr-atstart=no"]);
    assert!(idler.control(&["status"]).contains("idle read\n  not counting, "));
    idler.control(&["start"]);
    idler.go_on();
    idler.control(&["stop"]);
    assert!(idler.control(&["stop"]).ends_with("already stopped\n"));
    idler.finish();
    assert_eq!(idler.has("out"), [false, true]);
}

#[test]
fn a_tree_is_dumped_whole() {
    let mut idler = Idler::start("write", &[]);
    while idler.control(&["status", "--tree"]).lines().count() < 4 {}
    let printed = idler.control(&["dump", "--tree", "--label", "two\nlines"]);
    let files: Vec<_> = printed.lines().map(|line| line.split_once(": ").unwrap().1).collect();
    assert_eq!(files.iter().map(|file| idler.has(file)[0]).collect::<Vec<_>>(), [true, false]);
    assert!(idler.dir.read(files[1]).contains("Dump Command: two lines\n"));
    idler.go_on();
    idler.finish();
}

#[test]
fn a_dump_that_cannot_be_written_loses_nothing() {
    let mut idler = Idler::start("read", &[]);
    std::fs::create_dir(idler.dir.path().join("out.1")).unwrap();
    assert_refused(&idler.try_control(&["dump"]), "cannot write");
    idler.go_on();
    idler.finish();
    assert_eq!(idler.has("out"), [true, true]);
}

#[test]
fn a_process_that_cannot_be_asked_gets_one_line() {
    let mut idler = Idler::start("read", &[]);
    let own = std::process::id().to_string();
    assert_refused(&idler.dir.emul().args(["control", &own, "zero"]).finish(), "not running under");
    let pid = Pid::from_child(&idler.child);
    kill_process(pid, Signal::STOP).unwrap();
    assert_refused(&idler.try_control(&["zero"]), "does not answer");
    kill_process(pid, Signal::CONT).unwrap();
    idler.go_on();
    idler.finish();
    assert_refused(&idler.try_control(&["zero"]), "has ended");
    assert_eq!(idler.has("out"), [true, true]);
}

#[test]
fn another_user_is_refused() {
    if !geteuid().is_root() {
        return skip("needs to be root to be another user");
    }
    let idler = Idler::start("read", &[]);
    // That user may have no way to the binary by its path.
    let mut emul = std::process::Command::new("/proc/self/fd/0");
    emul.stdin(std::fs::File::open(emul_path()).unwrap()).current_dir("/").uid(65534).gid(65534);
    let finished = emul.args(["control", &idler.child.id().to_string(), "zero"]).finish();
    assert_refused(&finished, "another user's");
}

#[test]
fn the_shim_has_a_callgrind_control() {
    let mut idler = Idler::start("read", &[]);
    idler.dir.emul().args(["shim", "."]).succeed();
    let (link, pid) = (idler.dir.path().join("callgrind_control"), idler.child.id().to_string());
    let control =
        |words: &[&str]| Scratch::new().command(&link).args(words).arg(&pid).succeed().stdout;
    assert!(control(&["-b"]).contains(" main\n"));
    assert!(control(&["-e"]).contains("instructions"));
    control(&["-z"]);
    idler.go_on();
    control(&["-i", "off"]);
    assert!(control(&["--dump=load"]).ends_with("OK.\n"));
    assert_eq!(idler.has("out.1"), [false, true]);
    control(&["-k"]);
    assert_eq!(idler.child.wait().unwrap().code(), None);
}

#[test]
fn a_process_that_waits_writes_its_checkpoint() {
    let modes = ["--deterministic=no", "--deterministic=yes"];
    let start = |how| modes.map(|mode| Idler::start(how, &[mode, "--checkpoint-every=0.3"]));
    for mut idler in ["poll", "sigwait", "write"].map(start).into_iter().flatten() {
        let started = Instant::now();
        while !idler.dir.path().join("emul.out").exists() {
            assert!(started.elapsed() < Duration::from_secs(60));
            sleep(Duration::from_millis(10));
        }
        assert_eq!(idler.has("out"), [true, false]);
        idler.go_on();
        idler.finish();
    }
}
