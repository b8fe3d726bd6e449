// Kernels whose time depends on how well their branches are predicted.

#include "clock.h"
#include "harness.h"

// More outcomes than a predictor can learn from one round to the next.
enum { N = 1 << 18, TABLE = 1 << 12 };
static u32 values[N], output[N], table[TABLE];
static u8 text[N];

static int compare(const void *a, const void *b) {
    return (*(const u32 *)a > *(const u32 *)b) - (*(const u32 *)a < *(const u32 *)b);
}

static void shuffled(void) {
    FOR(i, N) values[i] = next_random() >> 33;
    FOR(i, TABLE) table[i] = i << 19;
}

static void sorted(void) { FOR(i, N) values[i] = i << 13; }

static void sorted_halves(void) {
    FOR(i, N) values[i] = (i % (N / 2) ? values[i - 1] : 0) + next_random() % 1000;
}

static void prose(void) {
    FOR(i, N) text[i] = "etaoin shrdlu ETA, 0123. cmfwypvb"[next_random() % 32];
}

static inline u64 keep_below(u32 limit) {
    size_t kept = 0;
    FOR(i, N) if (values[i] < limit) output[kept++] = values[i];
    return kept;
}

static inline u64 keep_below_branchless(u32 limit) {
    size_t kept = 0;
    FOR(i, N) output[kept] = values[i], kept += values[i] < limit;
    return kept;
}

KERNEL(filter, branchy, shuffled) { return keep_below(1 << 30) + output[0]; }
KERNEL(filter, branchless, shuffled) { return keep_below_branchless(1 << 30) + output[0]; }
KERNEL(rare_filter, branchy, shuffled) { return keep_below(200 << 20) + output[0]; }
KERNEL(rare_filter, branchless, shuffled) { return keep_below_branchless(200 << 20) + output[0]; }

static inline u64 sum_large(void) {
    u64 sum = 0;
    FOR(i, N) if (values[i] >= 1 << 30) {
        sum += values[i];
        BARRIER();
    }
    return sum;
}

KERNEL(threshold, shuffled, shuffled) { return sum_large(); }
KERNEL(threshold, sorted, sorted) { return sum_large(); }

KERNEL(search, branchy, shuffled) {
    u64 sum = 0;
    FOR(i, N / 8) {
        size_t low = 0, high = TABLE;
        while (high - low > 1) {
            size_t middle = (low + high) / 2;
            if (table[middle] <= values[i]) {
                low = middle;
                BARRIER();
            } else {
                high = middle;
            }
        }
        sum += low;
    }
    return sum;
}

KERNEL(search, branchless, shuffled) {
    u64 sum = 0;
    FOR(i, N / 8) {
        size_t low = 0;
        for (size_t half = TABLE / 2; half; half /= 2)
            low += half & -(size_t)(table[low + half] <= values[i]);
        sum += low;
    }
    return sum;
}

KERNEL(merge, branchy, sorted_halves) {
    size_t a = 0, b = N / 2, out = 0;
    while (a < N / 2 && b < N) {
        if (values[a] < values[b]) {
            output[out++] = values[a++];
            BARRIER();
        } else {
            output[out++] = values[b++];
        }
    }
    return output[out - 1];
}

KERNEL(merge, branchless, sorted_halves) {
    size_t a = 0, b = N / 2, out = 0;
    while (a < N / 2 && b < N) {
        size_t first = values[a] < values[b];
        output[out++] = first ? values[a] : values[b];
        a += first, b += !first;
    }
    return output[out - 1];
}

KERNEL(classify, comparisons, prose) {
    u64 letters = 0, digits = 0, spaces = 0;
    FOR(i, N) {
        if (text[i] >= 'a' && text[i] <= 'z') letters++;
        else if (text[i] >= '0' && text[i] <= '9') digits++;
        else if (text[i] == ' ') spaces++;
    }
    return letters + (digits << 20) + (spaces << 40);
}

KERNEL(classify, table, prose) {
    static const u64 weights[256] = {['a' ... 'z'] = 1, ['0' ... '9'] = 1 << 20, [' '] = 1L << 40};
    u64 counts = 0;
    FOR(i, N) counts += weights[text[i]];
    return counts;
}

