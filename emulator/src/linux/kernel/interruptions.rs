//! Lets the tool act while the guest waits: to write a checkpoint, or to answer `emul control`.
//!
//! A process that runs looks for such work between turns. One that is blocked in the host kernel is
//! nudged out of its call, by a timer or by the asker, and then makes what is left of the call.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use syscalls::{Errno, Sysno};
use zerocopy::IntoBytes;

use super::Kernel;
use crate::execution::Order;
use crate::linux::host::{self, Alarm, HostCall, RESTART, SysResult};
use crate::linux::remainder::is_interruption;
use crate::linux::scheduler::Restart;
use crate::linux::signal::SignalInfo;
use crate::linux::thread::Thread;
use crate::{ProcessEvent, ThreadId};

/// The alarm goes off this much later, so that it does not disturb a process that is not idle.
const GRACE: Duration = Duration::from_secs(1);

/// When the tool next wants to hear that the guest is waiting.
#[derive(Default)]
pub(super) struct Reminder {
    due: Option<Instant>,
    /// The tool has said so since the guest last ran, or since that time came.
    is_known: bool,
    alarm: Option<Alarm>,
    is_alarm_set: bool,
}

impl Kernel<'_> {
    /// Whether [`Self::attend_to_tool`] has anything to do.
    pub(super) fn tool_needs_attention(&self) -> bool {
        self.roster.is_asked() || self.reminder.due.is_some_and(|due| due <= Instant::now())
    }

    pub(super) fn attend_to_tool(&mut self) {
        if self.tool_needs_attention() {
            self.carry_out_order();
            self.remind_tool();
        }
    }

    /// Called before a thread runs.
    pub(in crate::linux) fn expect_work(&mut self) {
        self.reminder.is_known &= self.reminder.due.is_some();
    }

    /// For a wait that emul itself can end in time.
    pub(super) fn time_to_reminder(&mut self) -> Option<Duration> {
        if !self.reminder.is_known {
            self.remind_tool();
        }
        self.reminder.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// For one that it cannot.
    pub(super) fn set_reminder_alarm(&mut self) {
        if !self.reminder.is_alarm_set && self.time_to_reminder().is_some() {
            self.reminder.alarm = self.reminder.alarm.or_else(|| Alarm::new().ok());
            self.reminder.is_alarm_set = true;
            self.move_reminder_alarm();
        }
    }

    /// Whether a timer's id is that of emul's own.
    pub(in crate::linux) fn is_own_timer(&self, id: i32) -> bool {
        self.reminder.alarm == Some(Alarm(id))
    }

    /// Makes the current thread's call, in which the whole process blocks.
    pub(super) fn block_in_place(&mut self) -> SysResult {
        self.set_reminder_alarm();
        let Thread { id, carrier, remainder, .. } = *self.threads.current();
        let mut result = carrier.block_in(&remainder.call().for_host());
        while self.was_cut_short(id, result) {
            self.die_if_doomed();
            self.attend_to_tool();
            result = carrier.block_in(&self.rest_of_call(id));
            result = self.after_resuming(id, result);
            self.expect_work();
        }
        result
    }

    /// The result of a call that was posted, if it has one. One that a nudge has cut short goes on.
    pub(super) fn take_result(&mut self, id: ThreadId) -> Option<SysResult> {
        let Thread { carrier, call, .. } = self.threads[id];
        let result = carrier.take_result()?;
        if call.is_clone() || !self.was_cut_short(id, result) {
            return Some(self.after_resuming(id, result));
        }
        carrier.post(&self.rest_of_call(id));
        None
    }

    fn was_cut_short(&mut self, id: ThreadId, result: SysResult) -> bool {
        let Thread { carrier, remainder, .. } = &mut self.threads[id];
        let call = *remainder.call();
        let is_cut_short = match result {
            _ if carrier.caught_signal().is_some() => false,
            // A wait for all signals takes the nudge for one of them.
            Ok(signal) if call.name == Some(Sysno::rt_sigtimedwait) => {
                signal == libc::SIGBUS as u64 && self.took_nudge(id)
            }
            Ok(bytes) => {
                (carrier.was_nudged() || remainder.has_begun())
                    && remainder.advance(bytes, &self.memory)
            }
            error => carrier.was_nudged() && is_interruption(error),
        };
        self.threads[id].remainder.is_resumed |= is_cut_short;
        is_cut_short
    }

    fn took_nudge(&self, id: ThreadId) -> bool {
        let mut info = SignalInfo([0; 16]);
        let address = self.threads[id].remainder.call().arguments[1];
        host::copy_from_guest(address, info.0.as_mut_bytes());
        info.is_nudge()
    }

    fn rest_of_call(&self, id: ThreadId) -> HostCall {
        let Thread { remainder, carrier, .. } = &self.threads[id];
        remainder.next(&self.memory, *carrier).for_host()
    }

    /// A signal that comes between two goes has come during the guest's call, and not before it.
    fn after_resuming(&self, id: ThreadId, result: SysResult) -> SysResult {
        let Thread { remainder, carrier, .. } = &self.threads[id];
        match carrier.caught_signal() {
            Some(signal) if remainder.is_resumed && result == Err(RESTART) => {
                Err(self.interruption(id, remainder.restart(), signal))
            }
            _ => result,
        }
    }

    /// The error with which a signal ends a thread's wait.
    pub(super) fn interruption(&self, id: ThreadId, restart: Restart, signal: i32) -> Errno {
        let action = self.threads[id].process.actions.borrow().get(signal);
        let restarts = match restart {
            Restart::Always => true,
            Restart::IfAsked if action.has(libc::SA_RESTART) => true,
            _ => !action.is_handler(),
        };
        if restarts { RESTART } else { Errno::EINTR }
    }

    fn remind_tool(&mut self) {
        let next = Cell::new(None);
        if let Some(id) = self.any_thread() {
            self.notify_of(id, ProcessEvent::Waiting { remind_at: &next });
        }
        (self.reminder.due, self.reminder.is_known) = (next.get(), true);
        self.move_reminder_alarm();
    }

    fn move_reminder_alarm(&mut self) {
        let Reminder { due, alarm, is_alarm_set, .. } = &mut self.reminder;
        if let Some(alarm) = alarm.filter(|_| *is_alarm_set) {
            alarm.set(due.map(|due| due.saturating_duration_since(Instant::now()) + GRACE));
        }
        *is_alarm_set &= due.is_some();
    }

    fn carry_out_order(&mut self) {
        let Some(order) = self.roster.take_order() else { return };
        let threads: Vec<_> = match order {
            Order::Backtrace => self.threads.iter().map(|thread| thread.id).collect(),
            _ => self.any_thread().into_iter().collect(),
        };
        if !matches!(order, Order::Status | Order::Backtrace) {
            self.note_leak("when an order from `emul control` reaches it");
        }
        let reply = threads.into_iter().map(|id| {
            let reply = OnceCell::new();
            let limits = self.threads[id].process.limits.borrow().clone();
            limits.while_lifted(host::current_carrier(), || {
                self.notify_of(id, ProcessEvent::Ordered { order: &order, reply: &reply });
            });
            reply.into_inner().unwrap_or_else(|| Err("its tool takes no orders".into()))
        });
        let reply = reply.collect();
        self.roster.reply(&reply);
        if order == Order::Kill {
            self.die_by_sigkill();
        }
    }
}
