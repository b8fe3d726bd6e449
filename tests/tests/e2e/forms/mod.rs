//! Every instruction form that the translator rewrites, alone and in random sequences, against
//! the real CPU: final state, the context at each fault, and counts.

mod form;

use std::fmt::Write;
use std::path::PathBuf;

use emul_tests::{ProfileText, Run, Scratch, Source, repository, skip};
use fastrand::Rng;

use crate::modes::{MODES, TOOLS, optimisation_choices, tool_options};
use crate::seeds::{pick, seeds};
use form::{Sequence, forms, has_avx512};

const COLUMNS: [&str; 18] = [
    "kind", "rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8", "r9", "r10", "r11",
    "r12", "r13", "r14", "r15", "flags",
];
const DRIVER: &str = "tests/programs/forms/driver.c";
const FLAGS: &str = "-O1 -nostdlib -static -fno-pie -ffreestanding -fno-stack-protector";
const SIMULATION: [&str; 2] = ["--cache-sim=yes", "--branch-sim=yes"];
/// Makes the code writable, which the translator must then check for changes.
const WRITABLE_CODE: &str = "-Wl,-N";

/// Sequences, built into one program with `driver.c`.
struct Batch {
    seed: u64,
    sequences: Vec<Sequence>,
    executable: PathBuf,
}

/// For each seed, one batch of each form alone and one of random sequences.
fn batches(link_flags: &'static str) -> impl Iterator<Item = Batch> {
    let supported = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("adx");
    if !supported {
        skip("needs AVX2 and ADX");
    }
    seeds(1).filter(move |_| supported).flat_map(move |seed| {
        let (random, forms) = (&mut Rng::with_seed(seed), forms());
        let singles = forms.iter().flat_map(|&form| [form; 8]);
        let singles = singles.map(|form| Sequence::new(random, &[form])).collect();
        let mixtures = (0..600).map(|_| {
            let chosen: Vec<_> = (0..random.u8(2..20)).map(|_| pick(random, &forms)).collect();
            Sequence::new(random, &chosen)
        });
        [singles, mixtures.collect()].map(|sequences| Batch::build(seed, sequences, link_flags))
    })
}

impl Batch {
    fn build(seed: u64, sequences: Vec<Sequence>, link_flags: &str) -> Self {
        // The assembler needs the distances between the driver's symbols, so it gets one file.
        let driver = std::fs::read_to_string(repository().join(DRIVER)).unwrap();
        let mut assembly = String::from(".data\nsequences:\n");
        for n in 0..sequences.len() {
            writeln!(assembly, ".quad s{n}").unwrap();
        }
        assembly += ".quad 0\n.text\n";
        for (n, Sequence { text, .. }) in sequences.iter().enumerate() {
            writeln!(assembly, ".type s{n}, @function\ns{n}:\n{text}jmp sequence_end").unwrap();
            writeln!(assembly, ".size s{n}, . - s{n}").unwrap();
        }
        let source = Source::text("forms.c", &format!("{driver}__asm__({assembly:?});\n"));
        let wide = if has_avx512() { "-DAVX512" } else { "" };
        let command = format!("cc {FLAGS} {wide} {link_flags} $SRC -o $OUT");
        let executable = source.command(&command).build();
        Self { seed, sequences, executable }
    }

    /// Runs `scenario` natively and with each list of options, and names the first difference.
    fn compare_with_cpu(&self, scenario: &str, option_lists: &[Vec<&str>]) {
        let dir = Scratch::new();
        let native = dir.command(&self.executable).arg(scenario).succeed().stdout;
        for options in option_lists {
            let run = dir.emul().args(options).arg(&self.executable).arg(scenario).finish();
            let mut lines = run.stdout.lines();
            let mut sequence = 0;
            for expected in native.lines() {
                let found = lines.next().unwrap_or("nothing");
                assert!(
                    found == expected,
                    "seed {}, {options:?} {} {scenario}\ns{sequence}:\n{}{}\n{}",
                    self.seed,
                    self.executable.display(),
                    self.sequences[sequence].text,
                    difference(found, expected),
                    run.stderr,
                );
                sequence += usize::from(expected.starts_with('S'));
            }
            assert!(run.status.success(), "{run}");
        }
    }

