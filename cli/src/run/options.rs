//! The options of a run, as the user gives them.

use std::ffi::OsString;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, ArgAction, Args, CommandFactory, Parser, ValueEnum, value_parser};
use emul_cachesim::{Coherence, Geometry};
use emul_emulator::{CpuLevel, EngineKind, Launch, Optimisation};
use emul_profiler::{CallPattern, Pattern};

/// Options under this heading are refused with Cachegrind.
pub(super) const CALLGRIND_ONLY: &str = "Callgrind only";

const USAGE: &str = "emul [run] [OPTIONS] [--] PROGRAM [ARGUMENTS]...\n       emul COMMAND --help";

const EXAMPLES: &str = "\
Examples:
  emul ./prog input.txt                  Cycles, cache misses and the call graph
  emul --tool=cachegrind ./prog          The same without calls, and faster
  emul --cache-sim=no ./prog             Only instructions and calls
  emul --region='solver::run' ./prog     Only while that function runs, in any thread
  emul --dump-instr=yes ./prog           With machine code, for KCachegrind
  emul --cores=4 ./prog                  On four simulated cores; see emul report --threads
  emul report callgrind.out.1234         Where the time went

Of two settings of an option the last wins. FUNCTION and PATTERN may hold * and ?.
Under the name `valgrind` (see `emul shim`) the defaults are Valgrind's.";

#[derive(Parser)]
#[command(args_override_self = true)]
pub(super) struct Options {
    /// callgrind (with calls), cachegrind (without) or none [callgrind]
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Print the version
    #[arg(long, short = 'V')]
    pub version: bool,
    #[command(flatten)]
    pub simulation: SimulationOptions,
    #[command(flatten)]
    pub collection: CollectionOptions,
    #[command(flatten)]
    pub parallel: ParallelOptions,
    #[command(flatten)]
    pub libraries: LibraryOptions,
    #[command(flatten)]
    pub process: ProcessOptions,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub callgrind: CallgrindOptions,
}

#[derive(Args)]
#[command(next_help_heading = "What to simulate")]
pub(super) struct SimulationOptions {
    /// Count memory accesses and cache misses [yes]
    #[arg(long)]
    pub cache_sim: Option<bool>,
    /// Count branches and Cachegrind's mispredictions [no]
    #[arg(long)]
    pub branch_sim: Option<bool>,
    /// Estimate cycles; needs --cache-sim=yes [yes]
    #[arg(long, alias = "cycle-estimation")]
    pub cycles: Option<bool>,
    /// For long runs: simulate only in windows, and estimate misses and cycles [no]
    #[arg(long)]
    pub sample: Option<bool>,
    /// For tests: the instructions between two windows. All other lengths follow from it.
    #[arg(long, hide = true, default_value = "100000000")]
    pub sample_period: NonZeroU64,
    /// Count floating-point operations, as the event Flops [no]
    #[arg(long)]
    pub flops: Option<bool>,
    /// The machine that cycles are for; see `emul machines`
    #[arg(long, value_name = "NAME|FILE")]
    pub machine: Option<OsString>,
    /// The instruction cache [32768,8,64]
    #[arg(long = "I1", value_name = "SIZE,WAYS,LINE")]
    pub i1: Option<Geometry>,
    /// The data cache [32768,8,64]
    #[arg(long = "D1", value_name = "SIZE,WAYS,LINE")]
    pub d1: Option<Geometry>,
    /// The last-level cache [8388608,16,64]
    #[arg(long = "LL", value_name = "SIZE,WAYS,LINE")]
    pub ll: Option<Geometry>,
    /// Model one Nth of LL, as for one of N ranks that share it, but at least 1 MiB [1]
    #[arg(long = "share-LL", value_name = "N")]
    pub share_ll: Option<NonZeroU32>,
    #[arg(long, hide = true, value_delimiter = ',', value_parser = optimisations())]
    pub disable_optimisation: Vec<Optimisation>,
}