KERNEL(gcd, euclid, shuffled) {
    u64 sum = 0;
    FOR(i, N / 16) {
        u32 a = values[i] | 1, b = values[i + 1] | 1;
        while (b) {
            u32 rest = a % b;
            a = b, b = rest;
        }
        sum += a;
    }
    return sum;
}

KERNEL(gcd, binary, shuffled) {
    u64 sum = 0;
    FOR(i, N / 16) {
        int a = values[i] | 1, b = values[i + 1] | 1;
        while (a != b) {
            int difference = abs(a - b);
            b = a < b ? a : b;
            a = difference >> __builtin_ctz(difference);
        }
        sum += a;
    }
    return sum;
}

KERNEL(collatz, branchy, nothing) {
    u64 steps = 0;
    FOR(start, 5000) for (u64 n = start + 1000000; n != 1; steps++) {
        if (n & 1) {
            n = 3 * n + 1;
            BARRIER();
        } else {
            n /= 2;
        }
    }
    return steps;
}

KERNEL(collatz, branchless, nothing) {
    u64 steps = 0;
    FOR(start, 5000) for (u64 n = start + 1000000; n != 1; steps++) {
        u64 odd = -(n & 1);
        n = ((3 * n + 1) & odd) | (n / 2 & ~odd);
    }
    return steps;
}

static void short_program(void) { FOR(i, N) text[i] = i < 40 ? next_random() % 8 : text[i - 40]; }
static void endless_program(void) { FOR(i, N) text[i] = next_random() % 8; }

static inline u64 interpret(void) {
    u64 a = 1, b = 2;
    FOR(i, N) switch (text[i]) {
        case 0: a += b; break;
        case 1: a ^= i; break;
        case 2: b = a * 3; break;
        case 3: output[a % 64] = b; break;
        case 4: b += output[b % 64]; break;
        case 5: a >>= 1; break;
        case 6: b -= a; break;
        case 7: a = ~a; break;
    }
    return a + b;
}

KERNEL(interpreter, looping, short_program) { return interpret(); }
KERNEL(interpreter, random, endless_program) { return interpret(); }

__attribute__((noipa)) static u64 fibonacci(u64 n) {
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

KERNEL(fibonacci, recursive, nothing) { return fibonacci(27); }

static u64 queens(u32 columns, u32 left, u32 right) {
    u64 solutions = columns == 0x3ff;
    for (u32 free = ~(columns | left | right) & 0x3ff; free; free &= free - 1) {
        u32 bit = free & -free;
        solutions += queens(columns | bit, (left | bit) << 1, (right | bit) >> 1);
    }
    return solutions;
}

KERNEL(queens, backtracking, nothing) { return queens(0, 0, 0); }

KERNEL(sort, qsort, shuffled) {
    memcpy(output, values, N / 8 * sizeof *values);
    qsort(output, N / 8, sizeof *output, compare);
    return output[0];
}

KERNEL(sort, radix, shuffled) {
    enum { COUNT = N / 8 };
    u32 *from = output, *to = output + COUNT;
    memcpy(from, values, COUNT * sizeof *values);
    for (int shift = 0; shift < 32; shift += 8) {
        u32 starts[257] = {0}, *filled = to;
        FOR(i, COUNT) starts[(from[i] >> shift & 255) + 1]++;
        FOR(i, 256) starts[i + 1] += starts[i];
        FOR(i, COUNT) to[starts[from[i] >> shift & 255]++] = from[i];
        to = from, from = filled;
    }
    return from[0];
}

KERNEL(edit_distance, table, prose) {
    enum { LENGTH = 700 };
    FOR(j, LENGTH + 1) table[j] = j;
    FOR(i, LENGTH) {
        u32 diagonal = table[0]++;
        FOR(j, LENGTH) {
            u32 replace = diagonal + (text[i] != text[LENGTH + j]);
            diagonal = table[j + 1];
            u32 insert = (table[j] < diagonal ? table[j] : diagonal) + 1;
            table[j + 1] = replace < insert ? replace : insert;
        }
    }
    return table[LENGTH];
}
