//! The programs in `programs/counting` give the totals that Valgrind 3.27.1 gave.

use emul_tests::{Costs, Run, Scratch, Source, emul_path, valgrind_link};

use crate::modes::{optimisation_choices, tool_options};

const TABLE: &str = include_str!("../../programs/counting/expected.tsv");
const SIMULATION: [&str; 5] = [
    "--cache-sim=yes",
    "--branch-sim=yes",
    "--I1=32768,8,64",
    "--D1=32768,8,64",
    "--LL=8388608,16,64",
];

fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    TABLE.lines().map(|line| line.split('\t').collect())
}

fn expected(case: &str, tool: &str) -> Costs {
    let header = rows().next().expect("a header");
    let row = rows().find(|row| row[..2] == [case, tool]).expect("a row for the case");
    let columns = header.iter().zip(row).skip(2);
    let mut costs: Costs =
        columns.map(|(event, count)| (event.to_string(), count.parse().unwrap())).collect();
    // Callgrind inverts the count test of `repe` and `repne`, an artefact of its translator.
    if tool == "callgrind" && ["rep_compare", "rep_zero"].contains(&case) {
        costs.insert("Bcm".into(), expected(case, "cachegrind")["Bcm"]);
    }
    costs
}

/// Runs every case, and compares those of Valgrind's events that `options` turn on.
fn check(emul: &std::path::Path, tool: &str, options: &[&str], events: usize) {
    let dir = Scratch::new();
    let mut failures = Vec::new();
    for case in rows().filter(|row| row[1] == tool).map(|row| row[0]) {
        let program = Source::file(format!("tests/programs/counting/{case}.S")).build();
        dir.command(emul).args(tool_options(tool)).args(options).arg(program).succeed();
        let (mut expected, totals) = (expected(case, tool), dir.profile("out").totals());
        expected.retain(|event, _| totals.contains_key(event));
        assert_eq!(expected.len(), events, "{options:?} gave {totals:?}");
        for (event, count) in expected.iter().filter(|&(event, count)| totals[event] != *count) {
            failures.push(format!("{case}: {event} is {}, expected {count}", totals[event]));
        }
    }
    assert!(failures.is_empty(), "{tool} {options:?}\n{}", failures.join("\n"));
}

fn check_with_each_optimisation_off(tool: &str) {
    for disabled in optimisation_choices() {
        for cycles in ["--cycles=no", "--cycles=yes"] {
            let disabled = disabled.iter().map(String::as_str);
            let options: Vec<_> = SIMULATION.into_iter().chain([cycles]).chain(disabled).collect();
            check(emul_path(), tool, &options, 13);
        }
    }
}

#[test]
fn cachegrind_totals_are_valgrinds() {
    check_with_each_optimisation_off("cachegrind");
}

#[test]
fn callgrind_totals_are_valgrinds() {
    check_with_each_optimisation_off("callgrind");
}

#[test]
fn each_simulation_gives_the_same_totals_alone() {
    for tool in crate::modes::TOOLS {
        check(emul_path(), tool, &["--cache-sim=no", "--branch-sim=no"], 1);
        check(emul_path(), tool, &["--cache-sim=no", "--branch-sim=yes"], 5);
        check(emul_path(), tool, &["--cache-sim=yes", "--branch-sim=no"], 9);
    }
}

#[test]
fn the_totals_are_the_same_under_the_name_valgrind() {
    for tool in crate::modes::TOOLS {
        check(&valgrind_link(), tool, &[], 1);
        check(&valgrind_link(), tool, &SIMULATION, 13);
    }
}
