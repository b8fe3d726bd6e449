// One thread rewrites, reprotects and remaps code while others run it. Whoever has seen a version
// announced must run that one or a later one.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { THREADS = 3, VERSIONS = 90, PAGE = 4096, RW = PROT_READ | PROT_WRITE };
static atomic_int version, seen[THREADS];
static char *pages, *writable;

// `mov $value, %eax; ret`, with the value aligned so that one store changes it.
static void write_code(char *page, int value) {
    page[3] = 0xb8, page[8] = 0xc3;
    atomic_store((atomic_int *)(page + 4), value);
}

static int run(char *page) { return ((int (*)(void))(page + 3))(); }

static void *reader(void *mine) {
    for (int now = 0; now < VERSIONS;) {
        now = version;
        CHECK(run(pages + now % 2 * PAGE) == now);
        // A processor sees another's change to code only after a serialising instruction.
        __asm__ volatile("xor %%eax, %%eax; cpuid" ::: "rax", "rbx", "rcx", "rdx", "memory");
        for (int i = 0; i < 500; i++) CHECK(run(writable) >= now);
        *(atomic_int *)mine = now;
    }
    return NULL;
}

static void replace(char *page, int value) {
    if (value % 3) CHECK(mprotect(page, PAGE, RW) == 0);
    else CHECK(mmap(page, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page);
    write_code(page, value);
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
    write_code(writable, value);
}

int main(void) {
    pthread_t threads[THREADS];
    pages = mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    writable = mmap(NULL, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    replace(pages, 0);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, reader, &seen[i]);
    for (int next = 1; next <= VERSIONS; next++) {
        replace(pages + next % 2 * PAGE, next);
        version = next;
        for (int i = 0; i < THREADS; i++)
            while (seen[i] < next) sched_yield();
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%d versions\n", version);
}
