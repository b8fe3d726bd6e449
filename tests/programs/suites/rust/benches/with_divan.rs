use divan::Bencher;
use suites::{planted, planted_rounds, spin};

#[divan::bench]
fn small(bencher: Bencher) {
    let extra = planted_rounds();
    bencher.bench(|| spin(1000) + planted(extra));
}

mod sized {
    #[divan::bench(args = [10_000], sample_size = 7)]
    fn large(rounds: u64) -> u64 {
        suites::spin(rounds)
    }
}

#[divan::bench]
fn prepared(bencher: Bencher) {
    bencher.with_inputs(|| spin(20_000)).bench_values(|_| spin(1000));
}

#[divan::bench]
fn skipped(_: Bencher) {}

fn main() {
    divan::main();
}
