// What exec refuses and what it keeps: errors, scripts, argv[0], signal state and limits, from a
// descriptor, from a thread, through posix_spawn, and in a vfork child that forks.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

static char *self;

static int describe(char **argv) {
    sigset_t mask;
    struct rlimit files;
    int open_files = 0;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    getrlimit(RLIMIT_NOFILE, &files);
    for (DIR *folder = opendir("/proc/self/fd"); readdir(folder);) open_files++;
    for (char **word = argv; *word; word++) printf("[%s] ", strchr(*word, '/') ? "path" : *word);
    printf("blocked %d%d, ignored %d%d%d, limit %ld, open %d\n", sigismember(&mask, SIGUSR1),
           sigismember(&mask, SIGBUS), signal(SIGFPE, SIG_DFL) == SIG_IGN,
           signal(SIGHUP, SIG_DFL) == SIG_IGN, signal(SIGTERM, SIG_DFL) != SIG_DFL, files.rlim_max,
           open_files);
    return 9;
}

static void create(const char *name, const char *text, int mode) {
    int fd = open(name, O_WRONLY | O_CREAT, mode);
    CHECK(dprintf(fd, text, self) > 0 && close(fd) == 0);
}

static int refusal(char *name) { return execl(name, name, NULL), errno; }
static void nothing(int sig) {}
static void *replace(void *unused) { return execl("/proc/self/exe", "last", "x", NULL), NULL; }

static void reap(pid_t child, int expected) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == expected);
}

int main(int argc, char **argv) {
    if (argc > 1) return describe(argv);
    setvbuf(stdout, NULL, _IONBF, 0);
    self = realpath(argv[0], NULL);
    sigset_t mask;
    sigemptyset(&mask), sigaddset(&mask, SIGUSR1), sigaddset(&mask, SIGBUS);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    signal(SIGFPE, SIG_IGN), signal(SIGHUP, SIG_IGN), signal(SIGTERM, nothing);
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 50}) == 0 && mkdir("inner", 0700) == 0);

    create("plain", "echo\n", 0600), create("text", "echo\n", 0700);
    create("orphan", "#!/no/such\n", 0700), create("loop", "#!./loop\n", 0700);
    create("inner/script", "#!%s  one argument \n", 0700);
    CHECK(refusal("missing") == ENOENT && refusal("plain") == EACCES && refusal("inner") == EACCES);
    CHECK(refusal("text") == ENOEXEC && refusal("orphan") == ENOENT && refusal("loop") == ELOOP);
    CHECK(refusal("text/x") == ENOTDIR && refusal("") == ENOENT);

    pid_t child;
    char *words[] = {"renamed", "--", "", NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addchdir_np(&actions, "inner");
    posix_spawn_file_actions_addclosefrom_np(&actions, 3);
    CHECK(posix_spawn(&child, "script", NULL, NULL, words, environ) == ENOENT);
    CHECK(posix_spawn(&child, "script", &actions, NULL, words, environ) == 0);
    reap(child, 9 << 8);

    if ((child = fork()) == 0) fexecve(open(self, O_RDONLY | O_CLOEXEC), words, environ), _exit(1);
    reap(child, 9 << 8);
    if ((child = vfork()) == 0) kill(getpid(), SIGINT), _exit(1);
    reap(child, SIGINT);
    if ((child = vfork()) == 0) {
        pid_t grandchild = fork();
        if (grandchild == 0) execv(self, words);
        _exit(waitpid(grandchild, NULL, 0) == grandchild);
    }
    reap(child, 1 << 8);

    pthread_t thread;
    pthread_create(&thread, NULL, replace, NULL);
    for (;;) {}
}
