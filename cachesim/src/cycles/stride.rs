//! How the accesses of a loop move from one round to the next.

use super::Operation;
use super::dataflow::Dataflow;
use super::forwarding::Forwarding;

/// From the kindest to the caches to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stride {
    /// No address moves.
    #[default]
    None,
    /// Every byte on the way is used.
    Unit,
    Bytes(u32),
    /// The code does not tell.
    Unknown,
    /// By an amount that is set outside the loop.
    Fixed,
    /// The address comes from data that the loop loads.
    Indirect,
    /// Misses have shown no pattern.
    Irregular,
}

impl Stride {
    const NAMED: [Self; 6] =
        [Self::None, Self::Unit, Self::Unknown, Self::Fixed, Self::Indirect, Self::Irregular];

    /// As profiles store it.
    pub fn number(self) -> u32 {
        match self {
            Self::Bytes(bytes) => bytes + Self::NAMED.len() as u32,
            _ => Self::NAMED.iter().position(|&it| it == self).unwrap_or(0) as u32,
        }
    }

    pub fn numbered(number: u32) -> Self {
        let bytes = || Self::Bytes(number - Self::NAMED.len() as u32);
        Self::NAMED.get(number as usize).copied().unwrap_or_else(bytes)
    }

    /// A step in made-up values is small only if it is a constant.
    pub(super) fn of_step(step: u64) -> Self {
        i32::try_from(step as i64).map_or(Self::Fixed, |step| Self::Bytes(step.unsigned_abs()))
    }

    /// The worst among the accesses of a round, whose loads `dataflow` has traced.
    pub(super) fn of_round(operations: &[Operation], dataflow: &Dataflow) -> Self {
        let [first, second, third] = Forwarding::addresses(operations);
        let step = |index: usize| Some(third[index]?.wrapping_sub(second[index]?));
        let accesses = || (0..operations.len()).filter(|&it| operations[it].memory.is_some());
        let moving = || accesses().filter(|&it| step(it) != Some(0));
        let moving_loads = moving().fold(0, |all, it| all | dataflow.own_load(it));
        let is_dense = |index: usize, length: u32| {
            let is_near = |&other: &usize| {
                let apart = third[other].zip(third[index]).map(|(a, b)| a.abs_diff(b));
                step(other) == step(index) && apart.is_some_and(|it| it < length.into())
            };
            let place = |it: usize| (third[it], operations[it].memory.map_or(0, |it| it.bytes));
            let mut places = Vec::from_iter(accesses().filter(is_near).map(place));
            places.sort_unstable();
            places.dedup();
            places.iter().map(|place| u32::from(place.1)).sum::<u32>() >= length
        };
        let stride = |index: usize| {
            let earlier = second[index].zip(first[index]).map(|(b, a)| b.wrapping_sub(a));
            match step(index).filter(|_| step(index) == earlier).map(Self::of_step) {
                Some(Self::Bytes(length)) if is_dense(index, length) => Self::Unit,
                Some(stride) => stride,
                None if dataflow.loads_behind_address(index) & moving_loads != 0 => Self::Indirect,
                None => Self::Unknown,
            }
        };
        moving().map(stride).max().unwrap_or_default()
    }
}
