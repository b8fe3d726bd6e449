//! `emul report` finds the faults that were planted in the sample programs.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Stdio;

use emul_tests::{Run, Scratch, Source, missing};
use serde_json::Value;

use super::{
    awkward_profile, emul, expr, json, line_with, number, profile, profiled_expr, row, rows,
};

const NUMBER: &str = "expr::Parser::number";

#[test]
fn the_inlined_function_comes_first_at_its_faulty_line() {
    let (dir, fault) = (profiled_expr(), line_with(&expr(), "// FAULT"));
    for words in ["report out", "report out --by line", "report out --mine --by line"] {
        let report = json(&dir, words);
        let first = &rows(&report)[0];
        assert!(first["function"] == NUMBER && first["inlined"] == true, "{words}: {first}");
        assert_eq!(first["line"], fault, "{words}");
    }
    assert!(emul(&dir, "report out").stdout.contains("expr::big_input >"));
}

#[test]
fn a_shared_callee_is_split_by_who_caused_its_cost() {
    let dir = profiled_expr();
    let own = |words| number(&row(&json(&dir, words), NUMBER)["exclusive"]["Ir"]);
    let (all, big) = (own("report out"), own("report out --focus big_input"));
    assert!(big > all / 10 * 9, "{big} of {all}");
    assert_eq!(own("report out --ignore big_input"), all - big);

    let callers = json(&dir, "report out --callers-of evaluate");
    let calls: Vec<_> = rows(&callers)
        .iter()
        .map(|row| (row["function"].as_str(), number(&row["calls"])))
        .collect();
    assert_eq!(calls, [(Some("expr::big_input"), 1), (Some("expr::small_inputs"), 1000)]);
    let from_callers: u64 = rows(&callers).iter().map(|row| number(&row["inclusive"]["Ir"])).sum();
    assert_eq!(callers["about"]["inclusive"]["Ir"], from_callers);
}

#[test]
fn every_view_adds_up_and_nothing_exceeds_the_total() {
    let dir = profiled_expr();
    std::fs::copy(dir.path().join("out"), dir.path().join("bare")).unwrap();
    let views = [
        "--inclusive",
        "--mine",
        "--inlined all",
        "--by line --inclusive",
        "--by file --inclusive",
        "--by object --inclusive",
        "--tree --threshold 0 --sort Ir",
    ];
    for words in ["out", "bare"]
        .into_iter()
        .flat_map(|file| views.map(|view| format!("report {file} {view}")))
    {
        let report = json(&dir, &words);
        for event in
            ["Ir", "Cy", "D1mr"].into_iter().filter(|&it| it == "Ir" || !words.contains("tree"))
        {
            let cost = |row: &Value, kind: &str| number(&row[kind][event]);
            let total = number(&report["totals"][event]);
            assert_eq!(
                rows(&report).iter().map(|row| cost(row, "exclusive")).sum::<u64>(),
                total,
                "{words}"
            );
            for row in rows(&report) {
                assert!(
                    (cost(row, "exclusive")..=total).contains(&cost(row, "inclusive")),
                    "{words}: {row}"
                );
            }
        }
    }
}

#[test]
fn recursive_functions_appear_once_in_a_table_and_twice_at_most_in_a_tree() {
    let dir = profiled_expr();
    // The last function of the cycle is not repeated: by then its stack has them all.
    let tree = "report out --mine --tree --focus big_input";
    for (words, counts) in [("report out --mine", [1, 1, 1]), (tree, [2, 2, 1])] {
        let report = json(&dir, words);
        let names: Vec<_> =
            rows(&report).iter().filter_map(|row| row["function"].as_str()).collect();
        let count = |name| names.iter().filter(|it| it.contains(name)).count();
        assert_eq!(["sum", "product", "factor"].map(count), counts, "{words}: {names:?}");
    }
}

#[test]
fn without_inlining_the_companion_and_the_profile_agree() {
    let dir = profiled_expr();
    std::fs::copy(dir.path().join("out"), dir.path().join("bare")).unwrap();
    let [with, without] = ["out", "bare"].map(|file| {
        let report = json(&dir, &format!("report {file} --inlined none"));
        // Only the companion tells apart the copies of a generic function that call each other.
        let facts = |row: &Value| {
            let is_generic = !row["function"].to_string().contains("\"expr::");
            let last = if is_generic { "object" } else { "inclusive" };
            ["function", "exclusive", last].map(|key| row[key].to_string())
        };
        rows(&report).iter().map(facts).collect::<BTreeSet<_>>()
    });
    assert_eq!(with.symmetric_difference(&without).next(), None);
}

