// Nested inlining, a cold part, aliases, a variable and calls through the PLT.
#include <stdio.h>
#include <stdlib.h>

long table[64];

static inline __attribute__((always_inline)) long square(long x) {
    return x * x + table[x & 63];
}

static inline __attribute__((always_inline)) long sum_of_squares(long count) {
    long sum = 0;
    for (long i = 0; i < count; i++)
        sum += square(i);
    return sum;
}

__attribute__((noinline)) long work(long count) {
    if (count < 0) {
        puts("negative");
        abort();
    }
    return sum_of_squares(count) + square(count);
}

long long_name_for_work(long) __attribute__((alias("work")));
long Work(long) __attribute__((alias("work")));

__attribute__((noinline)) int PMPI_Send(int x) { return x + 1; }
int MPI_Send(int) __attribute__((alias("PMPI_Send")));

int main(int argc, char **argv) {
    printf("%s %ld\n", argv[0], work(argc) + MPI_Send(argc));
    return 0;
}
