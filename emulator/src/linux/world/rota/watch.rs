//! What the host does to other processes in its own time: starting, ending, stopping and waking.
//!
//! The holder of the turn waits until each such change is complete, so that the guest finds it at
//! the same point in every run. Those without the turn keep an eye on the holder. Every wait here
//! is bounded, since the guest must not hang where it would not natively.

use std::time::{Duration, Instant};

use super::{Activity, Field, LEAVING, NOBODY, Rota, STARTING, Seat, SeatId, Word};
use crate::linux::{host, procfs};

/// For a process that may be waiting for the one that waits for it.
const PATIENCE: Duration = Duration::from_secs(10);
/// For one that is ending, which takes long if it has much memory.
const ENDING_PATIENCE: Duration = Duration::from_secs(120);
const SHORTEST_TICK: Duration = Duration::from_millis(50);
const LONGEST_TICK: Duration = Duration::from_millis(500);

/// The values of [`Field::Absence`]. An absent process is passed over until it speaks up.
const STOPPED: u64 = 1;
const STUCK: u64 = 2;

const KILLED: &str = "when one of its processes is killed or stopped from outside";
const BLOCKED: &str = "a system call that kept its other processes waiting for 10 seconds";

/// What a waiting process has seen of the holder.
#[derive(Default)]
pub(in crate::linux) struct Vigil {
    /// The holder, and the counts of events and of turns.
    sight: [u64; 3],
    /// For how long that has not changed, not counting the time that this process was stopped.
    unchanged: Duration,
    last_check: Option<Instant>,
}

impl Rota {
    /// How often a waiting process checks on the holder.
    pub(super) fn tick(&self) -> Duration {
        (SHORTEST_TICK * (1 + self.get(Word::Members) as u32 / 8)).min(LONGEST_TICK)
    }

    /// Called after each sleep. Takes the turn from a holder that cannot go on, and names the leak
    /// that this is, unless the run itself is the cause.
    pub(in crate::linux) fn check_on_holder(&self, vigil: &mut Vigil) -> Option<&'static str> {
        if vigil.last_check.get_or_insert_with(Instant::now).elapsed() < self.tick() / 2 {
            return None;
        }
        let since = vigil.last_check.replace(Instant::now()).map(|last| last.elapsed());
        self.own().set(Field::Absence, false);
        let Some(holder) = self.holder() else {
            self.move_turn(NOBODY, Some(self.own));
            return None;
        };
        let sight = [holder.id.0 as u64, self.events(), self.get(Word::Turns)];
        if std::mem::replace(&mut vigil.sight, sight) != sight {
            vigil.unchanged = Duration::ZERO;
            return None;
        }
        vigil.unchanged += since.unwrap_or_default().min(self.tick());
        let is = |activity| self.get(Word::Activity) == activity as u64;
        let state = procfs::task_state(holder.pid());
        let (field, value, leak) = if state == Some(b'Z')
            || host::await_end(holder.pid(), Duration::ZERO) == Some(true)
        {
            (Field::State, LEAVING, (holder.get(Field::State) != LEAVING).then_some(KILLED))
        } else if state == Some(b'T') && vigil.unchanged > self.tick() {
            (Field::Absence, STOPPED, (!is(Activity::Signalling)).then_some(KILLED))
        } else if vigil.unchanged >= PATIENCE && (!is(Activity::Working) || state == Some(b't')) {
            (Field::Absence, STUCK, Some(BLOCKED))
        } else {
            return None;
        };
        if !self.move_turn(sight[0], Some(self.own)) {
            return None;
        }
        holder.set(field, value);
        self.set_activity(Activity::Working);
        self.count_event();
        // It may have told its parent that it has stopped.
        self.await_quiet(None);
        leak
    }

    /// Waits until a new process has said when it is due.
    pub(in crate::linux) fn await_start(&self, seat: SeatId) -> Option<&'static str> {
        let (seat, started) = (self.seat(seat), Instant::now());
        let has_started = || seat.get(Field::State) != STARTING;
        while !has_started() {
            if !self.sleep_unless(SHORTEST_TICK, has_started) {
                continue;
            }
            if host::await_end(seat.pid(), Duration::ZERO) == Some(true) && !has_started() {
                seat.set(Field::State, LEAVING);
            } else if started.elapsed() > PATIENCE {
                return Some(BLOCKED);
            }
        }
        self.see_off();
        None
    }

    /// Waits until the processes that are ending have ended, and their parents have heard of it.
    pub(in crate::linux) fn see_off(&self) {
        for seat in self.seats().filter(|it| it.get(Field::State) == LEAVING && it.id != self.own) {
            self.await_end(seat.pid(), seat.get(Field::Parent) as i32);
            self.free_seat(seat.id);
        }
    }

    /// The same for one process, which need not have a seat. `parent` is 0 if it is not known.
    pub(in crate::linux) fn await_end(&self, pid: i32, parent: i32) {
        host::await_end(pid, ENDING_PATIENCE);
        self.await_quiet(Some(parent).filter(|&parent| parent != 0));
    }

    /// Waits until a signal has had its effect on a process, or else on any of them.
    pub(in crate::linux) fn await_signal(&self, signal: i32, pid: Option<i32>) {
        use libc::{SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU};
        self.see_off();
        self.await_quiet(pid);
        if matches!(signal, SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU | SIGCONT) {
            // A process tells its parent just after it shows as stopped.
            std::thread::sleep(Duration::from_millis(2));
            self.await_quiet(None);
            for seat in self.seats().filter(|seat| seat.get(Field::Absence) != STUCK) {
                let is_stopped = procfs::task_state(seat.pid()) == Some(b'T');
                seat.set(Field::Absence, if is_stopped { STOPPED } else { 0 });
            }
        }
    }

    /// Called when this process has got the turn.
    pub(in crate::linux) fn find_sleepers(&mut self) {
        let sleeps = |seat: &Seat| seat.id != self.own && seat.get(Field::SleepsInKernel) != 0;
        self.sleepers = self.present_seats().filter(sleeps).map(Seat::pid).collect();
    }

    /// Waits until the calls of other processes that the last call has woken are over or asleep.
    pub(in crate::linux) fn await_sleepers(&self) {
        self.sleepers.iter().copied().for_each(await_sleep);
    }

    fn await_quiet(&self, pid: Option<i32>) {
        let meant = self.seats().filter(|seat| pid.is_none_or(|pid| pid == seat.pid()));
        meant.filter(|seat| seat.get(Field::State) != LEAVING).map(Seat::pid).for_each(await_sleep);
    }
}

/// Waits until no thread of a process is running, but for the caller. The kernel makes a sleeper
/// runnable within the call that wakes it, so this cannot be too early.
fn await_sleep(pid: i32) {
    let (own, started) = (rustix::thread::gettid().as_raw_nonzero().get(), Instant::now());
    let is_running = |tid| tid != own && procfs::exact_task_state(tid) == Some(b'R');
    while procfs::tasks(pid).any(is_running) && started.elapsed() < PATIENCE {
        std::thread::sleep((started.elapsed() / 4).min(Duration::from_millis(2)));
    }
}
