//! Why a team lost time in a *phase*, which lasts from one barrier to the next.
//!
//! A thread's *slack* is its time at barriers and the like. As far as it waited for the slowest
//! thread, that goes to whatever the slowest spent more time on than it did: work, which is
//! imbalance, or page faults, locks and so on. The rest is the cost of meeting.

use emul_emulator::Place;
use emul_profile::measurements::Category;

/// Cycles by category.
pub(super) type Tally = [u64; Category::ALL.len()];

/// A thread works alone if no other does one part in this many of its work.
const ALONE: u64 = 50;
const WORK: usize = Category::Work as usize;

/// One thread's part in a phase.
#[derive(Clone, Copy, Default)]
pub(super) struct Stint {
    pub length: u64,
    /// All but its slack.
    pub tally: Tally,
    pub is_master: bool,
    /// Most of its work came after the start of a `single`.
    pub is_in_single: bool,
    pub has_tasks: bool,
    /// Where its longest stretch of work was.
    pub busiest: Option<Place>,
}

pub(super) struct Verdict<'a> {
    /// The slack of all threads, by cause.
    pub losses: Tally,
    /// The most work less the mean.
    pub imbalance: u64,
    /// The one thread that had work, if so.
    pub alone: Option<&'a Stint>,
}

/// `meeting` is what the cost of meeting counts as, in a phase without tasks.
pub(super) fn judge(stints: &[Stint], meeting: Category) -> Option<Verdict<'_>> {
    let occupied = |stint: &Stint| stint.tally.iter().sum::<u64>();
    let slowest = stints.iter().max_by_key(|stint| occupied(stint))?;
    let has_tasks = stints.iter().any(|stint| stint.has_tasks);
    let meeting = if has_tasks { Category::Tasks } else { meeting };
    let (mut losses, longest) = (Tally::default(), occupied(slowest));
    for stint in stints {
        let slack = stint.length.saturating_sub(occupied(stint));
        let lag = slack.min(longest - occupied(stint));
        losses[meeting as usize] += slack - lag;
        if lag > 0 {
            let excess: Tally =
                std::array::from_fn(|it| slowest.tally[it].saturating_sub(stint.tally[it]));
            let rate = lag as f64 / excess.iter().sum::<u64>() as f64;
            (losses.iter_mut().zip(excess))
                .for_each(|(it, more)| *it += (more as f64 * rate) as u64);
        }
    }
    losses[Category::Imbalance as usize] += std::mem::take(&mut losses[WORK]);
    let work = || stints.iter().map(|stint| stint.tally[WORK]);
    let workers = work().filter(|&work| work >= slowest.tally[WORK] / ALONE).count();
    Some(Verdict {
        losses,
        imbalance: work().max()? - work().sum::<u64>() / stints.len() as u64,
        alone: (workers == 1 && !has_tasks).then_some(slowest),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn losses(threads: &[(u64, u64)]) -> [u64; 3] {
        let stint = |&(work, faults): &(u64, u64)| {
            let mut tally = Tally::default();
            (tally[WORK], tally[Category::PageFaults as usize]) = (work, faults);
            Stint { length: 1100, tally, ..Stint::default() }
        };
        let stints = Vec::from_iter(threads.iter().map(stint));
        let losses = judge(&stints, Category::Barriers).unwrap().losses;
        [Category::Imbalance, Category::PageFaults, Category::Barriers]
            .map(|it| losses[it as usize])
    }

    #[test]
    fn waiting_goes_to_what_the_slowest_thread_did_more_of() {
        assert_eq!(losses(&[(1000, 0), (400, 0)]), [600, 0, 200]);
        assert_eq!(losses(&[(200, 800), (200, 0), (200, 0)]), [0, 1600, 300]);
        assert_eq!(losses(&[(600, 400), (400, 100)]), [200, 300, 200]);
    }
}
