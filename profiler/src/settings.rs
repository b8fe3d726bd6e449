//! What the user asked for, with every default filled in.

use std::num::{NonZeroU32, NonZeroU64};
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;

use emul_cachesim::{AccessKind, Caches, Event, Machine};
use emul_emulator::{CallPlan, CpuLevel, Optimisation, Plan, PlanError, PlanOptions};

use emul_profile::Filter;

use crate::{CallPattern, NameTemplate, Pattern};

#[derive(Clone, Debug)]
pub struct Settings {
    pub tool: ToolKind,
    pub dialect: Dialect,
    pub simulation: Simulation,
    pub collection: Collection,
    pub graph: Graph,
    pub measurements: Measurements,
    pub naming: Naming,
    pub output: Output,
    pub logging: Logging,
    pub children: Children,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    /// Runs the program and writes nothing.
    None,
    Cachegrind,
    Callgrind,
}

impl ToolKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Cachegrind => "cachegrind",
            Self::Callgrind => "callgrind",
        }
    }
}

/// Whose habits to follow where no option decides. It goes by the name that emul was started under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Each cost is in exactly one file of a run, which has a companion. The summary lists the
    /// costliest functions and gives advice.
    Emul,
    /// A forked child repeats its parent's costs, `exec` discards them, and processes may overwrite
    /// each other's files. Only symbols mark where functions begin.
    Valgrind,
}

#[derive(Clone, Debug)]
pub struct Simulation {
    /// The processor that the guest is shown.
    pub cpu: CpuLevel,
    pub caches: Option<Caches>,
    pub branches: bool,
    /// Needs `caches`.
    pub cycles: Option<Machine>,
    /// Needs `cycles`.
    pub cores: Option<NonZeroU32>,
    /// The instructions between two windows of a long run, if it is sampled. Needs `caches`.
    pub sample_period: Option<NonZeroU64>,
    /// Threads run at once. Not with `cores`, nor in a deterministic run.
    pub parallel: bool,
    pub is_deterministic: bool,
    pub bus_events: bool,
    pub flops: bool,
    pub system_time: Option<TimeUnit>,
    pub disabled: Vec<Optimisation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Milliseconds,
    Microseconds,
    /// Also asks for CPU time.
    Nanoseconds,
}

impl TimeUnit {
    pub(crate) fn symbol(self) -> &'static str {
        ["ms", "us", "ns"][self as usize]
    }

    pub(crate) fn nanoseconds(self) -> u64 {
        [1_000_000, 1_000, 1][self as usize]
    }
}

/// When costs are kept, and when they are written.
#[derive(Clone, Debug)]
pub struct Collection {
    pub instrument_at_start: bool,
    pub collect_at_start: bool,
    pub toggles: Vec<Pattern>,
    pub regions: Vec<Pattern>,
    pub dump_before: Vec<Pattern>,
    pub dump_after: Vec<Pattern>,
    pub zero_before: Vec<Pattern>,
    pub dump_every_blocks: Option<u64>,
    /// Count only what a benchmark harness times. Needs both switches to be off at the start.
    pub round: Option<crate::WantedRound>,
}

/// The shape of the call graph.
#[derive(Clone, Debug)]
pub struct Graph {
    pub separate_threads: bool,
    pub callers: PerFunction,
    pub recursion_levels: PerFunction,
    pub skip_plt: bool,
    pub skipped: Vec<Pattern>,
    /// Binaries whose functions are all skipped, by paths without links.
    pub skipped_objects: Vec<PathBuf>,
    /// What it excludes is skipped too.
    pub filter: Option<Filter>,
    pub depth_limit: Option<u32>,
    pub jumps: bool,
}

/// What is recorded beside the counts.
#[derive(Clone, Debug)]
pub struct Measurements {
    pub calls: Vec<CallPattern>,
    /// Whether a rank records its MPI calls, and leaves their code out of its costs.
    pub mpi: bool,
    pub io: bool,
    pub syscalls: bool,
    /// Note whether the program can tell the time.
    pub clock_use: bool,
    /// Misses by object. Needs caches.
    pub data: bool,
    pub heap: bool,
    /// Needs cores.
    pub timeline: bool,
    /// Whether `ProfilerStart` and `ProfilerStop` mark out a pprof profile.
    pub gperftools: bool,
    /// Where a pprof profile of the whole run goes.
    pub cpu_profile: Option<PathBuf>,
}

impl Measurements {
    fn watches_calls(&self) -> bool {
        self.io || self.syscalls || !self.calls.is_empty()
    }
}

/// A number with exceptions; the last that matches wins.
#[derive(Clone, Debug)]
pub struct PerFunction {
    pub usual: u16,
    pub exceptions: Vec<(Pattern, u16)>,
}

#[derive(Clone, Debug)]
pub struct Naming {
    pub demangle: bool,
    /// With `false`, the C library's start-up functions are all called `(below main)`.
    pub show_below_main: bool,
    pub unnamed: Unnamed,
    /// Whether runtimes were asked to name their generated code.
    pub jit_names: bool,
    /// Whether to find out which inlined calls each instruction is part of.
    pub inlined_calls: bool,
    /// Where to look for debug files, before the system's folder.
    pub debug_folder: Option<PathBuf>,
}

