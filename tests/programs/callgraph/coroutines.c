// Two coroutines, on stacks below and above the main one's frames, that yield in mid-call.
#include <stdlib.h>
#include <ucontext.h>

#define FUNCTION __attribute__((noinline, noclone))

enum { STACK = 64 << 10, ROUNDS = 50 };
static ucontext_t scheduler, contexts[2];
static volatile long sink;

FUNCTION void work(long n) {
    for (long i = 0; i < n; i++) sink += i;
}

FUNCTION void step(int self) {
    swapcontext(&contexts[self], &scheduler);
    work(100);
    sink++;
}

FUNCTION void first(void) {
    for (int i = 0; i < ROUNDS; i++) step(0);
    sink++;
}

FUNCTION void second(void) {
    for (int i = 0; i < ROUNDS; i++) step(1);
    sink += 2;
}

int main(void) {
    char inside_main[STACK];
    void *stacks[] = {malloc(STACK), inside_main};
    for (int i = 0; i < 2; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = STACK};
        contexts[i].uc_link = &scheduler;
        makecontext(&contexts[i], i ? second : first, 0);
    }
    for (int round = 0; round <= ROUNDS; round++) {
        for (int i = 0; i < 2; i++) swapcontext(&scheduler, &contexts[i]);
        work(1);
    }
    return 0;
}
