//! What the replay must know about a trace beforehand, from one pass over it.

use emul_profile::measurements::mpi::{MpiTrace, Operation, Polls, Step, StepEvent};
use rustc_hash::FxHashMap;

/// A year at 3 GHz. More is taken for damage, and ends the trace.
const MOST_WORK: u64 = 1 << 56;

/// Whom the calls at one site address.
#[derive(Clone, Copy, Default)]
struct Addressing {
    /// Some call addressed another rank than the one that a wildcard had just matched.
    is_independent: bool,
    first_peer: Option<u32>,
    has_several_peers: bool,
    sends: bool,
}

/// What the job knows about one of a trace's sites.
#[derive(Clone, Copy)]
pub(in crate::ranks) struct SiteFacts {
    /// The first of those that are one call in the source. A compiler or lazy binding makes several.
    pub kin: usize,
    /// Whether the program goes on working when a test fails there.
    pub tests_between_work: bool,
    /// Whether the polls that fail there take time.
    pub pays_for_polls: bool,
}

pub(in crate::ranks) struct Survey<'a> {
    trace: &'a MpiTrace,
    /// How many of its steps are sound.
    steps: usize,
    /// Whether it ever receives from any source, and with any tag.
    pub wildcards: [bool; 2],
    /// Where the messages of wildcards came from in the real run, by request.
    sources: FxHashMap<u64, u32>,
    /// By site.
    addressing: Vec<Addressing>,
    facts: Vec<SiteFacts>,
}

impl<'a> Survey<'a> {
    pub(in crate::ranks) fn new(trace: &'a MpiTrace, facts: Vec<SiteFacts>) -> Self {
        let addressing = vec![Addressing::default(); trace.sites.len()];
        let sources = FxHashMap::default();
        let mut survey =
            Self { trace, steps: 0, wildcards: [false; 2], sources, addressing, facts };
        let (mut total_work, mut made, mut matched) = (0u64, 0u64, None);
        for Step { work, event } in trace.steps.iter() {
            total_work = total_work.saturating_add(work);
            let is_known = match event {
                StepEvent::Call { site, .. } => (site as usize) < trace.sites.len(),
                StepEvent::Sample { place } => (place as usize) < trace.places.len(),
                _ => true,
            };
            if !is_known || total_work > MOST_WORK {
                break;
            }
            survey.steps += 1;
            let StepEvent::Call { site, operations, .. } = event else { continue };
            for operation in &operations {
                made += u64::from(operation.makes_request());
                match *operation {
                    Operation::Matched { age, from } => {
                        survey.sources.insert(made.wrapping_sub(age), from);
                        matched = Some(from).filter(|_| !survey.defers(site, &operations));
                    }
                    Operation::Send { to, .. } => survey.addresses(site, to, matched).sends = true,
                    Operation::Receive { from, tag, .. } => {
                        survey.wildcards[0] |= from.is_none();
                        survey.wildcards[1] |= tag.is_none();
                        from.into_iter().for_each(|from| _ = survey.addresses(site, from, matched));
                    }
                    _ => {}
                }
            }
        }
        survey
    }

    fn addresses(&mut self, site: u32, peer: u32, matched: Option<u32>) -> &mut Addressing {
        let site = &mut self.addressing[self.facts[site as usize].kin];
        site.is_independent |= matched != Some(peer);
        site.has_several_peers |= *site.first_peer.get_or_insert(peer) != peer;
        site
    }

    /// Each with the polls before it that take time.
    pub(super) fn steps(&self) -> impl Iterator<Item = (Vec<Polls>, Step)> {
        let (mut polls, mut passed) = (self.trace.polls.iter().peekable(), 0);
        let is_paid =
            |it: &Polls| self.facts.get(it.site as usize).is_some_and(|it| it.pays_for_polls);
        self.trace.steps.iter().take(self.steps).map(move |step| {
            let due = || polls.next_if(|it| it.steps == passed).inspect(|_| passed = 0);
            let before = std::iter::from_fn(due).filter(is_paid).collect();
            passed += 1;
            (before, step)
        })
    }

    pub(super) fn source_of(&self, request: u64) -> Option<u32> {
        self.sources.get(&request).copied()
    }

    /// Whether the site takes its peer from a wildcard's status, as `status.MPI_SOURCE`.
    pub(super) fn answers(&self, site: u32) -> bool {
        let site = self.addressing[self.facts[site as usize].kin];
        site.has_several_peers && !site.is_independent
    }

    /// Whether the rank sends to whoever has asked, as a master does.
    pub(in crate::ranks) fn serves(&self) -> bool {
        self.addressing.iter().zip(0..).any(|(it, site)| it.sends && self.answers(site))
    }

    /// Whether a call is a test that would not have held the rank up, had it failed.
    pub(super) fn defers(&self, site: u32, operations: &[Operation]) -> bool {
        self.facts[site as usize].tests_between_work
            && !operations.iter().any(Operation::makes_request)
    }
}
