use std::hint::black_box;

use gungraun::prelude::*;
use gungraun::{Callgrind, EventKind, FlamegraphConfig};

#[library_benchmark]
#[bench::small(10)]
#[bench::large(20)]
fn fibonacci(n: u64) -> u64 {
    black_box(sorter::fibonacci(black_box(n)))
}

#[library_benchmark]
#[bench::descending(sorter::descending(300))]
fn sort(mut values: Vec<u32>) -> Vec<u32> {
    sorter::insertion_sort(black_box(&mut values));
    values
}

library_benchmark_group!(name = all, benchmarks = [fibonacci, sort]);

main!(
    config = LibraryBenchmarkConfig::default().pass_through_env("SORTER_EXTRA").tool(
        Callgrind::default()
            .flamegraph(FlamegraphConfig::default())
            .soft_limits([(EventKind::Ir, 1.0)])
    ),
    library_benchmark_groups = all
);
