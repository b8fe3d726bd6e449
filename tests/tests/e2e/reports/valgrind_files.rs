//! On Valgrind's own files, the figures are those of Valgrind's own readers.

use std::collections::BTreeMap;
use std::path::Path;

use emul_tests::{Run, Scratch, Source, valgrind};
use serde_json::Value;

use super::{emul, json, number, rows};

const PROGRAM: &str = "sample-programs/containers.cpp";
/// Without libc, so that every run is the same.
const REPEATABLE_PROGRAM: &str = "profile/tests/samples/fib.c";

fn run_valgrind(dir: &Scratch, valgrind: &Path, options: &str, source: &str) {
    dir.command(valgrind).args(options.split(' ')).arg(Source::file(source).build()).succeed();
}

/// Own instructions by function name.
fn by_name(report: &Value) -> BTreeMap<String, u64> {
    let mut costs = BTreeMap::new();
    for row in rows(report).iter().filter(|row| row["exclusive"]["Ir"] != 0) {
        *costs.entry(row["function"].as_str().unwrap().to_owned()).or_default() +=
            number(&row["exclusive"]["Ir"]);
    }
    costs
}

/// The same from the `COUNT  FILE:FUNCTION [OBJECT]` lines of `callgrind_annotate`, and the total.
fn annotated(dir: &Scratch, valgrind: &Path, file: &str) -> (BTreeMap<String, u64>, u64) {
    let options = ["--threshold=100", "--auto=no", "--show=Ir", "--show-percs=no", file];
    let text =
        dir.command(valgrind.with_file_name("callgrind_annotate")).args(options).succeed().stdout;
    let mut costs = BTreeMap::new();
    for (count, rest) in text.lines().filter_map(|line| line.trim_start().split_once(' ')) {
        if let (Ok(count @ 1..), Some((_, name))) =
            (count.replace(',', "").parse::<u64>(), rest.split_once(':'))
        {
            let name = name.split(" [/").next().unwrap().trim_end_matches(" [???]");
            *costs.entry(name.split('\'').next().unwrap().to_owned()).or_default() += count;
        }
    }
    let total = costs.values().sum();
    (costs, total)
}

#[test]
fn callgrind_annotate_agrees_on_every_variant() {
    let Some(valgrind) = valgrind() else { return };
    let dir = Scratch::new();
    for options in [
        "--cache-sim=yes --cacheuse=yes",
        "--dump-instr=yes --collect-jumps=yes --separate-callers=2",
        "--compress-strings=no --compress-pos=no --separate-recs=1",
    ] {
        run_valgrind(
            &dir,
            &valgrind,
            &format!("--tool=callgrind --callgrind-out-file=out {options}"),
            PROGRAM,
        );
        let (report, (costs, total)) =
            (json(&dir, "report out"), annotated(&dir, &valgrind, "out"));
        assert_eq!(by_name(&report), costs, "{options}");
        assert_eq!(report["totals"]["Ir"], total);
        assert!(rows(&report).iter().all(|row| number(&row["inclusive"]["Ir"]) <= total));

        emul(&dir, "merge out out -o sum");
        let doubled = costs.into_iter().map(|(name, cost)| (name, 2 * cost)).collect();
        assert_eq!(annotated(&dir, &valgrind, "sum").0, doubled, "{options}");
    }
}

#[test]
fn cg_annotate_agrees() {
    let Some(valgrind) = valgrind() else { return };
    let dir = Scratch::new();
    run_valgrind(
        &dir,
        &valgrind,
        "--tool=cachegrind --cache-sim=yes --cachegrind-out-file=out",
        PROGRAM,
    );
    let options = ["--threshold=0", "--auto=no", "--show=Ir", "--show-percs=no", "out"];
    let text = dir.command(valgrind.with_file_name("cg_annotate")).args(options).succeed().stdout;
    let (report, text) = (json(&dir, "report out"), text.replace(',', ""));
    let has_line = |count: u64, name: &str| {
        let words = |line: &str| {
            line.trim_start_matches(['>', ' '])
                .split_once(' ')
                .map(|(n, rest)| (n.to_owned(), rest.to_owned()))
        };
        text.lines()
            .filter_map(words)
            .any(|(n, rest)| n == count.to_string() && rest.contains(&name.replace(',', "")))
    };
    assert!(has_line(number(&report["totals"]["Ir"]), "PROGRAM TOTALS"), "{text}");
    // Older versions list a function only file by file.
    if text.contains("Function:file summary") {
        by_name(&report)
            .iter()
            .for_each(|(name, &cost)| assert!(has_line(cost, name), "{name}: {cost}"));
    }
}

#[test]
fn parts_and_compression_change_nothing() {
    let Some(valgrind) = valgrind() else { return };
    let dir = Scratch::new();
    let variants = [
        "--compress-pos=no --compress-strings=no",
        "--compress-pos=yes",
        "--combine-dumps=yes --dump-every-bb=100",
        "--separate-threads=yes",
    ];
    let merged = variants.map(|options| {
        let common =
            "--tool=callgrind --callgrind-out-file=fib --dump-instr=yes --collect-jumps=yes";
        run_valgrind(&dir, &valgrind, &format!("{common} {options}"), REPEATABLE_PROGRAM);
        let text = emul(&dir, "merge fib -o -").stdout;
        text[text.find("\nob=").expect(&text)..].to_owned()
    });
    assert!(merged[0].contains("jcnd="), "{}", merged[0]);
    merged
        .iter()
        .zip(variants)
        .for_each(|(body, options)| assert_eq!(*body, merged[0], "{options}"));
}
