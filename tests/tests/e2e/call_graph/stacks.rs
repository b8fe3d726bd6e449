//! Call stacks are true: late in a run, through recursion, on real programs and across OpenMP teams.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;

use emul_tests::{Run, Scratch, Source, available, python};

/// Each stack's functions, outermost first, and its own instructions.
struct Stacks(Vec<(Vec<String>, u64)>);

impl Stacks {
    /// Profiles a command into `out`.
    fn of(dir: &Scratch, options: &str, command: &[&dyn AsRef<OsStr>]) -> Self {
        let mut emul = dir.emul();
        emul.env("OMP_NUM_THREADS", "3").env("OMP_WAIT_POLICY", "passive");
        emul.args(["-q", "-o", "out"]).args(options.split(' ')).args(command).succeed();
        let export = "export out --format=folded --inlined=none --event=Ir";
        let folded = dir.emul().args(export.split(' ')).succeed().stdout;
        let stack = |line: &str| {
            let (functions, cost) = line.rsplit_once(' ').unwrap();
            (functions.split(';').map(String::from).collect(), cost.parse().unwrap())
        };
        Self(folded.lines().map(stack).collect())
    }

    /// The cost of the stacks that hold all these functions.
    fn holding(&self, wanted: &[&str]) -> u64 {
        let holds = |stack: &[String]| wanted.iter().all(|name| stack.iter().any(|it| it == name));
        self.0.iter().filter(|(stack, _)| holds(stack)).map(|(_, cost)| cost).sum()
    }

    /// Holds the hundred costliest functions to the calls in the Callgrind file.
    #[track_caller]
    fn assert_inclusive_costs_add_up(&self, dir: &Scratch) {
        let (mut found, profile) = (BTreeMap::<&str, u64>::new(), dir.profile("out"));
        for (stack, cost) in &self.0 {
            let functions: BTreeSet<&str> = stack.iter().map(String::as_str).collect();
            functions.into_iter().for_each(|function| *found.entry(function).or_default() += cost);
        }
        let mut exact = BTreeMap::<String, u64>::new();
        for ((_, callee), calls) in profile.calls() {
            *exact.entry(callee).or_default() += calls.instructions;
        }
        // Deeper frames are part of the outermost, and the loader has a `_start` of its own.
        exact.retain(|name, _| !name.contains('\'') && name != "_start");
        let mut exact: Vec<_> = exact.iter().collect();
        exact.sort_by_key(|&(_, cost)| std::cmp::Reverse(cost));
        let run = profile.totals()["Ir"];
        assert_eq!(self.holding(&[]), run);
        for &(function, &cost) in &exact[..100] {
            let found = found[function.as_str()];
            assert!(found.abs_diff(cost) * 200 <= run, "{function}: {found}, not {cost}, of {run}");
        }
    }
}

#[test]
fn stacks_are_true_after_a_start_up_with_too_many_paths() {
    let (dir, program) =
        (Scratch::new(), Source::file("tests/programs/callgraph/stacks.c").build());
    let stacks = Stacks::of(&dir, "--data=yes", &[&program]);
    stacks.assert_inclusive_costs_add_up(&dir);
    let own = |function| dir.profile("out").function(function)["Ir"];
    assert_eq!(stacks.holding(&["login", "hash_password"]), own("hash_password"));
    assert_eq!(stacks.holding(&["get", "read_cache"]), own("read_cache"));
    assert_eq!(stacks.holding(&["main", "evaluate", "rare", "at_bottom"]), own("at_bottom"));
    assert!(stacks.0.iter().all(|(stack, _)| stack.len() < 600));

    let data = dir.emul().args(["report", "--data", "--json", "out"]).succeed().stdout;
    assert!(data.contains("make_density") && data.contains("make_energy"), "{data}");
}

#[test]
fn the_stacks_of_a_recursive_shell_function_add_up_and_repeat() {
    let script = "f() { if (($1 > 1)); then f $(($1 - 1)); f $(($1 - 2)); fi; }; f 12";
    let dir = Scratch::new();
    let run = || Stacks::of(&dir, "--deterministic --cache-sim=no", &[&"bash", &"-c", &script]);
    let stacks = run();
    stacks.assert_inclusive_costs_add_up(&dir);
    assert!(stacks.0 == run().0);
}

#[test]
fn pythons_stacks_add_up() {
    if available("python3", "python3") {
        let dir = Scratch::new();
        let stacks = Stacks::of(&dir, "--cache-sim=no", &[&python(), &"-S", &"-c", &"import json"]);
        stacks.assert_inclusive_costs_add_up(&dir);
    }
}

fn check_teams(compiler: &str) {
    let source = Source::file("tests/programs/callgraph/teams.c");
    let program = source.command(&format!("{compiler} -O1 -g -fopenmp $SRC -o $OUT")).build();
    let dir = Scratch::new();
    let stacks = Stacks::of(&dir, "--cache-sim=no", &[&program]);
    let (profile, in_main) = (dir.profile("out"), stacks.holding(&["main", "work"]));
    assert_eq!(in_main, profile.function("work")["Ir"]);
    let units = [
        ("serial", 6),
        ("warm_up", 12),
        ("timestep", 60),
        ("tasks", 300),
        ("left", 18),
        ("right", 30),
    ];
    let all: u64 = units.iter().map(|it| it.1).sum();
    for (opener, units) in units {
        let found = stacks.holding(&[opener, "work"]);
        assert_eq!((found * all + in_main / 2) / in_main, units, "{opener}");
    }
    // To Callgrind, a call costs what its own thread does.
    assert!(profile.call("main", "timestep").instructions < stacks.holding(&["timestep"]) / 2);
}

#[test]
fn libgomps_workers_are_under_the_path_that_opened_their_region() {
    check_teams("gcc");
    check_teams("gcc -static");
}

#[test]
fn libomps_workers_are_under_the_path_that_opened_their_region() {
    if available("clang", "clang and libomp-dev") {
        check_teams("clang");
    }
}
