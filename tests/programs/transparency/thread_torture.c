// Threads that start, end, sleep, signal each other, talk through pipes and make processes, all at
// once and under a fast timer. Nothing may be lost, and nothing may hang.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { WORKERS = 5 };
static int rounds = 150;
static pthread_t workers[WORKERS];
static pthread_barrier_t barrier;
static atomic_long sent, received;

static void on_tick(int sig) {}
static void on_queued(int sig) { received++; }
static void *post(void *semaphore) { return sem_post(semaphore), NULL; }
static void *feed(void *fd) { return usleep(50), (void *)write((long)fd, "x", 1); }

static void make_process(int borrows) {
    int status;
    pid_t child = borrows ? vfork() : fork();
    if (child == 0) _exit(7);
    CHECK(waitpid(child, &status, 0) == child && status == 7 << 8);
}

static void *work(void *id) {
    unsigned seed = (long)id;
    int fds[2];
    sem_t done;
    char byte;
    CHECK(pipe(fds) == 0 && sem_init(&done, 0, 0) == 0);
    pthread_barrier_wait(&barrier);
    for (int round = 0; round < rounds; round++) {
        pthread_t helper;
        switch (rand_r(&seed) % 6) {
        case 0: CHECK(pthread_create(&helper, NULL, post, &done) == 0);
                CHECK(sem_wait(&done) == 0 && pthread_join(helper, NULL) == 0); break;
        case 1: CHECK(pthread_create(&helper, NULL, feed, (void *)(long)fds[1]) == 0);
                CHECK(read(fds[0], &byte, 1) == 1 && pthread_join(helper, NULL) == 0); break;
        case 2: sent += pthread_kill(workers[rand_r(&seed) % WORKERS], SIGRTMIN) == 0; break;
        case 3: CHECK(poll(&(struct pollfd){fds[0], POLLIN}, 1, 1) == 0 || errno == EINTR); break;
        case 4: for (volatile int i = 0; i < 30000; i++) {} break;
        case 5: if (round % 4 == 0) make_process(round % 16); break;
        }
    }
    pthread_barrier_wait(&barrier);
    while (received < sent) usleep(100);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1) rounds = atoi(argv[1]);
    signal(SIGALRM, on_tick), signal(SIGRTMIN, on_queued);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 700}, {0, 700}}, NULL);
    pthread_barrier_init(&barrier, NULL, WORKERS + 1);
    for (long i = 0; i < WORKERS; i++) CHECK(pthread_create(&workers[i], NULL, work, (void *)i) == 0);
    pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    for (int i = 0; i < WORKERS; i++) CHECK(pthread_join(workers[i], NULL) == 0);
    printf("%ld signals sent, %ld received\n", sent, received);
}
