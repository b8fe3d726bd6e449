//! The work that both suites time. The test module `suites` says what the cases are for.

use std::hint::black_box;

#[inline(never)]
pub fn spin(rounds: u64) -> u64 {
    (0..black_box(rounds)).fold(1, |hash, round| black_box(hash * 31 + round))
}

/// Does nothing, unless a regression is planted.
#[inline(never)]
pub fn planted(rounds: u64) -> u64 {
    (0..black_box(rounds)).fold(2, |hash, round| black_box(hash * 33 + round))
}

pub fn planted_rounds() -> u64 {
    std::env::var("PLANTED").map_or(0, |rounds| rounds.parse().unwrap())
}
