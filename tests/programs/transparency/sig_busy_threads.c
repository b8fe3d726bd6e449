// Threads that are busy take signals and faults, with their registers whole, and
// fight over a lock that inherits priority.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { THREADS = 3, SIGNALS = 60, FAULTS = 50, LOCKINGS = 20000 };
static __thread int handled;
static __thread sigjmp_buf recovery;
static atomic_int stop;
static sem_t answered;
static pthread_mutex_t lock;
static long total;

static void on_signal(int number) { handled++, sem_post(&answered); }
static void on_fault(int number) { siglongjmp(recovery, 1); }

static void *busy(void *unused) {
    for (volatile int i = 0; i < FAULTS; i++)
        if (!sigsetjmp(recovery, 1)) *(volatile int *)unused = 0, CHECK(!"a fault");
    for (int i = 0; i < LOCKINGS; i++) {
        CHECK(pthread_mutex_lock(&lock) == 0);
        total++;
        CHECK(pthread_mutex_unlock(&lock) == 0);
    }
    long count = 0;
    double half = 0;
    while (!stop) count++, half += 0.5;
    CHECK(half * 2 == count && handled == SIGNALS);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_mutexattr_t inherits;
    pthread_mutexattr_init(&inherits);
    pthread_mutexattr_setprotocol(&inherits, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&lock, &inherits);
    sem_init(&answered, 0, 0);
    signal(SIGUSR1, on_signal), signal(SIGSEGV, on_fault);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, busy, NULL);
    for (int round = 0; round < SIGNALS; round++) {
        for (int i = 0; i < THREADS; i++) pthread_kill(threads[i], SIGUSR1);
        for (int i = 0; i < THREADS; i++) sem_wait(&answered);
    }
    stop = 1;
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%ld\n", total);
}
