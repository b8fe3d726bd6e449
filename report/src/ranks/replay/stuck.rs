//! Gets a replay going when every rank waits. That happens if a trace is missing or ends early, or
//! if the program synchronised in a way that was not recorded.

use super::requests::{Partner, RequestId};
use super::{Replay, State};

impl Replay<'_> {
    /// Says whether there was a rank to help. It tries the remedies that distort least first.
    pub(super) fn unstick(&mut self) -> bool {
        let needed = self.needed();
        let is_gone = |rank: u32| matches!(self.ranks[rank as usize].state, State::Gone);
        let is_hopeless = |partner: Option<Partner>| matches!(partner, Some(Partner::Sender(it) | Partner::Receiver(it, _)) if is_gone(it));
        let hopeless: Vec<_> =
            needed.iter().filter(|it| is_hopeless(it.2)).map(|it| it.1).collect();
        let Some(&(_, earliest, _)) = needed.iter().min_by_key(|it| it.0) else { return false };
        if !hopeless.is_empty() {
            hopeless.into_iter().for_each(|request| self.give_up(request));
            return true;
        }
        let dispersed = self.disperse_without_the_gone();
        self.mishaps.unmatched += dispersed;
        if dispersed == 0 && !self.buffer_smallest(&needed) {
            self.give_up(earliest);
        }
        true
    }

    /// The real run got past here, so its MPI buffered the smallest send, and then also the others
    /// of about that size. Says whether there were any.
    fn buffer_smallest(&mut self, needed: &[(u64, RequestId, Option<Partner>)]) -> bool {
        let sends = needed.iter().filter_map(|&(_, send, partner)| match partner? {
            Partner::Receiver(_, bytes) => Some((send, bytes)),
            Partner::Sender(_) => None,
        });
        let Some(smallest) = sends.clone().map(|it| it.1).min() else { return false };
        let limit = smallest.checked_next_power_of_two().unwrap_or(u64::MAX);
        for (send, _) in sends.filter(|it| it.1 <= limit) {
            self.mishaps.buffered += 1;
            self.abandon(send);
        }
        true
    }

    /// The requests that ranks are waiting for, each with its rank's clock and its partner.
    fn needed(&mut self) -> Vec<(u64, RequestId, Option<Partner>)> {
        let mut needed = Vec::new();
        for (rank, number) in self.ranks.iter_mut().zip(0..) {
            let State::InCall(call) = &rank.state else { continue };
            let choice = call.choices.front().map(|it| rank.requests.resolve(number, it.0));
            for id in call.awaited.iter().copied().chain(choice) {
                needed.extend(rank.requests.pending(id).map(|it| (rank.clock, id, it.partner)));
            }
        }
        needed
    }

    pub(super) fn give_up(&mut self, request: RequestId) {
        self.mishaps.unmatched += 1;
        self.forget_unmatched(request);
        self.abandon(request);
    }
}
