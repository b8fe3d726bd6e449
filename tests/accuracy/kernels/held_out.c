// Everyday kernels that no rule or parameter of the model may be chosen by.

#define _GNU_SOURCE
#include <ctype.h>
#include <math.h>

#include "clock.h"
#include "harness.h"

enum { N = 1 << 17, SMALL = 2048, MIB = 1 << 20 };
static u8 bytes[N + 8], text[2 * N];
static u32 words[N], results[N];
static float floats[N], other_floats[N], sums[SMALL];
static double *as, *bs, *cs;

static void *allocate(size_t size) { return memset(aligned_alloc(4096, size), 0, size); }

static void fill(void) {
    FOR(i, N) {
        words[i] = next_random() >> 33;
        bytes[i] = words[i];
        text[i] = "etaoin shrdlu cmfwypvb ETAOIN, x"[words[i] >> 8 & 31];
        floats[i] = other_floats[i] = 0.5 + (words[i] % 1000) / 1000.0;
    }
}

#define PASSES(count) FOR(pass, ({ BARRIER(); count; }))

static inline u8 digit_by_range(u32 value) {
    if (value < 26) { BARRIER(); return 'A' + value; }
    if (value < 52) { BARRIER(); return 'a' + value - 26; }
    return value < 62 ? '0' + value - 52 : value == 62 ? '+' : '/';
}

static inline u8 digit_by_table(u32 value) {
    return "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"[value];
}

static inline u64 encode(u8 (*digit)(u32)) {
    u8 *out = text;
    for (size_t i = 0; i + 3 <= N; i += 3, out += 4) {
        u32 group = bytes[i] << 16 | bytes[i + 1] << 8 | bytes[i + 2];
        out[0] = digit(group >> 18), out[1] = digit(group >> 12 & 63);
        out[2] = digit(group >> 6 & 63), out[3] = digit(group & 63);
    }
    return text[7];
}

KERNEL(base64, ranges, fill, SCALAR) { return encode(digit_by_range); }
KERNEL(base64, table, fill, SCALAR) { return encode(digit_by_table); }

KERNEL(adler, each_byte, fill, SCALAR) {
    u32 low = 1, high = 0;
    FOR(i, N) low = (low + bytes[i]) % 65521, high = (high + low) % 65521;
    return high << 16 | low;
}

KERNEL(adler, deferred, fill, SCALAR) {
    u32 low = 1, high = 0;
    FOR(block, N / 4096) {
        FOR(i, 4096) low += bytes[block * 4096 + i], high += low;
        low %= 65521, high %= 65521;
    }
    return high << 16 | low;
}

enum { SIDE = 320 };

KERNEL(matrix_vector, dot_products, fill, SCALAR) {
    PASSES(10) FOR(row, SIDE) {
        float sum = 0;
        FOR(column, SIDE) sum += floats[row * SIDE + column] * other_floats[column];
        sums[row] = sum;
    }
    return sums[1];
}

KERNEL(matrix_vector, columns, fill, SIMD) {
    PASSES(10) FOR(column, SIDE) FOR(row, SIDE)
        sums[row] += floats[column * SIDE + row] * other_floats[column];
    return sums[1];
}

static void vectors(void) {
    as = allocate(48 * MIB), bs = allocate(48 * MIB), cs = allocate(48 * MIB);
}

static inline u64 triad(size_t passes, size_t length) {
    double *restrict a = as, *restrict b = bs, *restrict c = cs;
    PASSES(passes) FOR(i, length) a[i] = b[i] + 3 * c[i];
    return a[1];
}

KERNEL(triad, large, vectors, SIMD) { return triad(1, 6 * MIB); }
KERNEL(triad, small, vectors, SIMD) { return triad(384, 16384); }

enum { ROWS = 1 << 15, COLUMNS = 1 << 19, PER_ROW = 9 };
static u32 starts[ROWS + 1], columns[ROWS * PER_ROW];

static void make_sparse(int is_banded) {
    as = allocate(8 * ROWS * PER_ROW), bs = allocate(8 * COLUMNS), cs = allocate(8 * ROWS);
    FOR(row, ROWS + 1) starts[row] = row * PER_ROW;
    FOR(i, ROWS * PER_ROW) columns[i] = is_banded ? i / PER_ROW + i % PER_ROW : next_random() % COLUMNS;
}

static void banded_matrix(void) { make_sparse(1); }
static void scattered_matrix(void) { make_sparse(0); }

