// Runs generated instruction sequences from random machine states, and prints the state after
// each. It uses no libc, so every address is the same in every run.
//
// Usage: PROGRAM plain|faults|timer
//   faults  Each page that a sequence touches faults first. The handler prints its context.
//   timer   Signals arrive throughout.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

// Operands lie within REACH of the boundaries between the first DATA_PAGES pages. The save area
// straddles the last two pages.
enum { PAGE = 4096, DATA_PAGES = 8, PAGES = 10, REACH = 512, STACK_BOUNDARY = 4 };
enum { STATUS_FLAGS = 0x8d5, DIRECTION_FLAG = 0x400, SA_RESTORER = 0x04000000 };

_Alignas(PAGE) uint64_t arena[PAGES * PAGE / 8];
// With AVX-512, 32 vectors are followed by 8 masks.
enum { VECTOR_WORDS = 32 * 8 + 8 };
struct { uint64_t general[16], flags, vector[VECTOR_WORDS]; } state;
extern void *const sequences[];
extern char fs_base[], gs_base[];
void run(void *sequence), return_from_signal(void);

__asm__(
    ".globl save_area, fs_base, gs_base, three_lanes, sequence_end, _start\n"
    ".set save_area, arena + 9 * 4096 - 256\n"
    ".set fs_base, arena + 0x1230\n"
    ".set gs_base, arena - 0x770\n"
    ".macro each_general op\n"
    "  .set n, 0\n"
    "  .irp r, ax, cx, dx, bx, sp, bp, si, di, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    \\op %r\\r, state+8*n\n"
    "    .set n, n + 1\n"
    "  .endr\n"
    ".endm\n"
#ifdef AVX512
    ".macro each_vector op\n"
    "  .irp v, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22,"
    "          23, 24, 25, 26, 27, 28, 29, 30, 31\n"
    "    \\op vmovdqu64, %zmm\\v, state+136+64*\\v\n"
    "  .endr\n"
    "  .irp k, 0, 1, 2, 3, 4, 5, 6, 7; \\op kmovq, %k\\k, state+136+2048+8*\\k; .endr\n"
    ".endm\n"
#else
    ".macro each_vector op\n"
    "  .irp v, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
    "    \\op vmovdqu, %ymm\\v, state+136+32*\\v\n"
    "  .endr\n"
    ".endm\n"
#endif
    ".macro load register, place; mov \\place, \\register; .endm\n"
    ".macro load_vector move, register, place; \\move \\place, \\register; .endm\n"
    ".macro store_vector move, register, place; \\move \\register, \\place; .endm\n"
    ".data\n"
    "three_lanes: .long -1, 0, 0, -1, 0, 0, -1, 0\n"
    "own_stack: .quad 0\n"
    "target: .quad 0\n"
    ".text\n"
    "_start: mov 16(%rsp), %rdi; movzbl (%rdi), %edi; mov $stack + 65536, %esp; call start\n"
    "return_from_signal: mov $15, %eax; syscall\n"
    "run:\n"
    "  .irp r, bx, bp, 12, 13, 14, 15; push %r\\r; .endr\n"
    "  mov %rsp, own_stack; mov %rdi, target\n"
    "  push state + 128; popf\n"
    "  each_vector load_vector\n"
    "  each_general load\n"
    "  jmp *target\n"
    "sequence_end:\n"
    "  each_general mov\n"
    "  each_vector store_vector\n"
    "  mov own_stack, %rsp\n"
    "  pushf; pop state + 128\n"
    "  .irp r, 15, 14, 13, 12, bp, bx; pop %r\\r; .endr\n"
    "  ret\n");

_Alignas(16) char stack[65536], signal_stack[65536];

static long call_kernel(long number, long a, long b, long c, long d) {
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
}

static void print(char kind, const uint64_t *words, int count) {
    char line[512], *end = line;
    *end++ = kind;
    for (int i = 0; i < count; i++) {
        *end++ = ' ';
        for (int shift = 60; shift >= 0; shift -= 4)
            *end++ = "0123456789abcdef"[words[i] >> shift & 15];
    }
    *end++ = '\n';
    call_kernel(SYS_write, 1, (long)line, end - line, 0);
}

