//! Client requests, and the options that choose what is collected and when it is written.

use std::path::{Path, PathBuf};

use emul_tests::{
    ProfileText, Run, Scratch, Source, emul_path, valgrind, valgrind_headers, valgrind_link,
};

use crate::call_graph::program;
use crate::modes::{TOOLS, tool_options};

/// `None` without Valgrind, whose headers it needs.
fn requests() -> Option<PathBuf> {
    let headers = valgrind_headers()?;
    let source = Source::file("tests/programs/callgraph/requests.c");
    Some(source.flags(&format!("-I'{}'", headers.display())).build())
}

fn phases(profile: &ProfileText) -> Vec<&'static str> {
    let functions = profile.functions();
    let ran = |name: &&str| functions.get(*name).is_some_and(|costs| costs["Ir"] > 1000);
    ["one", "two", "three", "four"].into_iter().filter(ran).collect()
}

#[test]
fn core_requests_are_answered() {
    let Some(requests) = requests() else { return };
    for (tool, answers) in
        [("cachegrind", "1 cachegrind 11 42 31\n"), ("callgrind", "1 callgrind 10 42 31\n")]
    {
        let dir = Scratch::new();
        let run = dir.emul().args(tool_options(tool)).arg("-q").arg(&requests).succeed();
        assert_eq!(run.stdout, answers);
        assert!(run.stderr.starts_with("**"), "{run}");
        assert!(run.stderr.ends_with("** a -2 3298534883328 d 00005 6 g\n"), "{run}");
    }
}

#[test]
fn requests_dump_and_zero() {
    let Some(requests) = requests() else { return };
    let dir = Scratch::new();
    dir.emul().args(["-o", "out"]).arg(requests).arg("dump").succeed();
    assert_eq!(dir.files("emul."), ["emul.out", "emul.out.1", "emul.out.2"]);
    for (file, part, phase, trigger) in [
        ("out.1", "1", "two", "Client Request: after two"),
        ("out.2", "2", "three", "Client Request"),
        ("out", "3", "four", "Program termination"),
    ] {
        let profile = dir.profile(file);
        assert_eq!((profile.header("part"), phases(&profile)), (Some(part), vec![phase]));
        assert_eq!(profile.header("desc: Trigger"), Some(trigger));
    }
}

#[test]
fn combined_parts_share_a_file_and_a_companion() {
    let Some(requests) = requests() else { return };
    let dir = Scratch::new();
    dir.emul().args(["-o", "out", "--combine-dumps=yes"]).arg(requests).arg("dump").succeed();
    assert_eq!(dir.files(""), ["emul.out", "out"]);
    let text = dir.read("out");
    assert_eq!((text.matches("\npart: ").count(), text.matches("\ncmd: ").count()), (3, 1));
    assert_eq!(phases(&dir.profile("out")), ["two", "three", "four"]);
    assert_eq!(dir.emul().args(["report", "out"]).succeed().stderr, "");
}

#[test]
fn each_tool_heeds_only_its_own_requests() {
    let Some(requests) = requests() else { return };
    for (tool, expected) in [("cachegrind", &["two", "three"][..]), ("callgrind", &["two"])] {
        let dir = Scratch::new();
        let mut emul = dir.emul();
        emul.args(tool_options(tool)).arg("--instr-atstart=no").arg(&requests).arg("window");
        emul.succeed();
        assert_eq!(phases(&dir.profile("out")), expected);
    }
}

/// Each file's name, trigger, and calls between the program's own functions.
fn outline(tool: &Path, options: &str, command: &[&Path]) -> Vec<String> {
    let dir = Scratch::new();
    let mut valgrind = dir.command(tool);
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=out"]).args(options.split(' '));
    valgrind.args(command).succeed();
    let describe = |name: String| {
        let profile = dir.profile(&name);
        let is_own = |callee: &str| callee.starts_with("my_") || callee == "work";
        let calls = profile.calls().into_iter().filter(|((_, callee), _)| is_own(callee));
        let calls: Vec<_> = calls.map(|(ends, calls)| (ends, calls.count)).collect();
        format!("{name} {:?} {calls:?}", profile.header("desc: Trigger"))
    };
    dir.files("").into_iter().map(describe).collect()
}