static inline u64 multiply_sparse(void) {
    FOR(row, ROWS) {
        double sum = 0;
        for (u32 i = starts[row]; i < starts[row + 1]; i++) sum += as[i] * bs[columns[i]];
        cs[row] = sum;
    }
    return cs[1];
}

KERNEL(sparse_product, scattered, scattered_matrix, SCALAR) { return multiply_sparse(); }
KERNEL(sparse_product, banded, banded_matrix, SCALAR) { return multiply_sparse(); }

static inline u32 find_root(u32 node) {
    while (results[node] != node) node = results[node] = results[results[node]];
    return node;
}

KERNEL(union_find, halving, fill) {
    FOR(i, N / 2) results[i] = i;
    FOR(i, N / 2) results[find_root(words[2 * i] % (N / 2))] = find_root(words[2 * i + 1] % (N / 2));
    return results[0];
}

static void numerals(void) {
    char *out = (char *)text;
    FOR(i, 20000) out += sprintf(out, "%u ", (u32)(next_random() % 90000000 + 10000000));
}

KERNEL(parse, library, numerals) {
    u64 sum = 0;
    for (char *next = (char *)text; *next; next++) sum += strtoul(next, &next, 10);
    return sum;
}

KERNEL(parse, digits, numerals) {
    u64 sum = 0;
    for (const u8 *next = text; *next; next++) {
        u64 value = 0;
        while (*next != ' ') value = value * 10 + *next++ - '0';
        sum += value;
    }
    return sum;
}

KERNEL(sort_eight, insertion, fill, SCALAR) {
    for (size_t group = 0; group < N; group += 8) FOR(i, 8) {
        u32 value = words[group + i], *place = results + group + i;
        for (; place > results + group && place[-1] > value; place--) *place = place[-1];
        *place = value;
    }
    return results[0];
}

KERNEL(sort_eight, ranks, fill, SIMD) {
    for (size_t group = 0; group < N; group += 8) FOR(i, 8) {
        int rank = 0;
        FOR(j, 8) rank += (int)words[group + j] < (int)words[group + i];
        results[group + rank] = words[group + i];
    }
    return results[0];
}

KERNEL(grey, doubles, fill, SCALAR) {
    PASSES(40) FOR(i, 4096)
        text[i] = 0.299 * bytes[3 * i] + 0.587 * bytes[3 * i + 1] + 0.114 * bytes[3 * i + 2];
    return text[0];
}

KERNEL(grey, integers, fill, SIMD) {
    PASSES(40) FOR(i, 4096)
        text[i] = (77 * bytes[3 * i] + 150 * bytes[3 * i + 1] + 29 * bytes[3 * i + 2]) >> 8;
    return text[0];
}

KERNEL(convolve, by_sample, fill, SCALAR) {
    PASSES(8) FOR(i, SMALL) {
        float sum = 0;
        FOR(tap, 64) sum += floats[i + tap] * other_floats[tap];
        sums[i] = sum;
    }
    return sums[0];
}

KERNEL(convolve, by_tap, fill, SIMD) {
    PASSES(8) FOR(tap, 64) FOR(i, SMALL) sums[i] += floats[i + tap] * other_floats[tap];
    return sums[0];
}

enum { BOARD = 128 };

static inline u64 live(int wraps) {
    u32 side = BOARD;
    OPAQUE(side);
    PASSES(4) for (u32 y = 1; y <= side; y++) for (u32 x = 1; x <= side; x++) {
        u32 left = wraps ? (x + side - 1) % side : x - 1, right = wraps ? (x + 1) % side : x + 1;
        const u8 *above = bytes + (y - 1) * (BOARD + 2), *row = above + BOARD + 2, *below = row + BOARD + 2;
        u32 around = (above[left] & 1) + (above[x] & 1) + (above[right] & 1) + (row[left] & 1) +
                     (row[right] & 1) + (below[left] & 1) + (below[x] & 1) + (below[right] & 1);
        text[y * BOARD + x] = (around | (row[x] & 1)) == 3;
    }
    return text[200];
}

KERNEL(life, modulo, fill, SCALAR) { return live(1); }
KERNEL(life, border, fill, SCALAR) { return live(0); }

enum { POINTS = 4096 };
static double reals[POINTS], imaginaries[POINTS], cosines[POINTS / 2], sines[POINTS / 2];

static void twiddles(void) {
    fill();
    FOR(i, POINTS / 2) sincos(-2 * M_PI * i / POINTS, &sines[i], &cosines[i]);
}

