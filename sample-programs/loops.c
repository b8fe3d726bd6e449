// Loops with one limit each, for `emul report --loops`.

#include <stdio.h>
#include <stdlib.h>

#define APART __attribute__((noipa))

enum { SHORT = 1000, SIDE = 1500, PASSES = 600 };
double xs[SHORT], ys[SHORT], grid[SIDE][SIDE];
unsigned char noise[SHORT * 100];

APART static double total(void) {
    double sum = 0;
    for (int i = 0; i < SHORT; i++) // chain
        sum += xs[i];
    return sum;
}

APART static void normalise(double length) {
    for (int i = 0; i < SHORT; i++) // divider
        ys[i] = xs[i] / length;
}

APART static int keep_small(void) {
    int kept = 0;
    for (int i = 0; i < SHORT * 100; i++) // branches
        if (noise[i] < 128) noise[kept++] = noise[i];
    return kept;
}

APART static void halve_by_columns(void) {
    for (int column = 0; column < SIDE; column++)
        for (int row = 0; row < SIDE; row++) // columns
            grid[row][column] *= 0.5;
}

int main(void) {
    for (int i = 0; i < SHORT * 100; i++) // calls
        noise[i] = rand();
    for (int pass = 0; pass < PASSES; pass++) normalise(total() + 1);
    halve_by_columns();
    printf("%d\n", keep_small());
}
