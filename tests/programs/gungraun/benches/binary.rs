use gungraun::Cachegrind;
use gungraun::prelude::*;

#[binary_benchmark]
#[bench::five_hundred("500")]
fn sort(length: &str) -> Command {
    Command::new(env!("CARGO_BIN_EXE_sorter")).arg(length).build()
}

binary_benchmark_group!(name = all, benchmarks = sort);

main!(
    config = BinaryBenchmarkConfig::default().tool(Cachegrind::default()),
    binary_benchmark_groups = all
);
