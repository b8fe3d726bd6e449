// 20,000 generated functions, many at addresses that share their low bits, are called through one
// pointer, twice. Then every other one is replaced, and one block of 20,000 instructions runs.
// build: gcc -O2 -Wall $SRC -o $OUT
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { COUNT = 20000, RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE };
static const size_t size = 200ul << 20;
static char *code;

static char *place(int n) { return code + ((size_t)(n % 200) << 20) + n / 200 * 16; }

static void define(int n, int result) {
    memcpy(place(n), "\xb8....\xc3", 6);
    memcpy(place(n) + 1, &result, 4);
}

static void call_all(void) {
    unsigned long hash = 0;
    mprotect(code, size, RX);
    for (int n = 0; n < 2 * COUNT; n++)
        hash = hash * 31 + ((int (*)(void))place(n % COUNT))();
    mprotect(code, size, RW);
    printf("%lx\n", hash);
}

int main(void) {
    code = mmap(NULL, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    for (int n = 0; n < COUNT; n++)
        define(n, n);
    call_all();
    for (int n = 0; n < COUNT; n += 2)
        define(n, -n);
    call_all();

    for (int n = 0; n < COUNT; n++)
        memcpy(code + 2 * n, "\x03\x37", 2);  // add (%rdi), %esi
    memcpy(code + 2 * COUNT, "\x89\xf0\xc3", 3);
    mprotect(code, size, RX);
    int step = 3;
    printf("%d\n", ((int (*)(int *, int))code)(&step, 0));
}
