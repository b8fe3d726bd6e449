// Plain loops of many kinds, each compiled in three ways. They are no pairs, and show no one cause.

#include <math.h>

#include "clock.h"
#include "harness.h"

enum { N = 1024, WIDE = 32 * N, SIDE = 48 };
float fa[WIDE + 64], fb[WIDE + 64], fc[WIDE + 64];
double da[WIDE + 64], db[WIDE + 64], dc[WIDE + 64];
int ia[WIDE], ib[WIDE], ic[WIDE];
short sa[4 * N], sb[4 * N];
u8 ba[4 * N], bb[4 * N], bc[4 * N];
u64 la[N], lb[N];

static void fill(void) {
    FOR(i, WIDE) {
        fa[i] = fb[i] = fc[i] = da[i] = db[i] = dc[i] = 0.5 + next_random() % 1000 / 1000.0;
        ia[i] = ic[i] = next_random() % 100000, ib[i] = next_random() % N;
    }
    FOR(i, 4 * N) sa[i] = sb[i] = ba[i] = bb[i] = next_random();
    FOR(i, N) la[i] = lb[i] = next_random();
}

#define WAY_0 SCALAR
#define WAY_1 optimize("tree-vectorize", "vect-cost-model=dynamic")
#define WAY_2 SIMD
#define WAY(name, way, passes, ...)                                                                \
    KERNEL(name, loop, fill, WAY_##way) {                                                          \
        u64 result = 0;                                                                            \
        FOR(pass, ({ BARRIER(); passes; })) { __VA_ARGS__; }                                       \
        return result;                                                                             \
    }
#define ONCE(name, ...) WAY(name, 0, 100, __VA_ARGS__)
#define THRICE(name, passes, ...)                                                                  \
    WAY(name##_scalar, 0, passes, __VA_ARGS__)                                                     \
    WAY(name##_sse, 1, passes, __VA_ARGS__)                                                        \
    WAY(name##_avx, 2, passes, __VA_ARGS__)

THRICE(complex, 300, FOR(i, N / 2) {
    dc[2 * i] = da[2 * i] * db[2 * i] - da[2 * i + 1] * db[2 * i + 1];
    dc[2 * i + 1] = da[2 * i] * db[2 * i + 1] + da[2 * i + 1] * db[2 * i];
})
THRICE(blend, 200, FOR(i, 4 * N) bc[i] = (ba[i] * 77 + bb[i] * 178 + 128) >> 8)
THRICE(clamp, 200, FOR(i, 4 * N) {
    int sum = sa[i] + ba[i] - 100;
    bc[i] = sum < 0 ? 0 : sum > 255 ? 255 : sum;
})
THRICE(distance, 200, int sum = 0; FOR(i, 4 * N) sum += abs(ba[i] - bb[i ^ 64]); result += sum)
THRICE(correlate, 200, int sum = 0; FOR(i, 4 * N) sum += sa[i] * sb[i]; result += sum)
THRICE(extremes, 300, int low = 1 << 30, high = 0; FOR(i, 2 * N) {
    low = ia[i] < low ? ia[i] : low, high = ia[i] > high ? ia[i] : high;
} result += high - low)
THRICE(quantise, 300, FOR(i, N) sb[i] = (int)(fa[i] * 1000.f + fb[i]))
THRICE(reverse, 300, FOR(i, 2 * N) ic[i] = ia[2 * N - 1 - i] + 3 * ib[i])
THRICE(cubic, 300, FOR(i, N) fc[i] = ((0.1f * fa[i] + 0.3f) * fa[i] - 0.7f) * fa[i] + fb[i])
THRICE(ratio, 200, FOR(i, N) dc[i] = (da[i] - db[i]) / (da[i] + db[i]))
THRICE(wave, 10, FOR(i, WIDE - 2) dc[i + 1] = 2 * da[i + 1] - db[i + 1] + 0.1 * (da[i] + da[i + 2]))
THRICE(add, 20, FOR(i, WIDE) ic[i] = ia[i] + ib[i])
THRICE(planes, 300, FOR(i, N) fb[i] = fa[3 * i] + fa[3 * i + 2], fc[i] = fa[3 * i + 1] * 2)
THRICE(look_up, 300, FOR(i, N) fc[i] = fa[ib[i]] * fb[i])
THRICE(finalise, 200, FOR(i, N) {
    u32 hash = (ia[i] ^ (u32)ia[i] >> 16) * 0x85ebca6b;
    ic[i] = (hash ^ hash >> 13) * 0xc2b2ae35;
})
THRICE(rank_one, 100, FOR(i, SIDE) FOR(j, SIDE) dc[i * SIDE + j] += da[i] * db[j])
THRICE(triangle, 200, FOR(i, SIDE) {
    double sum = db[i];
    FOR(j, i) sum -= da[i * SIDE + j] * 0.01 * dc[j];
    dc[i] = sum / da[i * SIDE + i];
})
THRICE(rotate, 300, FOR(i, N / 4) FOR(j, 3) {
    fc[4 * i + j] = fb[3 * j] * fa[4 * i] + fb[3 * j + 1] * fa[4 * i + 1] + fb[3 * j + 2] * fa[4 * i + 2];
})

ONCE(biquad, float y = 0, z = 0; FOR(i, N) {
    float out = 0.2f * fa[i] + y;
    y = 0.4f * fa[i] - 0.3f * out + z, z = 0.2f * fa[i] - 0.1f * out, fc[i] = out;
})
ONCE(variance, double mean = 0, squares = 0; FOR(i, N) {
    double step = da[i] - mean;
    mean += step / (i + 1), squares += step * (da[i] - mean);
} result += squares)
ONCE(deltas, int last = 0; FOR(i, N) ic[i] = (ia[i] - last) * 2 ^ (ia[i] - last) >> 31, last = ia[i])
ONCE(decimal, FOR(i, N) {
    u32 rest = ia[i];
    FOR(digit, 4) bc[4 * i + digit] = '0' + rest % 10, rest /= 10;
})
ONCE(pack_bits, u64 bits = 0, used = 0; FOR(i, N) {
    bits = bits << (ba[i] % 8 + 1) | bb[i] % 2, used += ba[i] % 8 + 1;
    memcpy(bc + used / 8, &bits, sizeof bits);
})
ONCE(automaton, u32 state = 0; FOR(i, 2 * N) state = bb[state % 16 * 256 + ba[i]], result += state)
ONCE(spread, FOR(i, N) dc[ib[i]] += da[i] * 0.001)
ONCE(permute, FOR(i, N) {
    int other = ic[ib[i]];
    ic[ib[i]] = ic[i], ic[i] = other;
})
ONCE(set_bits, FOR(i, N) lb[ib[i] / 64] ^= 1ul << ib[i] % 64)
ONCE(each_bit, FOR(i, 64) for (u64 rest = la[i]; rest; rest &= rest - 1) result += ia[__builtin_ctzll(rest)])
ONCE(wide_sum, unsigned __int128 sum = 0; FOR(i, N) sum += (unsigned __int128)la[i] * lb[i]; result += sum >> 60)
ONCE(days, FOR(i, N) ic[i] = ia[i] / 365 + ia[i] % 365 / 31 + ia[i] % 7)
ONCE(logarithm, FOR(i, N / 4) dc[i] = log(da[i]) + floor(db[i] * 10))
ONCE(compare, FOR(i, N / 4) result += memcmp(ba + i, bb + i, 8 + ib[i] % 4 * 8) == 0)
ONCE(move, FOR(i, N / 4) memcpy(bc + 8 * i, ba + 3 * i, 20 + i % 4 * 30))
