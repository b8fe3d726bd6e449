// Looks indices up in a table, eight at a time, and does little else.
// build: cc -O2 -g -mavx2 $SRC -o $OUT
#include <immintrin.h>
#include <stdio.h>

enum { ENTRIES = 4096, INDICES = 2048, ROUNDS = 40000 };

static int table[ENTRIES], indices[INDICES];

int main(void) {
    for (unsigned i = 0; i < ENTRIES; i++)
        table[i] = i % 251, indices[i % INDICES] = i * 2654435761u >> 20;
    __m256i sums = _mm256_setzero_si256();
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < INDICES; i += 8) {
            __m256i wanted = _mm256_loadu_si256((__m256i *)&indices[i]);
            sums = _mm256_add_epi32(sums, _mm256_i32gather_epi32(table, wanted, sizeof *table));
        }
    }
    printf("%d\n", _mm256_extract_epi32(sums, 3));
}
