//! `emul annotate`, and what it says when files have moved or changed.

use std::fs;

use emul_tests::{Run, Scratch, Source};

use super::{emul, json, line_with, profile, rows};

const PROGRAM: &str = "\
__attribute__((noinline)) void spin(void) {
    for (volatile int i = 0; i < 100000; i++) {} // hot
}
int main(void) { spin(); return 0; }
";

fn build(dir: &Scratch, flags: &str) {
    dir.command("cc").args(["-g", "-Wl,--build-id", "src/spin.c", "-o", "spin", flags]).succeed();
}

fn profiled() -> Scratch {
    let dir = Scratch::new();
    dir.write("src/spin.c", PROGRAM);
    build(&dir, "-O1");
    profile(&dir, "out", &dir.path().join("spin"), &[]);
    dir
}

#[test]
fn costs_stand_beside_lines_and_instructions() {
    let dir = profiled();
    let text = emul(&dir, "annotate out --sort Ir").stdout;
    let hot = text.lines().find(|line| line.contains("// hot")).expect(&text);
    assert!(hot.trim_start().starts_with("600,0") && !text.contains("changed"), "{text}");

    let text = emul(&dir, "annotate out spin --asm --sort Ir").stdout;
    let is_loop_test =
        |line: &str| line.trim_start().starts_with("100,000") && line.contains("cmp");
    assert!(text.lines().any(is_loop_test), "{text}");
    let lines = |event| {
        emul(&dir, &format!("annotate out spin --asm --sort {event}")).stdout.lines().count()
    };
    assert_eq!(lines("D1mr"), lines("Ir"), "an instruction without misses is listed too");
    assert!(emul(&dir, "annotate out main --asm").stdout.contains("<spin>"));
}

#[test]
fn moved_sources_are_found_again() {
    let dir = profiled();
    fs::rename(dir.path().join("src"), dir.path().join("moved")).unwrap();
    assert!(emul(&dir, "annotate out spin").stdout.contains("It was not found"));
    let remap = format!("--remap {}/src=moved", dir.path().display());
    for option in [&remap, "--source-dir moved"] {
        let text = emul(&dir, &format!("annotate out spin {option}")).stdout;
        assert!(text.contains("// hot") && !text.contains("changed"), "{text}");
    }
}

#[test]
fn a_changed_source_or_binary_is_flagged() {
    let dir = profiled();
    dir.write("src/spin.c", format!("\n{PROGRAM}"));
    assert!(emul(&dir, "annotate out spin").stdout.contains("changed since the run"));
    build(&dir, "-O0");
    let text = emul(&dir, "annotate out spin --asm").stdout;
    assert!(text.contains("its build id differs") && !text.contains("cmp"), "{text}");
}

#[test]
fn library_costs_lead_to_the_users_line() {
    let source = Source::file("sample-programs/containers.cpp");
    let (dir, line) = (Scratch::new(), line_with(&source, "std::sort("));
    profile(&dir, "out", &source.build(), &[]);
    let report = emul(&dir, "report out --wide").stdout;
    let sorting = report.lines().find(|it| it.contains("std::__introsort_loop")).expect(&report);
    assert!(sorting.ends_with(&format!("from containers.cpp:{line}")), "{report}");

    let by_line = json(&dir, "report out --mine --by line");
    let mine = rows(&by_line).iter().find(|row| row["line"] == line).unwrap();
    let (_, closing) = report.split_once("Your costliest lines").expect(&report);
    let listed = closing.lines().find(|it| it.contains(&format!("cpp:{line} "))).expect(&report);
    let cost = listed.split_whitespace().next().unwrap().replace(',', "");
    assert_eq!(cost, mine["exclusive"]["Cy"].to_string(), "{report}");

    let annotated = emul(&dir, "annotate out").stdout;
    let mut files = annotated.lines().filter(|it| it.starts_with(['/', '.']) && it.contains('.'));
    assert!(files.all(|it| it.contains("containers")), "{annotated}");
    assert!(annotated.contains("Costly in libraries") && !annotated.contains("not found"));
}
