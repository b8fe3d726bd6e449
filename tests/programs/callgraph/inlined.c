// Every call of inside() is made within an inlined copy of a function named measured_*, and no call
// of outside() is. The functions named host_* hold copies, and no copy calls them.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>

#define INLINED static inline __attribute__((always_inline))
#define KEPT __attribute__((noipa))

volatile long sink;
static char buffer[4096];
static jmp_buf escape;

KEPT long inside(long n) { return sink += n; }
KEPT long outside(long n) { return sink -= n; }
KEPT __attribute__((cold)) void inside_rarely(void) { inside(1); sink++; }
KEPT __attribute__((cold)) void outside_rarely(void) { outside(1); sink++; }

INLINED long measured_sum(const char *bytes, long n) {
    long sum = 0;
    for (long i = 0; i < n; i++) sum = sum * 31 + bytes[i];
    return sum;
}

// The compiler mixes the copies' instructions with the loop's own.
KEPT void host_loop(long rounds) {
    for (long i = 0; i < rounds; i++) {
        buffer[i] = measured_sum(buffer, i % 9) ^ i;
        outside(measured_sum(buffer + 1, 3) + i);
    }
}

INLINED long measured_nested(long n) {
    inside(n);
    n += measured_sum(buffer, n);
    if (n % 50 == 7) inside_rarely();
    return n + inside(n);
}

KEPT void host_cold(long rounds) {
    for (long i = 0; i < rounds; i++) {
        sink += measured_nested(i);
        if (i % 40 == 3) outside_rarely();
        outside(i);
    }
}

INLINED long measured_tail(long n) { return inside(n * 3); }
KEPT long host_tail(long n) { return measured_tail(n + 1); }

INLINED void measured_switch(const char *code) {
    for (;; code++) {
        switch (*code) {
        case 'a': sink += 1; break;
        case 'b': sink ^= 5; break;
        case 'c': inside(2); break;
        case 'd': sink *= 3; break;
        case 'e': sink >>= 1; break;
        case 'f': sink |= 9; break;
        case 'g': return;
        }
    }
}

KEPT void host_switch(const char *code) {
    measured_switch(code);
    outside(1);
    sink++;
}

INLINED void measured_fill(char *to, long n) {
#ifdef __x86_64__
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(n) : "a"(1) : "memory");
#else
    while (n--) *(volatile char *)to++ = 1;
#endif
}

KEPT void host_fill(char *to, long n) {
    measured_fill(to, n);
    outside(1);
    sink++;
}

KEPT void recurse(long depth);
INLINED void measured_recursion(long depth) {
    if (depth > 0) recurse(depth - 1);
    inside(depth);
}

KEPT void recurse(long depth) {
    measured_recursion(depth);
    depth == 5 ? outside(1) : inside(1);
    sink++;
}

KEPT void jump_out(void) { longjmp(escape, inside(1) | 1); }
INLINED void measured_escape(void) { jump_out(); }
KEPT void host_escape(void) { measured_escape(); sink++; }

KEPT void handler(int number) { inside(number); sink++; }
KEPT void other_handler(int number) { outside(number); sink++; }
INLINED void measured_signal(void) { raise(SIGUSR1); inside(1); }
KEPT void host_signal(void) { measured_signal(); raise(SIGUSR2); sink++; }

KEPT void *worker(void *unused) { inside(1); return unused; }
INLINED void measured_wait(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
}
KEPT void host_thread(void) { measured_wait(); outside(1); sink++; }

int main(void) {
    signal(SIGUSR1, handler);
    signal(SIGUSR2, other_handler);
    for (volatile int round = 0; round < 3; round++) {
        host_loop(100);
        host_cold(100);
        outside(host_tail(round));
        host_switch("abcdefcfedcbag");
        host_fill(buffer + 1000, 10 + 1000 * round);
        recurse(5);
        if (!setjmp(escape)) host_escape();
        outside(1);
        host_signal();
        host_thread();
    }
}
