// Busy threads each get the signals of a timer on their own CPU clock, while another waits on two
// futexes at once.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { THREADS = 3, FUTEX_WAITV = 449, PRIVATE_WORD = 2 | FUTEX_PRIVATE_FLAG };
static __thread volatile int ticks;
static _Atomic int finished, words[2];

static void on_tick(int sig) { finished += ++ticks == 3; }

static void *spin(void *unused) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGPROF};
    event._sigev_un._tid = gettid();
    CHECK(timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){{0, 1000000}, {0, 1000000}}, NULL);
    while (finished < THREADS) {}
    timer_delete(timer);
    words[1] = 1;
    syscall(SYS_futex, &words[1], FUTEX_WAKE_PRIVATE, 1);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    signal(SIGPROF, on_tick);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, spin, NULL);
    unsigned long vector[] = {0, (long)&words[0], PRIVATE_WORD, 0, (long)&words[1], PRIVATE_WORD};
    long woken = syscall(FUTEX_WAITV, vector, 2, 0, NULL, 0);
    if (woken < 0 && errno == ENOSYS) return puts("no futex_waitv"), 77;
    CHECK(woken == 1 || errno == EAGAIN);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%d threads ticked\n", finished);
}
