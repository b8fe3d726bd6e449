// The program behind the stored files. It is short, and yet fills every section of a companion.

#include <fcntl.h>
#include <omp.h>
#include <stdlib.h>
#include <unistd.h>

static volatile long neighbours[2];
static long total;

static inline __attribute__((always_inline)) long mix(long a, long b) {
    return (a * 31) ^ b;
}

__attribute__((noinline)) long fib(long n) {
    return n < 2 ? n : mix(fib(n - 1), fib(n - 2));
}

__attribute__((noinline)) void work(void) {
    long *results = calloc(1024, sizeof *results);
#pragma omp parallel num_threads(2)
    {
        int self = omp_get_thread_num();
        for (int round = 0; round < 20000; round++)
            neighbours[self]++;
#pragma omp critical
        total += results[512 * self] = fib(16);
    }
    write(open("/dev/null", O_WRONLY), results, 1024 * sizeof *results);
}

int main(void) {
    work();
}
