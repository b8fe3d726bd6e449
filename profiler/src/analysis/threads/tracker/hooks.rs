//! What the hooked functions of threading runtimes say about a thread.

use emul_callgraph::FunctionId;
use emul_emulator::{Guest, LockChange};

use super::super::regions::VisitId;
use super::super::roles::Role;
use super::super::thread::{Call, Membership};
use super::super::timeline::Subject;
use super::Tracker;

impl Tracker {
    /// Brings a thread's time up to a hook, and gives its number.
    pub(in crate::analysis::threads) fn at_hook(&mut self, guest: &mut dyn Guest) -> u32 {
        let number = self.number(guest.thread());
        // A hook is where the work ends, and a sample is where it is likely to have been.
        let thread = self.thread(number);
        // Naming a stack keeps it for good, and tasks that recurse have too many.
        let earlier = thread.last_place.filter(|_| thread.recent.has_tasks);
        let place = thread.last_sample.take().or(earlier).unwrap_or_else(|| guest.place());
        self.work_until(number, guest.clock(), place);
        number
    }

    /// `body` is that of the region or the tasks which the function is given.
    pub(in crate::analysis::threads) fn entered(
        &mut self,
        (function, role): (FunctionId, Role),
        body: Option<FunctionId>,
        guest: &mut dyn Guest,
    ) {
        if let Role::Acquire { lock, .. } | Role::Release { lock } = role {
            return self.enter_lock_call(role, guest.argument(lock), guest);
        }
        let number = self.at_hook(guest);
        if role == Role::Body && !self.join(number, function, guest.argument(0)) {
            return;
        }
        let thread = &mut self.all[number as usize - 1];
        let is_counted = u64::from(self.window.is_open());
        let call = match (role, body) {
            (Role::Fork { .. }, Some(body)) => {
                let data = guest.argument(1);
                let id = self.regions.fork((body, data), || guest.place(), number, thread.clock);
                thread.teams.retain(|team| team.end == u64::MAX);
                let team = Membership { id, is_master: true, has_left_body: false, end: u64::MAX };
                thread.teams.push(team);
                Call::Fork
            }
            (Role::Body, _) => Call::Body { start: thread.clock },
            // One such function may call another.
            (Role::Barrier, _) if matches!(thread.call(), Some(Call::Body { .. })) => {
                let is_master = thread.team().is_some_and(|team| team.is_master);
                Call::Barrier(is_master.then(|| guest.place()))
            }
            (Role::Barrier | Role::Gather | Role::Single, _) => Call::Gather,
            (Role::Spawn { is_loop, .. }, _) => {
                let is_inner = matches!(thread.call(), Some(Call::Spawn(_)));
                if let Some(body) = body.filter(|_| !is_inner) {
                    let index = self.tasks.index(body, || guest.place());
                    self.tasks.all[index].totals.count += is_counted;
                    thread.last_construct = Some(index);
                }
                if let Some(index) = thread.last_construct.filter(|_| is_loop) {
                    self.tasks.all[index].is_loop = true;
                }
                thread.recent.has_tasks = true;
                Call::Spawn(thread.last_construct)
            }
            (Role::Task, _) => {
                let construct = self.tasks.index(function, || guest.place());
                self.tasks.all[construct].started += is_counted;
                thread.recent.has_tasks = true;
                Call::Task { construct, work: 0 }
            }
            (Role::TaskWait, _) => Call::TaskWait,
            (Role::Main, _) => return self.main = thread.clock..=u64::MAX,
            (Role::Exit, _) => return self.main = *self.main.start()..=thread.clock,
            _ => return,
        };
        self.thread(number).calls.push((function, call));
    }

