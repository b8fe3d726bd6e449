// Sorts, formats and parses with the C library, on data whose addresses are fixed.
// build: cc -O2 -g -static $SRC -o $OUT
#include <stdio.h>
#include <stdlib.h>

static int numbers[100];
static char text[64];

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

int main(void) {
    for (int i = 0; i < 100; i++) numbers[i] = i * 7919 % 101;
    qsort(numbers, 100, sizeof *numbers, compare);
    return strtol("12345", NULL, 10) + snprintf(text, sizeof text, "%d", numbers[7]) != 12346;
}
