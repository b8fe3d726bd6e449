//! Finds the loads that read what a recent store wrote, without running the code.
//!
//! The operations are evaluated on made-up values. Every register starts as a random number, sums
//! are worked out, and any other result is a hash of its inputs. Two addresses are then close only
//! if they are whatever the real values: `a[i]` and the `a[i + 1]` of the round before, or one field
//! reached through two copies of a pointer. Addresses that meet by chance are not seen.

use super::{Operation, Registers, Sum, Transfer, mix};

/// A load and the latest store that wrote any of its bytes, by their places in the round. If the
/// store is not the earlier, it is that of the round before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Forward {
    pub store: usize,
    pub load: usize,
    /// The store lacks some of the bytes, so the load has to wait until it has reached the cache.
    pub fails: bool,
    /// Among how many places the address is spread, as that of `counts[i % 4]` is among four.
    pub places: u8,
}

#[derive(Clone, Copy)]
struct Store {
    operation: usize,
    address: u64,
    bytes: u64,
    value: u64,
}

impl Store {
    fn overlaps(&self, address: u64, bytes: u64) -> bool {
        address.wrapping_sub(self.address) < self.bytes
            || self.address.wrapping_sub(address) < bytes
    }

    fn holds(&self, address: u64, bytes: u64) -> bool {
        self.bytes.checked_sub(bytes).is_some_and(|room| address.wrapping_sub(self.address) <= room)
    }
}

/// Of each register, and how few it can have if that is known.
struct Values([u64; Registers::COUNT], [u8; Registers::COUNT]);

impl Values {
    const START: Self = {
        let (mut values, mut number) = ([0; Registers::COUNT], 0);
        while number < Registers::COUNT {
            values[number] = mix(mix(1, number as u64), 2);
            number += 1;
        }
        Self(values, [0; _])
    };

    fn sum(&self, sum: Sum) -> u64 {
        let value = |register: Option<u8>| register.map_or(0, |it| self.0[usize::from(it)]);
        let scaled = value(sum.index).wrapping_mul(sum.scale.into());
        value(sum.base).wrapping_add(scaled).wrapping_add(sum.constant)
    }

    fn places(&self, registers: Registers) -> u8 {
        registers.numbers().map(|number| self.1[number]).fold(1, u8::max)
    }

    /// A plain move, load or store passes its value on. One of few values is taken to repeat.
    fn result(&self, operation: &Operation, place: usize, loaded: Option<u64>) -> u64 {
        if operation.values != 0 {
            return mix(place as u64, 5);
        }
        let mut inputs = operation.inputs.numbers().map(|number| self.0[number]).chain(loaded);
        let first = inputs.next().unwrap_or(0);
        inputs.fold(operation.class.map_or(first, |_| mix(first, place as u64)), mix)
    }
}

/// Kept between uses for its allocations.
#[derive(Default)]
pub(super) struct Forwarding {
    stores: Vec<Store>,
    /// Ordered by load.
    pub found: Vec<Forward>,
}

impl Forwarding {
    /// With `repeats`, the operations are a round that follows another.
    pub(super) fn find(&mut self, operations: &[Operation], repeats: bool) {
        self.stores.clear();
        self.found.clear();
        let has_stores = operations.iter().any(|it| it.store().is_some());
        if has_stores && operations.iter().any(|it| it.load().is_some()) {
            let mut values = Values::START;
            (0..=u8::from(repeats)).for_each(|_| self.evaluate(operations, &mut values, |_| {}));
        }
        // An inner loop is there only once, and its last round stores far from where its first loads.
        if operations.iter().any(|it| it.transfer == Transfer::LeavesLoop) {
            let moved = operations.iter().fold(Registers::NONE, |all, it| all | it.outputs);
            let is_fixed = |it: &Forward| {
                !operations[it.load].memory.is_some_and(|it| it.registers.intersects(moved))
            };
            self.found.retain(|it| it.store < it.load || is_fixed(it));
        }
    }

    /// The made-up address of each operation, in three rounds one after another.
    pub(super) fn addresses(operations: &[Operation]) -> [Vec<Option<u64>>; 3] {
        let (mut forwarding, mut values) = (Self::default(), Values::START);
        // Values that are set within a round settle during the first.
        forwarding.evaluate(operations, &mut values, |_| {});
        std::array::from_fn(|_| {
            let mut addresses = Vec::with_capacity(operations.len());
            forwarding.evaluate(operations, &mut values, |address| addresses.push(address));
            addresses
        })
    }

    fn evaluate(
        &mut self,
        operations: &[Operation],
        values: &mut Values,
        mut at: impl FnMut(Option<u64>),
    ) {
        self.found.clear();
        for (place, operation) in operations.iter().enumerate() {
            let address = operation.memory.and_then(|it| it.address).map(|it| values.sum(it));
            at(address);
            let loaded = operation.load().map(|load| match address {
                Some(address) => {
                    self.load(place, address, load.bytes.into(), values.places(load.registers))
                }
                None => mix(place as u64, self.stores.len() as u64),
            });
            let value = values.result(operation, place, loaded);
            if let Some((store, address)) = operation.store().zip(address) {
                let bytes = store.bytes.into();
                self.stores.push(Store { operation: place, address, bytes, value });
            }
            let sum = operation.sets.map(|(register, sum)| (register, values.sum(sum)));
            operation.outputs.numbers().for_each(|number| {
                (values.0[number], values.1[number]) = (value, operation.values)
            });
            sum.into_iter().for_each(|(register, sum)| values.0[usize::from(register)] = sum);
        }
    }

    fn load(&mut self, load: usize, address: u64, bytes: u64, places: u8) -> u64 {
        let Some(store) = self.stores.iter().rfind(|it| it.overlaps(address, bytes)) else {
            return mix(mix(address, 3), 4);
        };
        let fails = !store.holds(address, bytes);
        self.found.push(Forward { store: store.operation, load, fails, places });
        store.value
    }
}
