// Calls that end in every way, often enough for generated code to time most of them.
// build: cc -O2 -g -Wall -pthread $SRC -o $OUT
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static volatile long table[1 << 16];

FUNCTION long my_leaf(long n) { return n + 1; }
FUNCTION long my_missing(long n) { return table[n * 4099 & 0xffff]; }
FUNCTION long other(long n) { return n * 3; }
FUNCTION long my_tail(long n) { return n & 1 ? my_leaf(n) : other(n); }
FUNCTION long my_tree(long n) { return n < 2 ? n : my_tree(n - 1) ^ ~my_tree(n - 2); }
FUNCTION void my_thrower(jmp_buf to, long n) { if (n % 7 == 0) longjmp(to, 1); }
FUNCTION long my_kernel(long n) { return n % 50 ? n : getppid(); }
FUNCTION void my_handler(int number) { my_leaf(number); }

static void *work(void *unused) {
    for (volatile long n = 0; n < 3000; n++) {
        jmp_buf escape;
        if (!setjmp(escape)) my_thrower(escape, n);
        void *volatile block = malloc(n);
        free(block);
        my_tail(n), my_missing(n), my_tree(n % 6), my_kernel(n);
        if (n % 500 == 0) raise(SIGUSR1);
    }
    return unused;
}

int main(void) {
    pthread_t thread;
    signal(SIGUSR1, my_handler);
    pthread_create(&thread, 0, work, 0);
    work(0);
    return pthread_join(thread, 0);
}
