// Priority-inheritance and process-shared mutexes, requeueing, timeouts, a spin without pause,
// threads that block on each other's pipes, CPU clocks, and 2,000 threads at once.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { CROWD = 2000 };
static pthread_mutex_t *mutex;
static pthread_barrier_t barrier;
static long *counter;
static atomic_int flag, word, other;
static int there[2], back[2];

static pthread_t start(void *(*body)(void *)) {
    pthread_attr_t attr;
    pthread_t thread;
    pthread_attr_init(&attr);
    pthread_attr_setstacksize(&attr, 1 << 16);
    CHECK(pthread_create(&thread, &attr, body, NULL) == 0);
    return thread;
}

static void make_mutex(int protocol, int shared, int robust) {
    pthread_mutexattr_t attr;
    pthread_mutexattr_init(&attr);
    pthread_mutexattr_setprotocol(&attr, protocol);
    pthread_mutexattr_setpshared(&attr, shared);
    pthread_mutexattr_setrobust(&attr, robust);
    mutex = mmap(NULL, 4096, PROT_READ | PROT_WRITE,
                 MAP_ANONYMOUS | (shared ? MAP_SHARED : MAP_PRIVATE), -1, 0);
    counter = (long *)(mutex + 1);
    CHECK(pthread_mutex_init(mutex, &attr) == 0);
}

static void *count(void *unused) {
    for (int i = 0; i < 100; i++) {
        CHECK(pthread_mutex_lock(mutex) == 0);
        long seen = *counter;
        sched_yield();
        *counter = seen + 1;
        CHECK(pthread_mutex_unlock(mutex) == 0);
    }
    return NULL;
}

static void *die_holding(void *unused) {
    pthread_mutex_lock(mutex), flag = 1, usleep(5000);
    return NULL;
}

static void *wait_on_word(void *unused) {
    while (!flag) syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, NULL);
    return NULL;
}

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1;) CHECK(write(back[1], &byte, 1) == 1);
    flag = 2;
    return NULL;
}

static double cpu_seconds(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now) == 0);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void *burn(void *unused) {
    while (cpu_seconds() < 0.03) for (volatile int i = 0; i < 10000; i++) {}
    return NULL;
}

static void *gather(void *unused) { return pthread_barrier_wait(&barrier), NULL; }

int main(void) {
    setvbuf(stdout, NULL, _IONBF, 0);
    make_mutex(PTHREAD_PRIO_INHERIT, 0, PTHREAD_MUTEX_ROBUST);
    pthread_t pair[] = {start(count), start(count)};
    count(NULL), pthread_join(pair[0], NULL), pthread_join(pair[1], NULL);
    pair[0] = start(die_holding);
    while (!flag) {}
    CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD && pthread_join(pair[0], NULL) == 0);
    printf("inheriting: %ld\n", *counter);

    make_mutex(PTHREAD_PRIO_NONE, 1, PTHREAD_MUTEX_STALLED);
    pid_t child = fork();
    pair[0] = start(count), count(NULL), pthread_join(pair[0], NULL);
    if (child == 0) _exit(0);
    CHECK(wait(NULL) == child);
    printf("shared: %ld\n", *counter);

    flag = 0, pair[0] = start(wait_on_word), pair[1] = start(wait_on_word);
    for (int moved = 0; moved < 2; usleep(100))
        moved += syscall(SYS_futex, &word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 2, &other, 0);
    flag = 1;
    CHECK(syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 2) == 0);
    CHECK(syscall(SYS_futex, &other, FUTEX_WAKE_PRIVATE, 9) == 2);
    pthread_join(pair[0], NULL), pthread_join(pair[1], NULL);
    CHECK(syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){0, 1000000}) && errno == ETIMEDOUT);
    CHECK(syscall(SYS_futex, &word, FUTEX_WAIT, 1, NULL) && errno == EAGAIN);

    CHECK(pipe(there) == 0 && pipe(back) == 0);
    pair[0] = start(echo);
    for (char sent = 0, got; sent < 100; sent++)
        CHECK(write(there[1], &sent, 1) == 1 && read(back[0], &got, 1) == 1 && got == sent);
    close(there[1]);
    while (flag != 2) {}

    double before = cpu_seconds();
    pthread_join(start(burn), NULL);
    CHECK(cpu_seconds() - before < 0.025);

    static pthread_t crowd[CROWD];
    pthread_barrier_init(&barrier, NULL, CROWD);
    for (int i = 0; i < CROWD; i++) crowd[i] = start(gather);
    for (int i = 0; i < CROWD; i++) CHECK(pthread_join(crowd[i], NULL) == 0);
    puts("all joined");
}
