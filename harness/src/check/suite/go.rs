//! `go test -bench`: builds a test binary for each package.

use std::path::Path;

use super::{Harness, build_tool, output_of};
use crate::check::config::Bench;
use crate::check::runner::Failure;

/// The flags that are for the test binary. All others are for the build.
const TEST_FLAGS: [&str; 10] =
    ["bench", "benchmem", "benchtime", "count", "cpu", "run", "short", "skip", "timeout", "v"];
/// The flags whose value can be the next word.
const FLAGS_WITH_VALUES: [&str; 13] = [
    "asmflags",
    "bench",
    "benchtime",
    "count",
    "cpu",
    "gcflags",
    "ldflags",
    "mod",
    "p",
    "run",
    "skip",
    "tags",
    "timeout",
];
const PACKAGES_WITH_TESTS: &str =
    "{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Dir}}{{end}}";

#[derive(Debug, Default, PartialEq, Eq)]
struct Words {
    build_flags: Vec<String>,
    packages: Vec<String>,
    test_flags: Vec<String>,
}

pub(super) fn build(bench: &Bench, scratch: &Path) -> Result<Vec<(Harness, Bench)>, Failure> {
    let words = sort(bench.arguments.get(1..).unwrap_or_default());
    let go = |subcommand: &str| {
        let mut go = build_tool(bench);
        go.arg(subcommand).args(&words.build_flags);
        go
    };
    let listed = output_of(go("list").args(["-f", PACKAGES_WITH_TESTS]).args(&words.packages))?;
    let packages: Vec<_> = listed.lines().filter_map(|line| line.split_once(' ')).collect();
    let last_word = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let mut programs = Vec::new();
    for &(package, folder) in &packages {
        let binary = scratch.join(format!("{:04}.test", programs.len()));
        output_of(go("test").args(["-c", "-o"]).arg(&binary).arg(package))?;
        let name = last_word(package);
        let is_shared = packages.iter().filter(|(other, _)| last_word(other) == name).count() > 1;
        let mut program = bench.part(if is_shared { package } else { &name });
        program.program = binary.display().to_string();
        program.arguments.clone_from(&words.test_flags);
        program.folder = folder.into();
        programs.push((Harness::Go, program));
    }
    Ok(programs)
}

fn sort(arguments: &[String]) -> Words {
    let (mut words, mut rest) = (Words::default(), arguments.iter());
    while let Some(word) = rest.next() {
        let flag = word.trim_start_matches('-');
        let name = flag.split('=').next().unwrap_or_default();
        if !word.starts_with('-') {
            words.packages.push(word.clone());
        } else if flag == "args" {
            words.test_flags.extend(rest.by_ref().cloned());
        } else {
            let value = FLAGS_WITH_VALUES.contains(&flag).then(|| rest.next()).flatten();
            let flag = value.map_or(flag.to_owned(), |value| format!("{flag}={value}"));
            match TEST_FLAGS.contains(&name) {
                true => words.test_flags.push(format!("-test.{flag}")),
                false => words.build_flags.push(format!("-{flag}")),
            }
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_word_goes_to_whoever_reads_it() {
        let split = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        let expected = Words {
            build_flags: split("-tags=fast -trimpath"),
            packages: split("./... ./x"),
            test_flags: split("-test.bench=Sort -test.run=^$ -test.short -size 3"),
        };
        let given = "-bench Sort -tags fast ./... --run=^$ -trimpath ./x -short -args -size 3";
        assert_eq!(sort(&split(given)), expected);
    }
}
