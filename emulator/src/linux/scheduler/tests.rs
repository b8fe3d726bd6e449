//! The scheduler, driven by scripted threads on a simulated clock.

use emul_cachesim::ThreadCosts;

use super::*;
use crate::execution::{SliceReport, Stop, Work};
use crate::{Activity, GuestAddr};

const A: ThreadId = ThreadId(1);
const B: ThreadId = ThreadId(2);
const C: ThreadId = ThreadId(3);
const FUTEX: Cause = Cause::Futex { address: GuestAddr(8), restart: Restart::IfAsked };

/// Runnable threads from `A` on.
fn scheduler(threads: u32, cores: Option<u32>) -> Scheduler {
    let cores = cores.map(|count| Cores::new(count, ThreadCosts::default()));
    let mut scheduler = Scheduler::new(A, Clock::new(true, 0), cores);
    for id in (2..=threads).map(ThreadId) {
        scheduler.add(id, State::Runnable);
        scheduler.wake(id);
    }
    scheduler
}

fn begin(scheduler: &mut Scheduler) -> ThreadId {
    loop {
        assert!(scheduler.ready_count() > 0, "no thread can run");
        if let Some(id) = scheduler.begin_turn() {
            return id;
        }
    }
}

/// So many instructions, at one cycle each.
fn slice(instructions: u64) -> Executed {
    Executed {
        work: Work { instructions, cycles: instructions },
        stop: Stop::SliceOver,
        call: None,
        report: SliceReport::default(),
        program_counter: GuestAddr(0),
        fingerprint: None,
    }
}

/// The running thread executes up to `most` instructions.
fn execute(scheduler: &mut Scheduler, most: u64) {
    let instructions = scheduler.next_slice().instructions.min(most);
    scheduler.end_slice(&slice(instructions));
}

/// A turn of `instructions`, after which the thread may wait.
fn turn(scheduler: &mut Scheduler, instructions: u64, wait: Option<Wait>) -> ThreadId {
    let id = begin(scheduler);
    execute(scheduler, instructions);
    wait.into_iter().for_each(|wait| scheduler.wait(wait));
    scheduler.end_turn();
    id
}

fn until(deadline: Option<Instant>) -> Option<Wait> {
    Some(Wait { cause: FUTEX, deadline })
}

#[test]
fn the_thread_that_is_furthest_behind_runs_next() {
    let mut scheduler = scheduler(3, None);
    let order = [300, 100, 150, 100, 200, 200, 1].map(|work| turn(&mut scheduler, work, None));
    assert_eq!(order, [A, B, C, B, C, B, A]);
}

#[test]
fn a_woken_thread_gets_no_credit_for_its_wait() {
    let mut scheduler = scheduler(2, None);
    turn(&mut scheduler, 1, until(None));
    turn(&mut scheduler, 100_000, None);
    scheduler.wake(A);
    assert_eq!([10, 10, 10].map(|work| turn(&mut scheduler, work, None)), [B, A, B]);
}

#[test]
fn a_thread_that_is_woken_in_its_own_turn_is_queued_once() {
    let mut scheduler = scheduler(1, None);
    begin(&mut scheduler);
    scheduler.wait_in_kernel();
    scheduler.wake(A);
    scheduler.end_turn();
    assert_eq!(scheduler.ready_count(), 1);
}

#[test]
fn deadlines_pass_in_order_unless_the_wait_has_ended() {
    let mut scheduler = scheduler(3, None);
    let now = scheduler.clock().now();
    for delay in [3000, 1000, 2000] {
        turn(&mut scheduler, 1, until(Some(now + delay)));
    }
    assert_eq!(scheduler.take_timed_out(), None);
    scheduler.wake(C);
    scheduler.jump_to(now + 3000);
    let timed_out = std::iter::from_fn(|| scheduler.take_timed_out());
    assert_eq!(timed_out.collect::<Vec<_>>(), [(B, FUTEX), (A, FUTEX)]);
}

#[test]
fn a_suspended_thread_does_not_run_even_if_it_is_woken() {
    let mut scheduler = scheduler(2, None);
    turn(&mut scheduler, 1, until(None));
    scheduler.suspend(A);
    scheduler.wake(A);
    assert_eq!([9, 9].map(|work| turn(&mut scheduler, work, None)), [B, B]);
    scheduler.resume(A);
    assert_eq!([9, 9].map(|work| turn(&mut scheduler, work, None)), [B, A]);
}

#[test]
fn the_child_of_a_fork_has_one_thread_and_has_used_no_time() {
    for cores in [None, Some(1)] {
        let mut scheduler = scheduler(3, cores);
        turn(&mut scheduler, 3000, until(Some(u64::MAX)));
        let survivor = begin(&mut scheduler);
        scheduler.after_fork();
        scheduler.end_turn();
        assert_eq!((scheduler.next_deadline(), scheduler.clock().cpu_time()), (None, 0));
        assert!((0..200).all(|_| turn(&mut scheduler, u64::MAX, None) == survivor));
    }
}

#[test]
fn threads_on_their_own_cores_take_no_longer_than_one() {
    let elapsed = |cores| {
        let mut scheduler = scheduler(2, Some(cores));
        while scheduler.clock().cpu_time() < 10_000_000 {
            turn(&mut scheduler, u64::MAX, None);
        }
        scheduler.clock().cycles() as f64
    };
    assert!((elapsed(1) / elapsed(2) - 2.0).abs() < 0.02);
}

