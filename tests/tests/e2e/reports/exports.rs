//! Each export is read by its real reader, with the profile's totals.

use std::fs;

use emul_tests::{Run, Scratch, Source, require};
use serde_json::Value;

use super::{awkward_profile, emul, json, number, profiled_expr, row};

#[test]
fn pprof_shows_the_same_costs() {
    require!("go", "golang-go");
    let dir = profiled_expr();
    emul(&dir, "export out --format=pprof -o out.pb.gz");
    let report = json(&dir, "report out");
    for event in ["Cy", "Ir", "D1mr"] {
        let options = [
            "tool",
            "pprof",
            "-top",
            "-nodefraction=0",
            &format!("-sample_index={event}"),
            "out.pb.gz",
        ];
        let top = dir.command("go").args(options).succeed().stdout;
        assert!(top.contains(&format!("of {} total", report["totals"][event])), "{top}");
        emul(&dir, &format!("export out --format=folded --event={event} -o folded"));
        let folded = dir.read("folded");
        for name in ["expr::Parser::factor", "expr::big_input"] {
            let line = top.lines().find(|line| line.ends_with(name)).expect(&top);
            let words: Vec<&str> = line.split_whitespace().collect();
            let [own, inclusive] = [words[0], words[3]].map(|it| it.parse::<u64>().unwrap());
            assert_eq!(row(&report, name)["exclusive"][event], own, "{event} of {name}");
            let stacks = folded.lines().filter_map(|line| line.rsplit_once(' '));
            let holding = stacks.filter(|(stack, _)| stack.split(';').any(|it| it == name));
            let in_stacks: u64 = holding.map(|(_, cost)| cost.parse::<u64>().unwrap()).sum();
            assert_eq!(inclusive, in_stacks, "{event} of {name}");
            // Stacks are rounded apart from calls, and some are sampled.
            let in_calls = row(&report, name)["inclusive"][event].as_u64().unwrap();
            let allowed = report["totals"][event].as_u64().unwrap() / 200;
            assert!(inclusive.abs_diff(in_calls) <= allowed, "{event} of {name}: {in_calls}");
        }
    }
}

#[test]
fn graphviz_draws_the_graph() {
    require!("dot", "graphviz");
    let draw = |dir: &Scratch| {
        emul(dir, "export out -o out.dot --event Ir");
        let drawn = dir.command("dot").args(["-Tsvg", "out.dot"]).succeed();
        assert_eq!(drawn.stderr, "");
        drawn.stdout
    };
    let dir = profiled_expr();
    let total = format!("Total: {} Ir", json(&dir, "report out")["totals"]["Ir"]);
    let svg = draw(&dir).replace(',', "");
    assert!(svg.contains(&total) && svg.contains("expr::Parser::number"), "{svg}");
    assert!(draw(&awkward_profile()).contains(r"&lt;b id=x&gt;&quot;a\&quot;;&amp;amp;"));
}

#[test]
fn stacks_add_up_whether_true_or_inferred() {
    let dir = profiled_expr();
    fs::copy(dir.path().join("out"), dir.path().join("bare")).unwrap();
    let total = number(&json(&dir, "report out")["totals"]["Cy"]);
    for file in ["out", "bare"] {
        let folded = emul(&dir, &format!("export {file} --format=folded"));
        let counts = folded
            .stdout
            .lines()
            .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(counts.sum::<u64>(), total);
        assert!(folded.stdout.contains("expr::main;expr::big_input;expr::evaluate;"));
        assert_eq!(folded.stderr.contains("Stacks are inferred"), file == "bare", "{folded}");

        let speedscope = emul(&dir, &format!("export {file} --format=speedscope")).stdout;
        let speedscope: Value = serde_json::from_str(&speedscope).unwrap();
        let list = |key: &str| speedscope["profiles"][0][key].as_array().unwrap();
        assert_eq!(list("weights").iter().map(number).sum::<u64>(), total);
        assert_eq!(list("samples").len(), folded.stdout.lines().count());
    }
}

#[test]
fn a_very_deep_chain_of_calls_is_cut_short_and_loses_nothing() {
    const DEPTH: u64 = 20_000;
    let dir = Scratch::new();
    let call = |n| format!("fn=f{n}\n1 1\ncfn=f{}\ncalls=1 1\n1 {}\n", n + 1, DEPTH - n - 1);
    dir.write("out", format!("events: Ir\n{}", (0..DEPTH).map(call).collect::<String>()));
    let pprof = emul(&dir, "export out --format=pprof -o out.pb.gz");
    assert!(pprof.stderr.contains("(other frames)"), "{pprof}");
    emul(&dir, "export out -o out.html");
    assert_eq!(row(&json(&dir, "report out --tree --top 5"), "f4")["inclusive"]["Ir"], DEPTH - 4);
}

#[test]
fn the_flame_graph_is_well_formed_and_shows_changes() {
    require!("python3", "python3");
    let dir = awkward_profile();
    dir.write("base", dir.read("out").replace(" 5\n", " 4\n"));
    emul(&dir, "export out --base base -o out.svg");
    let titles = "import xml.etree.ElementTree as x; print([e.text for e in x.parse('out.svg').findall('.//{*}title')])";
    let titles = dir.command("python3").args(["-c", titles]).succeed().stdout;
    assert!(titles.contains("</script><b id=x>") && titles.contains("+1 (+25.00%)"), "{titles}");
}

#[test]
fn the_profile_is_never_overwritten() {
    let dir = awkward_profile();
    let before = dir.read("out");
    let run = dir.emul().args(["export", "out", "--format=html", "-o", "./out"]).finish();
    assert_eq!((run.status.code(), dir.read("out")), (Some(2), before));
}

#[test]
fn arguments_are_exported_only_on_request() {
    const SECRET: &str = "hunter2";
    let dir = Scratch::new();
    let program = Source::text("p.c", "int main(void) {}").build();
    fs::copy(program, dir.path().join("my-program")).unwrap();
    for out in ["out", "again"] {
        emul(&dir, &format!("-q --cores=2 --timeline -o {out} ./my-program --key {SECRET}"));
    }
    let exports = ["html", "flamegraph", "speedscope", "dot", "perfetto"]
        .map(|format| format!("export out again --format={format} -o sent"));
    let scale = "scale --cores=1 --html=sent".to_owned();
    for command in exports.iter().chain([&scale]) {
        let guest = format!(" -- ./my-program --key {SECRET}");
        let guest = if *command == scale { &guest } else { "" };
        for option in ["", " --arguments"] {
            emul(&dir, &format!("{command}{option}{guest}"));
            let sent = dir.read("sent");
            assert!(sent.contains("./my-program"), "{command}");
            assert_eq!(sent.contains(SECRET), !option.is_empty(), "{command}{option}");
        }
    }
    assert!(!emul(&dir, "export out --format=folded").stdout.contains(SECRET));
    emul(&dir, "export out -o sent.pb.gz");
    let found = dir.command("zgrep").args(["-ac", SECRET, "sent.pb.gz"]).finish();
    assert_eq!(found.stdout, "0\n");
}
