//! What the benchmark runs.

use std::fmt::Write;
use std::path::PathBuf;

use emul_tests::{Run, Scratch, Source, available, repository};

const KERNEL_FILES: [&str; 4] = ["arithmetic.c", "branches.c", "memory.c", "containers.cpp"];

/// A name and a command, whose words are split at `|`. Each is one process with one thread.
const PROGRAMS: [(&str, &str); 21] = [
    ("bzip2", "bzip2|-c|words.txt"),
    ("gzip", "gzip|-c|words.txt"),
    ("xz", "xz|-2|-T1|-c|words.txt"),
    ("python", "/usr/bin/python3|-S|scripts/objects.py"),
    ("lua", "lua5.4|scripts/tables.lua"),
    ("tcl", "tclsh|scripts/lists.tcl"),
    ("sqlite", "sqlite3|:memory:|.read scripts/orders.sql"),
    ("zstd", "zstd|-9|--single-thread|--no-asyncio|-c|words.txt|records.json"),
    ("perl", "perl|scripts/words.pl|words.txt"),
    ("jq", "jq|-c|{id, total: (.prices + [1]) , name: (.name + \"!\")}|records.json"),
    ("sort", "sort|--parallel=1|words.txt|records.json|words.txt|records.json|words.txt"),
    (
        "awk",
        "mawk|{ for (i = 1; i <= NF; i++) n[$i]++ } END { print length(n) }|words.txt|words.txt",
    ),
    ("cc1", "cc1|-quiet|-O2|-fpreprocessed|branches.i|-o|/dev/null"),
    ("sed", "sed|-E|s/([a-z]+)e /\\1 /g|words.txt"),
    ("bc", "bc|-lq|scripts/pi.bc"),
    ("bunzip2", "bzip2|-dc|words.txt.bz2|words.txt.bz2"),
    ("sha512sum", "sha512sum|cc1.bin|cc1.bin"),
    ("objdump", "objdump|-d|/bin/bash"),
    ("bash", "bash|-c|for ((i = 0; i < 40000; i++)); do s=${i//1/x}; n=$((n + ${#s})); done"),
    ("unxz", "xz|-dc|-T1|words.txt.xz|words.txt.xz|words.txt.xz|words.txt.xz"),
    ("grep", "grep|-cE|(a.e)[a-z]* .*\\1|words.txt"),
];

pub(crate) enum Subject {
    /// In this executable. See `kernels/harness.h`.
    Kernel(PathBuf),
    Program(Vec<String>),
}

pub(crate) struct Case {
    /// `JOB/WAY` for a kernel.
    pub(crate) name: String,
    pub(crate) subject: Subject,
    /// Every third job and program. No parameter or rule of the model may be chosen by these.
    pub(crate) held_out: bool,
}

impl Case {
    pub(crate) fn job(&self) -> &str {
        self.name.split_once('/').map_or(&self.name, |(job, _)| job)
    }
}

pub(crate) fn build(file: &str) -> PathBuf {
    Source::file(format!("tests/accuracy/kernels/{file}")).build()
}

pub(crate) fn all(dir: &Scratch) -> Vec<Case> {
    let mut cases = Vec::from_iter(KERNEL_FILES.iter().flat_map(|file| kernels(dir, file)));
    for (index, job) in cases.chunk_by_mut(|a, b| a.job() == b.job()).enumerate() {
        job.iter_mut().for_each(|case| case.held_out = index % 3 == 2);
    }
    let cc1 = dir.command("gcc").arg("-print-prog-name=cc1").succeed().stdout;
    write_inputs(dir, cc1.trim());
    for (index, (name, command)) in PROGRAMS.into_iter().enumerate() {
        let word = |word| if word == "cc1" { cc1.trim() } else { word }.to_owned();
        let words = Vec::from_iter(command.split('|').map(word));
        if available(&words[0], name) {
            let subject = Subject::Program(words);
            cases.push(Case { name: name.to_owned(), subject, held_out: index % 3 == 2 });
        }
    }
    cases
}

fn kernels(dir: &Scratch, file: &str) -> Vec<Case> {
    let executable = build(file);
    let case = |name: &str| Case {
        name: name.to_owned(),
        subject: Subject::Kernel(executable.clone()),
        held_out: false,
    };
    dir.command(&executable).succeed().stdout.lines().map(case).collect()
}

fn write_inputs(dir: &Scratch, cc1: &str) {
    let mut random = fastrand::Rng::with_seed(1);
    let letters = b"eeeettaaooiinnsshhrrdlcumwfgypbvk";
    let vocabulary = Vec::from_iter((0..20_000).map(|_| {
        let word = (0..random.usize(2..10)).map(|_| letters[random.usize(..letters.len())] as char);
        String::from_iter(word)
    }));
    // A few words are common and most are rare, as in prose.
    let mut word = || &vocabulary[(vocabulary.len() as f64).powf(random.f64()) as usize - 1];
    let (mut words, mut records) = (String::new(), String::new());
    for line in 0..40_000 {
        (0..10).for_each(|_| _ = write!(words, "{} ", word()));
        words.push('\n');
        let (name, price) = (word(), line * 37 % 1009);
        _ = writeln!(records, r#"{{"id": {line}, "name": "{name}", "prices": [{price}, 2.5]}}"#);
    }
    dir.write("words.txt", words);
    dir.write("records.json", records);
    let script = r#"ln -s "$1/scripts" scripts && ln -s "$2" cc1.bin &&
        gcc -E "$1/kernels/branches.c" -o branches.i && bzip2 -k words.txt && xz -k -2 words.txt"#;
    let sources = repository().join("tests/accuracy");
    dir.command("sh").args(["-c", script, "sh"]).arg(sources).arg(cc1).succeed();
}