#[test]
fn a_thread_only_runs_on_the_cores_that_it_allows() {
    let mut scheduler = scheduler(2, Some(4));
    begin(&mut scheduler);
    scheduler.set_affinity(A, [3].into());
    assert!(scheduler.must_give_way());
    scheduler.end_turn();
    while turn(&mut scheduler, 1000, None) != A {}
    assert_eq!(scheduler.core_of(A), Some(3));
}

#[test]
fn spans_cover_a_wait_and_the_work_around_it() {
    let mut scheduler = scheduler(2, Some(2));
    assert_eq!(turn(&mut scheduler, 100, until(None)), A);
    turn(&mut scheduler, 5000, None);
    scheduler.wake(A);
    while turn(&mut scheduler, 100, None) != A {}
    let spans: Vec<_> =
        std::iter::from_fn(|| scheduler.take_span()).filter(|span| span.thread == A).collect();
    let activities: Vec<_> = spans.iter().map(|span| span.activity).collect();
    assert_eq!(activities, [Activity::Working, Activity::AtFutex(GuestAddr(8)), Activity::Working]);
    assert!(spans.windows(2).all(|pair| pair[0].times[1] == pair[1].times[0]));
}

#[test]
fn a_spinning_thread_sleeps_until_the_write_that_it_waits_for() {
    let mut scheduler = scheduler(2, Some(2));
    assert_eq!(begin(&mut scheduler), A);
    while !scheduler.must_give_way() {
        let report = SliceReport { has_read: true, ..SliceReport::default() };
        scheduler.end_slice(&Executed { stop: Stop::Pause, report, ..slice(5) });
    }
    scheduler.end_turn();
    assert_eq!(begin(&mut scheduler), B);
    let report = SliceReport { disturbed: vec![(0, 400)], ..SliceReport::default() };
    scheduler.end_slice(&Executed { report, ..slice(500) });
    scheduler.end_turn();
    assert_eq!(begin(&mut scheduler), A);
    assert_eq!(scheduler.next_slice().placement.map(|placement| placement.clock), Some(400));
}

#[test]
fn a_signal_ends_a_sleep_that_is_only_over_in_real_time() {
    let cores = Cores::new(2, ThreadCosts::default());
    let mut scheduler = Scheduler::new(A, Clock::new(false, 0), Some(cores));
    scheduler.add(B, State::Runnable);
    scheduler.wake(B);
    let deadline = Some(scheduler.clock().after(u64::MAX / 8));
    turn(
        &mut scheduler,
        1,
        Some(Wait { cause: Cause::Sleep { remaining: GuestAddr(0) }, deadline }),
    );
    scheduler.expire(A);
    scheduler.take_timed_out().unwrap();
    scheduler.wake(A);
    assert!((0..10).all(|_| turn(&mut scheduler, 1000, None) == B));
    scheduler.signalled(A);
    assert!((0..2).any(|_| turn(&mut scheduler, 1000, None) == A));
}

/// Threads compute, poll, yield, wait and wake each other at random.
#[test]
fn no_runnable_thread_waits_long_for_its_turn() {
    const THREADS: u32 = 5;
    /// In nanoseconds of the others' work: a time slice and a turn for each, with some room.
    const LONGEST_WAIT: u64 = THREADS as u64 * 2_000_000;
    for (seed, cores) in (0..12).zip([None, Some(1), Some(2), Some(8)].into_iter().cycle()) {
        let (mut random, mut scheduler) = (Random::new(seed), scheduler(THREADS, cores));
        let habits: Vec<_> = (0..=THREADS).map(|_| random.next() % 4).collect();
        let mut last_seen = [0; THREADS as usize + 1];
        for _ in 0..3000 {
            let id = begin(&mut scheduler);
            while !scheduler.must_give_way() && scheduler.has_instructions_left() {
                act(&mut scheduler, id, habits[id.0 as usize], &mut random);
            }
            scheduler.end_turn();
            while scheduler.take_span().is_some() {}
            let now = scheduler.clock().cpu_time();
            for other in (1..=THREADS).map(ThreadId) {
                if other == id || !scheduler.can_run(other) {
                    last_seen[other.0 as usize] = now;
                }
                let waited = now - last_seen[other.0 as usize];
                assert!(waited <= LONGEST_WAIT, "seed {seed}: {other:?} has waited {waited} ns");
            }
        }
    }
}

fn act(scheduler: &mut Scheduler, id: ThreadId, habit: u64, random: &mut Random) {
    execute(scheduler, if habit == 0 { u64::MAX } else { 1 + random.next() % 2000 });
    let kind = if habit == 1 { CallKind::Yield } else { CallKind::Other };
    if habit == 0 || !scheduler.admit_call(kind) {
        return;
    }
    scheduler.count_call();
    let other = ThreadId(1 + (random.next() % 5) as u32);
    if !scheduler.can_run(other) {
        scheduler.wake(other);
    }
    match habit {
        1 => scheduler.give_way(),
        2 => {
            scheduler.wait_in_kernel();
            scheduler.wake(id);
        }
        _ if scheduler.ready_count() > 0 => scheduler.wait(Wait { cause: FUTEX, deadline: None }),
        _ => {}
    }
    scheduler.charge_call();
    scheduler.end_call(kind);
}
