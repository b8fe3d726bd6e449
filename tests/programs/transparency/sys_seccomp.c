// A seccomp filter judges the program's calls and nobody else's: errors, traps that a handler
// answers, inheritance across exec, and death in strict mode.
// build: gcc -O2 -Wall $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))
#define ON(call, verdict) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), BPF_STMT(BPF_RET | BPF_K, verdict)

static void on_trap(int sig, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    CHECK(info->si_call_addr == (void *)registers[REG_RIP]);
    registers[REG_RAX] = info->si_syscall * 1000 + info->si_errno;
}

static int install(struct sock_filter *program, int length) {
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){length, program});
}

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    if (argc > 1) {
        printf("after exec: %ld, mode %d\n", syscall(SYS_getuid), prctl(PR_GET_SECCOMP));
        return syscall(SYS_getgid);
    }
    if (prctl(PR_GET_SECCOMP) != 0) return puts("already confined"), 77;
    int status;
    if (fork() == 0) {
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
        if (write(1, "strict\n", 7) == 7) syscall(SYS_getpid);
        syscall(SYS_exit, 0);
    }
    CHECK(wait(&status) > 0 && status == SIGKILL);

    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        ON(SYS_getuid, SECCOMP_RET_ERRNO | EDOM),
        ON(SYS_getppid, SECCOMP_RET_TRAP | 7),
        ON(SYS_getgid, SECCOMP_RET_KILL_PROCESS),
        ON(SYS_rename, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(install(program, 3) == -1 && errno == EINVAL);
    CHECK(install(program, sizeof program / sizeof *program) == 0);
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(syscall(SYS_getuid) == -1 && errno == EDOM);
    printf("trapped: %ld\n", syscall(SYS_getppid));
    execl(argv[0], argv[0], "again", NULL);
}
