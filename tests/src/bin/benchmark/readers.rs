//! The subcommands that read profiles, on a small profile, a large one and a deep one.

use std::fs;

use emul_tests::Scratch;

use crate::Profilers;
use crate::measure::{Launcher, measure};
use crate::programs::{Length, Program, Workload, built, command, named};

/// Each program, with the options that it is profiled with.
const PROFILES: [(&str, &Program, &str); 3] = [
    ("small", named("true"), ""),
    ("large", named("cc1"), "--dump-instr=yes --separate-callers=3"),
    ("deep", &Program::new("chain", Length::Short, command![built("chain.S")]), ""),
];

const COMMANDS: [&str; 12] = [
    "report old",
    "report old --tree",
    "annotate old",
    "diff old new",
    "merge old new -o sum",
    "export old -o out.html",
    "export old -o out.svg",
    "export old -o out.pb.gz",
    "export old -o out.folded",
    "export old -o out.json",
    "export old -o out.dot",
    "check --update",
];

/// Gives whether every command succeeded.
pub(crate) fn time(profilers: &Profilers) -> bool {
    println!("\n### Reading profiles\n\n`check` includes its run of the program.");
    let tables = PROFILES.iter().filter_map(|(title, program, options)| {
        let workload = program.prepare()?;
        let passed = table(profilers, title, &workload, options);
        Some(passed.inspect_err(|why| println!("FAILED, {why}")).is_ok())
    });
    tables.filter(|passed| !passed).count() == 0
}

fn table(
    profilers: &Profilers,
    title: &str,
    workload: &Workload,
    options: &str,
) -> Result<(), String> {
    let (dir, options) = (Scratch::new(), Vec::from_iter(options.split_whitespace()));
    let launcher =
        Launcher { profiler: &profilers.emul, options: [&options[..], &["-o", "old"]].concat() };
    let run = measure(&dir, Some(&launcher), workload)?;
    let megabytes = [("old", "new"), ("emul.old", "emul.new")].map(|(from, to)| {
        fs::copy(dir.path().join(from), dir.path().join(to)).unwrap_or(0) as f64 / 1e6
    });
    let Workload { name, command, .. } = workload;
    dir.write(
        "emul.toml",
        format!("[[bench]]\nname = {name:?}\ncommand = {command:?}\noptions = {options:?}\n"),
    );
    println!(
        "\nThe {title} profile, of `{name}`, has {:.1} MB, and its companion {:.1}. Its run took {:.2} s.\n",
        megabytes[0], megabytes[1], run.seconds
    );

    let readers = Vec::from_iter([&profilers.emul].into_iter().chain(&profilers.other));
    let heading = ["| Time | MB ", "| Other emul | MB "];
    println!(
        "| Command {}|\n|---{}|",
        heading[..readers.len()].concat(),
        "|--:|--:".repeat(readers.len())
    );
    for words in COMMANDS {
        let mut row = format!("| `{words}` |");
        for reader in &readers {
            let command =
                [reader.display().to_string()].into_iter().chain(words.split(' ').map(Into::into));
            _ = fs::remove_file(dir.path().join("emul.baseline.toml"));
            row += &match measure(&dir, None, &Workload { command: command.collect(), ..*workload })
            {
                Ok(it) => format!(" {:.3} | {:.0} |", it.seconds, it.megabytes),
                Err(why) if *reader == &profilers.emul => return Err(format!("{words}: {why}")),
                Err(_) => " failed | |".into(),
            };
        }
        println!("{row}");
    }
    Ok(())
}
