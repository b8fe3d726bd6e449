//! The turn loop, which runs the guest.
//!
//! Generated code is never interrupted, so signals, finished calls and timeouts are looked for
//! between slices.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use syscalls::Sysno;

use super::arch::{MachineState, x86_64};
use super::call::Call;
use super::clock::CYCLES_PER_NANOSECOND;
use super::kernel::Kernel;
use super::scheduler::{CallKind, Executed};
use super::thread::{Thread, Whereabouts};
use super::{host, syscall};
use crate::execution::{Query, SliceReport, Stop, Work};
use crate::registers::{Registers, XsaveArea};
use crate::{ProcessEvent, ThreadId};

pub(super) fn run(kernel: &mut Kernel) -> ! {
    kernel.boot();
    loop {
        kernel.await_runnable_thread();
        let next = kernel.scheduler.begin_turn();
        kernel.report_spans();
        if let Some(id) = next {
            kernel.threads.switch_to(id);
            // One that is only to be sent off can be from any carrier.
            if kernel.threads[id].whereabouts == Whereabouts::Back || !kernel.can_send_off() {
                kernel.carriers.prepare_to_run(kernel.carrier());
            }
            kernel.expect_work();
            take_turn(kernel, id);
            kernel.scheduler.end_turn();
        }
    }
}

fn take_turn(kernel: &mut Kernel, id: ThreadId) {
    loop {
        let Some(slice) = next_slice(kernel, id) else { return };
        kernel.scheduler.end_slice(&slice);
        kernel.report_spans();
        handle_stop(kernel, &slice);
        if kernel.scheduler.must_give_way() {
            return;
        }
        if !kernel.scheduler.has_instructions_left() {
            // A thread that has the machine to itself moves to its own carrier, so that the host's
            // view of who is busy, and with it profiling timers and affinity, is right.
            if kernel.scheduler.is_quiet() && !kernel.carrier().is_vfork_child() {
                kernel.carrier().take_over();
            }
            return;
        }
        let ready = kernel.scheduler.ready_count();
        kernel.collect_news();
        if kernel.scheduler.ready_count() > ready || !kernel.scheduler.can_run(id) {
            return;
        }
    }
}

/// `None` if the turn ends without one.
fn next_slice(kernel: &mut Kernel, id: ThreadId) -> Option<Executed> {
    if kernel.threads[id].whereabouts == Whereabouts::Here {
        // The signal that wakes a doomed process is not for the guest, and may come between these.
        kernel.die_if_doomed();
        kernel.deliver_signals();
        kernel.die_if_doomed();
        if !kernel.scheduler.can_run(id) {
            return None;
        }
        if kernel.can_send_off() {
            kernel.send_off();
            return None;
        }
    }
    Some(run_slice(kernel))
}

fn run_slice(kernel: &mut Kernel) -> Executed {
    let has_company = kernel.threads.count() > 1;
    let thread = kernel.threads.current_mut();
    let (before, mut stop, mut report) = (thread.work, Stop::Syscall, SliceReport::default());
    // The instruction of a restarted call was counted the first time, so it runs no slice.
    if std::mem::replace(&mut thread.whereabouts, Whereabouts::Here) == Whereabouts::Back {
        stop = kernel.executor.finish_slice(thread.id, &mut thread.registers, &kernel.memory);
        thread.work = kernel.executor.work(thread.id);
    } else if !thread.skip_to_restarted_call() {
        let slice = kernel.scheduler.next_slice();
        let started = (has_company && slice.placement.is_none()).then(host::monotonic_time);
        (stop, report) = kernel.executor.run(slice, &mut thread.registers, &kernel.memory);
        thread.work = kernel.executor.work(thread.id);
        thread.work.cycles = thread.work.cycles.saturating_mul(kernel.launch.clock_speed);
        thread.cpu_time += match started {
            Some(started) => host::monotonic_time() - started,
            None if has_company => work_since(before, thread).cycles / CYCLES_PER_NANOSECOND,
            None => 0,
        };
    }
    let only_fenced =
        || !report.has_claimed && x86_64::is_before_fence(&thread.registers, &kernel.memory);
    let only_read =
        stop == Stop::SliceOver && report.has_read && (!report.has_written || only_fenced());
    Executed {
        work: work_since(before, thread),
        stop,
        call: (stop == Stop::Syscall).then(|| kind_of(&thread.registers.pending_call())),
        report,
        program_counter: thread.registers.program_counter(),
        fingerprint: only_read.then(|| fingerprint(&thread.registers)).flatten(),
    }
}

fn handle_stop(kernel: &mut Kernel, slice: &Executed) {
    match slice.stop {
        Stop::SliceOver if kernel.has_company() => {
            kernel.give_way_if_stuck(fingerprint(&kernel.threads.current().registers));
        }
        Stop::SliceOver => {}
        Stop::Pause => kernel.scheduler.give_way(),
        Stop::Syscall => system_call(kernel, slice.call.unwrap_or(CallKind::Other)),
        Stop::LegacySyscall => syscall::handle_legacy(kernel),
        Stop::Query(query) => answer(kernel, query),
        Stop::Fault(fault) => {
            let registers = &mut kernel.threads.current_mut().registers;
            match x86_64::take_vsyscall(registers, &kernel.memory) {
                Some(call) => syscall::make(kernel, call),
                None => kernel.raise_fault(fault),
            }
        }
    }
}

fn answer(kernel: &mut Kernel, query: Query) {
    let core = kernel.current_core();
    let thread = kernel.threads.current_mut();
    let state = MachineState {
        clock: kernel.scheduler.clock(),
        core,
        #[cfg(feature = "unicorn")]
        instructions: thread.work.instructions,
        random: &mut || kernel.world.random(),
    };
    kernel.cpu.answer(query, &mut thread.registers, state);
    if matches!(query, Query::Rdtsc | Query::Rdtscp) {
        kernel.notify(ProcessEvent::TimeStampRead { is_ordered: query == Query::Rdtscp });
    }
}

fn system_call(kernel: &mut Kernel, kind: CallKind) {
    let call = kernel.threads.current().registers.pending_call();
    let is_admitted = kernel.scheduler.admit_call(kind);
    kernel.report_spans();
    if !is_admitted {
        return kernel.put_off(call);
    }
    syscall::handle(kernel, call);
    kernel.scheduler.end_call(kind);
    kernel.report_spans();
}

fn kind_of(call: &Call) -> CallKind {
    match call.name {
        Some(Sysno::sched_yield) => CallKind::Yield,
        Some(Sysno::exit) => CallKind::ExitThread,
        Some(Sysno::futex) => {
            let operation = call.int(1) & libc::FUTEX_CMD_MASK;
            let waits = matches!(operation, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET);
            CallKind::Futex { address: call.address(0), waits }
        }
        _ => CallKind::Other,
    }
}

fn work_since(before: Work, thread: &Thread) -> Work {
    Work {
        instructions: thread.work.instructions.saturating_sub(before.instructions),
        cycles: thread.work.cycles.saturating_sub(before.cycles),
    }
}

fn fingerprint(registers: &Registers) -> Option<u64> {
    let Registers::X86(registers) = registers else { return None };
    let floats = &registers.extended.0[..XsaveArea::XMM + 16 * 16];
    Some(FxBuildHasher.hash_one((registers.general, registers.rip, floats)))
}
