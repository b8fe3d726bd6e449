// The test module `suites` says what the cases are for.
// build: c++ -O2 -g $SRC -o $OUT -lbenchmark
#include <benchmark/benchmark.h>

#include <cstdlib>

static volatile unsigned long sink;

__attribute__((noipa)) static void spin(long rounds) {
    for (long round = 0; round < rounds; round++) sink = sink * 31 + round;
}

__attribute__((noipa)) static void planted(long rounds) {
    for (long round = 0; round < rounds; round++) sink = sink * 33 + round;
}

static void small(benchmark::State &state) {
    const char *setting = getenv("PLANTED");
    long extra = setting ? atol(setting) : 0;
    bool gives_up = getenv("GIVE_UP");
    for (auto _ : state) {
        spin(1000);
        planted(extra);
        if (gives_up) state.SkipWithError("as asked");
    }
}
BENCHMARK(small);

static void large(benchmark::State &state) {
    while (state.KeepRunningBatch(3))
        for (int i = 0; i < 3; i++) spin(state.range(0));
}
BENCHMARK(large)->Arg(10000)->MinTime(0.25)->Threads(2);

static void prepared(benchmark::State &state) {
    for (auto _ : state) {
        state.PauseTiming();
        spin(20000);
        state.ResumeTiming();
        spin(1000);
    }
}
BENCHMARK(prepared);

BENCHMARK_MAIN();
