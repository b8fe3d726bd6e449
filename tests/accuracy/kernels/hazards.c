// Kernels whose time depends on what one stretch of code does not show: values that pass through
// memory and calls, the trips of a loop, and where in memory the data lies.

#include <immintrin.h>
#include <math.h>

#include "clock.h"
#include "harness.h"

enum { N = 2048, PASSES = 100, MIB = 1 << 20 };
static u8 bytes[N + 8], runs[N];
static u32 words[N + 8], counters[4][256];
static double xs[N + 8], ys[N];
static u64 *cells, *other_cells;
static size_t position;

static void fill(void) {
    FOR(i, N) {
        bytes[i] = words[i] = next_random();
        runs[i] = i / 256;
        xs[i] = 0.5 + (words[i] % 1000) / 1000.0;
    }
}

static void *allocate(size_t size) { return memset(aligned_alloc(4096, size), 1, size); }
static void medium_array(void) { cells = allocate(9 * MIB); }
static void large_arrays(void) { cells = allocate(64 * MIB), other_cells = allocate(64 * MIB); }

#define EACH(i, step)                                                                              \
    FOR(pass, ({ BARRIER(); PASSES; })) for (size_t i = 0; i < N; i += step)

KERNEL(histogram, one_table, fill, SCALAR) {
    EACH(i, 1) counters[0][runs[i]]++;
    return counters[0][0];
}

KERNEL(histogram, four_tables, fill, SCALAR) {
    EACH(i, 4) {
        counters[0][runs[i]]++, counters[1][runs[i + 1]]++;
        counters[2][runs[i + 2]]++, counters[3][runs[i + 3]]++;
    }
    return counters[0][0];
}

static volatile union {
    u32 halves[2];
    u64 whole;
} pair;

KERNEL(pack, through_memory, fill) {
    u64 sum = 0;
    EACH(i, 1) pair.halves[0] = words[i], pair.halves[1] = i, sum += pair.whole;
    return sum;
}

KERNEL(pack, in_register, fill) {
    u64 sum = 0;
    EACH(i, 1) pair.whole = words[i] | i << 32, sum += pair.whole;
    return sum;
}

struct Average {
    double value;
};

__attribute__((noipa)) static void add_sample(struct Average *average, double sample) {
    average->value = average->value * 0.9 + sample;
}

KERNEL(smooth, called, fill) {
    struct Average average = {0};
    EACH(i, 1) add_sample(&average, xs[i]);
    return average.value;
}

KERNEL(smooth, inlined, fill) {
    double value = 0;
    EACH(i, 1) value = value * 0.9 + xs[i];
    return value;
}

static inline u64 sum_columns(size_t row_length) {
    u64 sum = 0;
    FOR(column, 256) FOR(row, 1024) sum += cells[row * row_length + column];
    return sum;
}

KERNEL(column_walk, power_of_two, medium_array, SCALAR) { return sum_columns(1024); }
KERNEL(column_walk, padded, medium_array, SCALAR) { return sum_columns(1032); }

static inline size_t bucket(u64 key) { return key * key * 0x9e3779b97f4a7c15 >> 41; }

static inline u64 probe(int prefetches) {
    u64 sum = 0;
    FOR(i, 50000) {
        if (prefetches) __builtin_prefetch(&cells[bucket(position + i + 16)]);
        u64 value = cells[bucket(position + i)] + i;
#pragma GCC unroll 16
        FOR(round, 16) value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
        sum += value;
    }
    position += 50000;
    return sum;
}

KERNEL(probe, plain, large_arrays, SCALAR) { return probe(0); }
KERNEL(probe, prefetched, large_arrays, SCALAR) { return probe(1); }

KERNEL(clear, stores, large_arrays) {
    FOR(i, 4 * MIB) _mm_store_si128((__m128i *)cells + i, _mm_set_epi64x(1, 2));
    return cells[0];
}

