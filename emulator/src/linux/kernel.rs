//! The state of the kernel that the guest sees, and the start and end of its life.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use syscalls::Sysno;

use super::address_space::CodeChange;
use super::arch::Cpu;
use super::clock::Clock;
use super::futex::FutexQueues;
use super::handover::Handover;
use super::host::{self, Carrier, CarrierPool, HostCall, SysResult};
use super::limits::Limits;
use super::loader::Image;
use super::multicore::Multicore;
use super::random::Random;
use super::scheduler::Scheduler;
use super::signal::{self, Actions, SignalSet, ThreadSignals};
use super::simulation::{Identities, Simulation};
use super::thread::{Process, Thread, Threads};
use super::{AddressSpace, HiddenFile, Launch, Loaded, procfs};
use crate::processor::Processor;
use crate::{Ending, ProcessEvent, ThreadId};

pub(super) struct Kernel<'a> {
    pub processor: &'a mut dyn Processor,
    pub launch: Launch,
    pub cpu: Cpu,
    pub image: Image,
    pub memory: AddressSpace,
    pub threads: Threads,
    pub scheduler: Scheduler,
    pub futexes: FutexQueues,
    pub clock: Clock,
    pub random: Random,
    /// Idle unless the run is deterministic.
    pub simulation: Simulation,
    pub identities: Identities,
    /// How many CPUs the guest is shown, if not the host's.
    pub cores: Option<u32>,
    /// Set if those are simulated.
    pub multicore: Option<Multicore>,
    pub carriers: CarrierPool,
    /// The threads that are children in processes of their own, but share our memory.
    pub borrowers: Vec<ThreadId>,
    /// A carrier without a guest thread, for the baton to run on when all others may be busy.
    pub spare: Option<Carrier>,
    /// Whether all carriers in this process have the same descriptors, directories and
    /// credentials, so that any of them can make a call that needs no more.
    pub carriers_are_alike: bool,
    /// emul's own executable, once its path may have become unreachable.
    pub own_executable: Option<HiddenFile>,
    notes: FxHashSet<String>,
}

impl<'a> Kernel<'a> {
    pub(super) fn new(loaded: Loaded, processor: &'a mut dyn Processor) -> SysResult<Self> {
        let Loaded { launch, handover, cpu, memory, registers, image, random } = loaded;
        let identities = match (&handover, launch.deterministic_seed) {
            (Some(handover), _) => handover.identities.map(Identities::adopt).unwrap_or_default(),
            (None, Some(seed)) => Identities::new(&launch, seed),
            (None, None) => Identities::default(),
        };
        let limits = launch.deterministic_seed.map(|_| Limits::fixed(launch.stack_size));
        let handover = handover.unwrap_or_else(|| Handover {
            limits: limits.unwrap_or_default(),
            ..Handover::default()
        });
        let pid = identities.to_guest(std::process::id() as i32);
        // The handler needs the carrier's stack, so signals wait until the first thread runs.
        let signals = ThreadSignals::new(signal::block_all());
        let process = Rc::new(Process {
            pid: pid.into(),
            actions: Rc::new(RefCell::new(Actions::take_over_from_host())),
            limits: handover.limits.into(),
        });
        let mut carriers = CarrierPool::default();
        let first = Thread::new(Threads::FIRST, carriers.allocate()?, process, registers, signals);
        let default_cores = launch.deterministic_seed.map(|_| Launch::DETERMINISTIC_CORES);
        let mut kernel = Self {
            processor,
            simulation: Simulation::new(handover.has_relatives),
            identities,
            cores: launch.cores.map(u32::from).or(default_cores),
            multicore: (launch.cores.zip(launch.thread_costs))
                .map(|(cores, costs)| Multicore::new(cores.get(), costs)),
            clock: Clock::new(launch.deterministic_seed.is_some(), handover.cycles),
            launch,
            cpu,
            image,
            memory,
            threads: Threads::new(Thread {
                tid: pid,
                clock: handover.cycles,
                filters: handover.filters,
                ..first
            }),
            scheduler: Scheduler::default(),
            futexes: FutexQueues::default(),
            random,
            carriers,
            borrowers: Vec::new(),
            spare: None,
            carriers_are_alike: true,
            own_executable: None,
            notes: FxHashSet::default(),
        };
        if handover.alarm != [0; 2] {
            kernel.set_alarm(handover.alarm)?;
        }
        Ok(kernel)
    }

    pub(super) fn boot(&mut self) -> ! {
        let _ = self.apply_mask(self.threads.current().signals.mask);
        procfs::present_as(&self.image);
        self.notify(ProcessEvent::ThreadStarted { parent: None });
        self.report_code_changes();
        if !self.identities.are_simulated() {
            self.note_leak("its real process id, if it uses that");
        }
        if self.multicore.is_some() { self.schedule_on_cores() } else { self.schedule() }
    }

