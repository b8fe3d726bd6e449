//! From options and defaults to the settings of a run.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;
use emul_cachesim::{CacheExtras, Caches, Coherence};
use emul_emulator::{Architecture, CpuLevel, EngineKind, Foreign, Inheritance, Launch, PlanError};
use emul_profiler::{
    Checkpoints, Children, Collection, Dialect, Graph, LogTarget, Logging, Measurements,
    NameTemplate, Naming, Origin, Output, PerFunction, Settings, Simulation, TimeUnit, ToolKind,
};

use super::Personality;
use super::options::{AtStart, CALLGRIND_ONLY, Options, SystemTime};
use crate::machine;

const OTHER_VALGRIND_TOOLS: &[&str] =
    &["memcheck", "helgrind", "drd", "massif", "dhat", "lackey", "exp-bbv"];

/// Starts gperftools' sampler, if the guest sees it.
const CPUPROFILE: &str = "CPUPROFILE";

/// The options as parsed, with what is needed to make sense of them.
pub(super) struct Given<'a> {
    pub options: Options,
    pub matches: ArgMatches,
    pub parser: &'a clap::Command,
    /// Paths and variables are looked up through it.
    pub origin: &'a Origin,
    pub personality: &'a Personality,
    pub architecture: Architecture,
    /// Whether instrumentation was on in the program that this one replaces.
    pub was_instrumenting: bool,
}

