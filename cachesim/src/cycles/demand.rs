//! What each operation asks of a core's resources, in hundredths of a cycle.

use super::class::Unit;
use super::{Machine, Operation, PER_CYCLE, Transfer};

/// Beyond the [`Unit`]s, indices into a [`Demand`].
pub(super) const ISSUE: usize = Unit::COUNT;
pub(super) const INTEGER_UNITS: usize = ISSUE + 1;
pub(super) const VECTOR_UNITS: usize = ISSUE + 2;
pub(super) const LOADS: usize = ISSUE + 3;
pub(super) const STORES: usize = ISSUE + 4;
/// Loads whose forwarding fails go one at a time.
pub(super) const BLOCKED_LOADS: usize = ISSUE + 5;
pub(super) const RESOURCES: usize = ISSUE + 6;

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
            true => demand[VECTOR_UNITS] = PER_CYCLE * passes / core.vector_units,
            false if operation.fused => {}
            false => demand[INTEGER_UNITS] = PER_CYCLE.div_ceil(core.integer_units),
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
    demand[LOADS] = operation.load().map_or(0, |_| PER_CYCLE * passes / loads);
    // Stores that share a cycle share a line, and updates in place seldom do.
    let stores = if operation.load().is_some() { 1 } else { stores };
    demand[STORES] = operation.store().map_or(0, |_| PER_CYCLE * passes / stores);
    demand
}
