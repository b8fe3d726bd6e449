// Kernels that are limited by latency or by execution units.

#include <immintrin.h>
#include <math.h>

#include "clock.h"
#include "harness.h"

enum { N = 1024, PASSES = 500 };
static u32 words[N], results[N];
static u64 longs[N];
static double xs[N], ys[N];
static float floats[N], other_floats[N];
static u8 bytes[N];
static u32 remainders[256];

static void fill(void) {
    FOR(i, N) {
        longs[i] = next_random();
        bytes[i] = longs[i];
        words[i] = longs[i] >> 33;
        floats[i] = other_floats[i] = xs[i] = ys[i] = 0.5 + (words[i] % 1000) / 1000.0;
    }
    FOR(i, 256) {
        remainders[i] = i;
        FOR(bit, 8) remainders[i] = remainders[i] >> 1 ^ (0x82f63b78 & -(remainders[i] & 1));
    }
}

#define EACH(i, step)                                                                              \
    FOR(pass, ({ BARRIER(); PASSES; })) for (size_t i = 0; i < N; i += step)

KERNEL(quotient, divide, fill, SCALAR) {
    u32 divisor = 97, sum = 0;
    OPAQUE(divisor);
    EACH(i, 1) sum += words[i] / divisor;
    return sum;
}

KERNEL(quotient, multiply, fill, SCALAR) {
    u32 sum = 0;
    EACH(i, 1) sum += words[i] / 97;
    return sum;
}

KERNEL(float_sum, one_accumulator, fill, SCALAR) {
    double sum = 0;
    EACH(i, 1) sum += xs[i];
    return sum;
}

KERNEL(float_sum, four_accumulators, fill, SCALAR) {
    double a = 0, b = 0, c = 0, d = 0;
    EACH(i, 4) a += xs[i], b += xs[i + 1], c += xs[i + 2], d += xs[i + 3];
    return a + b + c + d;
}

KERNEL(polynomial, horner, fill, SCALAR) {
    double value = 0;
    EACH(i, 1) value = value * 0.5 + xs[i];
    return value;
}

KERNEL(polynomial, even_and_odd, fill, SCALAR) {
    double even = 0, odd = 0;
    EACH(i, 2) even = even * 0.25 + xs[i], odd = odd * 0.25 + xs[i + 1];
    return even * 0.5 + odd;
}

KERNEL(saxpy, scalar, fill, SCALAR) {
    EACH(i, 1) floats[i] += 0.001f * other_floats[i];
    return floats[0];
}

KERNEL(saxpy, simd, fill, SIMD) {
    EACH(i, 1) floats[i] += 0.001f * other_floats[i];
    return floats[0];
}

KERNEL(scale, divide, fill, SCALAR) {
    EACH(i, 1) ys[i] = xs[i] / 3.0;
    return ys[0];
}

KERNEL(scale, multiply, fill, SCALAR) {
    EACH(i, 1) ys[i] = xs[i] * (1 / 3.0);
    return ys[0];
}

KERNEL(bit_count, shifts, fill, SCALAR) {
    u64 sum = 0;
    EACH(i, 1) {
        u64 x = longs[i] - (longs[i] >> 1 & 0x5555555555555555);
        x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
        sum += ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
    }
    return sum;
}

KERNEL(bit_count, instruction, fill, target("popcnt")) {
    u64 sum = 0;
    EACH(i, 1) sum += __builtin_popcountll(longs[i]);
    return sum;
}

KERNEL(crc, table, fill) {
    u32 crc = 0;
    EACH(i, 1) crc = crc >> 8 ^ remainders[(u8)crc ^ bytes[i]];
    return crc;
}

KERNEL(crc, instruction, fill, target("sse4.2")) {
    u32 crc = 0;
    EACH(i, 1) crc = _mm_crc32_u8(crc, bytes[i]);
    return crc;
}

KERNEL(modular_product, divide, fill) {
    u64 modulus = 1000000007, product = 1;
    OPAQUE(modulus);
    EACH(i, 1) product = product * words[i] % modulus;
    return product;
}

KERNEL(modular_product, montgomery, fill) {
    u64 modulus = 1000000007, product = 1;
    EACH(i, 1) {
        product *= words[i];
        product = (product + (u32)product * 2226617417u * modulus) >> 32;
    }
    return product;
}

KERNEL(inverse_root, exact, fill) {
    EACH(i, 1) other_floats[i] = 1 / sqrtf(floats[i]);
    return other_floats[0];
}

KERNEL(inverse_root, estimate, fill) {
    EACH(i, 1) other_floats[i] = _mm_cvtss_f32(_mm_rsqrt_ss(_mm_load_ss(&floats[i])));
    return other_floats[0];
}

KERNEL(hash, by_byte, fill) {
    u64 hash = 0xcbf29ce484222325;
    EACH(i, 1) hash = (hash ^ bytes[i]) * 0x100000001b3;
    return hash;
}

KERNEL(hash, by_word, fill) {
    u64 hash = 0, word;
    EACH(i, 8) {
        memcpy(&word, bytes + i, 8);
        hash = ((hash << 5 | hash >> 59) ^ word) * 0x517cc1b727220a95;
    }
    return hash;
}

KERNEL(exponential, library, fill) {
    EACH(i, 4) ys[i] = exp(xs[i]);
    return ys[0];
}

KERNEL(exponential, series, fill, SCALAR) {
    EACH(i, 4) {
        double x = xs[i];
        ys[i] = 1 + x * (1 + x * (0.5 + x * (1 / 6. + x * (1 / 24. + x * (1 / 120. + x / 512)))));
    }
    return ys[0];
}

KERNEL(mix, unoptimised, fill, UNOPTIMISED) {
    u32 sum = 0;
    EACH(i, 1) sum += results[i] = (words[i] ^ words[i] >> 7) * 5;
    return sum;
}

KERNEL(mix, optimised, fill, SCALAR) {
    u32 sum = 0;
    EACH(i, 1) sum += results[i] = (words[i] ^ words[i] >> 7) * 5;
    return sum;
}

KERNEL(counter, atomic, fill) {
    EACH(i, 1) __atomic_fetch_add(&results[0], words[i], __ATOMIC_SEQ_CST);
    return results[0];
}

KERNEL(counter, plain, fill) {
    EACH(i, 1) *(volatile u32 *)results += words[i];
    return results[0];
}

KERNEL(mandelbrot, scalar, nothing) {
    u64 steps = 0;
    FOR(row, 100) FOR(column, 150) {
        double re = column / 50.0 - 2, im = row / 50.0 - 1, x = 0, y = 0;
        for (int step = 0; step < 100 && x * x + y * y < 4; step++, steps++) {
            double next_x = x * x - y * y + re;
            y = 2 * x * y + im;
            x = next_x;
        }
    }
    return steps;
}

KERNEL(gravity, scalar, fill) {
    double energy = 0;
    FOR(i, N / 2) FOR(j, i) {
        double dx = xs[i] - xs[j], dy = ys[i + 1] - ys[j], dz = xs[i + 2] - xs[j + 2];
        energy += 1 / sqrt(dx * dx + dy * dy + dz * dz + 0.01);
    }
    return energy;
}

KERNEL(dot_product, scalar, fill, SCALAR) {
    u32 sum = 0;
    EACH(i, 1) sum += words[i] * bytes[i];
    return sum;
}

KERNEL(dot_product, simd, fill, SIMD) {
    u32 sum = 0;
    EACH(i, 1) sum += words[i] * bytes[i];
    return sum;
}
