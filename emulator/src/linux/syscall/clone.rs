//! `clone` and its relatives: new threads, forks, and children that borrow our memory.

use std::cell::RefCell;
use std::rc::Rc;

use libc::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_FILES, CLONE_FS, CLONE_SETTLS, CLONE_SIGHAND,
    CLONE_THREAD, CLONE_VFORK, CLONE_VM,
};
use syscalls::{Errno, Sysno};

use super::{Outcome, Progress};
use crate::linux::arch::Call;
use crate::linux::clock::host_clock;
use crate::linux::futex::FutexQueues;
use crate::linux::host::{self, Carrier, HostClone, SysResult};
use crate::linux::kernel::Kernel;
use crate::linux::random::Random;
use crate::linux::scheduler::Scheduler;
use crate::linux::signal::{SignalSet, ThreadSignals};
use crate::linux::thread::{Process, State, Thread};
use crate::registers::Registers;
use crate::{GuestAddr, ProcessEvent, ThreadId};

const CLEAR_HANDLERS: u64 = 1 << 32;
/// The flags that are about the guest's state, which the host kernel must not apply to emul's.
const EMULATED_FLAGS: u64 =
    (CLONE_SETTLS | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) as u64 | CLEAR_HANDLERS;

#[derive(Default)]
struct Request {
    clone: HostClone,
    /// The top of the child's stack, or null for the parent's.
    stack: GuestAddr,
    thread_pointer: u64,
    /// The id that the child gets in a deterministic run.
    simulated_id: i32,
}

pub(super) fn clone(kernel: &mut Kernel, call: &Call) -> Outcome {
    let mut request = Request::read(kernel, call)?;
    request.simulated_id = kernel.identities.reserve(&mut kernel.random);
    kernel.simulation.has_relatives |= !request.has(CLONE_THREAD);
    match (request.has(CLONE_VM), request.has(CLONE_THREAD)) {
        (false, _) => kernel.fork(&request).map(Progress::Done),
        (true, true) => kernel.start_thread(&request).map(Progress::Done),
        (true, false) => kernel.start_borrower(&request).map(|()| Progress::Blocked),
    }
}

impl Request {
    fn read(kernel: &Kernel, call: &Call) -> SysResult<Self> {
        let [flags, stack, parent_tid, child_tid, thread_pointer] = match call.name {
            Some(Sysno::clone3) => return Self::read_clone3(kernel, call),
            Some(Sysno::fork) => [libc::SIGCHLD as u64, 0, 0, 0, 0],
            Some(Sysno::vfork) => [(CLONE_VM | CLONE_VFORK | libc::SIGCHLD) as u64, 0, 0, 0, 0],
            _ => std::array::from_fn(|index| call.arguments[index]),
        };
        let (flags, exit_signal) = (flags & 0xffff_ff00, flags & 0xff);
        let clone = HostClone { flags, exit_signal, parent_tid, child_tid, ..HostClone::default() };
        Ok(Self { clone, stack: GuestAddr(stack), thread_pointer, simulated_id: 0 })
    }

    fn read_clone3(kernel: &Kernel, call: &Call) -> SysResult<Self> {
        const KNOWN_SIZE: usize = 88;
        let mut bytes = match call.arguments[1] {
            _ if !kernel.launch.clone3 => return Err(Errno::ENOSYS),
            ..64 => return Err(Errno::EINVAL),
            size @ ..=4096 => vec![0; size as usize],
            _ => return Err(Errno::E2BIG),
        };
        kernel.memory.read(call.address(0), &mut bytes)?;
        if bytes.iter().skip(KNOWN_SIZE).any(|&byte| byte != 0) {
            return Err(Errno::E2BIG);
        }
        bytes.resize(KNOWN_SIZE, 0);
        let words = std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let [
            flags,
            pidfd,
            child_tid,
            parent_tid,
            exit_signal,
            stack,
            stack_size,
            thread_pointer,
            set_tid,
            set_tid_size,
            cgroup,
        ] = words;
        let contradicts = flags & CLEAR_HANDLERS != 0 && flags & CLONE_SIGHAND as u64 != 0;
        if contradicts || (stack == 0) != (stack_size == 0) {
            return Err(Errno::EINVAL);
        }
        let clone = HostClone {
            use_clone3: true,
            flags,
            pidfd,
            child_tid,
            parent_tid,
            exit_signal,
            set_tid,
            set_tid_size,
            cgroup,
        };
        Ok(Self { clone, stack: GuestAddr(stack) + stack_size, thread_pointer, simulated_id: 0 })
    }