KERNEL(clear, non_temporal, large_arrays) {
    FOR(i, 4 * MIB) _mm_stream_si128((__m128i *)cells + i, _mm_set_epi64x(1, 2));
    return cells[0];
}

static inline u64 refill(int bypasses) {
    __m128i *to = (__m128i *)cells, value = _mm_set1_epi8(2);
    FOR(pass, ({ BARRIER(); 20; })) FOR(i, 8192) {
        if (bypasses) _mm_stream_si128(to + i, value);
        else _mm_store_si128(to + i, value);
    }
    return cells[0];
}

KERNEL(refill, stores, medium_array) { return refill(0); }
KERNEL(refill, non_temporal, medium_array) { return refill(1); }

static inline u64 evaluate(size_t terms) {
    OPAQUE(terms);
    FOR(pass, PASSES) for (size_t i = 0; i + terms <= N; i += terms) {
        double value = 0;
        FOR(term, terms) value = value * 0.5 + xs[i + term];
        ys[i] = value;
    }
    return ys[0];
}

KERNEL(series, long_loops, fill, SCALAR) { return evaluate(1024); }
KERNEL(series, short_loops, fill, SCALAR) { return evaluate(8); }

static inline u64 hash_keys(size_t length) {
    u64 sum = 0;
    OPAQUE(length);
    FOR(pass, PASSES) for (size_t i = 0; i + length <= N; i += length) {
        u64 hash = 0xcbf29ce484222325;
        FOR(byte, length) hash = (hash ^ bytes[i + byte]) * 0x100000001b3;
        sum += hash;
    }
    return sum;
}

KERNEL(keys, long_loops, fill, SCALAR) { return hash_keys(1024); }
KERNEL(keys, short_loops, fill, SCALAR) { return hash_keys(12); }

__attribute__((noipa)) static u64 scramble(u64 value) {
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    return (value ^ value >> 27) * 0x94d049bb133111eb;
}

KERNEL(scramble, chained, fill) {
    u64 value = 1;
    EACH(i, 1) value = scramble(value + i);
    return value;
}

KERNEL(scramble, apart, fill) {
    u64 sum = 0;
    EACH(i, 1) sum += scramble(i);
    return sum;
}

// A ring of 8,192 lines, in a random order, this many words apart.
static void make_ring(size_t spacing) {
    enum { LINKS = 8192 };
    static size_t order[LINKS];
    cells = allocate(LINKS * spacing * sizeof *cells);
    FOR(i, LINKS) {
        size_t other = next_random() % (i + 1);
        order[i] = order[other];
        order[other] = i * spacing;
    }
    FOR(i, LINKS) cells[order[i]] = order[(i + 1) % LINKS];
}

static void dense_ring(void) { make_ring(8); }
static void sparse_ring(void) { make_ring(520); }

static inline u64 follow_ring(void) {
    size_t link = 0;
    FOR(i, 8 * 8192) link = cells[link];
    return link;
}

KERNEL(ring, few_pages, dense_ring) { return follow_ring(); }
KERNEL(ring, many_pages, sparse_ring) { return follow_ring(); }

KERNEL(prefix_sum, reloaded, fill, SCALAR) {
    volatile double *sums = ys;
    FOR(pass, PASSES) FOR(i, N - 1) sums[i + 1] = sums[i] + xs[i];
    return ys[N - 1];
}

KERNEL(prefix_sum, carried, fill, SCALAR) {
    double sum = 0;
    EACH(i, 1) ys[i] = sum += xs[i];
    return ys[N - 1];
}

KERNEL(sine, library, fill) {
    EACH(i, 2) ys[i] = sin(xs[i]);
    return ys[0];
}

KERNEL(tally, in_turn, fill, SCALAR) {
    EACH(i, 1) counters[0][i % 4] += words[i];
    return counters[0][0];
}

KERNEL(tally, spread, fill, SCALAR) {
    EACH(i, 1) counters[0][i % 256] += words[i];
    return counters[0][0];
}