KERNEL(fourier, radix_two, twiddles, SCALAR) {
    PASSES(8) {
        FOR(i, POINTS) reals[i] = floats[i], imaginaries[i] = 0;
        for (size_t half = POINTS / 2, step = 1; half; half /= 2, step *= 2)
            for (size_t start = 0; start < POINTS; start += 2 * half) FOR(k, half) {
                size_t a = start + k, b = a + half;
                double re = reals[a] - reals[b], im = imaginaries[a] - imaginaries[b];
                reals[a] += reals[b], imaginaries[a] += imaginaries[b];
                reals[b] = re * cosines[k * step] - im * sines[k * step];
                imaginaries[b] = re * sines[k * step] + im * cosines[k * step];
            }
    }
    return reals[0];
}

static void make_runs(u32 mean) {
    for (size_t i = 1; i < N; i++) bytes[i] = bytes[i - 1] + (next_random() % mean == 0);
}

static void short_runs(void) { make_runs(3); }
static void long_runs(void) { make_runs(300); }

static inline u64 pack_runs(void) {
    u8 *out = text;
    for (size_t i = 0, length; i < N; i += length) {
        for (length = 1; i + length < N && length < 255 && bytes[i + length] == bytes[i];) length++;
        *out++ = length, *out++ = bytes[i];
    }
    return out - text;
}

KERNEL(run_length, short_runs, short_runs, SCALAR) { return pack_runs(); }
KERNEL(run_length, long_runs, long_runs, SCALAR) { return pack_runs(); }

KERNEL(long_product, schoolbook, fill) {
    enum { LIMBS = 96 };
    static u64 factors[2 * LIMBS], product[2 * LIMBS];
    memcpy(factors, words, sizeof factors);
    PASSES(30) FOR(i, LIMBS) {
        unsigned __int128 carry = 0;
        FOR(j, LIMBS) {
            carry += (unsigned __int128)factors[i] * factors[LIMBS + j] + product[i + j];
            product[i + j] = carry, carry >>= 64;
        }
        product[i + LIMBS] = carry;
    }
    return product[LIMBS];
}

static const char needle[] = "the north shore";

KERNEL(substring, naive, fill, SCALAR) {
    u64 found = 0;
    FOR(i, N - sizeof needle) {
        size_t length = 0;
        while (needle[length] && text[i + length] == needle[length]) length++;
        found += !needle[length];
    }
    return found;
}

KERNEL(substring, library, fill) { return (u64)memmem(text, N, needle, sizeof needle - 1); }

static inline u32 shift_and_mix(u32 state) {
    state ^= state << 13;
    state ^= state >> 17;
    return state ^ state << 5;
}

KERNEL(random_numbers, one_stream, fill, SCALAR) {
    u32 state = words[0];
    FOR(i, N) results[i % SMALL] = state = shift_and_mix(state);
    return state;
}

KERNEL(random_numbers, many_streams, fill, SIMD) {
    PASSES(N / SMALL) FOR(i, SMALL) words[i] = shift_and_mix(words[i]);
    return words[0];
}

enum { NODES = 1 << 17, DEGREE = 4 };
static u32 neighbours[NODES][DEGREE];

static void random_graph(void) { FOR(i, NODES) FOR(j, DEGREE) neighbours[i][j] = next_random() % NODES; }

static void grid_graph(void) {
    const int offsets[DEGREE] = {1, -1, 512, -512};
    FOR(i, NODES) FOR(j, DEGREE) neighbours[i][j] = (i + offsets[j]) % NODES;
}

static inline u64 visit_all(void) {
    size_t visited = 0, queued = 1;
    memset(bytes, 0, NODES);
    for (results[0] = 0, bytes[0] = 1; visited < queued; visited++) FOR(j, DEGREE) {
        u32 next = neighbours[results[visited]][j];
        if (!bytes[next]) bytes[next] = 1, results[queued++] = next;
    }
    return queued;
}

KERNEL(breadth_first, random, random_graph, SCALAR) { return visit_all(); }
KERNEL(breadth_first, grid, grid_graph, SCALAR) { return visit_all(); }

KERNEL(knapsack, table, fill, SCALAR) {
    enum { CAPACITY = 5000 };
    memset(results, 0, (CAPACITY + 1) * sizeof *results);
    FOR(item, 100) {
        u32 weight = 100 + bytes[item], worth = words[item] % 1000;
        for (u32 room = CAPACITY; room >= weight; room--) {
            u32 with = results[room - weight] + worth;
            results[room] = with > results[room] ? with : results[room];
        }
    }
    return results[CAPACITY];
}

