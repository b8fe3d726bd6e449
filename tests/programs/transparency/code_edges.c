// Code that a translator reads ahead of the CPU: instructions that run into an unreadable page,
// bytes that decode in two ways or not at all, and a callee replaced by one that needs the flags.
// build: gcc -O2 -Wall $SRC -o $OUT
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { PAGE = 4096, RX = PROT_READ | PROT_EXEC, RW = PROT_READ | PROT_WRITE };

static char *pages;
static sigjmp_buf escape;

static void on_fault(int signal, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    long address = info->si_addr ? (char *)info->si_addr - pages : -1;
    printf("signal %d, code %d, address %ld, at %ld, eax %d\n", signal, info->si_code, address,
           (char *)registers[REG_RIP] - pages, (int)registers[REG_RAX]);
    siglongjmp(escape, 1);
}

// Changes the protection of only the page or pages that are written.
static void put(int offset, const char *code, int length) {
    int first = offset / PAGE * PAGE, size = offset + length - first;
    mprotect(pages + first, size, RW);
    memcpy(pages + offset, code, length);
    mprotect(pages + first, size, RX);
}
#define PUT(offset, code) put(offset, code, sizeof code - 1)

static void run(const char *what, int offset) {
    printf("%s: ", what);
    if (!sigsetjmp(escape, 1))
        printf("%d\n", ((int (*)(void))(pages + offset))());
}

static void into_the_next_page(void) {
    PUT(PAGE - 7, "\xb8\x01\0\0\0" "\xb8\x02\0\0\0" "\xc3");  // mov $1; mov $2; ret
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    run("cut by an unreadable page", PAGE - 7);
    mprotect(pages + PAGE, PAGE, PROT_READ);
    run("cut by a data page", PAGE - 7);
    mprotect(pages + PAGE, PAGE, RX);
    run("whole", PAGE - 7);
    PUT(PAGE, "\x01");
    run("second half changed", PAGE - 7);
    PUT(PAGE - 6, "\xb8\x03\0\0\0\xc3");
    mprotect(pages + PAGE, PAGE, PROT_NONE);
    run("ends with the page", PAGE - 6);
    PUT(PAGE - 7, "\xb8\x04\0\0\0\x90\x90");
    run("falls off the page", PAGE - 7);
    PUT(0, "\x31\xc0" "\x0f\x85\x00\x10\0\0" "\xc3");  // xor; jnz unreadable; ret
    run("branch not taken to nowhere", 0);
    PUT(0, "\xb8\x05\0\0\0" "\xe8\x00\x10\0\0");
    run("call to nowhere", 0);
}

static void odd_bytes(void) {
    PUT(0, "\xb8\x31\xc0\xc3\x00" "\xc3");  // The immediate is xor; ret.
    run("outer instruction", 0);
    run("inner instruction", 1);
    PUT(0, "\x31\xc0" "\xeb\xff" "\xc0" "\xc3");  // The jump's last byte begins an inc.
    run("jump into itself", 0);
    PUT(0, "\xb8\x06\0\0\0" "\x06");
    run("invalid opcode", 0);
    PUT(0, "\xb8\x07\0\0\0" "\xf0\x01\xc0");
    run("lock on a register", 0);
    PUT(0, "\xb8\x08\0\0\0" "\xf4");
    run("hlt", 0);
    PUT(0, "\xb8\x09\0\0\0" "\xcd\x03");
    run("long breakpoint", 0);
    PUT(0, "\x66\x66\x66\x66\x66\x66\x66\x66\x66\x66\x66\xb8\x0a\0" "\x0f\xb7\xc0\xc3");
    run("many prefixes", 0);
    PUT(0, "\xb8\x0b\0\0\0" "\x0f\x28\x05\x01\0\0\0");  // movaps 1(%rip)
    run("misaligned vector", 0);
    PUT(0, "\xb8\x0c\0\0\0" "\x89\x05\x00\0\0\0");  // mov %eax, 0(%rip)
    run("store to its own code", 0);
}

// The caller sets the carry, loads, and moves to the second page in three ways.
static void flags_needed_later(void) {
    const char *transfers[] = {"\x90\xe9\xf6\x0f\0\0", "\x0f\x82\xf6\x0f\0\0", "\x90\xe8\xf6\x0f\0\0"};
    for (int i = 0; i < 3; i++) {
        PUT(0, "\xf9\x8b\x04\x24" "......" "\xc3");
        put(4, transfers[i], 6);
        PUT(PAGE, "\x31\xc0\xc3");  // xor %eax, %eax
        run("flags dead", 0);
        run("flags dead again", 0);
        PUT(PAGE, "\x19\xc0\xc3");  // sbb %eax, %eax
        run("flags live", 0);
    }
}

int main(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    sigaction(SIGTRAP, &action, NULL);
    pages = mmap(NULL, 2 * PAGE, RX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    into_the_next_page();
    odd_bytes();
    flags_needed_later();
}
