// Updates random slots of a table far larger than any cache, then follows a chain through it.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifndef BITS
#define BITS 23
#define UPDATES 25000000
#endif

enum { SLOTS = 1 << BITS, HOPS = 1000000 };

int main(void) {
    uint64_t *table = calloc(SLOTS, sizeof *table), x = 1, sum = 0;
    for (long i = 0; i < UPDATES; i++) {
        x = x * 6364136223846793005u + 1442695040888963407u;
        table[x >> (64 - BITS)] ^= x;
    }
    for (int i = 0; i < HOPS; i++)
        sum += table[(sum >> 20) % SLOTS] + ((uint64_t)i << 20);
    printf("%lx\n", sum);
}
