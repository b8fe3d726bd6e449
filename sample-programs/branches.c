// Counts the large values of an array before and after sorting it: the same branch, first
// unpredictable and then almost never wrong.
#include <stdio.h>
#include <stdlib.h>

enum { N = 50000 };

static int values[N];

// The empty asm stops the compiler from replacing the branch with arithmetic.
static inline __attribute__((always_inline)) int count_large(void) {
    int count = 0;
    for (int i = 0; i < N; i++) {
        if (values[i] >= 128) {
            __asm__ volatile("");
            count++;
        }
    }
    return count;
}

__attribute__((noinline)) static int count_shuffled(void) { return count_large(); }

__attribute__((noinline)) static int count_sorted(void) { return N - count_large(); }

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
    for (int i = 0; i < N; i++)
        values[i] = rand() % 256;
    int large = count_shuffled();
    qsort(values, N, sizeof *values, compare);
    int small = count_sorted();
    printf("%d large, %d small\n", large, small);
    return large + small != N;
}