static uint64_t next_random(void) {
    static uint64_t x = 88172645463325252u;
    x ^= x << 13, x ^= x >> 7, x ^= x << 17;
    return x;
}

static uint64_t hash(uint64_t sum, const uint64_t *words, int count) {
    for (int i = 0; i < count; i++)
        sum = (sum ^ sum >> 29 ^ words[i]) * 0x9e3779b97f4a7c15u;
    return sum;
}

static void protect(void *start, long length, int protection) {
    call_kernel(SYS_mprotect, (long)start, length, protection, 0);
}

static void on_fault(int signal, siginfo_t *info, void *context) {
    static const int order[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15, REG_EFL, REG_RIP};
    uint64_t words[19], address = (uint64_t)info->si_addr;
    for (int i = 0; i < 18; i++)
        words[i] = ((ucontext_t *)context)->uc_mcontext.gregs[order[i]];
    // A status flag that the program overwrites before reading has no defined value under emul.
    // The others are loaded from this context on return, so the final state vouches for them.
    words[16] &= DIRECTION_FLAG;
    words[18] = address;
    print('F', words, 19);
    if (address - (uint64_t)arena >= sizeof arena)
        call_kernel(SYS_exit, 1, 0, 0, 0);
    protect((void *)(address & -PAGE), PAGE, PROT_READ | PROT_WRITE);
}

static void on_timer(int signal, siginfo_t *info, void *context) {
    __asm__ volatile("vzeroall; xor %%r9d, %%r9d; xor %%r10d, %%r10d" ::: "r9", "r10");
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
    long flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_RESTORER;
    long action[] = {(long)handler, flags, (long)return_from_signal, 0};
    call_kernel(SYS_rt_sigaction, signal, (long)action, 0, 8);
}

static void randomise_state(void) {
    for (int i = 0; i < 16; i++)
        state.general[i] = next_random();
    for (int i = 0; i < VECTOR_WORDS; i++)
        state.vector[i] = next_random();
    state.general[4] = (uint64_t)arena + STACK_BOUNDARY * PAGE + next_random() % 8 * 8 - 24;
    state.flags = next_random() & STATUS_FLAGS;
}

static void print_state(void) {
    uint64_t words[19] = {0};
    for (int i = 0; i < 16; i++)
        words[i] = state.general[i];
    words[16] = state.flags;
    words[17] = hash(0, state.vector, VECTOR_WORDS);
    for (int page = 1; page < DATA_PAGES; page++)
        words[18] = hash(words[18], arena + (page * PAGE - REACH) / 8, 2 * REACH / 8);
    print('S', words, 19);
}

void start(char mode) {
    stack_t alternate = {.ss_sp = signal_stack, .ss_size = sizeof signal_stack};
    struct itimerval period = {{0, 500}, {0, 500}};
    call_kernel(SYS_sigaltstack, (long)&alternate, 0, 0, 0);
    call_kernel(SYS_arch_prctl, ARCH_SET_FS, (long)fs_base, 0, 0);
    call_kernel(SYS_arch_prctl, ARCH_SET_GS, (long)gs_base, 0, 0);
    handle(SIGSEGV, on_fault);
    handle(SIGALRM, on_timer);
    if (mode == 't')
        call_kernel(SYS_setitimer, ITIMER_REAL, (long)&period, 0, 0);
    for (int i = 0; i < DATA_PAGES * PAGE / 8; i++)
        arena[i] = next_random();

    for (void *const *sequence = sequences; *sequence; sequence++) {
        randomise_state();
        if (mode == 'f')
            protect(arena, sizeof arena, PROT_NONE);
        run(*sequence);
        if (mode == 'f')
            protect(arena, sizeof arena, PROT_READ | PROT_WRITE);
        print_state();
    }
    call_kernel(SYS_exit, 0, 0, 0, 0);
}