static inline int bit_at(size_t place) { return bytes[place / 8] >> place % 8 & 1; }

KERNEL(unary_code, by_bit, fill, SCALAR) {
    u64 sum = 0;
    for (size_t place = 0; place < 2 * N; place++) {
        u32 zeros = 0;
        while (!bit_at(place)) zeros++, place++;
        sum = sum * 3 + zeros;
    }
    return sum;
}

KERNEL(unary_code, by_word, fill, SCALAR) {
    u64 sum = 0, window;
    for (size_t place = 0; place < 2 * N;) {
        memcpy(&window, bytes + place / 8, sizeof window);
        u32 zeros = __builtin_ctzll(window >> place % 8);
        sum = sum * 3 + zeros, place += zeros + 1;
    }
    return sum;
}

#define ROTATE(x, by) ((x) << (by) | (x) >> (32 - (by)))
#define QUARTER(a, b, c, d)                                                                        \
    x[a] += x[b], x[d] = ROTATE(x[d] ^ x[a], 16), x[c] += x[d], x[b] = ROTATE(x[b] ^ x[c], 12),    \
    x[a] += x[b], x[d] = ROTATE(x[d] ^ x[a], 8), x[c] += x[d], x[b] = ROTATE(x[b] ^ x[c], 7)

KERNEL(cipher, rounds, fill, SCALAR) {
    FOR(block, 2000) {
        u32 x[16];
        memcpy(x, words + block, sizeof x);
        FOR(round, 10) {
            QUARTER(0, 4, 8, 12), QUARTER(1, 5, 9, 13), QUARTER(2, 6, 10, 14), QUARTER(3, 7, 11, 15);
            QUARTER(0, 5, 10, 15), QUARTER(1, 6, 11, 12), QUARTER(2, 7, 8, 13), QUARTER(3, 4, 9, 14);
        }
        FOR(i, 16) results[i] ^= x[i];
    }
    return results[0];
}

KERNEL(upper_case, library, fill, SCALAR) {
    PASSES(30) FOR(i, 8192) bytes[i] = toupper(text[i]);
    return bytes[0];
}

KERNEL(upper_case, arithmetic, fill, SIMD) {
    PASSES(30) FOR(i, 8192) bytes[i] = text[i] - ((u8)(text[i] - 'a') < 26) * 32;
    return bytes[0];
}

enum { SLOTS = 1 << 16, KEYS = SLOTS / 2 };
static struct Link {
    struct Link *next;
    u32 key;
} *chains[SLOTS / 8];

static inline u32 scatter(u32 key) { return key * 0x9e3779b1u >> 16; }

static void make_sets(void) {
    fill();
    FOR(i, KEYS) {
        u32 key = words[i] | 1, slot = scatter(key);
        struct Link *link = malloc(sizeof *link);
        *link = (struct Link){chains[slot / 8], key}, chains[slot / 8] = link;
        while (results[slot]) slot = (slot + 1) % SLOTS;
        results[slot] = key;
    }
}

KERNEL(membership, chained, make_sets) {
    u64 found = 0;
    FOR(i, 2 * KEYS) {
        const struct Link *link = chains[scatter(words[i] | 1) / 8];
        while (link && link->key != (words[i] | 1)) link = link->next;
        found += link != NULL;
    }
    return found;
}

KERNEL(membership, open, make_sets) {
    u64 found = 0;
    FOR(i, 2 * KEYS) {
        u32 slot = scatter(words[i] | 1);
        while (results[slot] && results[slot] != (words[i] | 1)) slot = (slot + 1) % SLOTS;
        found += results[slot] != 0;
    }
    return found;
}

KERNEL(heat, sweep, fill, SCALAR) {
    PASSES(4) FOR(y, SIDE - 2) FOR(x, SIDE - 2) {
        float *cell = floats + (y + 1) * SIDE + x + 1;
        *cell = 0.25f * (cell[-1] + cell[1] + cell[-SIDE] + cell[SIDE]);
    }
    return floats[400];
}

KERNEL(heat, two_grids, fill, SIMD) {
    PASSES(4) FOR(y, SIDE - 2) FOR(x, SIDE - 2) {
        size_t i = (y + 1) * SIDE + x + 1;
        other_floats[i] = 0.25f * (floats[i - 1] + floats[i + 1] + floats[i - SIDE] + floats[i + SIDE]);
    }
    return other_floats[400];
}
