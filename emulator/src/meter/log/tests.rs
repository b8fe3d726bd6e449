//! Replays records such as generated code would have written.

use emul_cachesim::{Event, Machine};

use super::*;
use crate::meter::tests::{block, meter_with, total};
use crate::meter::{Description, Probe};
use crate::{Optimisation, PlanOptions};

fn record(kind: ProbeKind, instruction: u32, value: u64, clock: Ticks) -> Record {
    let probe = Probe { instruction, description: Description::new(kind, 8, 0) };
    Record { probe, value, clock, ..Record::default() }
}

fn log_of(records: Vec<Record>) -> Log {
    Log { length: records.len(), records, ..Log::new() }
}

#[test]
fn batches_cost_what_single_records_do() {
    use ProbeKind::*;
    for seed in 0..20 {
        let [batches, singles] = [vec![], vec![Optimisation::StagedReplay]].map(|disabled| {
            let cycles = Some(Machine::default());
            let mut meter = meter_with(PlanOptions {
                cycles,
                branches: true,
                disabled,
                ..PlanOptions::default()
            });
            block(&mut meter, 0x1000, 16);
            let (mut random, mut clock) = (fastrand::Rng::with_seed(seed), meter.clock().ticks());
            let mut records = Vec::new();
            while records.len() < 3 * MOST_RECORDS {
                let kind = [Fetch, Read, Write, WrongDirection, WrongTarget][random.usize(..5)];
                // Few sets, so that LL evicts.
                let address = (random.u64(1..40) << 20) + random.u64(..128);
                clock += Ticks(4 * random.u64(1..30));
                let record = record(kind, random.u32(..16), address, clock);
                let straddles = record.is_access() && address % 64 > 56;
                records.extend(std::iter::repeat_n(record, 1 + usize::from(straddles)));
            }
            log_of(records).drain(&mut meter);
            let counts = meter.take_counts(None, false);
            for event in [Event::I1mr, Event::DLmr, Event::DLmw, Event::Bim, Event::CyMem] {
                assert!(total(&counts, event) > 0, "{event:?}");
            }
            let extras = counts.extras.iter().map(|it| (it.instruction, it.event as u8, it.amount));
            let mut extras = Vec::from_iter(extras);
            extras.sort_unstable();
            extras
        });
        assert_eq!(batches, singles, "seed {seed}");
    }
}

#[test]
fn an_access_that_misses_two_lines_across_a_full_log_is_one_miss() {
    let mut meter = meter_with(PlanOptions::default());
    block(&mut meter, 0x1000, 2);
    let clock = meter.clock().ticks();
    let [earlier, straddle] =
        [(0, 0x5000), (1, 0x803c)].map(|(at, address)| record(ProbeKind::Read, at, address, clock));
    let mut log = log_of(vec![earlier, straddle]);
    log.drain_completed(&mut meter);
    (log.records[log.length], log.length) = (straddle, log.length + 1);
    log.drain(&mut meter);
    assert_eq!(total(&meter.take_counts(None, false), Event::D1mr), 2);
}

#[test]
fn an_instruction_that_faults_keeps_only_the_miss_of_its_fetch() {
    use ProbeKind::*;
    let mut meter = meter_with(PlanOptions::default());
    block(&mut meter, 0x1000, 2);
    let clock = meter.clock().ticks();
    let records = [(Read, 0, 0x5000), (Fetch, 1, 0x1004), (Read, 1, 0x6000), (Write, 1, 0x7000)];
    let records = records.map(|(kind, at, address)| record(kind, at, address, clock));
    log_of(records.into()).drain_to_fault(&mut meter, InstructionId(1), clock);
    let counts = meter.take_counts(None, false);
    assert_eq!([Event::I1mr, Event::D1mr, Event::D1mw].map(|it| total(&counts, it)), [1, 1, 0]);
}
