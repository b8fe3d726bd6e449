//! Seeds for the property tests.

use std::ops::Range;

/// `0..usual`, unless `EMUL_TEST_SEEDS=FIRST..END` asks for a longer search or one case.
pub(crate) fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("EMUL_TEST_SEEDS") else { return 0..usual };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.expect("EMUL_TEST_SEEDS is FIRST..END")
}

pub(crate) fn pick<T: Copy>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