#[derive(Args)]
#[command(next_help_heading = "When to count")]
pub(super) struct CollectionOptions {
    /// Only while it runs, with all threads and child processes
    #[arg(long, value_name = "FUNCTION")]
    pub region: Vec<Pattern>,
    /// Flip its thread's counting when it is entered and left
    #[arg(long, value_name = "FUNCTION")]
    pub toggle_collect: Vec<Pattern>,
    /// Count from the start [yes; no after --toggle-collect]
    #[arg(long)]
    pub collect_atstart: Option<bool>,
    /// With no, wait for a client request; inherit also keeps the state across exec [yes]
    #[arg(
        long,
        alias = "instr-at-start",
        value_name = "yes|no|inherit",
        hide_possible_values = true
    )]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    pub instr_atstart: Option<AtStart>,
}

#[derive(Args)]
#[command(next_help_heading = "Threads and data")]
pub(super) struct ParallelOptions {
    /// For long runs: run threads at once on this machine's cores, each with its own caches [no]
    #[arg(long)]
    pub parallel: Option<bool>,
    /// Simulate N cores with coherent caches, and predict elapsed time
    #[arg(long, value_name = "N", value_parser = core_count)]
    pub cores: Option<NonZeroU32>,
    /// Record what each thread does when; implies --cores [no]
    #[arg(long)]
    pub timeline: Option<bool>,
    /// Count misses by variable, stack and allocation site [no]
    #[arg(long)]
    pub data: Option<bool>,
    /// Count allocations, their bytes and lifetimes, and the heap's peak [no]
    #[arg(long)]
    pub heap: Option<bool>,
}

#[derive(Args)]
#[command(next_help_heading = "Libraries and files")]
pub(super) struct LibraryOptions {
    /// Time and size each call of these, as in 'MPI_*,put:bytes=arg2*arg3'
    #[arg(long, value_name = "FUNCTION,..", value_delimiter = ',')]
    pub calls: Vec<CallPattern>,
    /// In a rank, model MPI's calls; with no, count their code and polling instead [yes]
    #[arg(long)]
    pub mpi: Option<bool>,
    /// Count bytes by file and by the call that caused them [no]
    #[arg(long)]
    pub io: Option<bool>,
    /// Count and time system calls by thread and caller [no]
    #[arg(long)]
    pub syscalls: Option<bool>,
}

