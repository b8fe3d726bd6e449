//! `emul diff` and `emul merge`.

use emul_tests::{Run, Scratch};

use super::{emul, json, number, profiled_expr, row};

fn write_cachegrind(dir: &Scratch, name: &str, cache: &str, cost: u64) {
    let body =
        format!("fl=/{name}/a.c\nfn=steady\n1 900\nfn=moved\n2 {cost}\nsummary: {}\n", 900 + cost);
    dir.write(name, format!("desc: D1 cache: {cache}\ncmd: app\nevents: Ir\n{body}"));
}

#[test]
fn the_status_tells_a_regression_from_an_error() {
    let dir = Scratch::new();
    write_cachegrind(&dir, "old", "32 KiB", 100);
    write_cachegrind(&dir, "new", "32 KiB", 110);
    write_cachegrind(&dir, "other", "64 KiB", 100);
    for (words, status, message) in [
        ("old new", 0, "moved"),
        ("old new --fail-above Ir=1%", 0, "No regression"),
        ("old new --fail-above Ir=0.9%", 1, "Regression: Ir +10 (+1.00%)"),
        ("old new --fail-above Ir=5%,Ir=9", 1, "over the limit of 9"),
        ("new old --fail-above Ir=0", 0, "-10"),
        ("old new --fail-above Cy=1%", 2, "a limit on Cy"),
        ("old new --fail-above Ir=fast", 2, "neither a percentage"),
        ("old absent", 2, "absent: No such file"),
        ("old other", 2, "different machines"),
        ("old other --force", 0, "different machines"),
    ] {
        let run = dir.emul().arg("diff").args(words.split(' ')).finish();
        let output = format!("{}{}", run.stdout, run.stderr);
        assert!(run.status.code() == Some(status) && output.contains(message), "{run}");
        assert!(!output.contains("steady"), "{run}");
    }
    let diff = json(&dir, "diff old new");
    assert!(
        diff["version"] == 1 && diff["functions"][0]["exclusive"]["Ir"]["new"] == 110,
        "{diff}"
    );
}

#[test]
fn a_merge_keeps_true_stacks() {
    let dir = profiled_expr();
    emul(&dir, "merge out out out -o sum");
    let [one, three] =
        ["out", "sum"].map(|file| json(&dir, &format!("report {file} --focus small_inputs")));
    let [one, three] = [&one, &three]
        .map(|report| number(&row(report, "expr::Parser::number")["exclusive"]["Cy"]));
    assert_eq!(three, 3 * one);
}

#[test]
fn a_failed_merge_names_the_file_and_leaves_the_output() {
    let dir = Scratch::new();
    write_cachegrind(&dir, "whole", "32 KiB", 100);
    dir.write("cut", &dir.read("whole").as_bytes()[..60]);
    dir.write("sum", "earlier");
    let run = dir.emul().args(["merge", "whole", "cut", "-o", "sum"]).finish();
    assert!(
        run.status.code() == Some(2)
            && run.stderr.starts_with("emul: cut: line 5: the file is truncated"),
        "{run}"
    );
    assert_eq!(dir.read("sum"), "earlier");
}
