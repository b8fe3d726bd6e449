//! What a thread waits for, as far as that is known at the time.

use emul_emulator::{Activity, Guest, GuestAddr, Place};
use emul_profile::measurements::{Category, WaitKind};

use super::super::books::{Heading, Key};
use super::super::roles::kind_of_wait;
use super::super::sweep::Stance;
use super::super::thread::Call;
use super::super::timeline::Subject;
use super::super::waits::{Cause, address_of, at_address};
use super::{BETWEEN_WAITS, Tracker};
use crate::analysis::objects::Objects;
use crate::code::Code;

/// The function that names a wait is among this many of the innermost.
const WAITING_FRAMES: usize = 6;
/// A sleeping thread leaves a core idle unless it has done less than one part in this many of the
/// mean thread's work, as one that only watches a timer or a socket has.
const BACKGROUND: u64 = 16;

pub(in crate::analysis::threads) struct Surroundings<'a> {
    pub guest: &'a mut dyn Guest,
    pub code: &'a mut Code,
    pub objects: &'a Objects,
}

#[derive(Clone, Copy)]
struct Wait {
    activity: Activity,
    place: Place,
    /// From the functions that are open, or from the word that it is at.
    kind: Option<WaitKind>,
}

impl Tracker {
    /// The time is the cores'.
    pub(super) fn wait_until(
        &mut self,
        number: u32,
        until: u64,
        (activity, place): (Activity, Place),
        around: &mut Surroundings<'_>,
    ) {
        let (wait, address) = self.identify(number, activity, place, around);
        let end = self.window.read(until);
        // The end of a wait in the kernel is the time to wake up, whatever it was for.
        let costs = self.setup.costs;
        let waking = match activity {
            Activity::AtFutex(_) => self
                .window
                .read(until.saturating_sub(costs.wake_latency.max(costs.wake_call).into())),
            _ => end,
        };
        let thread = self.thread(number);
        (thread.cores_clock, thread.last_sample) = (thread.cores_clock.max(until), None);
        if matches!(activity, Activity::Spinning(_)) {
            thread.stalls.coherence.cycles = 0;
        }
        if thread.clock >= end {
            let now = thread.clock;
            if matches!(activity, Activity::Spinning(_) | Activity::Early(_)) {
                return;
            }
            let (stance, key, _) = self.judge(number, wait, false);
            return self.change(number, now, stance, key);
        }
        let mut is_new =
            thread.last_wait.is_none_or(|(last, _)| thread.clock >= last + BETWEEN_WAITS);
        thread.last_wait = Some((end, address.unwrap_or(0)));
        while self.thread(number).clock < end {
            let thread = self.thread(number);
            let (start, team) = (thread.clock, thread.team());
            let is_at_end = team.is_some_and(|it| it.has_left_body)
                && matches!(thread.call(), None | Some(Call::Fork));
            let team_end = team.map_or(u64::MAX, |team| team.end);
            let stop = end.min(team_end).min(if start < waking { waking } else { end });
            let (stance, key, kind) = self.judge(number, wait, start >= waking);
            self.change(number, start, stance, key);
            if stance != Stance::Passive {
                self.tally(number, key.heading, stop - start);
            }
            self.thread(number).clock = stop;

            let (activity, region) = (wait.activity, team.map(|team| team.id.region));
            let cause = Cause { thread: number, place, activity, kind, region, is_at_end };
            let id = self.waits.add(cause, is_new, stop - start);
            if let Some(timeline) = &mut self.timeline {
                timeline.add(number, Subject::Wait(place.context, id), start, stop);
            }
            is_new = stop == team_end;
        }
    }

