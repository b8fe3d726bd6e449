// Copies and clears buffers from a page to beyond the last-level cache, a like amount of each size.
// The C library has another method for each.
// build: cc -O2 -g -fno-builtin $SRC -o $OUT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST = 16 << 20, BYTES_PER_SIZE = 128 << 20 };

int main(void) {
    char *from = calloc(LARGEST, 1), *to = calloc(LARGEST, 1);
    long sum = 0;
    for (size_t size = 4096; size <= LARGEST; size *= 8) {
        for (size_t round = 0; round < BYTES_PER_SIZE / size; round++) {
            memset(from, round % 100, size);
            memcpy(to, from, size);
            sum += to[size - 1];
        }
    }
    printf("%ld\n", sum);
}
