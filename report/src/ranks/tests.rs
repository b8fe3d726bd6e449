//! Replays of generated traces.

use emul_profile::measurements::Stack;
use emul_profile::measurements::mpi::Operation::*;
use emul_profile::measurements::mpi::*;
use emul_profile::{Events, Profile, Rank};

use super::job::{Job, Traces};

const NETWORK: Network =
    Network { latency: 1000, overhead: 0, poll: 10, kibibyte: 1024, eager_limit: 100 };
const WAIT: Operation = Wait { age: 1 };

/// Work, and then a call at a site.
type Line = (u64, u32, Vec<Operation>);

fn job(ranks: impl IntoIterator<Item = Option<Vec<Line>>>) -> Job {
    let ranks: Vec<_> = ranks.into_iter().collect();
    let (size, mut profile) = (Some(ranks.len() as u32), Profile::new(Events::default()));
    for (lines, number) in ranks.into_iter().zip(0..) {
        let Some(lines) = lines else { continue };
        let mut bytes = Vec::new();
        for (work, site, operations) in lines {
            let event = StepEvent::Call { site, size: Size::Unknown, operations };
            Stream::encode(&Step { work, event }, &mut bytes);
        }
        let site = |site| MpiSite { function: format!("MPI_{site}"), ..MpiSite::default() };
        profile.measurements.mpi_traces.push(MpiTrace {
            rank: Rank { number, size },
            network: NETWORK,
            is_in_cycles: true,
            start: 0,
            ending: TraceEnding::Finalized,
            sites: (0..3).map(site).collect(),
            omissions: Vec::new(),
            threads: None,
            work_beside: 0,
            places: vec![Stack::default()],
            steps: Stream::new(None, bytes),
            polls: Stream::default(),
        });
    }
    let mut traces = Traces::default();
    traces.add(&profile, &[]);
    traces.replay(None).unwrap()
}

fn send(to: u32, tag: u32, bytes: u64) -> Operation {
    Send { communicator: 0, to, tag, bytes: Some(bytes), mode: SendMode::Standard }
}

fn receive(from: Option<u32>, tag: u32) -> Operation {
    Receive { communicator: 0, from, tag: Some(tag), is_probe: false }
}

fn barrier() -> Operation {
    Collective { communicator: 0, pattern: Pattern::Barrier, root: 0, size: Size::Bytes(0) }
}

fn waiting(job: &Job) -> Vec<u64> {
    job.members().map(|member| member.times()[1]).collect()
}

#[test]
fn a_message_takes_its_latency_and_its_bytes_and_a_large_one_waits_for_its_receive() {
    let pair = |bytes| {
        job([
            vec![(500, 0, vec![send(1, 0, bytes), WAIT])],
            vec![(1500, 0, vec![receive(Some(0), 0), WAIT])],
        ]
        .map(Some))
    };
    let (small, large) = (pair(100), pair(101));
    assert_eq!((small.elapsed(), waiting(&small)), (1600, vec![0, 0]));
    assert_eq!((large.elapsed(), waiting(&large)), (3601, vec![1000, 0]));
}

#[test]
fn a_master_answers_whoever_asks_first_in_the_replay() {
    let serve = |from| {
        [
            (0, 0, vec![receive(None, 0), Matched { age: 1, from }, WAIT]),
            (0, 1, vec![send(from, 1, 0), WAIT]),
        ]
    };
    let ask =
        |work| vec![(work, 0, vec![send(0, 0, 0), WAIT]), (0, 1, vec![receive(Some(0), 1), WAIT])];
    for real_order in [[1, 2], [2, 1]] {
        let job = job([real_order.map(serve).concat(), ask(90_000), ask(10_000)].map(Some));
        assert_eq!(waiting(&job), [89_000, 1000, 1000]);
    }
}

#[test]
fn the_real_order_is_kept_if_the_program_depends_on_it() {
    let calls = vec![
        (0, 0, vec![receive(None, 0), Matched { age: 1, from: 1 }, WAIT]),
        (0, 1, vec![receive(Some(2), 0), WAIT]),
    ];
    let sender = |work| vec![(work, 0, vec![send(0, 0, 0), WAIT])];
    let job = job([calls, sender(9000), sender(10)].map(Some));
    assert!(
        job.elapsed() == 10_000 && job.notes.len() == 1 && job.notes[0].contains("wildcards"),
        "{:?}",
        job.notes
    );
}

