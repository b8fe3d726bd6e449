//! The programs that are measured. Inputs come from a seed or from installed packages.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use emul_tests::{Run, Source, cache_dir, find_program, python, repository};
use fastrand::Rng;

const REAL_SOURCE: &str = "/usr/share/doc/zlib1g-dev/examples/gun.c";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Length {
    /// 0.3 s or more natively.
    Long,
    /// Real work, but over before translation pays off.
    Short,
    /// Nothing but starting and ending, which is averaged apart.
    StartUp,
    /// One thing over and over, on which a profiler could be unusually slow. It is in no mean.
    Narrow,
}

pub(crate) struct Program {
    pub(crate) name: &'static str,
    length: Length,
    command: Recipe,
}

/// Gives the command line, or else what to install.
pub(crate) type Recipe = fn() -> Result<Vec<String>, String>;

/// A program that is ready to run.
pub(crate) struct Workload {
    pub(crate) name: &'static str,
    pub(crate) length: Length,
    pub(crate) command: Vec<String>,
}

macro_rules! command {
    ($($word:expr),*) => { || Ok(vec![$($word.to_string()),*]) };
}
pub(crate) use command;

pub(crate) const PROGRAMS: &[Program] = &[
    long("bzip2", command![installed("bzip2", "bzip2")?, "-c", text(5000)]),
    long("xz", command![installed("xz", "xz-utils")?, "-T1", "-c", text(1100)]),
    long("sqlite3", command![installed("sqlite3", "sqlite3")?, ":memory:", read("queries.sql")]),
    long("python3", command![interpreter()?, "-S", own("interpreter.py")]),
    long("perl", command![installed("perl", "perl")?, own("words.pl"), text(2500)]),
    long("cc1", command![cc1()?, "-quiet", "-O3", "-fpreprocessed", preprocessed()?, "-o", "-"]),
    long("rust", command![built("index.rs"), text(2500)]),
    long("threads", command![built("workers.c")]),
    long("node", command![installed("node", "nodejs")?, own("trees.js")]),
    long("avx2", command![built("stencil.c")]),
    long("cache-hostile", command![built("scatter.c")]),
    Program::new("large-binary", Length::Short, command![rustc(), "-V"]),
    start_up("true", command![installed("true", "coreutils")?]),
    start_up("python3-pass", command![interpreter()?, "-c", "pass"]),
    narrow("fortran-stencil", command![fortran("heat.f90")?]),
    narrow("blas", command![with_blas("product.c")?]),
    narrow("gather", command![built("gather.c")]),
    narrow("memcpy", command![built("copy.c")]),
    narrow("virtual-calls", command![built("shapes.cpp")]),
    narrow("system-calls", command![built("syscalls.c")]),
    narrow("thread-churn", command![built("thread_churn.c")]),
    narrow("bash-recursion", command![installed("bash", "bash")?, own("recursion.sh")]),
];

/// Valgrind would follow none of its processes, so it is not among the others.
pub(crate) const CONFIGURE: Program =
    Program::new("configure", Length::Short, command![configure()?]);

pub(crate) const fn named(name: &str) -> &'static Program {
    let mut index = 0;
    while !PROGRAMS[index].name.eq_ignore_ascii_case(name) {
        index += 1;
    }
    &PROGRAMS[index]
}

const fn long(name: &'static str, command: Recipe) -> Program {
    Program { name, length: Length::Long, command }
}

const fn start_up(name: &'static str, command: Recipe) -> Program {
    Program { name, length: Length::StartUp, command }
}

const fn narrow(name: &'static str, command: Recipe) -> Program {
    Program { name, length: Length::Narrow, command }
}

impl Program {
    pub(crate) const fn new(name: &'static str, length: Length, command: Recipe) -> Self {
        Self { name, length, command }
    }

    pub(crate) fn prepare(&self) -> Option<Workload> {
        let command = (self.command)()
            .inspect_err(|package| println!("\nLeft out {}: install {package}.", self.name));
        Some(Workload { name: self.name, length: self.length, command: command.ok()? })
    }
}

fn word(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

pub(crate) fn installed(program: &str, package: &str) -> Result<String, String> {
    find_program(program).map(word).ok_or(package.into())
}

pub(crate) fn own(name: &str) -> String {
    word(repository().join("tests/programs/benchmark").join(name))
}

pub(crate) fn read(script: &str) -> String {
    format!(".read '{}'", own(script))
}

pub(crate) fn built(name: &str) -> String {
    word(Source::file(own(name)).build())
}

fn fortran(name: &str) -> Result<String, String> {
    installed("gfortran", "gfortran")?;
    Ok(word(Source::file(own(name)).command("gfortran -cpp -O3 -g $SRC -o $OUT").build()))
}

fn with_blas(name: &str) -> Result<String, String> {
    let is_installed = ask("cc", "-print-file-name=libopenblas.so").is_absolute();
    is_installed.then(|| built(name)).ok_or("libopenblas-dev".into())
}

fn configure() -> Result<String, String> {
    installed("autoconf", "autoconf")?;
    let command = "cp $SRC . && autoconf";
    Ok(word(Source::file(own("configure.ac")).command(command).build()))
}

pub(crate) fn interpreter() -> Result<String, String> {
    installed("python3", "python3").map(|_| word(python()))
}

fn ask(program: &str, question: &str) -> PathBuf {
    Command::new(program).arg(question).succeed().stdout.trim_end().into()
}

/// The compiler itself, which loads well over 100 MB of libraries, and not rustup's proxy.
fn rustc() -> String {
    word(ask("rustc", "--print=sysroot").join("bin/rustc"))
}

fn cc1() -> Result<String, String> {
    installed("gcc", "gcc").map(|_| word(ask("gcc", "-print-prog-name=cc1")))
}

fn preprocessed() -> Result<String, String> {
    if !Path::new(REAL_SOURCE).exists() {
        return Err("zlib1g-dev with its examples".into());
    }
    Ok(word(Source::file(REAL_SOURCE).command("gcc -E -O3 $SRC -o $OUT").build()))
}

/// A file of made-up words, a few of them common and most rare.
pub(crate) fn text(kilobytes: usize) -> String {
    let path = cache_dir("benchmark").join(format!("text-{kilobytes}"));
    let mut random = Rng::with_seed(1);
    let vocabulary: Vec<String> =
        (0..20_000).map(|_| (0..random.u8(2..10)).map(|_| random.lowercase()).collect()).collect();
    let mut file = BufWriter::new(File::create(&path).expect("the cache is writable"));
    let mut written = 0;
    while written < kilobytes * 1000 {
        let rank = random.usize(..vocabulary.len()) >> random.u32(..12);
        let separator = if random.u8(..12) == 0 { '\n' } else { ' ' };
        write!(file, "{}{separator}", vocabulary[rank]).expect("the cache is writable");
        written += vocabulary[rank].len() + 1;
    }
    word(path)
}
