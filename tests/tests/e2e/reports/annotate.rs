//! `emul annotate`, and what it says when files have moved or changed.

use std::fs;

use emul_tests::{Run, Scratch};

use super::{emul, profile};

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
