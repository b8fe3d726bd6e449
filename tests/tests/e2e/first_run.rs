//! What a newcomer meets: a run's summary, and the readers without a file's name.

use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source};

/// Line 4 is the costliest, in the library code that it calls.
const PROGRAM: &str = r#"#include <stdio.h>
    __attribute__((noinline)) void spell(int count) {
        char text[64];
        while (count--) snprintf(text, sizeof text, "%g", count / 7.0);
    }
    int main(int count, char **words) { spell(8000 * count); }"#;

fn program() -> PathBuf {
    Source::text("spell.c", PROGRAM).flags("-O1 -g").build()
}

fn summary(log: &str) -> Vec<&str> {
    log.lines().map(|line| line.split_once("== ").unwrap().1).collect()
}

#[test]
fn the_summary_leads_to_the_users_line_and_the_next_command() {
    let dir = Scratch::new();
    let run = dir.emul().arg(program()).succeed();
    let lines = summary(&run.stderr);
    let heading = lines.iter().position(|it| it.starts_with("Your costliest functions")).unwrap();
    let first = Vec::from_iter(lines[heading + 1].split_whitespace());
    assert!(lines.len() <= 14 && first[0].starts_with('9'), "{run}");
    assert_eq!(first[1..3], ["spell", "spell.c:4"], "{run}");

    let next = lines.last().unwrap().split_once(": emul ").unwrap().1;
    let annotation = dir.emul().args(next.split(' ')).succeed().stdout;
    let line = annotation.lines().find(|it| it.contains("snprintf(text")).expect(&annotation);
    assert!(line.contains("%") && !annotation.contains("not found"), "{annotation}");
}

#[test]
fn the_summary_has_the_reports_total_and_miss_rates() {
    let dir = Scratch::new();
    let run = dir.emul().args(["sh", "-c", "\"$0\"; ls /"]).arg(program()).succeed();
    let report = dir.emul().arg("report").succeed().stdout;
    let total = Vec::from_iter(report.lines().nth(1).unwrap().split(' '));
    let ["Total:", cycles, "Cy,", "D1", "miss", d1, "LL", "miss", ll] = total[..] else {
        panic!("{report}")
    };
    assert!(run.stderr.contains(&format!(" {cycles}  (")), "{run}\n{report}");
    assert!(run.stderr.contains(&format!("D1 {d1} LL {ll}\n")), "{run}\n{report}");
}

#[test]
fn a_wrapper_script_has_one_summary_about_its_costliest_program() {
    let script = "for i in 1 2 3 4 5 6 7 8; do /bin/true; done; \"$0\" twice; \"$0\"; exit";
    let run = |options: &[&str]| {
        Scratch::new().emul().args(options).args(["sh", "-c", script]).arg(program()).succeed()
    };
    let joint = run(&[]);
    let lines = summary(&joint.stderr);
    let scope = lines.iter().find(|it| it.starts_with("That is the sum of 11 programs."));
    assert!(lines.len() <= 16 && scope.is_some_and(|it| it.ends_with(" twice")), "{joint}");
    assert!(joint.stderr.contains("spell.c:4"), "{joint}");

    let verbose = run(&["-v"]);
    assert_eq!(verbose.stderr.matches("/bin/true: ").count(), 8, "{verbose}");
    assert!(verbose.stderr.contains("D1  misses:"), "{verbose}");
}

#[test]
fn readers_take_all_of_the_newest_run_and_nothing_else() {
    let dir = Scratch::new();
    let none = dir.emul().arg("report").finish();
    assert!(none.status.code() == Some(2) && none.stderr.contains("no profile"), "{none}");

    dir.emul().args(["-o", "older", "ls"]).succeed();
    dir.emul().args(["-o", "newer", "sh", "-c", "\"$0\"; exit"]).arg(program()).succeed();
    dir.write("copy", dir.read("older"));
    dir.write("notes.txt", "not a profile");
    let named = dir.emul().args(["report", "--json"]).args(dir.files("newer")).succeed();
    for folder in [&[][..], &["."]] {
        let found = dir.emul().args(["report", "--json"]).args(folder).succeed();
        assert_eq!(found.stdout, named.stdout);
        assert!(found.stderr.contains("newer and 1 more file"), "{found}");
    }
    let function = dir.emul().args(["annotate", "spell"]).succeed().stdout;
    assert!(function.contains("snprintf(text"), "{function}");
    let folded = dir.emul().args(["export", "--format=folded"]).succeed().stdout;
    assert!(folded.contains("main;spell;"), "{folded}");
}

#[test]
fn view_gives_the_page_to_the_browser() {
    let dir = Scratch::new();
    dir.emul().arg(program()).succeed();
    let browser = Source::text(
        "browser.c",
        "#include <stdio.h>\nint main(int count, char **words) { return puts(words[1]) < 0 \
         || rename(words[1], \"seen.html\"); }",
    );
    dir.emul().arg("view").env("BROWSER", browser.build()).succeed();
    dir.command("sh").args(["-c", "until [ -e seen.html ]; do sleep 0.05; done"]).succeed();
    assert!(dir.read("seen.html").contains("<html"));

    let without = dir.emul().arg("view").env("BROWSER", "no-such-browser").succeed();
    assert!(without.stderr.contains("wrote emul-view.html"), "{without}");
}