    fn has(&self, flag: i32) -> bool {
        self.clone.flags & flag as u64 != 0
    }

    fn for_host(&self) -> HostClone {
        HostClone { flags: self.clone.flags & !EMULATED_FLAGS, ..self.clone }
    }

    /// Where the child's id goes if `flag` is set, or else null.
    fn child_tid(&self, flag: i32) -> GuestAddr {
        GuestAddr(if self.has(flag) { self.clone.child_tid } else { 0 })
    }

    fn adjust(&self, registers: &mut Registers) {
        registers.set_call_result(0);
        if self.stack.0 != 0 {
            registers.set_stack_address(self.stack);
        }
        if self.has(CLONE_SETTLS) {
            registers.set_thread_pointer(self.thread_pointer);
        }
    }
}

impl Kernel<'_> {
    fn start_thread(&mut self, request: &Request) -> SysResult {
        if self.carrier().is_borrower() {
            self.note("a child that shares its parent's memory was refused a thread");
            return Err(Errno::EAGAIN);
        }
        let carrier = self.carriers.allocate().map_err(|_| Errno::EAGAIN)?;
        let mut clone = request.for_host();
        clone.flags &= !(CLONE_VFORK as u64);
        // The new kernel thread inherits its name, affinity and credentials from this one.
        self.carrier().take_over();
        let tid = carrier
            .start_thread(clone, self.host_mask())
            .inspect_err(|_| self.carriers.retire(carrier))?;
        self.carriers_are_alike &= request.has(CLONE_FILES) && request.has(CLONE_FS);
        if self.threads.count() == 1 {
            let parent = self.threads.current_mut();
            parent.cpu_time = parent.cpu_time.max(host_clock(libc::CLOCK_THREAD_CPUTIME_ID));
        }
        let id = self.add_child(request, carrier, self.threads.current().process.clone());
        let tid = self.announce_child(request, tid);
        self.set_identity(id, tid, request.child_tid(CLONE_CHILD_SETTID));
        self.make_runnable(id);
        Ok(tid as u64)
    }

    /// The parent's carrier makes the real call, so a `vfork` blocks it for just as long as natively.
    fn start_borrower(&mut self, request: &Request) -> SysResult<()> {
        // The child only gets the descriptors that are open now.
        self.hold_own_executable();
        let sponsor = self.spare_carrier()?;
        let carrier = self.carriers.allocate()?;
        let parent = self.threads.current();
        let actions = match request.has(CLONE_SIGHAND) {
            true => parent.process.actions.clone(),
            false => Rc::new(RefCell::new(parent.process.actions.borrow().clone())),
        };
        let process = Process { pid: 0.into(), actions, limits: parent.process.limits.clone() };
        let alternate_stack = parent.signals.alternate_stack;
        carrier.start_borrower(request.for_host(), self.host_mask(), parent.carrier, sponsor);
        self.await_carrier();

        let id = self.add_child(request, carrier, Rc::new(process));
        self.borrowers.push(id);
        let child = &mut self.threads[id];
        child.tid = request.simulated_id;
        child.state = State::Starting {
            set_tid: request.child_tid(CLONE_CHILD_SETTID),
            clears_handlers: request.clone.flags & CLEAR_HANDLERS != 0,
        };
        if request.has(CLONE_VFORK) {
            child.signals.alternate_stack = alternate_stack;
        }
        Ok(())
    }

    /// Called once a borrower's process exists.
    pub(in crate::linux) fn borrower_started(&mut self, id: ThreadId, pid: i32) {
        let thread = &self.threads[id];
        let State::Starting { set_tid, clears_handlers } = thread.state else { return };
        let pid = self.identities.bind(thread.tid, pid);
        thread.process.pid.set(pid);
        if clears_handlers {
            thread.process.actions.borrow_mut().clear_handlers(thread.carrier);
        }
        self.set_identity(id, pid, set_tid);
        self.make_runnable(id);
    }

    /// Tells the parent the id that the guest knows a child by, and returns it.
    fn announce_child(&self, request: &Request, host_id: u64) -> i32 {
        let id = self.identities.bind(request.simulated_id, host_id as i32);
        if request.has(libc::CLONE_PARENT_SETTID) {
            let _ = self.memory.write_u32(GuestAddr(request.clone.parent_tid), id as u32);
        }
        id
    }

    fn host_mask(&self) -> SignalSet {
        self.threads.current().signals.mask.without(SignalSet::FAULTS)
    }

    fn add_child(&mut self, request: &Request, carrier: Carrier, process: Rc<Process>) -> ThreadId {
        let (id, parent) = (self.threads.next_id(), self.threads.current());
        let signals = ThreadSignals::new(parent.signals.mask);
        let mut child = Thread::new(id, carrier, process, parent.registers.clone(), signals);
        request.adjust(&mut child.registers);
        child.affinity = parent.affinity.clone();
        child.filters = parent.filters.clone();
        child.clear_tid = request.child_tid(CLONE_CHILD_CLEARTID);
        self.threads.insert(child);
        self.notify_of(id, ProcessEvent::ThreadStarted { parent: Some(self.threads.current) });
        self.threads[id].work = self.processor.work(id);
        id
    }

    fn set_identity(&mut self, id: ThreadId, tid: i32, store_at: GuestAddr) {
        self.threads[id].tid = tid;
        if store_at.0 != 0 {
            let _ = self.memory.write_u32(store_at, tid as u32);
        }
    }

    fn fork(&mut self, request: &Request) -> SysResult {
        // The kernel copies only the calling thread, which must therefore have the baton.
        let (home, own) = (host::current_carrier(), self.carrier());
        own.take_over();
        let storage = Default::default();
        let result = own.call_unless_signalled(&request.for_host().call(&storage));
        if own.is_borrower() && result != Ok(0) {
            home.take_over();
        }
        let (child, seed) = (result?, self.random.next());
        if child != 0 {
            return Ok(self.announce_child(request, child) as u64);
        }
        self.random = Random::new(seed);
        self.become_child(request);
        Ok(0)
    }

    fn become_child(&mut self, request: &Request) {
        let id = self.threads.current;
        let others: Vec<_> = self.threads.iter().map(|it| it.id).filter(|&it| it != id).collect();
        others.into_iter().for_each(|other| drop(self.threads.remove(other)));
        self.carriers.after_fork();
        self.scheduler = Scheduler::default();
        self.reseat_after_fork();
        self.futexes = FutexQueues::default();
        self.borrowers.clear();
        self.spare = None;
        self.carriers_are_alike = true;

        self.simulation.after_fork();
        self.memory.lock_future_mappings(None);

        let pid = self.identities.bind(request.simulated_id, std::process::id() as i32);
        self.set_identity(id, pid, request.child_tid(CLONE_CHILD_SETTID));
        let thread = self.threads.current_mut();
        thread.process.pid.set(pid);
        thread.signals.held.clear();
        thread.cpu_time = 0;
        thread.robust_list = GuestAddr(0);
        thread.clear_tid = request.child_tid(CLONE_CHILD_CLEARTID);
        request.adjust(&mut thread.registers);
        if request.clone.flags & CLEAR_HANDLERS != 0 {
            thread.process.actions.borrow_mut().clear_handlers(thread.carrier);
        }
        self.notify(ProcessEvent::Forked);
        self.threads.current_mut().work = self.processor.work(id);
        self.scheduler.end_turn();
    }
}
