//! `clone` and its relatives: new threads, forks, and vfork children.
//!
//! Any child that is a process of its own but shares our memory counts as a vfork child.

use std::cell::RefCell;
use std::rc::Rc;

use libc::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_FILES, CLONE_FS, CLONE_SETTLS, CLONE_SIGHAND,
    CLONE_THREAD, CLONE_VFORK, CLONE_VM,
};
use syscalls::{Errno, Sysno};
use zerocopy::FromBytes;

use crate::linux::call::Call;
use crate::linux::host::{self, Carrier, HostClone, SysResult};
use crate::linux::kernel::{Kernel, Outcome, Progress};
use crate::linux::scheduler::State;
use crate::linux::signal::SignalSet;
use crate::linux::thread::{Process, Thread};
use crate::registers::Registers;
use crate::{GuestAddr, Note, ProcessEvent};

const CLEAR_HANDLERS: u64 = 1 << 32;
/// The flags that are about the guest's state, which the host kernel must not apply to emul's.
const EMULATED_FLAGS: u64 =
    (CLONE_SETTLS | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID) as u64 | CLEAR_HANDLERS;

/// The kernel's `struct clone_args`.
#[derive(FromBytes)]
#[repr(C)]
struct CloneArguments {
    flags: u64,
    pidfd: u64,
    child_tid: u64,
    parent_tid: u64,
    exit_signal: u64,
    stack: u64,
    stack_size: u64,
    thread_pointer: u64,
    set_tid: u64,
    set_tid_size: u64,
    cgroup: u64,
}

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
    request.simulated_id = kernel.world.reserve_id();
    match (request.has(CLONE_VM), request.has(CLONE_THREAD)) {
        (false, _) => fork(kernel, &request).map(Progress::Done),
        (true, true) => start_thread(kernel, &request).map(Progress::Done),
        (true, false) => start_vfork_child(kernel, &request).map(|()| Progress::Blocked),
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
        const KNOWN_SIZE: usize = size_of::<CloneArguments>();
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
        let given = CloneArguments::read_from_bytes(&bytes).map_err(|_| Errno::EINVAL)?;
        let CloneArguments { flags, stack, stack_size, thread_pointer, .. } = given;
        let contradicts = flags & CLEAR_HANDLERS != 0 && flags & CLONE_SIGHAND as u64 != 0;
        if contradicts || (stack == 0) != (stack_size == 0) {
            return Err(Errno::EINVAL);
        }
        let clone = HostClone {
            use_clone3: true,
            flags,
            pidfd: given.pidfd,
            child_tid: given.child_tid,
            parent_tid: given.parent_tid,
            exit_signal: given.exit_signal,
            set_tid: given.set_tid,
            set_tid_size: given.set_tid_size,
            cgroup: given.cgroup,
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

    fn clears_handlers(&self) -> bool {
        self.clone.flags & CLEAR_HANDLERS != 0
    }

    fn adjust(&self, registers: &mut Registers) {
        registers.set_call_result(0);
        if self.stack.0 != 0 {
            registers.set_stack_pointer(self.stack);
        }
        if self.has(CLONE_SETTLS) {
            registers.set_thread_pointer(self.thread_pointer);
        }
    }
}

fn start_thread(kernel: &mut Kernel, request: &Request) -> SysResult {
    if kernel.carrier().is_vfork_child() {
        kernel.note(Note::Refusal(
            "a child that shares its parent's memory was refused a thread".into(),
        ));
        return Err(Errno::EAGAIN);
    }
    let carrier = kernel.carriers.allocate().map_err(|_| Errno::EAGAIN)?;
    let mut clone = request.for_host();
    clone.flags &= !(CLONE_VFORK as u64);
    // The new kernel thread inherits its name, affinity and credentials from this one.
    kernel.carrier().take_over();
    let tid = carrier
        .start_thread(clone, host_mask(kernel))
        .inspect_err(|_| kernel.carriers.retire(carrier))?;
    if !request.has(CLONE_FILES) || !request.has(CLONE_FS) {
        kernel.carriers.diverge();
    }
    if kernel.threads.count() == 1 {
        let parent = kernel.threads.current_mut();
        parent.cpu_time = parent.cpu_time.max(host::clock_time(libc::CLOCK_THREAD_CPUTIME_ID));
    }
    let child = new_thread(kernel, request, carrier, kernel.threads.current().process.clone());
    let id = child.id;
    kernel.add_thread(child, State::Runnable);
    let tid = announce_child(kernel, request, tid);
    kernel.set_tid(id, tid, request.child_tid(CLONE_CHILD_SETTID));
    kernel.scheduler.wake(id);
    Ok(tid as u64)
}

/// The parent's carrier makes the real call, so a `vfork` blocks it for just as long as natively.
fn start_vfork_child(kernel: &mut Kernel, request: &Request) -> SysResult<()> {
    // The child only gets the descriptors that are open now.
    kernel.hold_own_executable();
    let relay = kernel.carriers.spare()?;
    let carrier = kernel.carriers.allocate()?;
    let parent = kernel.threads.current();
    let actions = match request.has(CLONE_SIGHAND) {
        true => parent.process.actions.clone(),
        false => Rc::new(RefCell::new(parent.process.actions.borrow().clone())),
    };
    let process = Process { pid: 0.into(), actions, limits: parent.process.limits.clone() };
    carrier.start_vfork_child(request.for_host(), host_mask(kernel), parent.carrier, relay);
    kernel.scheduler.wait_in_kernel();

    let mut child = new_thread(kernel, request, carrier, Rc::new(process));
    child.tid = request.simulated_id;
    kernel.carriers.add_vfork_child(child.id, carrier);
    let set_tid = request.child_tid(CLONE_CHILD_SETTID);
    kernel
        .add_thread(child, State::Starting { set_tid, clears_handlers: request.clears_handlers() });
    Ok(())
}

/// Tells the parent the id that the guest knows a child by, and returns it.
fn announce_child(kernel: &Kernel, request: &Request, host_id: u64) -> i32 {
    let id = kernel.world.ids().bind(request.simulated_id, host_id as i32);
    if request.has(libc::CLONE_PARENT_SETTID) {
        let _ = kernel.memory.write_u32(GuestAddr(request.clone.parent_tid), id as u32);
    }
    id
}

fn host_mask(kernel: &Kernel) -> SignalSet {
    kernel.threads.current().signals.mask().without(SignalSet::FAULTS)
}

fn new_thread(
    kernel: &Kernel,
    request: &Request,
    carrier: Carrier,
    process: Rc<Process>,
) -> Thread {
    let (id, parent) = (kernel.threads.next_id(), kernel.threads.current());
    let signals = parent.signals.for_child(request.has(CLONE_VFORK) && !request.has(CLONE_THREAD));
    let mut child = Thread::new(id, carrier, process, parent.registers.clone(), signals);
    request.adjust(&mut child.registers);
    child.filters = parent.filters.clone();
    child.clear_tid = request.child_tid(CLONE_CHILD_CLEARTID);
    child
}

fn fork(kernel: &mut Kernel, request: &Request) -> SysResult {
    // The child's copy of emul must have nothing locked or half done.
    kernel.bring_all_back();
    let (home, own) = (host::current_carrier(), kernel.carrier());
    let seat = kernel.reserve_seat();
    kernel.roster.expect_child();
    let result = own.fork(request.for_host()).inspect_err(|_| kernel.roster.stop_expecting_child());
    if own.is_vfork_child() && result != Ok(0) {
        home.take_over();
    }
    if result != Ok(0) {
        kernel.await_child(seat, result);
    }
    let (child, seed) = (result?, kernel.world.random());
    if child != 0 {
        return Ok(announce_child(kernel, request, child) as u64);
    }
    kernel.after_fork(seed);
    become_child(kernel, request);
    kernel.take_seat(seat);
    Ok(0)
}

fn become_child(kernel: &mut Kernel, request: &Request) {
    let id = kernel.threads.current_id();
    let pid = kernel.world.ids().bind(request.simulated_id, std::process::id() as i32);
    kernel.set_tid(id, pid, request.child_tid(CLONE_CHILD_SETTID));
    let thread = kernel.threads.current_mut();
    thread.process.pid.set(pid);
    thread.clear_tid = request.child_tid(CLONE_CHILD_CLEARTID);
    request.adjust(&mut thread.registers);
    if request.clears_handlers() {
        thread.process.actions.borrow_mut().clear_handlers(thread.carrier);
    }
    kernel.notify(ProcessEvent::Forked);
    kernel.announce_identity();
    kernel.threads.current_mut().work = kernel.executor.work(id);
}
