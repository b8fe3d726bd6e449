// A program that traces itself with the trap flag sees one SIGTRAP after each of its instructions.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>

void traced(void);
asm(".text\n"
    "traced: pushf; orl $0x100, (%rsp); popf\n"
    "  mov (%rsp), %r9; mov $2, %ecx\n"
    "1: call 2f; loop 1b\n"
    "  pushf; andl $~0x100, (%rsp); popf\n"
    "2: ret\n");

static long steps[64];
static volatile int count;

static void on_trap(int signal, siginfo_t *info, void *context) {
    if (count < 64)
        steps[count++] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - (long)traced;
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    traced();
    for (int i = 0; i < count; i++)
        printf("%ld\n", steps[i]);
}
