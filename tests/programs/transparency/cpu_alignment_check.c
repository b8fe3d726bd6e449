// The alignment-check flag can be set and read back, which is how the JVM tells a 486 from a 386.
// build: gcc -O2 -Wall -mno-red-zone $SRC -o $OUT
#include <stdio.h>
#include <x86intrin.h>

enum { ALIGNMENT_CHECK = 1 << 18 };
static volatile long words[64];

int main(void) {
    unsigned long before = __readeflags();
    __writeeflags(before | ALIGNMENT_CHECK);
    for (int i = 1; i < 64; i++) words[i] = words[i - 1] + i;
    unsigned long during = __readeflags();
    __writeeflags(before);
    printf("flag %d, sum %ld\n", !!(during & ALIGNMENT_CHECK), words[63]);
}