#[derive(Args)]
#[command(next_help_heading = "The program")]
pub(super) struct ProcessOptions {
    /// The CPU it sees: host or x86-64-v2, -v3, -v4 [host]
    #[arg(long, value_name = "LEVEL")]
    pub cpu: Option<CpuLevel>,
    /// What runs x86-64 code: native, or unicorn as a check [native]
    #[arg(long, value_name = "NAME")]
    pub engine: Option<EngineKind>,
    /// Where an AArch64 or RISC-V program's loader and libraries are
    #[arg(long, value_name = "DIR")]
    pub sysroot: Option<PathBuf>,
    /// Make counts repeat exactly; unsafe for real secrets [no]
    #[arg(long)]
    pub deterministic: Option<bool>,
    /// The source of a deterministic run's randomness [0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// For `emul check`: let simulated time pass this many times as fast, and note its use.
    #[arg(long, hide = true)]
    pub clock_speed: Option<NonZeroU32>,
    /// The size of its main stack [as `ulimit -s` says]
    #[arg(long, value_name = "BYTES", value_parser = stack_size)]
    pub main_stacksize: Option<u64>,
    /// Profile the programs that it starts [yes]
    #[arg(long)]
    pub trace_children: Option<bool>,
    /// Except those with such a path
    #[arg(long, value_name = "PATTERN,..", value_delimiter = ',')]
    pub trace_children_skip: Vec<Pattern>,
    /// Except those with such an argument
    #[arg(long, value_name = "PATTERN,..", value_delimiter = ',')]
    pub trace_children_skip_by_arg: Vec<Pattern>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub(super) struct OutputOptions {
    /// The profile; %p is the pid, %q{VAR} a variable [TOOL.out.%p]
    #[arg(long, short, value_name = "FILE")]
    pub out_file: Option<OsString>,
    /// The same, for that tool
    #[arg(long, value_name = "FILE")]
    pub cachegrind_out_file: Option<OsString>,
    /// The same, for that tool
    #[arg(long, value_name = "FILE")]
    pub callgrind_out_file: Option<OsString>,
    /// Print only warnings and errors
    #[arg(long, short)]
    pub quiet: bool,
    /// Print Valgrind's table of totals, and a summary for each program that runs
    #[arg(long, short)]
    pub verbose: bool,
    /// Print to this file, not to stderr
    #[arg(long, value_name = "FILE", overrides_with = "log_fd")]
    pub log_file: Option<OsString>,
    /// Print to this descriptor [2]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..))]
    pub log_fd: Option<i32>,
    /// Save the costs so far this often, in case the run is killed; 0 is never [when it is cheap]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub checkpoint_every: Option<Duration>,
    /// Print no summary for forked copies of the program [no]
    #[arg(long)]
    pub child_silent_after_fork: Option<bool>,
    /// Make C++ and Rust names readable [yes]
    #[arg(long)]
    pub demangle: Option<bool>,
    /// Name the C library's start-up functions [yes]
    #[arg(long)]
    pub show_below_main: Option<bool>,
    /// Have Python 3.12+, node and Java name the code that they generate [no]
    #[arg(long)]
    pub jit_names: Option<bool>,
    /// Look for debug files here too
    #[arg(long, value_name = "DIR")]
    pub extra_debuginfo_path: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = CALLGRIND_ONLY)]
