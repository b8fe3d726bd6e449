// Every way to allocate in C, in two threads. The tests find each site by the comment on its line.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *volatile seen;

static void *use(void *block) { return seen = block; }

__attribute__((noinline)) static void *record(size_t size) {
    return use(malloc(size)); // shared
}

__attribute__((noinline)) static void few(void) {
    for (int i = 0; i < 10; i++) free(record(100));
}

__attribute__((noinline)) static void many(void) {
    for (int i = 0; i < 1000; i++) free(record(24));
}

static void *worker(void *unused) {
    for (int i = 0; i < 20000; i++) free(use(strdup("seven!"))); // thread
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, worker, 0);
    few();
    many();
    pthread_join(thread, 0);

    void *grown = 0, *aligned = 0;
    for (size_t size = 1000; size <= 64000; size *= 2) grown = use(realloc(grown, size)); // grown
    void *table = use(calloc(300, 1000)); // table
    if (posix_memalign(&aligned, 256, 5000)) return 1; // aligned
    free(use(aligned));
    free(table);
    free(grown);
    free(use(aligned_alloc(64, 128)));
    free(use(memalign(32, 70)));
    free(use(reallocarray(0, 7, 11)));
    free(use(malloc(0)));
    use(malloc((size_t)1 << 62)); // refused
    use(malloc(777)); // leaked
    return 0;
}
