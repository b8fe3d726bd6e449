use criterion::{BatchSize, Criterion, criterion_group, criterion_main};
use suites::{planted, planted_rounds, spin};

fn cases(criterion: &mut Criterion) {
    let extra = planted_rounds();
    let mut group = criterion.benchmark_group("spin");
    group.bench_function("small", |it| it.iter(|| spin(1000) + planted(extra)));
    group.bench_function("large (10x)", |it| it.iter(|| spin(10_000)));
    group.bench_function("prepared", |it| {
        it.iter_batched(|| spin(20_000), |_| spin(1000), BatchSize::PerIteration)
    });
}

criterion_group!(all, cases);
criterion_main!(all);
