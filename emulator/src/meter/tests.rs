//! The meter, driven as an engine would drive it, with no guest.

use emul_cachesim::{Access, AccessKind, Caches, Event, Instructions};
use emul_callgraph::{FunctionId, GuestStack, Site};

use super::{Meter, Position, Transfer};
use crate::tool::tests::PlainCode;
use crate::*;

/// Each function has a page of code to itself.
fn pages() -> PlainCode {
    PlainCode(|address| FunctionId((address.0 >> 12) as u32))
}

struct EmptyStack;

impl GuestStack for EmptyStack {
    fn returns_to(&self, _: u64, _: Site) -> bool {
        false
    }
}

pub(super) fn meter_with(options: PlanOptions) -> Meter {
    Meter::new(Plan::new(PlanOptions { caches: Some(Caches::default()), ..options }).unwrap())
}

fn meter_with_calls() -> Meter {
    meter_with(PlanOptions { calls: Some(CallPlan::default()), ..PlanOptions::default() })
}

/// Instructions of four bytes, each with one read.
pub(super) fn block(meter: &mut Meter, start: u64, length: u64) -> (BlockId, InstructionId) {
    let instruction = |index| Instruction {
        address: GuestAddr(start + 4 * index),
        length: 4,
        reads: 1,
        ..Instruction::default()
    };
    let id = meter.blocks_mut().intern(&Vec::from_iter((0..length).map(instruction)));
    (id, meter.blocks().block(id).first)
}

fn run(meter: &mut Meter, block: BlockId, times: u64) {
    meter.advance(Instructions(u64::from(meter.blocks().block(block).length) * times));
    meter.add_executions(block, times as i64);
}

fn read(meter: &mut Meter, instruction: InstructionId, address: u64) -> bool {
    let at = meter.now(instruction);
    meter.access(at, Access { address, size: 8, kind: AccessKind::Read })
}

fn at(pc: u64, stack_pointer: u64) -> Position {
    Position { pc: GuestAddr(pc), stack_pointer, has_link_register: false }
}

pub(super) fn total(counts: &Counts, event: Event) -> u64 {
    let fixed = counts.executions.iter().map(|executions| {
        let Block { first, length } = counts.blocks[executions.block.0 as usize];
        let instructions = &counts.instructions[first.0 as usize..][..length as usize];
        executions.count * instructions.iter().map(|it| it.fixed_cost(event)).sum::<u64>()
    });
    let extras = counts.extras.iter().filter(|extra| extra.event == event);
    fixed.chain(extras.map(|extra| extra.amount)).sum()
}

#[test]
fn code_keeps_its_block_until_it_changes() {
    let mut meter = meter_with(PlanOptions::default());
    let first = block(&mut meter, 0x1000, 3);
    assert_ne!(block(&mut meter, 0x1000, 4), first);
    assert_eq!(block(&mut meter, 0x1000, 3), first);
}

#[test]
fn a_fault_counts_only_the_instructions_before_it() {
    let mut meter = meter_with(PlanOptions::default());
    let (id, _) = block(&mut meter, 0x1000, 5);
    meter.add_flat_executions(id, 3);
    meter.cut_short(id, 2, true);
    // The totals are below zero now, since the engine kept none.
    meter.charge(InstructionId(0), Event::Dr, 100);
    let counts = meter.take_counts(None, false);
    assert_eq!([Event::Ir, Event::Dr].map(|event| total(&counts, event)), [12, 112]);
    assert_eq!(total(&meter.take_counts(None, false), Event::Ir), 0);
}

#[test]
fn two_meters_share_nothing() {
    let mut meters = [(); 2].map(|()| meter_with(PlanOptions::default()));
    for (meter, times) in meters.iter_mut().zip([1, 10]) {
        let (id, first) = block(meter, 0x1000, 2);
        run(meter, id, times);
        assert_eq!([0x8000, 0x8008].map(|address| read(meter, first, address)), [true, false]);
    }
    let found = meters.map(|mut meter| {
        let counts = meter.take_counts(None, false);
        [Event::Ir, Event::D1mr, Event::DLmr].map(|event| total(&counts, event))
    });
    assert_eq!(found, [[2, 1, 1], [20, 1, 1]]);
}

#[test]
fn a_call_includes_what_happened_while_it_was_open() {
    let mut meter = meter_with_calls();
    let [(caller, site), (callee, load)] = [0x1000, 0x2000].map(|pc| block(&mut meter, pc, 3));
    let site = Site(site.0);
    meter.ensure_frame(at(0x1000, 0x9000), &mut pages());
    run(&mut meter, caller, 1);
    meter.calls.follow(Transfer::Call { site }, at(0x2000, 0x8ff0), &mut pages(), &EmptyStack);
    run(&mut meter, callee, 4);
    read(&mut meter, load, 0x5_0000);
    let back = Transfer::Return { site: Site(load.0), return_slot: 0x8ff0 };
    meter.calls.follow(back, at(0x1004, 0x8ff8), &mut pages(), &EmptyStack);
    run(&mut meter, caller, 1);
    read(&mut meter, InstructionId(site.0), 0x6_0000);

    let counts = meter.take_counts(None, false);
    let call = counts.calls.iter().find(|call| call.site.is_some()).unwrap();
    let inclusive =
        |event| call.inclusive[counts.events.iter().position(|&it| it == event).unwrap()];
    assert_eq!([Event::Ir, Event::Dr, Event::D1mr].map(inclusive), [12, 12, 1]);
    assert_eq!((call.calls, total(&counts, Event::Ir), total(&counts, Event::D1mr)), (1, 18, 2));
}

#[test]
fn a_thread_has_its_own_work_and_its_own_collection() {
    let mut meter = meter_with_calls();
    let (id, _) = block(&mut meter, 0x1000, 2);
    for (thread, times) in [(1, 1), (3, 10), (1, 100)] {
        meter.switch_to(ThreadId(thread));
        meter.ensure_frame(at(0x1000, 0x9000), &mut pages());
        run(&mut meter, id, times);
        meter.calls_mut().set_collecting(ThreadId(1), false, false);
    }
    assert_eq!([1, 2, 3].map(|id| meter.work(ThreadId(id)).instructions), [202, 0, 20]);
    assert_eq!(meter.clock().instructions(), Instructions(222));
    assert_eq!(total(&meter.take_counts(None, false), Event::Ir), 22);
}

#[test]
fn a_thread_with_the_number_of_an_ended_one_starts_afresh() {
    let mut meter = meter_with_calls();
    meter.switch_to(ThreadId(2));
    meter.ensure_frame(at(0x1000, 0x9000), &mut pages());
    meter.advance(Instructions(7));
    meter.end_thread();
    meter.switch_to(ThreadId(2));
    assert_eq!((meter.work(ThreadId(2)).instructions, meter.calls().depth()), (0, 0));
}
