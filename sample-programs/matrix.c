// Sums one matrix by rows and by columns: the same instructions, and 16 times the cache misses.
#include <stdio.h>

enum { N = 1024 };

static int matrix[N][N];

__attribute__((noinline)) static void fill(void) {
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            matrix[row][column] = row ^ column;
}

// The volatile reads stop the compiler from vectorising or swapping the loops.
__attribute__((noinline)) static long sum_by_rows(void) {
    long sum = 0;
    for (int row = 0; row < N; row++)
        for (int column = 0; column < N; column++)
            sum += *(volatile int *)&matrix[row][column];
    return sum;
}

__attribute__((noinline)) static long sum_by_columns(void) {
    long sum = 0;
    for (int column = 0; column < N; column++)
        for (int row = 0; row < N; row++)
            sum += *(volatile int *)&matrix[row][column];
    return sum;
}

int main(void) {
    fill();
    long by_rows = sum_by_rows(), by_columns = sum_by_columns();
    printf("by rows %ld, by columns %ld\n", by_rows, by_columns);
    return by_rows != by_columns;
}
