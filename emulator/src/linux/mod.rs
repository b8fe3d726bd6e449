//! The guest's view of Linux.
//!
//! [`load`] maps a program as the kernel would, and [`Loaded::run`] then plays the kernel's part
//! for it: it schedules the guest's threads on an [`Executor`], makes or emulates their system
//! calls, and delivers their signals.
//!
//! Each of these layers uses only those after it:
//!
//! 1. [`turns`], the loop that runs the guest;
//! 2. [`syscall`], the table of system calls and their handlers;
//! 3. [`kernel`], the operations that span several parts;
//! 4. the parts, each with its own state: [`scheduler`], [`futex`], [`carriers`], [`world`],
//!    [`thread`], [`signal`] and [`address_space`];
//! 5. [`host`], the real kernel.

mod address_space;
mod arch;
mod call;
mod carriers;
mod clock;
mod executor;
mod futex;
mod hidden;
mod hidden_copy;
mod host;
mod kernel;
mod launch;
mod limits;
mod loader;
mod own_files;
mod platform;
mod procfs;
mod random;
mod remainder;
pub mod remote;
mod resume;
mod roster;
mod scheduler;
mod seccomp;
mod shared_counters;
mod signal;
mod startup;
mod syscall;
mod thread;
mod thread_map;
mod turns;
mod world;

pub(crate) use address_space::{AddressSpace, CodeRegion, GuestMemory};
pub(crate) use executor::Executor;
pub use hidden::HiddenFile;
pub use hidden_copy::in_hidden_copy;
pub use launch::{CpuLevel, Launch, LaunchError, Layout};
pub use shared_counters::SharedCounters;
pub use startup::{Inheritance, Startup};

use self::arch::Cpu;
use self::host::FaultHook;
use self::kernel::Kernel;
use self::loader::Image;
use self::random::Random;
use self::resume::Resume;
use crate::architecture::{Architecture, HAS_UNICORN};
use crate::execution::EngineSetup;
use crate::registers::Registers;

/// A program that is in memory and has not run yet.
pub(crate) struct Loaded {
    launch: Launch,
    resume: Option<Resume>,
    cpu: Cpu,
    memory: AddressSpace,
    registers: Registers,
    image: Image,
    random: Random,
}

pub(crate) fn load(launch: Launch) -> Result<Loaded, LaunchError> {
    let resume = launch.inheritance.resume.clone();
    let (path, program) = loader::find(&launch, resume.as_ref())?;
    let mut cpu = Cpu::new(program.architecture(), &launch)?;
    let seed = resume.as_ref().map(|resume| resume.seed).or(launch.deterministic_seed);
    let mut random = Random::new(seed.unwrap_or(0));
    let (memory, registers, image) =
        loader::load(&launch, resume.as_ref(), path, program, &mut cpu, &mut random)?;
    if let Some(descriptor) = resume.as_ref().and_then(|resume| resume.program) {
        drop(HiddenFile::adopt(descriptor));
    }
    Ok(Loaded { launch, resume, cpu, memory, registers, image, random })
}

impl Launch {
    /// The program's architecture, or x86-64 if it cannot be run.
    pub fn architecture(&self) -> Architecture {
        let find = || loader::find(self, self.inheritance.resume.as_ref()).ok();
        HAS_UNICORN.then(find).flatten().map(|found| found.1.architecture()).unwrap_or_default()
    }
}

impl Loaded {
    #[cfg(feature = "unicorn")]
    pub(crate) fn architecture_for_unicorn(&self) -> Option<Architecture> {
        Some(self.registers.architecture()).filter(|&it| self.launch.uses_unicorn(it))
    }

    pub(crate) fn engine_setup(&self) -> EngineSetup {
        EngineSetup {
            arena: Some(self.memory.plan().arena.clone()),
            xcr0: self.cpu.xcr0(),
            virtual_machine_state: self.launch.deterministic_seed.is_some(),
        }
    }

    /// Runs the guest, and ends the process as the guest would have. `fault_hook` deals with the
    /// faults of generated code.
    pub(crate) fn run(self, executor: &mut dyn Executor, fault_hook: FaultHook) -> ! {
        host::set_fault_hook(fault_hook);
        let started = Kernel::new(self, executor).and_then(|mut kernel| {
            host::start(kernel.threads.current().carrier, &mut || turns::run(&mut kernel))
        });
        if let Err(error) = started {
            eprintln!(
                "emul: cannot start: {}",
                std::io::Error::from_raw_os_error(error.into_raw())
            );
        }
        std::process::exit(125)
    }
}
