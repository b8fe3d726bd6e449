// The program behind the sample profiles here. It has no libc, which keeps them small.
// build: cc -O1 -g -static -nostdlib $SRC -o $OUT

static inline __attribute__((always_inline)) long mix(long a, long b) {
    return (a * 31) ^ b;
}

__attribute__((noinline)) long fib(long n) {
    if (n < 2)
        return n;
    return mix(fib(n - 1), fib(n - 2));
}

void _start(void) {
    volatile long result = fib(10);
    __asm__ volatile("syscall" : : "a"(60), "D"(0));
}
