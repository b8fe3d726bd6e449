// What differs between architectures in the kernel's interface: structs, flags and signal frames.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

#ifdef __aarch64__
#define PC(context) (context)->uc_mcontext.pc
#define RESULT(context) (context)->uc_mcontext.regs[0]
#define RETURNS(n) {0x52800000 | (n) << 5, 0xd65f03c0}
asm("load: ldr x0, [x0]; ret; trap: brk #0; ret; illegal: udf #0; ret");
#else
#define PC(context) (context)->uc_mcontext.__gregs[0]
#define RESULT(context) (context)->uc_mcontext.__gregs[10]
#define RETURNS(n) {0x00000513 | (n) << 20, 0x00008067}
asm(".option push; .option norvc; load: ld a0, (a0); ret; trap: ebreak; ret; illegal: unimp; ret\n"
    ".option pop");
#endif
__attribute__((visibility("hidden"))) long load(void *), trap(void *), illegal(void *);

static void files(void) {
    struct stat status;
    int file = open("file", O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    CHECK(write(file, "12345", 5) == 5 && link("file", "twin") == 0 && symlink("file", "link") == 0);
    CHECK(futimens(file, (struct timespec[]){{1, 2}, {3, 4}}) == 0 && fstat(file, &status) == 0);
    printf("mode %o, %d links, %ld bytes, read at %ld.%ld, written at %ld.%ld\n", status.st_mode,
           (int)status.st_nlink, status.st_size, status.st_atim.tv_sec, status.st_atim.tv_nsec,
           status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    CHECK(stat("/dev/null", &status) == 0);
    printf("device %lx, blocks of %d, owner %d\n", status.st_rdev, status.st_blksize, status.st_uid);
    CHECK(open("link", O_RDONLY | O_NOFOLLOW) == -1 && errno == ELOOP);
    CHECK(open("file", O_RDONLY | O_DIRECTORY) == -1 && errno == ENOTDIR);
    int flags = fcntl(open(".", O_RDONLY | O_DIRECTORY), F_GETFL);
    CHECK((flags & (O_DIRECTORY | O_NOFOLLOW | O_DIRECT)) == O_DIRECTORY);
}

static void *write_later(void *descriptor) {
    usleep(20000);
    CHECK(write(*(int *)descriptor, "x", 1) == 1);
    return NULL;
}

static void events(void) {
    int poller = epoll_create1(0), ends[3][2];
    struct epoll_event found[4];
    for (int i = 0; i < 3; i++) {
        struct epoll_event event = {EPOLLIN, {.u64 = 0x1122334455667700 + i}};
        CHECK(pipe(ends[i]) == 0 && epoll_ctl(poller, EPOLL_CTL_ADD, ends[i][0], &event) == 0);
    }
    pthread_t writer;
    pthread_create(&writer, NULL, write_later, &ends[0][1]);
    CHECK(epoll_wait(poller, found, 4, 60000) == 1 && found[0].data.u64 == 0x1122334455667700);
    CHECK(write(ends[1][1], "x", 1) == 1 && write(ends[2][1], "x", 1) == 1);
    for (int i = 0, count = epoll_wait(poller, found, 4, -1); i < count; i++)
        printf("event %x for %lx\n", found[i].events, found[i].data.u64);
}

static void semaphores(void) {
    struct semid_ds status;
    int set = semget(IPC_PRIVATE, 3, 0600), failed = semctl(set, 0, IPC_STAT, &status);
    semctl(set, 0, IPC_RMID);
    CHECK(!failed && status.sem_nsems == 3 && status.sem_otime == 0 && status.sem_ctime > 0);
}

static void skip_instruction(int number, siginfo_t *info, void *saved) {
    ucontext_t *context = saved;
    CHECK((long)info->si_addr == (number == SIGSEGV || number == SIGBUS ? RESULT(context) : PC(context)));
    RESULT(context) = number == SIGSEGV ? number * 10 + info->si_code : number;
    PC(context) += 4;
    fesetround(FE_UPWARD);
}

static void faults(void) {
    struct sigaction action = {.sa_sigaction = skip_instruction, .sa_flags = SA_SIGINFO}, old;
    sigaddset(&action.sa_mask, SIGUSR2);
    int numbers[] = {SIGSEGV, SIGBUS, SIGTRAP, SIGILL};
    for (int i = 0; i < 4; i++) CHECK(sigaction(numbers[i], &action, NULL) == 0);
    CHECK(sigaction(SIGBUS, NULL, &old) == 0 && sigismember(&old.sa_mask, SIGUSR2));

    char *pages = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, open("file", O_RDONLY), 0);
    fesetround(FE_DOWNWARD);
    printf("mapped %lx, past the end %ld\n", load(pages), load(pages + 4104));
    mprotect(pages, 4096, PROT_NONE);
    printf("protected %ld\n", load(pages + 8));
    printf("null %ld, trap %ld, illegal %ld\n", load((void *)24), trap(NULL), illegal(NULL));
    CHECK(fegetround() == FE_DOWNWARD);
}

static void changing_code(void) {
    int file = memfd_create("code", 0);
    CHECK(ftruncate(file, 4096) == 0);
    char *writable = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *alias = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    char *both = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *flipped = mmap(NULL, 4096, 0, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (unsigned n = 0; n < 20; n++) {
        unsigned code[] = RETURNS(n);
        mprotect(flipped, 4096, PROT_READ | PROT_WRITE);
        memcpy(writable, code, 8), memcpy(both, code, 8), memcpy(flipped, code, 8);
        mprotect(flipped, 4096, PROT_READ | PROT_EXEC);
        // qemu-user notices a write through another mapping only when told.
        mprotect(alias, 4096, 7), mprotect(alias, 4096, PROT_READ | PROT_EXEC);
        char *copies[] = {alias, both, flipped};
        for (int i = 0; i < 3; i++) {
            __builtin___clear_cache(copies[i], copies[i] + 8);
            CHECK(((unsigned (*)(void))copies[i])() == n);
        }
    }
}

int main(void) {
    struct utsname names;
    CHECK(uname(&names) == 0);
    puts(names.machine);
    files();
    events();
    semaphores();
    faults();
    changing_code();
}