#[test]
fn parts_are_cut_and_named_as_callgrinds() {
    let Some(valgrind) = valgrind() else { return };
    let (shapes, tree) = (program("shapes.c"), program("tree.c"));
    for (options, command) in [
        ("--dump-before=my_catcher", &[&*shapes][..]),
        ("--dump-after=my_recursive --dump-after=my_catcher", &[&shapes]),
        ("--separate-threads=yes --dump-after=my_even", &[&shapes]),
        ("--separate-threads=yes", &[&tree, Path::new("thread")]),
    ] {
        let [ours, theirs] = [&valgrind_link(), &valgrind].map(|it| outline(it, options, command));
        assert_eq!(ours, theirs, "{options}");
    }
}

#[test]
fn periodic_parts_add_up_to_the_whole() {
    let source = "int main(void) { for (volatile int i = 0; i < 3000000; i++) {} }";
    let program = Source::text("long.c", source).build();
    let main_costs = |option: &str| -> Vec<u64> {
        let dir = Scratch::new();
        dir.emul().args(["-o", "out", option]).arg(&program).succeed();
        let parts = dir.files("out").into_iter().map(|name| dir.profile(&name).functions());
        parts.filter_map(|functions| Some(functions.get("main")?["Ir"])).collect()
    };
    let parts = main_costs("--dump-every-bb=500000");
    assert!(parts.len() > 3, "{parts:?}");
    assert_eq!([parts.iter().sum::<u64>()], *main_costs("--dump-every-bb=0"));
}

/// How many times `work` ran, by the costs in all the files named `out…`.
pub(crate) fn units_of_work(dir: &Scratch) -> f64 {
    let work = |dir: &Scratch| {
        let profiles = dir.files("out").into_iter().map(|name| dir.profile(&name));
        let profiles = profiles.filter(|profile| !profile.text().is_empty());
        profiles.filter_map(|profile| Some(profile.functions().get("work")?["Ir"])).sum::<u64>()
    };
    let once = Scratch::new();
    once.command(emul_path()).args(["-o", "out"]).arg(program("tree.c")).succeed();
    work(dir) as f64 / work(&once) as f64
}

#[test]
fn a_region_covers_other_threads_and_processes() {
    for tool in TOOLS {
        for server in ["thread", "process"] {
            let dir = Scratch::new();
            let mut emul = dir.emul();
            emul.args(tool_options(tool)).arg("--region=measured").arg(program("tree.c"));
            let run = emul.arg(server).succeed();
            assert_eq!(units_of_work(&dir), 3.0, "{run}");
            assert!(!run.stderr.contains("Warning"), "{run}");
        }
    }
}

#[test]
fn a_toggle_covers_only_its_own_thread() {
    let dir = Scratch::new();
    let options = ["-o", "out", "--toggle-collect=measured"];
    dir.emul().args(options).arg(program("tree.c")).arg("thread").succeed();
    assert_eq!(units_of_work(&dir), 2.0);
}

#[test]
fn a_pattern_without_effect_is_explained() {
    for (option, explanation) in [
        ("--region=maesured", "matched no function; the nearest names are: measured"),
        ("--toggle-collect=measured", "matches measured, but that was never called"),
    ] {
        let run = Scratch::new().emul().args(["-q", option]).arg(program("tree.c")).succeed();
        assert!(run.stderr.contains(&format!("Warning: {option} {explanation}")), "{run}");
    }
}

#[test]
fn a_pattern_that_a_child_matched_is_not_reported() {
    let dir = Scratch::new();
    let mut emul = dir.emul();
    emul.args(["-q", "--region=work", "sh", "-c", "\"$0\"; true"]).arg(program("tree.c"));
    assert_eq!(emul.succeed().stderr, "");
}
