//! The parts of the kernel that the guest sees, and the operations that span several of them.
//!
//! Each part owns its state and knows nothing of the others. The system calls and the turn loop
//! are built on this module, which knows nothing of them.

mod calls;
mod deterministic;
mod interruptions;
mod lifecycle;
mod parallel;
mod signals;
mod vfork;
mod waiting;

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use syscalls::Errno;

pub(super) use self::calls::{Outcome, Progress};
use self::interruptions::Reminder;
use super::address_space::{AddressSpace, CodeChange};
use super::arch::Cpu;
use super::carriers::Carriers;
use super::clock::Clock;
use super::executor::Executor;
use super::futex::Futexes;
use super::hidden::HiddenFile;
use super::host::{self, Carrier, SysResult};
use super::limits::Limits;
use super::loader::Image;
use super::resume::Resume;
use super::roster::Roster;
use super::scheduler::{Cores, Scheduler};
use super::signal::{Actions, SignalSet, ThreadSignals};
use super::thread::{Process, Thread, Threads};
use super::world::{Determinism, Identities, Rota, World, is_rank};
use super::{Launch, Loaded, own_files};
use crate::{Note, ProcessEvent, ThreadId};

pub(super) struct Kernel<'a> {
    pub executor: &'a mut dyn Executor,
    pub launch: Launch,
    pub cpu: Cpu,
    pub image: Image,
    pub memory: AddressSpace,
    pub threads: Threads,
    pub scheduler: Scheduler,
    pub futexes: Futexes,
    pub world: World,
    /// How many CPUs the guest is shown, if not the host's.
    pub cores: Option<u32>,
    pub carriers: Carriers,
    pub roster: Roster,
    reminder: Reminder,
    /// emul's own executable, once its path may have become unreachable.
    pub own_executable: Option<HiddenFile>,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(loaded: Loaded, executor: &'a mut dyn Executor) -> SysResult<Self> {
        let Loaded { launch, resume, cpu, memory, registers, image, random } = loaded;
        let identities = match (&resume, launch.deterministic_seed) {
            (Some(resume), _) => resume.identities.map(Identities::adopt).unwrap_or_default(),
            (None, Some(seed)) => Identities::new(&launch, seed),
            (None, None) => Identities::default(),
        };
        let limits = launch.deterministic_seed.map(|_| Limits::fixed(launch.stack_size));
        let rota_link = resume.as_ref().map(|resume| resume.rota);
        let resume = resume
            .unwrap_or_else(|| Resume { limits: limits.unwrap_or_default(), ..Resume::default() });
        let pid = identities.to_guest(std::process::id() as i32);
        // The handler needs the carrier's stack, so signals wait until the first thread runs.
        let inherited_mask = host::swap_mask(SignalSet::ALL);
        let signals = ThreadSignals::new(resume.signal_mask.map_or(inherited_mask, SignalSet));
        let process = Rc::new(Process {
            pid: pid.into(),
            actions: Rc::new(RefCell::new(Actions::take_over_from_host())),
            limits: resume.limits.into(),
        });
        let mut carriers = Carriers::default();
        let first = Thread::new(Threads::FIRST, carriers.allocate()?, process, registers, signals);
        let default_cores = launch.deterministic_seed.map(|_| Launch::DETERMINISTIC_CORES);
        let clock = Clock::new(launch.deterministic_seed.is_some(), resume.cycles);
        let simulated_cores = (launch.cores.zip(launch.thread_costs))
            .map(|(count, costs)| Cores::new(count.get(), costs));
        let world = match launch.deterministic_seed {
            Some(_) => {
                let rota = match rota_link {
                    Some(link) => Rota::rejoin(link, is_rank(&launch)),
                    None => Rota::new(is_rank(&launch)),
                };
                let rota = rota.map_err(host::errno_of)?;
                let mut determinism = Determinism::new(identities, rota, random);
                determinism.timers_mut().set_alarm(resume.alarm, &clock)?;
                World::Deterministic(Box::new(determinism))
            }
            None => World::Real,
        };
        Ok(Self {
            executor,
            world,
            cores: launch.cores.map(u32::from).or(default_cores),
            launch,
            cpu,
            image,
            memory,
            threads: Threads::new(Thread { tid: pid, filters: resume.filters, ..first }),
            scheduler: Scheduler::new(Threads::FIRST, clock, simulated_cores),
            futexes: Futexes::default(),
            carriers,
            roster: Roster::join(resume.roster).map_err(|_| Errno::ENOMEM)?,
            reminder: Reminder::default(),
            own_executable: None,
        })
    }

    pub(super) fn boot(&mut self) {
        let _ = self.apply_mask(self.threads.current().signals.mask());
        own_files::present_as(&self.image);
        self.notify(ProcessEvent::ThreadStarted { parent: None });
        self.announce_identity();
        self.report_code_changes();
        self.join_rota();
        if !self.world.ids().are_simulated() {
            self.note_leak("its real process id, if it uses that");
        }
    }

    pub(super) fn clock(&self) -> &Clock {
        self.scheduler.clock()
    }

    /// Tells the executor how threads have spent their time, where cores are simulated.
    pub(super) fn report_spans(&mut self) {
        while let Some(span) = self.scheduler.take_span() {
            let registers = &self.threads[span.thread].registers;
            self.executor.spent(span.thread, registers, &self.memory, span.times, span.activity);
        }
    }

    pub(super) fn announce_identity(&mut self) {
        let date = || self.clock().read(libc::CLOCK_REALTIME) / super::clock::NANOSECONDS;
        self.notify(ProcessEvent::Identified {
            pid: self.threads.current().process.pid.get() as u32,
            simulated_date: self.clock().is_simulated().then(date),
        });
    }

    pub(super) fn notify(&mut self, event: ProcessEvent<'_>) {
        self.notify_of(self.threads.current_id(), event);
    }

    pub(super) fn notify_of(&mut self, thread: ThreadId, event: ProcessEvent<'_>) {
        match event {
            ProcessEvent::Ending(_) | ProcessEvent::Replacing { .. } => self.bring_all_back(),
            _ => self.bring_back(thread),
        }
        self.executor.notify(thread, &self.threads[thread].registers, &self.memory, event);
    }

    /// Sends an event on which the tool may open and write files, whatever the guest's limits.
    pub(super) fn notify_unlimited(&mut self, event: ProcessEvent<'_>) {
        let limits = self.threads.current().process.limits.borrow().clone();
        limits.while_lifted(host::current_carrier(), || self.notify(event));
    }

    pub(super) fn note(&mut self, note: Note) {
        if let Some(id) = self.any_thread() {
            self.notify_of(id, ProcessEvent::Note(&note));
        }
    }

    /// The current thread, or another if that is gone.
    fn any_thread(&self) -> Option<ThreadId> {
        let thread = self.threads.get(self.threads.current_id()).or(self.threads.iter().next());
        thread.map(|thread| thread.id)
    }

    pub(super) fn report_code_changes(&mut self) {
        for change in self.memory.take_changes() {
            match change {
                CodeChange::Altered(range) => self.executor.code_changed(range, &self.memory),
                CodeChange::Mapped(mapping) => self.notify(ProcessEvent::CodeMapped(&mapping)),
            }
        }
    }

    /// The CPU that the current thread is said to run on.
    pub(super) fn current_core(&self) -> u32 {
        let id = self.threads.current_id();
        self.scheduler.core_of(id).unwrap_or_else(|| {
            let allowed = self.allowed_cores(id);
            allowed[(id.0 as usize - 1) % allowed.len()]
        })
    }

    /// Never empty.
    pub(super) fn allowed_cores(&self, id: ThreadId) -> Vec<u32> {
        let all = || (0..self.cores.unwrap_or(1)).collect();
        self.scheduler.affinity(id).map_or_else(all, <[u32]>::to_vec)
    }

    /// The current thread's carrier.
    pub(super) fn carrier(&self) -> Carrier {
        self.threads.current().carrier
    }

    /// The cheapest carrier for a call that depends on the current thread only through its
    /// descriptors, directories and credentials.
    pub(super) fn nearest_carrier(&self) -> Carrier {
        self.carriers.nearest(self.carrier())
    }

    /// The id under which `/proc` shows the current thread's descriptors and directories, if they
    /// may differ from those of the carrier that is running.
    pub(super) fn separate_view(&self) -> Option<i32> {
        let is_separate = self.nearest_carrier() != host::current_carrier();
        is_separate.then(|| self.world.ids().to_host(self.threads.current().tid))
    }

    /// Keeps `exec` followable after a change of root or credentials.
    pub(super) fn hold_own_executable(&mut self) {
        if self.own_executable.is_none() {
            self.own_executable = File::open("/proc/self/exe").and_then(HiddenFile::duplicate).ok();
        }
    }
}