#[test]
fn misses_in_library_code_are_charged_to_the_faulty_line() {
    if !Path::new("/usr/include/eigen3").exists() {
        return missing("Eigen is missing; install libeigen3-dev");
    }
    let source = Source::file("sample-programs/diagnosis/sim.cpp")
        .command("g++ -std=c++17 -O2 -g -fopenmp -I/usr/include/eigen3 $SRC -o $OUT");
    let (dir, sim) = (Scratch::new(), source.build());
    for phase in ["walk", "aos"] {
        profile(&dir, "out", &sim, &[phase]);
        let report = json(&dir, "report out --mine --by line --sort D1m");
        let first = &rows(&report)[0];
        assert!(first["file"].as_str().unwrap().ends_with("sim.cpp"), "{first}");
        assert_eq!(first["line"], line_with(&source, &format!("// FAULT:{phase}")));
    }
    for columns in [60, 80, 120] {
        let text =
            dir.emul().env("COLUMNS", columns.to_string()).args(["report", "out"]).succeed().stdout;
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{text}");
        assert!(text.contains("count_infected"), "{text}");
    }
}

#[test]
fn a_misspelled_function_or_event_gets_the_choices() {
    let dir = profiled_expr();
    for (option, value, hint) in
        [("--callers-of", "evalaute", "expr::evaluate"), ("--sort", "D2", "D1mr")]
    {
        let run = dir.emul().args(["report", "out", option, value]).finish();
        assert!(run.status.code() == Some(2) && run.stderr.contains(hint), "{run}");
    }
}

#[test]
fn names_cannot_control_the_terminal() {
    let dir = awkward_profile();
    for words in ["report out", "report out --tree", "annotate out"] {
        let text = emul(&dir, words).stdout;
        assert!(text.contains(r"\u{1b}[31m") && !text.contains('\x1b'), "{text}");
    }
    assert!(emul(&dir, "report out --color always").stdout.contains("\x1b[1m"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let dir = awkward_profile();
    for words in ["report out", "annotate out", "diff out out", "export out --format html"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let run = dir.emul().args(words.split(' ')).stdout(writer).stderr(Stdio::null()).status();
        assert_eq!(run.unwrap().code(), Some(0), "{words}");
    }
}

#[test]
fn callers_share_a_recursive_function_exactly_where_it_was_folded() {
    let dir = Scratch::new();
    let options = ["-q", "--callpath-depth=2", "--callgrind-out-file=out"];
    dir.emul().args(options).arg(expr().build()).succeed();
    for function in ["Parser::sum", "Parser::product", "Parser::factor", "evaluate"] {
        let callers = json(&dir, &format!("report out --callers-of {function}"));
        let sum: u64 =
            rows(&callers).iter().filter_map(|row| row["inclusive"]["Ir"].as_u64()).sum();
        assert_eq!(callers["about"]["inclusive"]["Ir"], sum, "{function}");
    }
}

#[test]
fn copies_of_a_generic_function_that_nest_count_once() {
    let program = r#"
        #[inline(never)]
        fn apply(f: impl Fn() -> u64) -> u64 { std::hint::black_box(f()) }
        #[inline(never)]
        fn work() -> u64 { (0..1_000_000).map(std::hint::black_box).sum() }
        #[inline(never)]
        fn middle() -> u64 { apply(work) + work() }
        fn main() { println!("{}", apply(middle) + work() + work()); }"#;
    let dir = Scratch::new();
    profile(&dir, "out", &Source::text("nest.rs", program).build(), &[]);
    let report = json(&dir, "report out --inlined none");
    let inclusive = |name: &str| {
        let named = rows(&report).iter().filter(|row| row["function"].to_string().contains(name));
        named.map(|row| number(&row["inclusive"]["Ir"])).max().unwrap()
    };
    assert!(inclusive("::apply") - inclusive("::middle") < 100, "{report}");
}
