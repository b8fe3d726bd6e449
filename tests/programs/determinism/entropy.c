// Prints everything that differs between native runs, and does an amount of work that depends on
// it. It also sleeps for an hour and a half, which only a simulated clock makes bearable.
// build: gcc -O2 -Wall -pthread -mrdrnd $SRC -o $OUT
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <x86intrin.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

static volatile unsigned long ticks, racy;
static int fds[2];

static void show(const char *name, unsigned long value) {
    printf("%s %lu\n", name, value);
    for (volatile int i = 0; i < value % 1009; i++) {}
}

static unsigned long read_word(int fd) {
    unsigned long word;
    CHECK(read(fd, &word, sizeof word) == sizeof word);
    return word;
}

static unsigned long read_clock(clockid_t clock) {
    struct timespec now;
    CHECK(clock_gettime(clock, &now) == 0);
    return now.tv_sec * 1000000000ul + now.tv_nsec;
}

static void *race(void *id) {
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 30000; i++) racy = racy * 31 + (long)id;
        unsigned long word = racy + gettid() + sched_getcpu();
        CHECK(write(fds[1], &word, sizeof word) == sizeof word);
    }
    return NULL;
}

static void on_tick(int sig) { ticks++; }

int main(void) {
    unsigned long long word;
    unsigned core;
    struct rusage usage;
    CHECK(getrandom(&word, sizeof word, 0) == sizeof word), show("getrandom", word);
    CHECK(_rdrand64_step(&word)), show("rdrand", word);
    show("urandom", read_word(open("/dev/urandom", O_RDONLY)));
    show("AT_RANDOM", *(unsigned long *)getauxval(AT_RANDOM));
    show("stack", (long)&word), show("heap", (long)malloc(1)), show("mapping", (long)malloc(1 << 20));
    show("pid", getpid()), show("parent", getppid()), show("cores", sysconf(_SC_NPROCESSORS_ONLN));
    show("rdtsc", __rdtscp(&core)), show("core", core), show("date", read_clock(CLOCK_REALTIME));
    getrusage(RUSAGE_SELF, &usage), show("usage", usage.ru_utime.tv_usec + usage.ru_minflt);

    pthread_t threads[3];
    CHECK(pipe(fds) == 0);
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, race, (void *)i);
    for (int i = 0; i < 60; i++) word = word * 3 + read_word(fds[0]);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    show("race", word);

    signal(SIGALRM, on_tick);
    ualarm(200, 200);
    for (word = 0; ticks < 5; word++) {}
    ualarm(0, 0), show("spins", word);

    unsigned long before = read_clock(CLOCK_MONOTONIC);
    int timer = timerfd_create(CLOCK_MONOTONIC, 0);
    timerfd_settime(timer, 0, &(struct itimerspec){.it_value = {1800}}, NULL);
    CHECK(read_word(timer) == 1 && sleep(1800) == 0);
    CHECK(poll(&(struct pollfd){fds[0], POLLIN}, 1, 1800 * 1000) == 0);
    show("slept", (read_clock(CLOCK_MONOTONIC) - before) / 1000000000);

    fflush(stdout);
    pid_t child = fork();
    if (child == 0) return CHECK(kill(getppid(), 0) == 0), show("child", getpid()), 0;
    CHECK(waitpid(child, NULL, 0) == child), show("child", child);
}
