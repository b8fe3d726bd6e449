//! Which files a run leaves, and what it says about them.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use emul_tests::{ProfileText, Run, Scratch, skip, valgrind_link};

use crate::call_graph::program;
use crate::modes::{TOOLS, tool_options};
use crate::parts::units_of_work;

#[test]
fn a_process_tree_counts_everything_once() {
    for tool in TOOLS {
        let dir = Scratch::new();
        let run = dir.emul().args(tool_options(tool)).arg(program("tree.c")).arg("exec").succeed();
        let files = dir.files("out");
        assert_eq!((files.len(), &*files[0], &*files[2]), (3, "out", "out_exec1"), "{files:?}");
        assert_eq!(dir.files("emul.out").len(), 3);
        assert!(dir.profile("out").header("cmd").unwrap().ends_with("tree fork"));
        assert_eq!(units_of_work(&dir), 3.0);
        assert!(run.stderr.contains("That is the sum of 3 programs"), "{run}");
    }
}

#[test]
fn a_program_that_is_not_followed_leaves_the_name_to_the_one_before() {
    for option in [
        "--trace-children=no",
        "--trace-children-skip=x,*/tree",
        "--trace-children-skip-by-arg=f?rk",
    ] {
        let dir = Scratch::new();
        dir.emul().args(["-o", "out", option]).arg(program("tree.c")).arg("exec").succeed();
        assert_eq!(dir.files(""), ["emul.out", "out"]);
        assert_eq!(units_of_work(&dir), 1.0);
    }
}

#[test]
fn under_the_name_valgrind_fork_repeats_costs_and_exec_drops_them() {
    let dir = Scratch::new();
    let mut valgrind = dir.command(valgrind_link());
    valgrind.args(["--tool=callgrind", "--trace-children=yes", "--callgrind-out-file=out.%p"]);
    valgrind.arg("--log-file=log.%p").arg(program("tree.c")).arg("exec").succeed();
    assert_eq!((dir.files("").len(), dir.files("log.").len()), (4, 2));
    assert_eq!(units_of_work(&dir), 3.0);
}

#[test]
fn placeholders_are_filled_in_from_the_first_environment() {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.env("NAME", "out").args(["-o", "%q{NAME}%%%n"]).arg(program("tree.c")).arg("exec");
    emul.succeed();
    assert_eq!(dir.files("out"), ["out%1", "out%1_exec1", "out%2"]);
}

#[test]
fn ranks_get_files_of_their_own() {
    let dir = Scratch::new();
    for rank in ["0", "1"] {
        dir.emul().env("PMI_RANK", rank).env("PMI_SIZE", "2").args(["-o", "out", "true"]).succeed();
    }
    assert_eq!(dir.files("out"), ["out_rank0", "out_rank1"]);
    assert_eq!(dir.profile("out_rank1").header("desc: Rank"), Some("1 of 2"));
}

#[test]
fn children_never_log_into_the_guests_pipes() {
    let script = "captured=$(/bin/echo text 2>&1); echo \"$captured\"";
    let run = Scratch::new().emul().args(["sh", "-c", script]).succeed();
    assert_eq!(run.stdout, "text\n");
    assert!(run.stderr.contains(": /bin/echo text"), "{run}");
}

#[test]
fn a_crash_is_profiled_and_located() {
    let dir = Scratch::new();
    let run = dir.emul().args(["-o", "out"]).arg(program("tree.c")).arg("crash").finish();
    assert_eq!(run.status.signal(), Some(6));
    assert!(run.stderr.contains("signal 6 (SIGABRT)") && run.stderr.contains("by main"), "{run}");
    assert_eq!(units_of_work(&dir), 1.0);
}

#[test]
fn the_profile_is_written_after_privileges_are_dropped() {
    if !rustix::process::geteuid().is_root() {
        return skip("only root can drop privileges");
    }
    let dir = Scratch::new();
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o700)).unwrap();
    dir.emul().args(["-o", "out"]).arg(program("tree.c")).arg("nobody").succeed();
    assert_eq!(units_of_work(&dir), 1.0);
    assert_eq!(dir.emul().args(["report", "out"]).succeed().stderr, "");
}

#[test]
fn a_profile_can_go_to_a_stream_that_the_guest_closes() {
    let dir = Scratch::new();
    let run = dir.emul().args(["-o", "/dev/stdout", "sh", "-c", "exec >&-"]).succeed();
    assert!(ProfileText::new(run.stdout).totals()["Ir"] > 0);
    assert_eq!(dir.files(""), [""; 0]);
}

#[test]
fn a_failed_write_is_reported_and_keeps_the_guests_status() {
    for (name, cause) in [("/dev/full", "No space left"), ("folder/out", "No such file")] {
        let dir = Scratch::new();
        std::fs::create_dir(dir.path().join("folder")).unwrap();
        let mut emul = dir.emul();
        emul.args(["-o", name, "perl", "-e", "rmdir 'folder'; exit 3"]);
        let run = emul.finish();
        assert_eq!((run.status.code(), dir.files("").len()), (Some(3), 0), "{run}");
        assert!(run.stderr.contains("Error: cannot write") && run.stderr.contains(cause), "{run}");
        assert!(!run.stderr.contains("Profile:"), "{run}");
    }
}
