//! What each operation asks of a core's resources, in hundredths of a cycle.

use super::class::Unit;
use super::{Machine, MemoryOperand, Operation, PER_CYCLE, Transfer};

/// Beyond the [`Unit`]s, indices into a [`Demand`].
pub(super) const ISSUE: usize = Unit::COUNT;
pub(super) const INTEGER_UNITS: usize = ISSUE + 1;
pub(super) const VECTOR_UNITS: usize = ISSUE + 2;
pub(super) const LOADS: usize = ISSUE + 3;
pub(super) const STORES: usize = ISSUE + 4;
/// Loads whose forwarding fails go one at a time.
pub(super) const BLOCKED_LOADS: usize = ISSUE + 5;
pub(super) const RESOURCES: usize = ISSUE + 6;

/// Operations that depend on each other never fill all the units. In hundredths, these are what an
/// integer and a vector operation take of them, as fitted to the accuracy benchmark.
const INTEGER_LOAD: u32 = 130;
const VECTOR_LOAD: u32 = 120;
const LINE: u32 = 64;

/// For how long each resource is busy.
pub(super) type Demand = [u32; RESOURCES];

pub(super) fn demand(machine: &Machine, operation: &Operation) -> Demand {
    let core = &machine.core;
    let passes = u32::from(operation.vector_bits).div_ceil(core.vector_bits).max(1);
    let mut demand = [0; RESOURCES];
    let mut slots = 1;
    if let Some(class) = operation.class {
        let (cost, unit) = (machine.cost(class), class.unit());
        slots = cost.uops;
        if unit == Unit::Microcode {
            let lanes = u32::from(operation.vector_bits / 128).max(1);
            (demand[ISSUE], demand[unit as usize]) = (cost.interval * lanes, cost.interval * lanes);
            return demand;
        }
        demand[unit as usize] = cost.interval * passes;
        match unit.is_vector() {
            true => demand[VECTOR_UNITS] = VECTOR_LOAD * passes / core.vector_units,
            false if operation.fused => {}
            false => {
                demand[INTEGER_UNITS] = (INTEGER_LOAD * slots.min(2)).div_ceil(core.integer_units)
            }
        }
    }
    demand[ISSUE] = if operation.fused { 0 } else { (PER_CYCLE * slots).div_ceil(core.width) };
    if matches!(operation.transfer, Transfer::Taken | Transfer::Indirect) {
        let brancher = &mut demand[Unit::Brancher as usize];
        *brancher = (PER_CYCLE / core.taken_branches).max(*brancher);
    }
    let (loads, stores) = match operation.vector_bits {
        0 => (core.loads, core.stores),
        _ => (core.vector_loads, core.vector_stores),
    };
    // In 64ths. An access that straddles two lines takes two turns.
    let lines = |it: &MemoryOperand| {
        LINE + if it.is_misaligned && it.bytes >= 16 { LINE.min(it.bytes.into()) } else { 0 }
    };
    demand[LOADS] = operation.load().map_or(0, |it| PER_CYCLE * passes * lines(it) / LINE / loads);
    // Stores that share a cycle share a line, and updates in place seldom do.
    let each = if operation.load().is_some() { PER_CYCLE } else { PER_CYCLE / stores };
    demand[STORES] = operation.store().map_or(0, |it| each * passes * lines(it) / LINE);
    demand
}
