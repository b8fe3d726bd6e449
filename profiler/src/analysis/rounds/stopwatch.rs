//! Counts every thread's costs while a harness's timer runs, and forgets them at each new round.

use emul_profile::Round;

use crate::analysis::Run;

#[derive(Default)]
pub(super) struct Stopwatch {
    is_running: bool,
    /// The guest's instructions and the run's programs when the round began.
    began: (u64, u64),
    /// `None` until a round has ended, and while the next is under way.
    last_round: Option<Round>,
    /// Why the costs are not those of the case.
    flaw: Option<&'static str>,
}

impl Stopwatch {
    pub(super) fn begin_round(&mut self, run: &mut Run<'_>) {
        run.guest.discard_counts();
        run.earlier.reset();
        self.began = (run.guest.instructions(), run.processes.programs());
        self.last_round = None;
    }

    /// The round's set-up began when the guest had executed this many instructions.
    pub(super) fn date_round_from(&mut self, instructions: u64) {
        self.began.0 = instructions;
    }

    pub(super) fn end_round(&mut self, iterations: u64, has_set_up: bool, run: &mut Run<'_>) {
        self.set_running(false, run);
        let instructions = run.guest.instructions() - self.began.0;
        let stack_offset = run.guest.stack_pointer().0 % Round::PAGE;
        self.last_round = Some(Round { iterations, instructions, stack_offset, has_set_up });
        if run.processes.programs() != self.began.1 {
            self.spoil(
                "its iterations start processes; gate such work as a benchmark without `suite`",
            );
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    pub(super) fn set_running(&mut self, is_running: bool, run: &mut Run<'_>) {
        self.is_running = is_running;
        self.apply(run);
    }

    pub(super) fn apply(&self, run: &mut Run<'_>) {
        for thread in run.guest.threads() {
            if run.guest.is_collecting(thread) != self.is_running {
                run.guest.set_collecting(thread, self.is_running);
            }
        }
    }

    pub(super) fn spoil(&mut self, flaw: &'static str) {
        self.flaw.get_or_insert(flaw);
    }

    pub(super) fn last_round(&self) -> Option<Result<Round, &'static str>> {
        self.flaw.map(Err).or(self.last_round.map(Ok))
    }
}
