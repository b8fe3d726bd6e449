//! The sample programs show what their README says they show.

use emul_tests::{ProfileText, Run, Scratch, Source, require};

fn profile(sample: &str) -> ProfileText {
    let program = Source::file(format!("sample-programs/{sample}")).build();
    let dir = Scratch::new();
    let native = dir.command(&program).succeed();
    let options = ["--tool=cachegrind", "--branch-sim=yes", "--cachegrind-out-file=out"];
    assert_eq!(dir.emul().args(options).arg(&program).succeed().stdout, native.stdout);
    dir.profile("out")
}

#[test]
fn column_order_misses_sixteen_times_as_often() {
    let profile = profile("matrix.c");
    let (rows, columns) = (profile.function("sum_by_rows"), profile.function("sum_by_columns"));
    assert!(rows["Ir"].abs_diff(columns["Ir"]) < rows["Ir"] / 4, "{rows:?} {columns:?}");
    assert_eq!((columns["D1mr"] as f64 / rows["D1mr"] as f64).round(), 16.0);
}

#[test]
fn sorting_makes_a_branch_predictable() {
    let profile = profile("branches.c");
    assert!((20_000..30_000).contains(&profile.function("count_shuffled")["Bcm"]));
    assert!(profile.function("count_sorted")["Bcm"] < 100);
}

#[test]
fn templates_are_demangled() {
    require!("c++", "g++");
    let functions = profile("containers.cpp").functions();
    let instances = functions.keys().filter(|name| name.contains("count_in_set<std::"));
    assert!(instances.count() >= 2, "{:?}", functions.keys());
}

#[test]
fn a_sieve_is_cheaper_than_division() {
    let profile = profile("primes.rs");
    let instructions = |name| profile.function(name)["Ir"];
    assert!(instructions("primes::by_division") > 5 * instructions("primes::by_sieve"));
}
