// Every way that C has of getting from one function to another. Its own functions start with my_.
// build: cc -O2 -g -Wall -fno-ipa-cp -fno-ipa-sra -fno-ipa-icf -Wl,-z,lazy $SRC -o $OUT
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define FUNCTION __attribute__((noinline, noclone))

static volatile long sink;
static jmp_buf escape;

FUNCTION long my_leaf(long n) {
    for (long i = 0; i < n; i++) sink += i;
    return n;
}

FUNCTION long my_tail(long n) { return my_leaf(n + 1); }

FUNCTION long my_recursive(long n) {
    if (n == 0) return my_leaf(3);
    sink += my_recursive(n - 1);
    return sink;
}

FUNCTION long my_odd(long n);
FUNCTION long my_even(long n) { return n == 0 ? 1 : (sink = my_odd(n - 1), sink); }
FUNCTION long my_odd(long n) { return n == 0 ? 0 : (sink = my_even(n - 1), sink); }

FUNCTION int my_compare(const void *a, const void *b) { return *(int *)a - *(int *)b; }

FUNCTION void my_library_calls(void) {
    int values[] = {5, 3, 9, 1, 7, 2, 8};
    for (int i = 0; i < 3; i++) qsort(values, 7, sizeof(int), my_compare);
    sink += values[0];
}

FUNCTION void my_thrower(long depth) {
    if (depth == 0 && sink != -1) longjmp(escape, 1);
    if (depth > 0) my_thrower(depth - 1);
    sink++;
}

FUNCTION void my_catcher(void) {
    if (setjmp(escape) == 0) my_thrower(4);
    sink += my_leaf(5);
}

FUNCTION void my_handler(int number) { sink += my_leaf(number); }

FUNCTION void my_signalled(void) {
    signal(SIGUSR1, my_handler);
    for (int i = 0; i < 3; i++) raise(SIGUSR1);
    sink += my_leaf(2);
}

FUNCTION long my_wrapper(long n) {
    sink += my_tail(n);
    return sink += my_leaf(n);
}

int main(void) {
    long (*volatile indirect)(long) = my_wrapper;
    for (int i = 0; i < 4; i++) sink += my_tail(i) + indirect(i);
    my_recursive(6);
    my_even(9);
    my_library_calls();
    my_catcher();
    my_catcher();
    my_signalled();
    return 0;
}