pub(super) struct CallgrindOptions {
    /// Write the costs so far as a part when it is entered
    #[arg(long, value_name = "FUNCTION")]
    pub dump_before: Vec<Pattern>,
    /// Write a part when it is left
    #[arg(long, value_name = "FUNCTION")]
    pub dump_after: Vec<Pattern>,
    /// Forget the costs so far when it is entered
    #[arg(long, value_name = "FUNCTION")]
    pub zero_before: Vec<Pattern>,
    /// Write a part about every N basic blocks [0: never]
    #[arg(long, value_name = "N")]
    pub dump_every_bb: Option<u64>,
    /// Put all parts in one file [no]
    #[arg(long)]
    pub combine_dumps: Option<bool>,
    /// Write costs by instruction [no]
    #[arg(long)]
    pub dump_instr: Option<bool>,
    /// Write costs by source line [yes]
    #[arg(long)]
    pub dump_line: Option<bool>,
    /// Write each name only once [yes]
    #[arg(long)]
    pub compress_strings: Option<bool>,
    /// Write positions as differences [yes]
    #[arg(long)]
    pub compress_pos: Option<bool>,
    /// Count jumps by source and target [no]
    #[arg(long)]
    pub collect_jumps: Option<bool>,
    /// Count atomic instructions [no]
    #[arg(long)]
    pub collect_bus: Option<bool>,
    /// Count and time system calls: no, msec, usec or nsec [no]
    #[arg(long, value_name = "UNIT", hide_possible_values = true)]
    pub collect_systime: Option<SystemTime>,
    /// Write a file for each thread [no]
    #[arg(long)]
    pub separate_threads: Option<bool>,
    /// Tell functions apart by N callers; --separate-callersN=f for one [0]
    #[arg(long, value_name = "N")]
    pub separate_callers: Option<u16>,
    #[arg(long, hide = true, value_name = "N,FUNCTION", value_parser = numbered_pattern)]
    pub separate_callers_of: Vec<(Pattern, u16)>,
    /// Tell N depths of recursion apart; --separate-recsN=f for one [2]
    #[arg(long, value_name = "N")]
    pub separate_recs: Option<u16>,
    #[arg(long, hide = true, value_name = "N,FUNCTION", value_parser = numbered_pattern)]
    pub separate_recs_of: Vec<(Pattern, u16)>,
    /// Show a PLT stub as part of its caller [yes]
    #[arg(long)]
    pub skip_plt: Option<bool>,
    /// Show this function as part of its caller
    #[arg(long, value_name = "FUNCTION")]
    pub fn_skip: Vec<Pattern>,
    /// The same for every function of this program or library
    #[arg(long, value_name = "FILE")]
    pub obj_skip: Vec<PathBuf>,
    /// The same for what a Score-P or TAU filter file excludes
    #[arg(long, value_name = "FILE")]
    pub filter: Option<PathBuf>,
    /// Answer ProfilerStart and CPUPROFILE with exact pprof profiles [no]
    #[arg(long)]
    pub gperftools: Option<bool>,
    /// For `emul check`: count only the last round of a benchmark harness.
    #[arg(long, hide = true)]
    pub round: Option<emul_profiler::WantedRound>,
    /// Fold recursion in call stacks past this depth [512]
    #[arg(long, value_name = "N")]
    pub callpath_depth: Option<NonZeroU32>,
    /// Count misses that evict a dirty line [no]
    #[arg(long)]
    pub simulate_wb: Option<bool>,
    /// Prefetch streams into the last-level cache [no]
    #[arg(long)]
    pub simulate_hwpref: Option<bool>,
    /// Count how well each cache line is used [no]
    #[arg(long)]
    pub cacheuse: Option<bool>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum AtStart {
    Yes,
    No,
    Inherit,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum SystemTime {
    No,
    #[value(alias = "yes")]
    Msec,
    Usec,
    Nsec,
}

pub(super) fn parser(name: &'static str) -> clap::Command {
    Options::command().name(name).no_binary_name(true).mut_args(spell_as_yes_or_no)
}

pub(super) fn with_help(parser: clap::Command) -> clap::Command {
    parser
        .about("Runs an unmodified Linux program and counts its instructions, misses and cycles.")
        .long_about(None)
        .override_usage(USAGE)
        .after_help(EXAMPLES)
}

/// Every `Option<bool>` above is `--name=yes`, `--name=no`, or just `--name` for yes.
fn spell_as_yes_or_no(option: Arg) -> Arg {
    let is_bool = option.get_value_parser().type_id() == value_parser!(bool).type_id();
    if !is_bool || !matches!(option.get_action(), ArgAction::Set) {
        return option;
    }
    option
        .value_parser(PossibleValuesParser::new(["yes", "no"]).map(|word| word == "yes"))
        .value_name("yes|no")
        .hide_possible_values(true)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("yes")
}

fn optimisations() -> impl TypedValueParser<Value = Optimisation> {
    PossibleValuesParser::new(Optimisation::ALL.iter().map(|&(name, _)| name)).try_map(|name| {
        let found = Optimisation::ALL.iter().find(|&&(known, _)| known == name);
        found.map(|&(_, optimisation)| optimisation).ok_or("there is no such optimisation")
    })
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    seconds.ok_or("expected a number of seconds")
}

pub(crate) fn core_count(text: &str) -> Result<NonZeroU32, String> {
    let count = text.parse().ok().filter(|it: &NonZeroU32| it.get() <= Coherence::MOST_CORES);
    count.ok_or_else(|| format!("expected a number of cores from 1 to {}", Coherence::MOST_CORES))
}

fn stack_size(text: &str) -> Result<u64, String> {
    let size = text.parse().ok().filter(|&size| size <= Launch::LARGEST_STACK);
    size.ok_or_else(|| format!("expected a number of bytes up to {}", Launch::LARGEST_STACK))
}

fn numbered_pattern(text: &str) -> Result<(Pattern, u16), String> {
    let (number, pattern) = text.split_once(',').ok_or("expected N,FUNCTION")?;
    Ok((Pattern::new(pattern), number.parse().map_err(|error| format!("{error}"))?))
}
