// Runs a static AArch64 or RISC-V program on Unicorn with empty block and memory hooks: the least
// that any cache simulation on Unicorn can cost. It knows only the system calls of the benchmark.
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unicorn/unicorn.h>
#include <unistd.h>

enum { PAGE = 4096, STACK = 8 << 20 };
static int is_arm;
static uint64_t program_break;

static void on_block(uc_engine *uc, uint64_t address, uint32_t size, void *data) {}
static void on_access(uc_engine *uc, int kind, uint64_t address, int size, int64_t value, void *data) {}

static void *allocate(uint64_t address, uint64_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
    return mmap((void *)address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
}

static void on_system_call(uc_engine *uc, uint32_t exception, void *data) {
    int first = is_arm ? UC_ARM64_REG_X0 : UC_RISCV_REG_A0;
    long number, argument[3], result = 0;
    if (exception != (is_arm ? 2 : 8)) abort();
    uc_reg_read(uc, is_arm ? UC_ARM64_REG_X8 : UC_RISCV_REG_A7, &number);
    for (int i = 0; i < 3; i++) uc_reg_read(uc, first + i, &argument[i]);
    switch (number) {
    case 56: result = open((char *)argument[1], O_RDONLY); break;
    case 63: result = read(argument[0], (void *)argument[1], argument[2]); break;
    case 64: result = write(argument[0], (void *)argument[1], argument[2]); break;
    case 94: exit(argument[0]);
    case 214: result = program_break = argument[0] ? argument[0] : program_break; break;
    case 222: result = (long)allocate(0, argument[1]); break;
    case 215: munmap((void *)argument[0], argument[1]); break;
    case 57: case 226: break; // close and mprotect
    default: result = -ENOSYS;
    }
    uc_reg_write(uc, first, &result);
}

int main(int argc, char **argv) {
    Elf64_Ehdr *header = mmap(NULL, 1 << 30, PROT_READ, MAP_PRIVATE, open(argv[1], O_RDONLY), 0);
    Elf64_Phdr *segments = (void *)header + header->e_phoff;
    is_arm = header->e_machine == EM_AARCH64;
    allocate(0x10000, 1 << 30);
    program_break = 64 << 20;
    for (Elf64_Phdr *it = segments; it < segments + header->e_phnum; it++)
        if (it->p_type == PT_LOAD) memcpy((void *)it->p_vaddr, (void *)header + it->p_offset, it->p_filesz);

    uint64_t *stack = allocate(0, STACK) + STACK - PAGE, *word = stack;
    *word++ = argc - 1;
    for (int i = 1; i <= argc; i++) *word++ = (uint64_t)argv[i];
    uint64_t rest[] = {0, AT_PHDR, (uint64_t)segments, AT_PHNUM, header->e_phnum, AT_PAGESZ, PAGE,
                       AT_RANDOM, (uint64_t)header, AT_NULL};
    memcpy(word, rest, sizeof rest);

    uc_engine *uc;
    uc_hook hook;
    uint64_t floats_enabled = 3 << 13;
    uc_open(is_arm ? UC_ARCH_ARM64 : UC_ARCH_RISCV, is_arm ? UC_MODE_ARM : UC_MODE_RISCV64, &uc);
    if (is_arm) uc_ctl_set_cpu_model(uc, UC_CPU_ARM64_MAX);
    uc_ctl_tlb_mode(uc, UC_TLB_VIRTUAL);
    uc_mem_map_ptr(uc, PAGE, (1ul << 47) - PAGE, UC_PROT_ALL, (void *)PAGE);
    uc_reg_write(uc, is_arm ? UC_ARM64_REG_SP : UC_RISCV_REG_SP, &stack);
    if (!is_arm) uc_reg_write(uc, UC_RISCV_REG_MSTATUS, &floats_enabled);
    uc_hook_add(uc, &hook, UC_HOOK_BLOCK, on_block, NULL, 1, 0);
    uc_hook_add(uc, &hook, UC_HOOK_MEM_READ | UC_HOOK_MEM_WRITE, on_access, NULL, 1, 0);
    uc_hook_add(uc, &hook, UC_HOOK_INTR, on_system_call, NULL, 1, 0);
    return uc_emu_start(uc, header->e_entry, 0, 0, 0) + 100;
}