    fn profile(&self, tool: &str, scenario: &str, options: &[String]) -> ProfileText {
        let dir = Scratch::new();
        let mut command = dir.emul();
        command.args(tool_options(tool)).args(SIMULATION).args(options);
        command.arg(&self.executable).arg(scenario).succeed();
        dir.profile("out")
    }
}

fn difference(found: &str, expected: &str) -> String {
    let at_fault = expected.starts_with('F');
    let last = if at_fault { ["rip", "fault address"] } else { ["vector hash", "memory hash"] };
    let columns = COLUMNS.iter().chain(&last).zip(found.split(' ').zip(expected.split(' ')));
    let lines = columns
        .filter(|(_, (a, b))| a != b)
        .map(|(name, (found, expected))| format!("  {name} is {found}, natively {expected}\n"));
    let place = match expected.split(' ').nth(COLUMNS.len()) {
        Some(rip) if at_fault => format!("in the fault at {rip}"),
        _ => "at the end".to_owned(),
    };
    format!("{place}:\n{}", lines.collect::<String>())
}

fn every_mode() -> Vec<Vec<&'static str>> {
    let fullest = MODES[MODES.len() - 1];
    let disabled = optimisation_choices()[1..].iter();
    let unoptimised = disabled
        .map(|options| fullest.iter().copied().chain(options.iter().map(String::as_str)).collect());
    // Collecting jumps keeps a tree from inlining calls, so the fullest mode is not enough.
    let trees = MODES[..5].iter().copied().chain([&["--tool=callgrind"][..]]);
    let trees = trees.map(|mode| [mode, &["--disable-optimisation=first-tier"][..]].concat());
    MODES.iter().map(|mode| mode.to_vec()).chain(unoptimised).chain(trees).collect()
}

#[test]
fn the_final_state_is_the_cpus() {
    batches("").for_each(|batch| batch.compare_with_cpu("plain", &every_mode()));
}

#[test]
fn a_fault_shows_the_cpus_context_and_resumes() {
    batches("").for_each(|batch| batch.compare_with_cpu("faults", &every_mode()));
}

#[test]
fn timer_signals_leave_no_trace() {
    batches("").for_each(|batch| batch.compare_with_cpu("timer", &every_mode()));
}

#[test]
fn writable_code_behaves_the_same() {
    batches(WRITABLE_CODE).for_each(|batch| batch.compare_with_cpu("faults", &every_mode()));
}

#[test]
fn each_form_makes_its_stated_accesses() {
    for batch in batches("") {
        let functions = batch.profile("cachegrind", "plain", &[]).functions();
        for (n, sequence) in batch.sequences.iter().enumerate() {
            let (costs, text) = (&functions[&format!("s{n}")], &sequence.text);
            if let Some(stated) = sequence.accesses {
                let expected = [stated.reads + stated.modifies, stated.writes];
                assert_eq!([costs["Dr"], costs["Dw"]], expected, "Dr and Dw of\n{text}");
            }
            // One more for the jump back to the driver.
            if let Some(instructions) = sequence.instructions() {
                assert_eq!(costs["Ir"], instructions + 1, "Ir of\n{text}");
            }
        }
    }
}

#[test]
fn an_instruction_that_is_interrupted_counts_once() {
    for batch in batches("") {
        let plain = batch.profile("cachegrind", "plain", &[]).functions();
        for scenario in ["faults", "timer"] {
            let interrupted = batch.profile("cachegrind", scenario, &[]).functions();
            for (n, Sequence { text, .. }) in batch.sequences.iter().enumerate() {
                let [found, expected] = [&interrupted, &plain].map(|functions| {
                    ["Ir", "Dr", "Dw", "Bc", "Bi"].map(|event| functions[&format!("s{n}")][event])
                });
                assert_eq!(found, expected, "Ir, Dr, Dw, Bc and Bi with {scenario} of\n{text}");
            }
        }
    }
}

#[test]
fn no_optimisation_changes_a_count() {
    for batch in batches("") {
        for (tool, scenario) in TOOLS.into_iter().flat_map(|t| [(t, "plain"), (t, "faults")]) {
            let expected = batch.profile(tool, scenario, &[]).functions();
            for disabled in &optimisation_choices()[1..] {
                let found = batch.profile(tool, scenario, disabled).functions();
                for (function, costs) in &expected {
                    let case = (batch.seed, tool, scenario, disabled, function, &batch.executable);
                    assert_eq!(found.get(function), Some(costs), "{case:?}");
                }
            }
        }
    }
}
