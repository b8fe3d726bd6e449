// Measures what llvm-mca does not model, for the presets beside this file: instructions that
// drain the pipeline or run microcode, string instructions, and the memory hierarchy.
//
//     cc -O2 measure.c -o measure && ./measure
//
// Prints core cycles, found by timing a chain of dependent adds. Each figure is the best of many
// short runs, which hides most of what else the machine is doing.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { RUNS = 40, LINE = 64, UNROLL = 20 };

static double seconds_per_cycle = 1;
static _Alignas(4096) char scratch[1 << 15];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

// The cycles that one of `count` executions of a statement takes.
#define CYCLES(count, ...)                                                                         \
    ({                                                                                             \
        double best = 1e9;                                                                         \
        for (int run = 0; run < RUNS; run++) {                                                     \
            double start = now();                                                                  \
            for (long i = 0; i < (count); i++) {                                                   \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
            double time = now() - start;                                                           \
            best = time < best ? time : best;                                                      \
        }                                                                                          \
        best / (count) / seconds_per_cycle;                                                        \
    })

// `code` may use the scratch memory at %0.
#define INSTRUCTION(code)                                                                          \
    (CYCLES(1000, __asm__ volatile(".rept %c1\n" code "\n.endr"                                    \
                                   :                                                               \
                                   : "r"(scratch), "i"(UNROLL)                                     \
                                   : "rax", "rcx", "rdx", "rsi", "rdi", "r11", "xmm0", "xmm1",     \
                                     "xmm2", "memory")) /                                          \
     UNROLL)
#define SHOW(name, code) printf("%-28s %8.2f\n", name, INSTRUCTION(code))

static void instructions(void) {
    SHOW("atomic", "lock incq (%0)");
    SHOW("fence", "mfence");
    SHOW("pause", "pause");
    SHOW("timestamp", "rdtsc");
    SHOW("control", "stmxcsr (%0); ldmxcsr (%0)");
    SHOW("save_state", "mov $6, %%eax; xor %%edx, %%edx; xsave (%0)");
    SHOW("system_call", "mov $110, %%eax; syscall");
    SHOW("transcendental", "fld1; fsin; fstp %%st");
    SHOW("gather", "vpxor %%xmm1, %%xmm1, %%xmm1; vpcmpeqd %%xmm2, %%xmm2, %%xmm2;"
                   "vpgatherdd %%xmm2, (%0,%%xmm1), %%xmm0");
    SHOW("masked_store", "vpcmpeqd %%xmm2, %%xmm2, %%xmm2; vpmaskmovd %%xmm0, %%xmm2, (%0)");
    SHOW("divide32 interval", "mov $1000000007, %%eax; xor %%edx, %%edx; mov $97, %%ecx; div %%ecx");
    SHOW("divide64 interval", "mov $1000000007, %%eax; xor %%edx, %%edx; mov $97, %%ecx; div %%rcx");
    SHOW("divide64 interval, 63 bits", "mov $-1, %%rax; xor %%edx, %%edx; mov $97, %%ecx; div %%rcx");
    SHOW("store_forward", "mov %%rax, 8(%0); mov 8(%0), %%rax");
    SHOW("store_forward, 1 byte", "mov %%al, 8(%0); movzbl 8(%0), %%eax");
    SHOW("vector_store_forward", "movsd %%xmm0, 8(%0); movsd 8(%0), %%xmm0");
    SHOW("to_vector + from_vector", "movq %%rax, %%xmm0; movq %%xmm0, %%rax");
    SHOW("call + return + jump", "call 1f; jmp 2f; .p2align 4; 1: ret; .p2align 4; 2:");
    SHOW("rep movsb, 16 bytes", "mov %0, %%rsi; lea 16448(%0), %%rdi; mov $16, %%ecx; rep movsb");
    SHOW("rep movsb, 8 KiB", "mov %0, %%rsi; lea 16448(%0), %%rdi; mov $8192, %%ecx; rep movsb");
    SHOW("rep stosq, 128 bytes", "mov %0, %%rdi; mov $16, %%ecx; rep stosq");
    SHOW("rep stosb, 8 KiB", "mov %0, %%rdi; mov $8192, %%ecx; rep stosb");
    SHOW("repe cmpsb, 100 bytes", "mov %0, %%rsi; mov %0, %%rdi; mov $100, %%ecx; repe cmpsb");
}

static void memory(size_t size) {
    enum { WORDS = LINE / sizeof(size_t), ACCESSES = 100000 };
    size_t lines = size / LINE, at = 0;
    volatile size_t *data = aligned_alloc(4096, size);
    // Sattolo's shuffle makes one cycle through all the lines.
    for (size_t line = 0; line < lines; line++) data[line * WORDS] = line * WORDS;
    for (size_t line = lines - 1; line > 0; line--) {
        size_t other = random() % line, next = data[line * WORDS];
        data[line * WORDS] = data[other * WORDS];
        data[other * WORDS] = next;
    }
    double chased = CYCLES(ACCESSES, at = data[at]);
    uint64_t state = 1;
    double scattered = CYCLES(ACCESSES, state = state * 6364136223846793005 + 1,
                              data[(state >> 32 & (lines - 1)) * WORDS]);
    double streamed = CYCLES(ACCESSES, at = (at + WORDS) & (lines * WORDS - 1), data[at]);
    printf("%8zu KiB %10.1f %10.1f %10.1f\n", size >> 10, chased, scattered, streamed);
    free((void *)data);
}

int main(void) {
    seconds_per_cycle = INSTRUCTION("add %%rcx, %%rax; add %%rcx, %%rax; add %%rcx, %%rax") / 3;
    printf("%.2f GHz\n", 1e-9 / seconds_per_cycle);
    instructions();
    printf("\nCycles a line:    chased  scattered   streamed\n");
    for (size_t size = 16 << 10; size <= 256 << 20; size *= 2) memory(size);
    return 0;
}
