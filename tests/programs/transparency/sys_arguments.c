// Arguments that are easy to misread: rubbish above an int, a thread's id for its process's, ids
// inside structs, and memory that only becomes data later.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
// also: --deterministic
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))

enum { PAGE = 4096, LARGE = 1 << 30, FUTEX_WAITV = 449, FUTEX2_WAKE = 454, PRIVATE_WORD = 130 };
static const long RUBBISH = 0xdead00000000;

static void futexes(void) {
    int word = 0;
    FAILS(syscall(SYS_futex, 8192L, FUTEX_WAKE, 1), EFAULT);
    FAILS(syscall(SYS_futex, &word, FUTEX_REQUEUE_PRIVATE, 1, 1L, (char *)&word + 1), EINVAL);
    if (syscall(FUTEX2_WAKE, &word, 1L, 1, PRIVATE_WORD) == -1) return;
    long waiter[] = {1, (long)&word, PRIVATE_WORD};
    CHECK(syscall(FUTEX2_WAKE, &word, 1L, 1, RUBBISH | PRIVATE_WORD) == 0);
    FAILS(syscall(FUTEX_WAITV, waiter, RUBBISH | 1, RUBBISH, NULL, 0), EAGAIN);
    waiter[0] |= RUBBISH;
    FAILS(syscall(FUTEX_WAITV, waiter, 1, 0, NULL, 0), EINVAL);
}

static void check_is_this_program(const char *path) {
    struct stat found, own;
    CHECK(stat(path, &found) == 0 && stat(program_invocation_name, &own) == 0);
    CHECK(found.st_ino == own.st_ino);
}

static void *as_thread(void *unused) {
    char path[64];
    sprintf(path, "/proc/%d/exe", gettid());
    check_is_this_program(path);
    sprintf(path, "/proc/%d", getpid());
    CHECK(chdir(path) == 0);
    check_is_this_program("exe");
    struct rlimit limit;
    CHECK(prlimit(gettid(), RLIMIT_DATA, NULL, &limit) == 0 && limit.rlim_cur == LARGE / 2);
    return NULL;
}

static void data_limit(void) {
    CHECK(setrlimit(RLIMIT_DATA, &(struct rlimit){LARGE / 2, LARGE / 2}) == 0);
    char *reserve = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK((reserve = mremap(reserve, PAGE, LARGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    FAILS(mprotect(reserve, LARGE, PROT_READ | PROT_WRITE), ENOMEM);
    CHECK(mprotect(reserve, PAGE, PROT_READ | PROT_WRITE) == 0);
}

static void own_executable(void) {
    FAILS(syscall(SYS_execveat, AT_FDCWD, "missing", environ, environ, RUBBISH), ENOENT);
    FAILS(open("/proc/self/exe", O_WRONLY), ETXTBSY);
    if (linkat(AT_FDCWD, "/proc/self/exe", AT_FDCWD, "link", AT_SYMLINK_FOLLOW) == 0)
        check_is_this_program("link");
    else
        CHECK(errno == EXDEV);
}

static void ids_in_structs(void) {
    int ends[2], one = 1, file = memfd_create("lock", 0);
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, getpid()};
    CHECK(syscall(SYS_capget, &header, (struct __user_cap_data_struct[2]){0}) == 0);
    CHECK(header.pid == getpid() && socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    CHECK(fcntl(ends[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_PID, getpid()}) == 0);
    CHECK(fcntl(ends[0], F_GETOWN) == getpid());
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(fcntl(file, F_SETLK, &lock) == 0 && fcntl(file, F_OFD_GETLK, &lock) == 0);
    CHECK(lock.l_pid == getpid());

    struct { struct cmsghdr header; struct ucred sender; } control = {
        {CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS},
        {getpid(), getuid(), getgid()}};
    struct msghdr message = {NULL, 0, &(struct iovec){&one, 1}, 1, &control, sizeof control};
    CHECK(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &one, sizeof one) == 0);
    CHECK(sendmsg(ends[0], &message, 0) == 1 && control.sender.pid == getpid());
    memset(&control, 0, sizeof control);
    CHECK(recvmsg(ends[1], &message, 0) == 1 && control.sender.pid == getpid());
}

static void long_title(char *title) {
    size_t length = strlen(title) + 2;
    char shown[PAGE];
    memset(title, 'x', length), title[length] = 0;
    CHECK(read(open("/proc/self/cmdline", O_RDONLY), shown, PAGE) == length + 1);
}

int main(int count, char **arguments) {
    pthread_t thread;
    futexes();
    own_executable();
    ids_in_structs();
    data_limit();
    CHECK(pthread_create(&thread, NULL, as_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
    long_title(arguments[0]);
    puts("done");
}
