//! The sets of options under which a test repeats itself.

use std::sync::LazyLock;

use emul_tests::{Run, Scratch};

/// One of each kind of code that the translator emits. The last counts the most.
pub(crate) const MODES: &[&[&str]] = &[
    &["--tool=none"],
    &["--tool=cachegrind", "--cache-sim=no"],
    &["--tool=cachegrind", "--cache-sim=yes", "--branch-sim=yes", "--cycles=no"],
    &["--tool=callgrind", "--cache-sim=no"],
    &["--tool=callgrind", "--instr-atstart=no"],
    &["--tool=callgrind", "--cores=2", "--data=yes", "--timeline=yes"],
    &[
        "--tool=callgrind",
        "--cache-sim=yes",
        "--branch-sim=yes",
        "--cycles=yes",
        "--collect-jumps=yes",
        "--collect-bus=yes",
        "--collect-systime=yes",
        "--dump-instr=yes",
        "--separate-threads=yes",
    ],
];

pub(crate) const TOOLS: [&str; 2] = ["cachegrind", "callgrind"];

/// Chooses `tool`, and names its profile `out`.
pub(crate) fn tool_options(tool: &str) -> [String; 2] {
    [format!("--tool={tool}"), format!("--{tool}-out-file=out")]
}

/// Every optimisation on, then each one off, then all off. No choice may change a count.
pub(crate) fn optimisation_choices() -> &'static [Vec<String>] {
    static CHOICES: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
        let options: Vec<String> =
            optimisations().iter().map(|name| format!("--disable-optimisation={name}")).collect();
        // Tests are too short to get hot, so what only trees do is tested with nothing but trees.
        let singles = options.iter().map(|option| match option.contains("=tree-") {
            true => vec![format!("{option},first-tier")],
            false => vec![option.clone()],
        });
        [Vec::new()].into_iter().chain(singles).chain([options.clone()]).collect()
    });
    &CHOICES
}

/// Asks the binary, so that a new optimisation is tested without being listed here.
fn optimisations() -> Vec<String> {
    let refusal = Scratch::new().emul().args(["--disable-optimisation=?", "true"]).finish();
    let list = refusal.stderr.split_once("possible values: ");
    let Some(list) = list.and_then(|(_, rest)| rest.split([']', ')', '\n']).next()) else {
        panic!("no list of optimisations in {refusal}");
    };
    list.split(", ").map(str::to_owned).collect()
}