#[test]
fn sends_that_cross_are_taken_to_be_buffered() {
    let rank = |other| {
        Some(vec![
            (0, 0, vec![send(other, 0, 5000), WAIT]),
            (0, 1, vec![receive(Some(other), 0), WAIT]),
        ])
    };
    let job = job((0..4096).map(|own| rank(own ^ 1)));
    assert!(job.notes[0].contains("buffer 4,096 sends"), "{:?}", job.notes);
    assert_eq!(job.elapsed(), 8000);
}

/// Each step exchanges with both neighbours and ends in a barrier. Rank 7 works twice as long.
fn ring(size: u32, steps: usize) -> Vec<Option<Vec<Line>>> {
    let rank = |rank: u32| {
        let sides = [(rank + 1) % size, (rank + size - 1) % size];
        let exchange =
            [sides.map(|it| receive(Some(it), 0)), sides.map(|it| send(it, 0, 8))].concat();
        let waits = (1..=4).map(|age| Wait { age });
        let work = if rank == 7 { 200_000 } else { 100_000 };
        Some(
            vec![
                [
                    (work, 0, exchange.into_iter().chain(waits).collect()),
                    (0, 1, vec![barrier(), WAIT])
                ];
                steps
            ]
            .concat(),
        )
    };
    (0..size).map(rank).collect()
}

#[test]
fn four_thousand_ranks_are_replayed() {
    let job = job(ring(4096, 5));
    let json = job.json(1);
    assert_eq!(job.elapsed(), 5 * (200_000 + 1016 + 12 * 1000));
    assert_eq!(
        (job.replayed.messages.len(), json["matrix"].as_array().unwrap().len()),
        (40_960, 8192)
    );
    assert!((job.efficiencies().load_balance - 0.5).abs() < 0.001);
    assert_eq!(json["findings"][0]["kind"], "collective");
}

#[test]
fn the_others_go_on_without_a_missing_or_killed_rank() {
    let mut ranks = ring(16, 4);
    ranks[3] = None;
    ranks[9].iter_mut().for_each(|lines| lines.truncate(3));
    let job = job(ranks);
    assert!(!job.is_whole && job.notes[0].contains("no trace of rank 3"), "{:?}", job.notes);
    // Each step's 100,000 cycles more of rank 7, less the time that the 8 bytes take.
    assert_eq!((waiting(&job)[0], job.member(0).unwrap().history.calls.len()), (4 * 99_992, 8));
}

#[test]
fn any_trace_is_replayed_to_its_end() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut line = || {
            let mut operation = || {
                let [a, b, c] = [(); 3].map(|()| random.u32(..4));
                let (age, some, flag) = (b.into(), Some(b).filter(|_| c > 0), c > 1);
                let bytes = Some([8, 5000, u64::MAX][c as usize % 3]);
                let pattern =
                    [Pattern::Broadcast, Pattern::Gather, Pattern::Scan, Pattern::Alltoall]
                        [c as usize];
                let recipes = [
                    CommunicatorRecipe::Split { colour: some, key: 0 },
                    CommunicatorRecipe::Subgrid(vec![(b, flag), (c, !flag)]),
                    CommunicatorRecipe::Bridge { local_leader: 0, leader: Some((0, b)), tag: 0 },
                    CommunicatorRecipe::Merge { is_high: flag },
                ];
                let all = [
                    Send { communicator: a / 2, to: b, tag: 0, bytes, mode: SendMode::Standard },
                    Receive { communicator: a / 2, from: some, tag: None, is_probe: flag },
                    Collective { communicator: a, pattern, root: b, size: Size::PerRank(u64::MAX) },
                    Derive { parent: a, recipe: recipes[random.usize(..4)].clone() },
                    Access { window: a, target: b, bytes, reads: flag, has_request: true },
                    Wait { age },
                    Offer { age, pool: a / 2 },
                    WaitAny { age, pool: a / 2 },
                    Cancel { age },
                    Lock { window: 0, target: some, is_exclusive: flag },
                    Unlock { window: 0, target: some },
                    Expect { window: a, group: b, is_end: flag },
                ];
                all[random.usize(..all.len())].clone()
            };
            (100, 0, vec![operation(), operation(), operation()])
        };
        let job = job([(); 3].map(|()| Some((0..12).map(|_| line()).collect())));
        assert!(job.members().all(|member| member.history.calls.len() == 12));
        assert!(job.json(1)["elapsed"].is_u64() && job.timeline(3, 5).lanes.len() == 3);
    }
}
