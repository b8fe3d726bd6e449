//! Runs are told apart, and readers say what is missing from them.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};

use emul_tests::{Run, Scratch, emul_path};
use serde_json::Value;

use crate::call_graph::program;

/// Three programs: the shell, its child, and what that child becomes.
const TWO_PROCESSES: [&str; 3] = ["sh", "-c", "(/bin/true); :"];

pub(crate) fn report(dir: &Scratch, files: &[impl AsRef<str>]) -> Value {
    let mut emul = dir.emul();
    emul.args(["report", "--by=function", "--json"]).args(files.iter().map(AsRef::as_ref));
    serde_json::from_str(&emul.succeed().stdout).unwrap()
}

pub(crate) fn notes(report: &Value) -> String {
    let notes = report["notes"].as_array().unwrap().iter();
    notes.map(|note| note.as_str().unwrap()).collect::<Vec<_>>().join("\n")
}

fn run(dir: &Scratch, options: &[&str], command: &[&str]) {
    dir.emul().args(["-q", "-o", "out"]).args(options).args(command).succeed();
}

fn run_job(dir: &Scratch, id: &str, ranks: &[u32], size: u32) {
    for rank in ranks {
        let mut emul = dir.emul();
        emul.env("PMI_RANK", rank.to_string()).env("PMI_SIZE", size.to_string());
        emul.env("PMI_JOBID", id).args(["-q", "-o", "out", "true"]).succeed();
    }
}

#[test]
fn a_second_run_removes_the_files_of_the_first_and_no_others() {
    let dir = Scratch::new();
    run(&dir, &["--dump-every-bb=20000"], &TWO_PROCESSES);
    run(&dir, &["--separate-threads=yes"], &TWO_PROCESSES);
    assert!(dir.files("out.").is_empty() && dir.files("out-") == ["out-01"]);
    dir.emul().args(["-q", "-o", "out_2", "true"]).succeed();
    dir.write("out_1", "notes of mine");
    for copy in ["out.1", "out_exec"] {
        fs::copy(dir.path().join("out-01"), dir.path().join(copy)).unwrap();
    }
    run(&dir, &[], &["true"]);
    let kept = ["emul.out", "emul.out_2", "out", "out.1", "out_1", "out_2", "out_exec"];
    assert_eq!(dir.files(""), kept);
}

#[test]
fn numbered_names_are_reused_but_names_with_process_ids_add_up() {
    for (name, files, runs) in [("out.%n", 1, 1), ("out.%p", 4, 2)] {
        let dir = Scratch::new();
        run(&dir, &["-o", name], &TWO_PROCESSES);
        run(&dir, &["-o", name], &["true"]);
        assert_eq!(dir.files("out").len(), files);
        assert_eq!(report(&dir, &dir.files("out"))["runs"], runs);
    }
}

#[test]
fn different_runs_are_summed_and_counted_also_after_a_merge() {
    let dir = Scratch::new();
    run(&dir, &[], &["true"]);
    fs::copy(dir.path().join("out"), dir.path().join("out.old")).unwrap();
    run(&dir, &[], &["true"]);
    dir.emul().args(["merge", "out", "out.old", "-o", "sum"]).succeed();
    let sum: u64 = ["out", "out.old"].iter().map(|it| dir.profile(it).totals()["Ir"]).sum();
    for files in [&["out", "out.old"][..], &["sum"]] {
        assert_eq!(report(&dir, files)["totals"]["Ir"], sum);
        assert!(dir.emul().arg("report").args(files).succeed().stdout.starts_with("2 runs: "));
    }
}

#[test]
fn a_job_is_one_run_and_never_borrows_a_rank_from_an_earlier_one() {
    let dir = Scratch::new();
    run(&dir, &[], &["true"]);
    run_job(&dir, "first", &[0, 1, 2, 3], 4);
    run_job(&dir, "second", &[2, 1, 0], 3);
    assert_eq!(dir.files("out"), ["out_rank0", "out_rank1", "out_rank2"]);
    let whole = report(&dir, &["out"]);
    assert!(whole["runs"] == 1 && notes(&whole).is_empty(), "{whole}");
    assert!(notes(&report(&dir, &["out_rank1"])).contains("no profile for rank 0, 2."));

    run_job(&dir, "third", &[0, 1], 3);
    let shown = dir.emul().arg("report").args(dir.files("out")).succeed().stdout;
    assert!(shown.starts_with("2 ranks, ") && shown.contains("no profile for rank 2."), "{shown}");
    assert!(shown.contains("out_rank2 is left out"), "{shown}");
}

#[test]
fn a_missing_process_or_part_is_noticed_from_any_other() {
    let dir = Scratch::new();
    run(&dir, &["--dump-every-bb=20000"], &TWO_PROCESSES);
    let files = dir.files("out");
    assert!(files.len() > 3 && notes(&report(&dir, &files)).is_empty(), "{files:?}");
    for absent in &files {
        let others: Vec<_> = files.iter().filter(|&file| file != absent).collect();
        assert!(notes(&report(&dir, &others)).contains("partial"), "without {absent}");
        assert!(notes(&report(&dir, &[absent])).contains("partial"), "{absent} alone");
    }
}