impl Given<'_> {
    pub(super) fn settings(&self) -> Result<Settings> {
        let (Options { process, output, .. }, defaults) = (&self.options, self.personality);
        let tool = tool_named(self.options.tool.as_deref().unwrap_or(defaults.tool))?;
        self.check_options_suit(tool)?;
        let settings = Settings {
            tool,
            dialect: defaults.dialect,
            simulation: self.simulation(tool)?,
            collection: self.collection(),
            graph: self.graph()?,
            measurements: self.measurements()?,
            naming: self.naming(tool)?,
            output: self.output(tool)?,
            logging: Logging {
                target: match &output.log_file {
                    Some(name) => LogTarget::File(template(name, self.origin)?),
                    None => LogTarget::Descriptor(output.log_fd.unwrap_or(2)),
                },
                quiet: output.quiet,
                verbose: output.verbose,
                silent_after_fork: output.child_silent_after_fork.unwrap_or(false),
            },
            children: Children {
                follow: process.trace_children.unwrap_or(defaults.trace_children),
                skipped_programs: process.trace_children_skip.clone(),
                skipped_arguments: process.trace_children_skip_by_arg.clone(),
            },
        };
        check_speed_ups(&settings)?;
        check_observations(&settings)?;
        Ok(settings)
    }

    pub(super) fn launch(
        &self,
        settings: &Settings,
        command: &[OsString],
        mut inheritance: Inheritance,
    ) -> Result<Launch> {
        let (process, defaults) = (&self.options.process, self.personality);
        let Some((program, arguments)) = command.split_first() else {
            bail!("no program to run; see `{} --help`", defaults.name);
        };
        let is_deterministic = self.is_deterministic();
        ensure!(is_deterministic || process.seed.is_none(), "--seed needs --deterministic");
        if self.has_gperftools() && !profiles_on_signal() {
            let setting = format!("{CPUPROFILE}=");
            inheritance
                .environment
                .retain(|it| !it.as_encoded_bytes().starts_with(setting.as_bytes()));
        }
        if settings.naming.jit_names && !inheritance.follows_exec() {
            super::jit_names::ask_runtimes(&mut inheritance.environment);
        }
        Ok(Launch {
            cpu: settings.simulation.cpu,
            engine: process.engine.unwrap_or_default(),
            sysroot: process.sysroot.as_ref().map(|it| self.origin.path(it)),
            layout: defaults.layout,
            // Valgrind takes 0 for its default, and gives no stack less than a mebibyte.
            stack_size: process.main_stacksize.filter(|&size| size > 0).map(|it| it.max(1 << 20)),
            // Its `getcpu` would give the host's CPU.
            vdso: defaults.vdso && settings.simulation.cores.is_none(),
            stack_shift: settings.collection.round.map_or(0, |round| round.stack_shift),
            clone3: defaults.clone3,
            time_syscalls: settings.times_system_calls(),
            deterministic_seed: is_deterministic.then(|| process.seed.unwrap_or(0)),
            clock_speed: process
                .clock_speed
                .filter(|_| is_deterministic)
                .map_or(1, |it| it.get().into()),
            cores: settings.simulation.cores,
            thread_costs: (settings.simulation.cores.and(settings.simulation.cycles.as_ref()))
                .map(|machine| machine.threads),
            ..Launch::new(program.clone(), arguments.to_vec(), inheritance)
        })
    }

    fn is_deterministic(&self) -> bool {
        self.options.process.deterministic.unwrap_or(false)
    }

    /// A timeline needs cores, and gets as many as the program would see without it.
    fn cores(&self) -> Option<NonZeroU32> {
        let parallel = &self.options.parallel;
        let usual = || match self.is_deterministic() {
            true => Launch::DETERMINISTIC_CORES,
            false => std::thread::available_parallelism().map_or(1, |it| it.get() as u32),
        };
        let implied = parallel.timeline.unwrap_or(false).then(usual);
        parallel.cores.or(implied.and_then(|it| NonZeroU32::new(it.min(Coherence::MOST_CORES))))
    }

    fn check_options_suit(&self, tool: ToolKind) -> Result<()> {
        let given = self.parser.get_arguments().filter(|option| {
            self.matches.value_source(option.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        for option in given.filter(|_| tool != ToolKind::None) {
            let name = option.get_long().unwrap_or_default().trim_end_matches("-of");
            let needed = match name {
                "cachegrind-out-file" => ToolKind::Cachegrind,
                "callgrind-out-file" => ToolKind::Callgrind,
                _ if option.get_help_heading() == Some(CALLGRIND_ONLY) => ToolKind::Callgrind,
                _ => tool,
            };
            ensure!(needed == tool, "--{name} needs --tool={}", needed.name());
        }
        Ok(())
    }

    fn simulation(&self, tool: ToolKind) -> Result<Simulation> {
        let Options { simulation, callgrind, .. } = &self.options;
        let (defaults, is_on) = (self.personality, tool != ToolKind::None);
        let line_use = callgrind.cacheuse.unwrap_or(false);
        let extras = CacheExtras {
            write_back: callgrind.simulate_wb.unwrap_or(false) && !line_use,
            prefetch: callgrind.simulate_hwpref.unwrap_or(false),
            line_use,
        };
        let machine = simulation.machine.as_deref().map(|choice| match machine::is_file(choice) {
            true => machine::load(self.origin.input(choice).as_os_str()),
            false => machine::load(choice),
        });
        let machine = machine.transpose()?;
        let wants_cycles = simulation.cycles.unwrap_or(defaults.cycles || machine.is_some());
        let implies_caches =
            [simulation.i1, simulation.d1, simulation.ll].iter().any(Option::is_some)
                || extras != CacheExtras::default()
                || wants_cycles;
        let has_caches =
            is_on && simulation.cache_sim.unwrap_or(defaults.cache_sim || implies_caches);
        let has_cycles = has_caches && wants_cycles;
        let machine =
            machine.or_else(|| has_cycles.then(|| machine::default_for(self.architecture)));
        let usual = machine.as_ref().map(|machine| machine.caches).unwrap_or_default();
        let ll = simulation.ll.unwrap_or(usual.ll);
        Ok(Simulation {
            cpu: self.cpu(),
            caches: has_caches.then(|| Caches {
                i1: simulation.i1.unwrap_or(usual.i1),
                d1: simulation.d1.unwrap_or(usual.d1),
                ll: simulation.share_ll.map_or(ll, |ranks| ll.shared_by(ranks)),
                extras,
            }),
            branches: is_on && simulation.branch_sim.unwrap_or(false),
            cycles: machine.filter(|_| has_cycles),
            cores: self.cores(),
            sample_period: simulation.sample.unwrap_or(false).then_some(simulation.sample_period),
            parallel: self.options.parallel.parallel.unwrap_or(false),
            is_deterministic: self.is_deterministic(),
            bus_events: is_on && callgrind.collect_bus.unwrap_or(false),
            flops: is_on && simulation.flops.unwrap_or(false),
            system_time: match callgrind.collect_systime.filter(|_| is_on) {
                None | Some(SystemTime::No) => None,
                Some(SystemTime::Msec) => Some(TimeUnit::Milliseconds),
                Some(SystemTime::Usec) => Some(TimeUnit::Microseconds),
                Some(SystemTime::Nsec) => Some(TimeUnit::Nanoseconds),
            },
            disabled: simulation.disable_optimisation.clone(),
        })
    }

    fn cpu(&self) -> CpuLevel {
        let process = &self.options.process;
        match (self.architecture, process.cpu) {
            (Architecture::Foreign(Foreign::Aarch64), _) => CpuLevel::Armv8,
            (Architecture::Foreign(Foreign::Riscv64), _) => CpuLevel::Rv64gc,
            (_, Some(level)) => level,
            _ if process.engine == Some(EngineKind::Unicorn) => CpuLevel::V2,
            _ if self.is_deterministic() => CpuLevel::V3,
            _ => self.personality.cpu,
        }
    }

    fn collection(&self) -> Collection {
        let Options { collection, callgrind, .. } = &self.options;
        // A toggle is also a `--collect-atstart=no`, which only a later option overrides.
        let is_toggled = self.position("toggle_collect") > self.position("collect_atstart");
        Collection {
            instrument_at_start: match collection.instr_atstart {
                None | Some(AtStart::Yes) => true,
                Some(AtStart::No) => false,
                Some(AtStart::Inherit) => self.was_instrumenting,
            },
            collect_at_start: collection.collect_atstart.unwrap_or(true)
                && !is_toggled
                && collection.region.is_empty(),
            toggles: collection.toggle_collect.clone(),
            regions: collection.region.clone(),
            dump_before: callgrind.dump_before.clone(),
            dump_after: callgrind.dump_after.clone(),
            zero_before: callgrind.zero_before.clone(),
            round: callgrind.round,
            dump_every_blocks: callgrind.dump_every_bb.filter(|&blocks| blocks > 0),
        }
    }

    fn graph(&self) -> Result<Graph> {
        let callgrind = &self.options.callgrind;
        Ok(Graph {
            filter: callgrind
                .filter
                .as_ref()
                .map(|it| crate::filter::read(&self.origin.input(it)))
                .transpose()?,
            separate_threads: callgrind.separate_threads.unwrap_or(false),
            callers: PerFunction {
                usual: callgrind.separate_callers.unwrap_or(0),
                exceptions: callgrind.separate_callers_of.clone(),
            },
            recursion_levels: PerFunction {
                usual: callgrind.separate_recs.unwrap_or(2),
                exceptions: callgrind.separate_recs_of.clone(),
            },
            skip_plt: callgrind.skip_plt.unwrap_or(true),
            skipped: callgrind.fn_skip.clone(),
            skipped_objects: (callgrind.obj_skip.iter().map(|it| self.origin.path(it)))
                .map(|path| path.canonicalize().unwrap_or(path))
                .collect(),
            depth_limit: callgrind.callpath_depth.map(|depth| depth.get()),
            jumps: callgrind.collect_jumps.unwrap_or(false),
        })
    }

    fn measurements(&self) -> Result<Measurements> {
        let Options { libraries, parallel, .. } = &self.options;
        let (io, gperftools) = (libraries.io.unwrap_or(false), self.has_gperftools());
        ensure!(
            self.personality.dialect == Dialect::Emul || !io && libraries.calls.is_empty(),
            "--calls and --io need a companion file, which only the name `emul` writes"
        );
        // The guest does not see it, so it is still there after an `exec` only if it was set again.
        let is_wanted = |name: &OsString| gperftools && !name.is_empty() && !profiles_on_signal();
        let first = self.origin.variable(CPUPROFILE.as_ref()).filter(is_wanted);
        let own = std::env::var_os(CPUPROFILE).filter(is_wanted).map(std::path::absolute);
        let cpu_profile = own.transpose()?.or(first.map(|name| self.origin.path(name)));
        Ok(Measurements {
            calls: libraries.calls.clone(),
            mpi: libraries.mpi.unwrap_or(true),
            io,
            syscalls: libraries.syscalls.unwrap_or(false),
            clock_use: self.options.process.clock_speed.is_some(),
            data: parallel.data.unwrap_or(false),
            heap: parallel.heap.unwrap_or(false),
            timeline: parallel.timeline.unwrap_or(false),
            gperftools,
            cpu_profile,
        })
    }

    fn has_gperftools(&self) -> bool {
        self.options.callgrind.gperftools.unwrap_or(false)
    }

    fn naming(&self, tool: ToolKind) -> Result<Naming> {
        let (output, defaults) = (&self.options.output, self.personality);
        Ok(Naming {
            demangle: output.demangle.unwrap_or(true),
            show_below_main: output.show_below_main.unwrap_or(!defaults.is_valgrind),
            unnamed: match tool {
                ToolKind::Cachegrind => defaults.unnamed_in_cachegrind,
                ToolKind::Callgrind | ToolKind::None => defaults.unnamed_in_callgrind,
            },
            jit_names: output.jit_names.unwrap_or(false),
            inlined_calls: defaults.dialect == Dialect::Emul,
            debug_folder: output.extra_debuginfo_path.as_ref().map(|it| self.origin.path(it)),
        })
    }

    fn output(&self, tool: ToolKind) -> Result<Output> {
        let Options { output, callgrind, .. } = &self.options;
        let names = [
            ("out_file", &output.out_file),
            ("cachegrind_out_file", &output.cachegrind_out_file),
            ("callgrind_out_file", &output.callgrind_out_file),
        ];
        let last = names.into_iter().max_by_key(|&(id, _)| self.position(id));
        let name = last.and_then(|(_, name)| name.clone());
        Ok(Output {
            name: template(
                &name.unwrap_or_else(|| format!("{}.out.%p", tool.name()).into()),
                self.origin,
            )?,
            combine_dumps: callgrind.combine_dumps.unwrap_or(self.has_gperftools()),
            addresses: callgrind.dump_instr.unwrap_or(false),
            lines: callgrind.dump_line.unwrap_or(true),
            compress_names: callgrind.compress_strings.unwrap_or(true),
            compress_positions: callgrind.compress_pos.unwrap_or(true),
            checkpoints: match (output.checkpoint_every, self.personality.dialect) {
                _ if tool == ToolKind::None => Checkpoints::Never,
                (Some(interval), _) if !interval.is_zero() => Checkpoints::Every(interval),
                (None, Dialect::Emul) => Checkpoints::Automatic,
                _ => Checkpoints::Never,
            },
        })
    }

    /// Where an option was last given.
    fn position(&self, id: &str) -> Option<usize> {
        self.matches.indices_of(id)?.max()
    }
}

/// The program's architecture, on which defaults depend.
pub(super) fn architecture(
    options: &Options,
    origin: &Origin,
    command: &[OsString],
    inheritance: &Inheritance,
) -> Result<Architecture> {
    let (sysroot, is_first) =
        (options.process.sysroot.as_ref().map(|it| origin.input(it)), !inheritance.follows_exec());
    if let Some(folder) = sysroot.as_ref().filter(|_| is_first) {
        ensure!(folder.is_dir(), "the sysroot {} is not a folder", folder.display());
    }
    let program = command.first().cloned().unwrap_or_default();
    let launch = Launch { sysroot, ..Launch::new(program, Vec::new(), inheritance.clone()) };
    let architecture = launch.architecture();
    // One that the program starts later is simulated whole, and its threads take turns.
    let needs_unicorn = is_first && matches!(architecture, Architecture::Foreign(_))
        || options.process.engine == Some(EngineKind::Unicorn);
    for (name, given) in
        [("--sample", options.simulation.sample), ("--parallel", options.parallel.parallel)]
    {
        ensure!(
            !(needs_unicorn && given == Some(true)),
            "{name} needs the native engine, and so an x86-64 program"
        );
    }
    if let (Architecture::Foreign(foreign), true) = (architecture, is_first) {
        let is_native = options.process.engine == Some(EngineKind::Native);
        ensure!(!is_native, "--engine=native cannot run a program for {foreign}");
    }
    Ok(architecture)
}

/// gperftools then starts nothing by itself, and its signal handler calls `ProfilerStart`.
fn profiles_on_signal() -> bool {
    std::env::var_os("CPUPROFILESIGNAL").is_some()
}

fn check_speed_ups(settings: &Settings) -> Result<()> {
    let simulation = &settings.simulation;
    if let Some(option) = settings.obstacle_to_parallel().filter(|_| simulation.parallel) {
        bail!("--parallel cannot be used with {option}, which needs threads to take turns");
    }
    if simulation.sample_period.is_some() {
        ensure!(
            settings.tool != ToolKind::None,
            "--sample needs --tool=callgrind or --tool=cachegrind"
        );
        ensure!(
            simulation.caches.is_some(),
            "--sample needs --cache-sim=yes; without caches there is nothing to sample"
        );
        if let Some(option) = settings.obstacle_to_sampling() {
            bail!("--sample cannot be used with {option}, which needs every access simulated");
        }
    }
    Ok(())
}

fn check_observations(settings: &Settings) -> Result<()> {
    let Settings { simulation, measurements, .. } = settings;
    let cores = if measurements.timeline { "--timeline" } else { "--cores" };
    let options = [
        (cores, simulation.cores.is_some()),
        ("--data", measurements.data),
        ("--heap", measurements.heap),
        ("--syscalls", measurements.syscalls),
    ];
    if let Some((option, _)) = options.iter().find(|option| option.1) {
        ensure!(
            settings.tool != ToolKind::None,
            "{option} needs --tool=callgrind or --tool=cachegrind"
        );
        ensure!(
            settings.dialect == Dialect::Emul,
            "{option} needs a companion file, which only the name `emul` writes"
        );
    }
    match settings.plan() {
        Ok(_) => Ok(()),
        Err(PlanError::DataMissesNeedCaches) => bail!("--data needs --cache-sim=yes"),
        Err(PlanError::CoresNeedCycles) => bail!("{cores} needs --cache-sim=yes and --cycles=yes"),
        Err(PlanError::CoresNeedInlineCaches) => {
            bail!("{cores} cannot be used with --disable-optimisation=inline-caches")
        }
        Err(PlanError::CoresNeedSuitableCaches) => bail!(
            "{cores} cannot be used with --simulate-wb or --cacheuse, and needs an I1 and a D1 with \
             a power of two of sets, at most 32 ways and at most 2,048 lines"
        ),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn tool_named(name: &str) -> Result<ToolKind> {
    const CHOICE: &str = "choose --tool=callgrind, --tool=cachegrind or --tool=none";
    let tools = [ToolKind::Callgrind, ToolKind::Cachegrind, ToolKind::None];
    match tools.into_iter().find(|tool| tool.name() == name) {
        Some(tool) => Ok(tool),
        None if OTHER_VALGRIND_TOOLS.contains(&name) => {
            bail!("{name} needs the real Valgrind, and this is emul; {CHOICE}")
        }
        None => bail!("there is no tool named '{name}'; {CHOICE}"),
    }
}

fn template(name: &OsStr, origin: &Origin) -> Result<NameTemplate> {
    NameTemplate::parse(name, origin.folder(), |variable| origin.variable(variable))
        .with_context(|| format!("bad file name '{}'", name.display()))
}
