//! A real gungraun project runs through the `valgrind` link as it does under Valgrind.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use emul_tests::{
    Finished, Run, Scratch, cache_dir, missing, repository, require, valgrind, valgrind_headers,
    valgrind_link,
};
use serde_json::Value;

/// The first run also builds the project.
const TIME_LIMIT: Duration = Duration::from_secs(1800);

/// `cargo bench`, with `valgrind` first on PATH and the results in `home`.
fn bench(valgrind: &Path, home: &Scratch, arguments: &str) -> Command {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let folders =
        valgrind.parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&folders));
    let mut cargo = home.command(env!("CARGO"));
    cargo
        .current_dir(repository().join("tests/programs/gungraun"))
        .env("PATH", std::env::join_paths(folders).unwrap())
        .env("CARGO_TARGET_DIR", cache_dir("gungraun"))
        .env("VALGRIND_REQUESTS_VALGRIND_INCLUDE", valgrind_headers().unwrap())
        .env("GUNGRAUN_HOME", home.path())
        .args(["bench", "--quiet", "--locked"])
        .args(arguments.split(' '));
    cargo
}

fn succeed(command: &mut Command) -> Finished {
    let run = command.finish_within(TIME_LIMIT);
    assert!(run.status.success(), "{run}");
    run
}

/// The files that gungraun left whose names end so, by path.
fn results(home: &Scratch, ending: &str) -> BTreeMap<String, String> {
    let found = home.command("find").args([".", "-name", &format!("*{ending}")]).succeed();
    found.stdout.lines().map(|path| (path.to_owned(), home.read(path))).collect()
}

/// Each benchmark's instructions, by each tool, as gungraun understood them.
fn instructions(valgrind: &Path, arguments: &str) -> (Vec<u64>, Scratch) {
    let home = Scratch::new();
    let run = succeed(bench(valgrind, &home, arguments).args(["--", "--output-format=json"]));
    let summaries = run.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut counts = Vec::new();
    for summary in summaries {
        for profile in summary["profiles"].as_array().unwrap() {
            counts.push(first_number(find(profile, "Ir").unwrap()).unwrap());
        }
    }
    (counts, home)
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(|object| object.values()))
}

fn find<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    value.get(key).or_else(|| children(value).find_map(|child| find(child, key)))
}

fn first_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| children(value).find_map(first_number))
}

/// One test, since the steps share a build folder and change its features.
#[test]
fn a_gungraun_project_needs_only_the_link() {
    require!("gungraun-runner", "it with `cargo install gungraun-runner@0.20.1`");
    let Some(valgrind) = valgrind() else { return };
    let link = valgrind_link();

    let (ours, home) = instructions(&link, "--bench=library");
    assert_eq!(ours.len(), 3);
    assert_eq!(ours, instructions(&valgrind, "--bench=library").0);
    assert!(results(&home, ".out").values().all(|text| text.contains("creator: emul")));
    assert!(results(&home, ".svg").values().any(|svg| svg.contains("insertion_sort")));

    succeed(&mut bench(&link, &home, "--bench=library"));
    let slower = bench(&link, &home, "--bench=library").env("SORTER_EXTRA", "5").finish();
    assert!(!slower.status.success() && slower.stdout.contains("Regressed"), "{slower}");

    // Valgrind's preloaded library adds to the start of a whole program.
    let [ours, theirs] = [&link, &valgrind].map(|tool| instructions(tool, "--bench=binary").0);
    assert_eq!(ours.len(), 2);
    assert!(ours.iter().zip(&theirs).all(|(a, b)| a.abs_diff(*b) < b / 20), "{ours:?} {theirs:?}");

    if !valgrind_headers().is_some_and(|headers| headers.join("valgrind/cachegrind.h").exists()) {
        return missing("Cachegrind's client requests need Valgrind 3.22; set $VALGRIND to one");
    }
    // Cachegrind's translator counts instructions that a branch skips, unless it is told not to.
    let cachegrind = |tool: &Path| {
        let home = Scratch::new();
        let mut cargo = bench(tool, &home, "--bench=library --features=cachegrind");
        succeed(cargo.args(["--", "--cachegrind-args=--vex-guest-chase=no"]));
        let summary =
            |text: String| text.lines().last().unwrap().split(' ').nth(1).unwrap().to_owned();
        results(&home, ".out").into_values().map(summary).collect::<Vec<_>>()
    };
    let ours = cachegrind(&link);
    assert_eq!((ours.len(), &ours), (6, &cachegrind(&valgrind)));
}
