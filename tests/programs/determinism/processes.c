// build: cc -O1 -w -o $OUT $SRC
// processes CASE: processes that deal with each other. Each case exits 0 if it went as it does natively.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (printf("FAIL %d\n", __LINE__), exit(1)))

static volatile struct { long turn, count; sem_t semaphore; } *shared;
static volatile long handled;
static char big[1 << 20];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static int status_of(int child, int options) {
    int status;
    CHECK(waitpid(child, &status, options) == child);
    return status;
}

static void count(int signal) { handled++; }

static void handle(int signal, int flags) {
    sigaction(signal, &(struct sigaction){.sa_handler = count, .sa_flags = flags}, 0);
}

// Two processes pass a flag to and fro, and then race on a counter.
static void spin(void) {
    int is_child = !fork();
    for (int round = 0; round < 50; round++, shared->turn++)
        while (shared->turn % 2 != is_child) if (round % 2) sched_yield();
    for (int i = 0; i < 2000000; i++) shared->count++;
    if (is_child) _exit(0);
    wait(0);
    printf("%ld\n", shared->count);
}

// Signals reach a process that computes, and interrupt or restart one that waits.
static void signals(void) {
    int parent = getpid(), ends[2], rounds = 0;
    handle(SIGUSR1, SA_RESTART), handle(SIGUSR2, 0), CHECK(!pipe(ends));
    if (!fork()) {
        for (int i = 0; i < 20; i++) usleep(100), kill(parent, SIGUSR1);
        for (shared->count = 1; !shared->turn;) usleep(1000), kill(parent, SIGUSR1);
        _exit(0);
    }
    while (!shared->count) rounds++;
    printf("%d %ld\n", rounds, handled);
    if (!fork()) usleep(50000), _exit(write(ends[1], "", 1));
    CHECK(read(ends[0], big, 1) == 1);
    for (shared->turn = 1; wait(0) > 0;) {}
    if (!fork()) usleep(50000), _exit(kill(parent, SIGUSR2));
    CHECK(read(ends[0], big, 1) == -1 && errno == EINTR);
    wait(0);
}

static void stop(void) {
    int child = fork();
    if (!child) for (raise(SIGSTOP);;) shared->count++;
    CHECK(WIFSTOPPED(status_of(child, WUNTRACED)));
    for (int round = 0; round < 2; round++) {
        CHECK(!kill(child, SIGCONT) && WIFCONTINUED(status_of(child, WCONTINUED)));
        for (long before = shared->count; shared->count == before;) usleep(100);
        CHECK(!kill(child, SIGSTOP) && WIFSTOPPED(status_of(child, WUNTRACED)));
        long before = shared->count;
        usleep(2000);
        CHECK(shared->count == before);
        printf("%ld\n", before);
    }
    CHECK(!kill(child, SIGKILL) && status_of(child, 0) == SIGKILL);
}

static void spawn(void) {
    char *words[] = {"sh", "-c", "echo $$", 0};
    int child, looks = 0;
    for (int i = 0; i < 3; i++) CHECK(!posix_spawnp(&child, "sh", 0, 0, words, environ));
    CHECK(posix_spawn(&child, "/absent", 0, 0, words, environ) == ENOENT);
    if (!vfork()) _exit(3);
    while ((child = waitpid(-1, 0, WNOHANG)) >= 0) if (looks++, child) printf("%d %d\n", child, looks);
}

// The daemon outlives its parent and the first process.
static void daemonise(void) {
    if (fork()) return (void)wait(0);
    setsid();
    if (fork()) _exit(0);
    usleep(20000);
    printf("daemon\n");
}

// Whole writes, small writes that TCP would hold back, and a timeout.
static void stream(int from, int to) {
    if (!fork()) {
        struct iovec halves[] = {{big, 300000}, {big, 700000}};
        CHECK(write(to, big, sizeof big) == sizeof big && writev(to, halves, 2) == 1000000);
        for (int i = 0; i < 100; i++) CHECK(write(to, big, 10) == 10);
        usleep(100000), _exit(0);
    }
    long total = recv(from, big, 500000, MSG_WAITALL), reads = 0;
    CHECK(total == 500000 || errno == ENOTSOCK);
    for (total += total < 0; total < sizeof big + 1001000; reads++) total += read(from, big, 30000);
    long before = now();
    if (!setsockopt(from, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 30000}, sizeof(struct timeval)))
        CHECK(read(from, big, 1) == -1 && errno == EAGAIN && now() - before > 25000000);
    CHECK(wait(0) > 0 && !(fcntl(from, F_GETFL) & O_NONBLOCK));
    printf("%ld\n", reads);
}

static void streams(void) {
    int ends[2], server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(!pipe(ends)), stream(ends[0], ends[1]);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends)), stream(ends[0], ends[1]);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    CHECK(!bind(server, (void *)&address, size) && !listen(server, 1));
    CHECK(!getsockname(server, (void *)&address, &size) && !connect(client, (void *)&address, size));
    printf("%d\n", address.sin_port);
    stream(accept(server, (void *)&address, &size), client);
    int port = address.sin_port;
    CHECK(!getsockname(client, (void *)&address, &size) && address.sin_port == port);
    printf("%d\n", port);
}

static void locks(void) {
    sem_t *semaphore = (sem_t *)&shared->semaphore;
    sem_init(semaphore, 1, 0);
    for (int worker = 0; worker < 3; worker++) {
        if (fork()) continue;
        int file = open("lock", O_CREAT | O_RDWR, 0600);
        for (int i = 0; i < 5; i++) {
            flock(file, LOCK_EX), usleep(100), printf("%d", worker), flock(file, LOCK_UN);
            sem_post(semaphore);
        }
        _exit(0);
    }
    struct timespec deadline = {time(0) + 100};
    for (int i = 0; i < 15; i++) CHECK(!sem_timedwait(semaphore, &deadline));
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec = (deadline.tv_nsec + 20000000) % 1000000000;
    CHECK(sem_timedwait(semaphore, &deadline) == -1 && errno == ETIMEDOUT);
    while (wait(0) > 0) {}
}

int main(int words, char **word) {
    setbuf(stdout, 0);
    shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
#define CASE(name) if (!strcmp(word[1], #name)) return name(), printf("%ld\n", now()), 0;
    CASE(spin) CASE(signals) CASE(stop) CASE(spawn) CASE(daemonise) CASE(streams) CASE(locks)
    return 2;
}