    /// Also gives the address that the thread waits at.
    fn identify(
        &mut self,
        number: u32,
        activity: Activity,
        place: Place,
        around: &mut Surroundings<'_>,
    ) -> (Wait, Option<u64>) {
        let thread = &self.all[number as usize - 1];
        let in_lock_call = (thread.lock_call.1 > 0).then_some(thread.lock_call.0);
        // A thread that comes too early for data under a lock would have waited for that lock.
        let is_early = matches!(activity, Activity::Early(_));
        let held = thread.held.latest().filter(|&it| is_early && self.locks.is_certain(it));
        let known = in_lock_call.or(held);
        let Some(address) = address_of(activity).map(|it| known.unwrap_or(it)) else {
            return (Wait { activity, place, kind: None }, None);
        };
        let find = || around.objects.find(GuestAddr(address), around.code);
        let may_be_lock = self.locks.wait_at(address, known.is_some(), find);
        let kind = match known {
            Some(_) => Some(WaitKind::Lock),
            None => self.named_kind(place, around),
        };
        let is_lock = || {
            self.locks.is_certain(address)
                || matches!(activity, Activity::Spinning(_)) && self.locks.is_taken_often(address)
        };
        let kind = kind.or_else(|| (may_be_lock && is_lock()).then_some(WaitKind::Lock));
        let activity = at_address(activity, if may_be_lock { address } else { 0 });
        (Wait { activity, place, kind }, Some(address))
    }

    /// By the symbols alone, since reading debug information has to wait for the end.
    fn named_kind(&mut self, place: Place, around: &mut Surroundings<'_>) -> Option<WaitKind> {
        if let Some(&kind) = self.wait_kinds.get(&place.context) {
            return kind;
        }
        // The thread may have gone on since.
        if around.guest.place().context != place.context {
            return None;
        }
        let (code, frames) = (&mut *around.code, around.guest.backtrace(WAITING_FRAMES));
        let named = frames.iter().find_map(|&(function, _)| kind_of_wait(code.name(function)));
        let is_in_openmp = frames.first().is_some_and(|it| code.is_in_openmp(it.0));
        let kind = named.or(is_in_openmp.then_some(WaitKind::Barrier));
        self.wait_kinds.insert(place.context, kind);
        kind
    }

    /// How a waiting thread stands, its row, and the kind of its wait if that is certain.
    fn judge(&self, number: u32, wait: Wait, is_waking: bool) -> (Stance, Key, Option<WaitKind>) {
        let thread = &self.all[number as usize - 1];
        let (heading, in_team) = (thread.heading(), thread.team().is_some());
        let key = |category| self.key(number, Heading::Of(category));
        let here = |category| Key { place: Some(wait.place), ..key(category) };
        let meeting = |kind| (Stance::Held, self.key(number, Heading::Meeting), Some(kind));
        let held = |key, kind| (Stance::Held, key, Some(kind));
        let stance = |is_held| if is_held { Stance::Held } else { Stance::Passive };
        let is_early = matches!(wait.activity, Activity::Early(_));
        match (wait.activity, heading, wait.kind) {
            (Activity::Queued, Heading::Of(Category::Forking), _) if !in_team => {
                (Stance::Passive, key(Category::NoCore), None)
            }
            (Activity::Queued, ..) => (Stance::Queued, key(Category::NoCore), None),
            (Activity::Sleeping | Activity::InKernel, ..) => {
                let is_worker = thread.work * BACKGROUND * self.alive >= self.work;
                (stance(in_team || is_worker), here(Category::Sleeping), None)
            }
            (_, Heading::Meeting, _) => meeting(WaitKind::Barrier),
            (_, Heading::Of(Category::Tasks), _) => match thread.call() {
                Some(Call::TaskWait) if in_team => meeting(WaitKind::Task),
                _ => held(key(Category::Tasks), WaitKind::Task),
            },
            (_, Heading::Of(Category::Forking), _) if in_team => {
                held(key(Category::Forking), WaitKind::Barrier)
            }
            (_, Heading::Of(Category::Forking), _) => {
                (stance(is_waking), key(Category::Forking), Some(WaitKind::Idle))
            }
            (_, _, Some(WaitKind::Lock)) => held(key(Category::Locks), WaitKind::Lock),
            (_, _, Some(WaitKind::Ordering)) => held(here(Category::Ordering), WaitKind::Ordering),
            (_, _, Some(WaitKind::Barrier)) if in_team => meeting(WaitKind::Barrier),
            // It saw what another wrote on its way to a barrier, and would have waited there.
            (_, _, None) if in_team && is_early => meeting(WaitKind::Barrier),
            _ if in_team => (Stance::Held, here(Category::Ordering), None),
            (_, _, Some(WaitKind::Barrier)) => (stance(is_waking), here(Category::Barriers), None),
            (Activity::AtFutex(_), ..) if !is_waking => {
                (Stance::Passive, here(Category::Sleeping), None)
            }
            _ => (stance(is_waking), here(Category::Forking), None),
        }
    }
}