    pub(super) fn notify(&mut self, event: ProcessEvent<'_>) {
        self.notify_of(self.threads.current, event);
    }

    pub(super) fn notify_of(&mut self, thread: ThreadId, event: ProcessEvent<'_>) {
        self.processor.notify(thread, &self.threads[thread].registers, &self.memory, event);
    }

    /// Sends an event on which the tool may open and write files, whatever the guest's limits.
    pub(super) fn notify_unlimited(&mut self, event: ProcessEvent<'_>) {
        let limits = self.threads.current().process.limits.borrow().clone();
        limits.while_lifted(host::current_carrier(), || self.notify(event));
    }

    /// Says, once, that something was approximated or refused.
    pub(super) fn note(&mut self, text: &str) {
        if !self.notes.contains(text) {
            self.notes.insert(text.to_owned());
            let thread = self.threads.get(self.threads.current).or(self.threads.iter().next());
            if let Some(id) = thread.map(|thread| thread.id) {
                self.notify_of(id, ProcessEvent::Note(text));
            }
        }
    }

    pub(super) fn report_code_changes(&mut self) {
        for change in self.memory.take_changes() {
            match change {
                CodeChange::Altered(range) => self.processor.code_changed(range),
                CodeChange::Mapped(mapping) => self.notify(ProcessEvent::CodeMapped(&mapping)),
            }
        }
    }

    /// The current thread's carrier.
    pub(super) fn carrier(&self) -> Carrier {
        self.threads.current().carrier
    }

    /// The cheapest carrier for a call that depends on the current thread only through its
    /// descriptors, directories and credentials.
    pub(super) fn nearest_carrier(&self) -> Carrier {
        let own = self.carrier();
        if self.carriers_are_alike && !own.is_borrower() { host::current_carrier() } else { own }
    }

    /// The id under which `/proc` shows the current thread's descriptors and directories, if they
    /// may differ from those of the carrier that is running.
    pub(super) fn foreign_view(&self) -> Option<i32> {
        let is_foreign = self.nearest_carrier() != host::current_carrier();
        is_foreign.then(|| self.identities.to_host(self.threads.current().tid))
    }

    /// Keeps `exec` followable after a change of root or credentials.
    pub(super) fn hold_own_executable(&mut self) {
        if self.own_executable.is_none() {
            self.own_executable = File::open("/proc/self/exe").and_then(HiddenFile::duplicate).ok();
        }
    }

    /// Whether the current thread is the only one in its process.
    pub(super) fn is_last_thread(&self) -> bool {
        self.carrier().is_borrower() || self.threads.count() - self.borrowers.len() == 1
    }

    /// Ends the current thread's process. That only returns if it merely borrows our memory.
    pub(super) fn end_process(&mut self, ending: Ending) {
        let carrier = self.carrier();
        if carrier.is_borrower() {
            end_as(ending, carrier);
            self.remove_thread(self.threads.current);
            return;
        }
        let carrier = host::current_carrier();
        let _ = signal::set_host_mask(carrier, SignalSet::ALL);
        self.threads.current().process.limits.borrow().lift(carrier);
        self.report_open_waits();
        self.notify(ProcessEvent::Ending(ending));
        self.dismiss_borrowers();
        self.let_parent_catch_up();
        end_as(ending, carrier);
        // Only the first process of a PID namespace outlives a fatal signal of its own.
        if let Ending::Signal(signal) = ending {
            end_as(Ending::Exit(128 + signal as u8), carrier);
        }
    }

    /// Children that borrow our memory cannot go on without the emul that runs them.
    pub(super) fn dismiss_borrowers(&mut self) {
        for id in std::mem::take(&mut self.borrowers) {
            self.remove_thread(id);
        }
    }

    /// Forgets a thread that has exited, or whose process is gone.
    pub(super) fn remove_thread(&mut self, id: ThreadId) {
        self.unschedule(id);
        self.notify_of(id, ProcessEvent::ThreadEnded);
        self.borrowers.retain(|&borrower| borrower != id);
        let Some(thread) = self.threads.remove(id) else { return };
        if thread.carrier.is_borrower() {
            let traced = self.threads.iter().filter(|other| other.tracer == Some(id));
            for other in traced.map(|other| other.id).collect::<Vec<_>>() {
                self.resume(other);
            }
        }
        if thread.tid == thread.process.pid.get() && !thread.carrier.is_borrower() {
            // If the first kernel thread exited, most of /proc/self would go with it.
            thread.carrier.set_owner(0);
        } else {
            self.carriers.retire(thread.carrier);
        }
    }
}

/// Ends the process that `carrier` is in.
fn end_as(ending: Ending, carrier: Carrier) {
    match ending {
        Ending::Exit(status) => {
            _ = carrier.call(&HostCall::new(Sysno::exit_group, [status.into()]))
        }
        Ending::Signal(signal) => _ = signal::raise_with_default_action(signal, carrier),
    }
}
