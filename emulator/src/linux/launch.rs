//! What to run, and on what kind of machine.

use std::ffi::OsString;
use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use super::startup::Inheritance;
use crate::{Architecture, EngineKind};

#[derive(Clone, Debug)]
pub struct Launch {
    /// Looked up in the guest's `PATH` unless it has a slash.
    pub program: OsString,
    /// Those after `argv[0]`.
    pub arguments: Vec<OsString>,
    /// The environment, and whatever else emul was given on the guest's behalf.
    pub inheritance: Inheritance,
    pub cpu: CpuLevel,
    pub engine: EngineKind,
    /// Where a foreign program's loader and libraries are, if not where Debian puts them.
    pub sysroot: Option<PathBuf>,
    pub layout: Layout,
    /// The size of the main stack, if that is not to follow `RLIMIT_STACK`.
    pub stack_size: Option<u64>,
    /// Moves the start of the main stack down by this many bytes, a multiple of 16.
    pub stack_shift: u64,
    /// Without the vDSO, reading a clock is a system call.
    pub vdso: bool,
    /// With `false`, `clone3` fails with `ENOSYS`.
    pub clone3: bool,
    /// Fill in the times of each [`crate::SyscallRecord`].
    pub time_syscalls: bool,
    /// Makes the run repeatable: clocks are simulated, and randomness comes from this seed.
    pub deterministic_seed: Option<u64>,
    /// How many cycles of simulated time each cycle of work takes. It must be 1 with `thread_costs`.
    pub clock_speed: u64,
    /// How many CPUs the guest is shown. The default is the host's, or a fixed number in a
    /// deterministic run.
    pub cores: Option<NonZeroU32>,
    /// Schedules threads on those cores, as `Plan::cores` needs.
    pub thread_costs: Option<emul_cachesim::ThreadCosts>,
}

impl Launch {
    /// How many CPUs a deterministic run shows the guest, unless `cores` says.
    pub const DETERMINISTIC_CORES: u32 = 4;

    /// The largest `stack_size` that both layouts have room for.
    pub const LARGEST_STACK: u64 = 7 << 30;

    /// A launch that is as close to a native one as possible.
    pub fn new(program: OsString, arguments: Vec<OsString>, inheritance: Inheritance) -> Self {
        Self {
            program,
            arguments,
            inheritance,
            cpu: CpuLevel::Host,
            engine: EngineKind::Native,
            sysroot: None,
            layout: Layout::Native,
            stack_size: None,
            stack_shift: 0,
            vdso: true,
            clone3: true,
            time_syscalls: false,
            deterministic_seed: None,
            clock_speed: 1,
            cores: None,
            thread_costs: None,
        }
    }

    pub(super) fn uses_unicorn(&self, architecture: Architecture) -> bool {
        self.engine == EngineKind::Unicorn || architecture != Architecture::X86_64
    }
}

/// Where the guest's mappings go. Neither layout is randomised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// High addresses, with new mappings below older ones.
    Native,
    /// Valgrind's addresses, with new mappings above older ones.
    Valgrind,
}

/// The processor that `cpuid` describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuLevel {
    Host,
    V2,
    /// The processor that Valgrind shows.
    V3,
    V4,
    /// All that an AArch64 guest is ever shown.
    Armv8,
    /// The same for RISC-V.
    Rv64gc,
}

impl CpuLevel {
    /// Those that an x86-64 guest can be given.
    pub const ALL: [Self; 4] = [Self::Host, Self::V2, Self::V3, Self::V4];

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::V2 => "x86-64-v2",
            Self::V3 => "x86-64-v3",
            Self::V4 => "x86-64-v4",
            Self::Armv8 => "armv8.2-a",
            Self::Rv64gc => "rv64gc",
        }
    }
}

impl fmt::Display for CpuLevel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl FromStr for CpuLevel {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|level| level.name() == name)
            .ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// Why the guest could not be started. It displays as one line.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The program or its interpreter does not exist.
    #[error("{0}")]
    NotFound(String),
    /// It exists, but is not something that emul can run.
    #[error("{0}")]
    NotRunnable(String),
    /// The fault is with emul's options or with the host.
    #[error("{0}")]
    Setup(String),
}

impl LaunchError {
    /// The status that `env` would exit with.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Setup(_) => 125,
            Self::NotRunnable(_) => 126,
            Self::NotFound(_) => 127,
        }
    }
}