/// What to call code that has no symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unnamed {
    /// `libz.so.1+0x3f20`, or its label if it has one, or `puts@plt`.
    ByBinary,
    /// `0x0000000000003f20`, as Callgrind does.
    ByAddress,
    /// `???`, as Cachegrind does.
    Lumped,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub name: NameTemplate,
    pub combine_dumps: bool,
    pub addresses: bool,
    pub lines: bool,
    pub compress_names: bool,
    pub compress_positions: bool,
    pub checkpoints: Checkpoints,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoints {
    Never,
    /// As often as they are cheap.
    Automatic,
    Every(Duration),
}

#[derive(Clone, Debug)]
pub struct Logging {
    pub target: LogTarget,
    /// Only warnings and errors.
    pub quiet: bool,
    /// All totals, and a summary for each program.
    pub verbose: bool,
    pub silent_after_fork: bool,
}

#[derive(Clone, Debug)]
pub enum LogTarget {
    Descriptor(RawFd),
    File(NameTemplate),
}

/// Which programs that the guest starts are profiled too.
#[derive(Clone, Debug)]
pub struct Children {
    pub follow: bool,
    pub skipped_programs: Vec<Pattern>,
    pub skipped_arguments: Vec<Pattern>,
}

impl Settings {
    pub fn plan(&self) -> Result<Plan, PlanError> {
        let Self { simulation, collection, graph, .. } = self;
        let calls = CallPlan {
            separate_threads: graph.separate_threads,
            stacks: self.dialect == Dialect::Emul,
            depth_limit: graph.depth_limit,
            inlined_copies: !collection.regions.is_empty(),
            // The call graph can look past a stub for a caller only if the stub is skipped.
            timing: !self.measurements.calls.is_empty()
                && graph.skip_plt
                && self.dialect == Dialect::Emul,
        };
        Plan::new(PlanOptions {
            instrument_at_start: collection.instrument_at_start && self.tool != ToolKind::None,
            collect_at_start: collection.collect_at_start || self.tool == ToolKind::None,
            caches: simulation.caches,
            modify_counts_as: match self.tool {
                ToolKind::Callgrind => AccessKind::Write,
                ToolKind::Cachegrind | ToolKind::None => AccessKind::Read,
            },
            branches: simulation.branches,
            cycles: simulation.cycles.clone(),
            bus_events: simulation.bus_events,
            flops: simulation.flops,
            tool_events: match simulation.system_time {
                None => vec![],
                Some(TimeUnit::Nanoseconds) => {
                    vec![Event::SysCount, Event::SysTime, Event::SysCpuTime]
                }
                Some(_) => vec![Event::SysCount, Event::SysTime],
            },
            calls: self.tracks_calls().then_some(calls),
            jumps: graph.jumps,
            cores: simulation.cores.is_some(),
            data_misses: self.measurements.data,
            // Hooks are slower, but put the calls of all threads in one order.
            allocations: self.observes_allocations() && !simulation.parallel,
            parallel: simulation.parallel,
            sample_period: simulation.sample_period,
            disabled: simulation.disabled.clone(),
        })
    }

    /// An option that needs every access to be simulated.
    pub fn obstacle_to_sampling(&self) -> Option<&'static str> {
        let Self { simulation, measurements, .. } = self;
        let extras = simulation.caches.map(|caches| caches.extras).unwrap_or_default();
        let options = [
            ("--timeline", measurements.timeline),
            ("--cores", simulation.cores.is_some()),
            ("--data", measurements.data),
            ("--calls", !measurements.calls.is_empty()),
            ("--simulate-wb", extras.write_back),
            ("--cacheuse", extras.line_use),
        ];
        options.into_iter().find(|option| option.1).map(|option| option.0)
    }

    /// An option that needs threads to take turns.
    pub fn obstacle_to_parallel(&self) -> Option<&'static str> {
        let options = [
            ("--deterministic", self.simulation.is_deterministic),
            ("--timeline", self.measurements.timeline),
            ("--cores", self.simulation.cores.is_some()),
        ];
        options.into_iter().find(|option| option.1).map(|option| option.0)
    }

    pub(crate) fn could_sample(&self) -> bool {
        let Simulation { caches, sample_period, .. } = self.simulation;
        caches.is_some() && sample_period.is_none() && self.obstacle_to_sampling().is_none()
    }

    pub(crate) fn could_be_parallel(&self) -> bool {
        !self.simulation.parallel && self.obstacle_to_parallel().is_none()
    }

    pub fn times_system_calls(&self) -> bool {
        self.simulation.system_time.is_some() || self.measurements.watches_calls()
    }

    /// Whether the emulator reports single misses, or the lines that cores fight over.
    pub(crate) fn observes_accesses(&self) -> bool {
        self.measurements.data || self.simulation.cores.is_some()
    }

    pub(crate) fn observes_allocations(&self) -> bool {
        self.measurements.heap || self.observes_accesses()
    }

    /// Cachegrind has no use for calls, except to know when a function is running.
    pub(crate) fn tracks_calls(&self) -> bool {
        let Collection { collect_at_start, toggles, regions, .. } = &self.collection;
        match self.tool {
            ToolKind::None => false,
            ToolKind::Cachegrind => {
                !(*collect_at_start && toggles.is_empty() && regions.is_empty())
                    || self.measurements.watches_calls()
                    || self.observes_allocations()
            }
            ToolKind::Callgrind => true,
        }
    }
}