    /// Says whether the body was called for a region.
    fn join(&mut self, number: u32, body: FunctionId, data: u64) -> bool {
        let thread = &mut self.all[number as usize - 1];
        let id = match (thread.call(), thread.teams.last_mut()) {
            (Some(Call::Fork), Some(team)) => {
                team.has_left_body = false;
                team.id
            }
            (None, _) => {
                let Some(id) = self.regions.find(body, data, number) else { return false };
                let team = Membership { id, is_master: false, has_left_body: false, end: u64::MAX };
                thread.teams.clear();
                thread.teams.push(team);
                (thread.is_pooled, thread.recent) = (true, Default::default());
                id
            }
            _ => return false,
        };
        thread.is_in_team = true;
        self.regions.join(id, number, (thread.clock, thread.tally), thread.teams.len() > 1);
        true
    }

    pub(in crate::analysis::threads) fn left(
        &mut self,
        (function, role): (FunctionId, Role),
        returned: bool,
        guest: &mut dyn Guest,
    ) {
        if let Role::Acquire { .. } | Role::Release { .. } = role {
            return self.leave_lock_call(role, returned, guest);
        }
        let number = self.number(guest.thread());
        if self.thread(number).calls.last().is_none_or(|call| call.0 != function) {
            return;
        }
        self.at_hook(guest);
        let thread = &mut self.all[number as usize - 1];
        let Some((_, call)) = thread.calls.pop() else { return };
        match (call, thread.teams.last_mut()) {
            (Call::Task { construct, work }, _) => {
                let totals = &mut self.tasks.all[construct].totals;
                (totals.work, totals.longest) = (totals.work + work, totals.longest.max(work));
                // The runtime may go on with this construct, as it does after an undeferred task.
                thread.last_construct = Some(construct);
            }
            (Call::Gather, _) if role == Role::Single => thread.recent.begin_single(),
            (Call::Barrier(place), Some(&mut Membership { id, .. })) => {
                self.regions.pass_barrier(id, number, thread.take_stint(), place)
            }
            (Call::Body { start }, Some(team)) => {
                team.has_left_body = true;
                let region = Subject::Region(team.id.region);
                if let (Some(timeline), 1) = (&mut self.timeline, thread.teams.len())
                    && start < thread.clock
                {
                    timeline.add(number, region, start, thread.clock);
                }
            }
            (Call::Fork, Some(&mut Membership { id, .. })) => self.finish_visit(id, number),
            _ => {}
        }
    }

    pub(super) fn finish_visit(&mut self, id: VisitId, master: u32) {
        let end = self.thread(master).clock;
        let Self { regions, all, setup, .. } = self;
        regions.finish(id, (end, setup.cores), |number| {
            let thread = &mut all[number as usize - 1];
            thread.teams.iter_mut().filter(|team| team.id == id).for_each(|team| team.end = end);
            (thread.take_stint(), number == master && thread.teams.len() > 1)
        });
        self.thread(master).teams.retain(|team| team.id != id);
    }

    fn enter_lock_call(&mut self, role: Role, lock: u64, guest: &dyn Guest) {
        let (number, now) = (self.number(guest.thread()), self.window.read(guest.clock()));
        let thread = &mut self.all[number as usize - 1];
        let (outer, open) = thread.lock_call;
        thread.lock_call = (if open == 0 { lock } else { outer }, open + 1);
        if open == 0 && matches!(role, Role::Release { .. }) {
            self.locks.change(lock, LockChange::Released, now, &mut thread.held, false);
        }
    }

    fn leave_lock_call(&mut self, role: Role, returned: bool, guest: &dyn Guest) {
        let (number, now) = (self.number(guest.thread()), self.window.read(guest.clock()));
        let thread = &mut self.all[number as usize - 1];
        let (address, open) = thread.lock_call;
        thread.lock_call.1 = open.saturating_sub(1);
        if let (Role::Acquire { status, .. }, 1, true) = (role, open, returned)
            && (!status || guest.return_value() as u32 == 0)
            && self.window.is_open()
        {
            self.locks.change(address, LockChange::Taken, now, &mut thread.held, true);
        }
    }
}