#[test]
fn a_program_that_runs_natively_is_named() {
    let emul = emul_path().display().to_string();
    for script in [format!("exec {emul} --version"), format!("{emul} --version; :")] {
        for (option, lost) in [("--trace-children=yes", true), ("--trace-children=no", false)] {
            let dir = Scratch::new();
            run(&dir, &[option], &["sh", "-c", &script]);
            let notes = notes(&report(&dir, &dir.files("out")));
            assert!(notes.contains(&emul) && notes.contains("partial") == lost, "{notes}");
        }
    }
}

#[test]
fn every_reader_says_how_a_run_was_cut_short() {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.args(["-o", "out", "--cores=2", "--timeline", "--calls=work", "--io", "--data"]);
    let run = emul.arg("--syscalls").arg(program("tree.c")).arg("crash").finish();
    assert_eq!(run.status.signal(), Some(6));
    let formats = ["html", "flamegraph", "pprof", "folded", "speedscope", "dot", "perfetto"];
    let exports = formats.map(|format| format!("export out -o export --format={format}"));
    let reports = ["tree", "json", "calls", "io", "data", "syscalls", "threads"];
    let reports = reports.map(|kind| format!("report out --{kind}"));
    let others = ["annotate out", "diff out out", "merge out out -o sum", "report sum"];
    for words in exports.iter().chain(&reports).map(String::as_str).chain(others) {
        let run = dir.emul().args(words.split(' ')).succeed();
        assert!(format!("{}{}", run.stdout, run.stderr).contains("(SIGABRT)"), "{run}");
    }
}

#[test]
fn only_its_owner_can_read_a_profile_whatever_the_umask() {
    for umask in ["000", "777"] {
        let dir = Scratch::new();
        fs::set_permissions(dir.write("out", ""), PermissionsExt::from_mode(0o666)).unwrap();
        run(&dir, &[], &["sh", "-c", &format!("umask {umask}; (/bin/true); :")]);
        dir.emul().args(["merge", "out", "-o", "sum"]).succeed();
        for file in dir.files("") {
            let mode = dir.path().join(&file).metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600, "{file}");
        }
    }
}

#[test]
fn in_a_read_only_folder_the_old_profile_stays_until_the_new_one_is_whole() {
    let dir = Scratch::new();
    // Root may write anywhere, so another user runs a copy that it can reach.
    fs::copy(emul_path(), dir.path().join("emul")).unwrap();
    run(&dir, &[], &TWO_PROCESSES);
    let (before, files) = (dir.read("out"), dir.files("out"));
    let set_mode = |name: &str, mode| {
        fs::set_permissions(dir.path().join(name), PermissionsExt::from_mode(mode)).unwrap()
    };
    dir.files("").iter().for_each(|file| set_mode(file, 0o777));
    set_mode("", 0o555);
    let run_as_user = |script: &str| {
        let mut shell = dir.command("sh");
        if rustix::process::geteuid().is_root() {
            shell.uid(65534);
        }
        shell.args(["-c", script]).finish()
    };
    for script in ["./emul -o out ./missing", "ulimit -f 1; trap '' XFSZ; ./emul -o out true"] {
        let run = run_as_user(script);
        assert!(dir.read("out") == before, "{run}");
    }
    assert!(run_as_user("./emul -o out true").status.success());
    set_mode("", 0o755);
    assert_eq!(dir.files("out"), files);
    let report = report(&dir, &files);
    assert_eq!(report["totals"]["Ir"], dir.profile("out").totals()["Ir"]);
    assert!(report["command"] == "true" && notes(&report).contains("left out"), "{report}");
}

#[test]
fn options_mean_the_same_after_an_exec_in_another_folder_and_environment() {
    let dir = Scratch::new();
    dir.write("filter", "SCOREP_REGION_NAMES_BEGIN\nEXCLUDE work\nSCOREP_REGION_NAMES_END\n");
    dir.write("machine", dir.emul().args(["machines", "default"]).succeed().stdout);
    let mut emul = dir.emul();
    emul.env("NAME", "out").args(["-o", "%q{NAME}", "--filter=filter", "--machine=machine"]);
    emul.args(["env", "-i", "-C", "/"]).arg(program("long.c")).arg("2").succeed();
    let functions = dir.profile("out").functions();
    assert!(functions["main"]["Ir"] > 1_000_000 && !functions.contains_key("work"));
}

#[test]
fn a_profile_keeps_its_warnings_and_each_note_once() {
    let dir = Scratch::new();
    let script = "true < /proc/self/stat; true < /proc/self/stat";
    run(&dir, &["--deterministic", "--fn-skip=absent"], &["sh", "-c", script]);
    let notes = notes(&report(&dir, &["out"]));
    let [varies, warning] = notes.lines().collect::<Vec<_>>()[..] else { panic!("{notes}") };
    assert!(varies.contains("may vary") && warning.starts_with("--fn-skip=absent"), "{notes}");
}
