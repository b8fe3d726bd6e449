// Blocking calls restart or fail with EINTR as SA_RESTART says, alone and beside other threads; no
// signal slips between a mask and a wait; a fault signal can be sent, blocked and waited for.
// build: gcc -O2 -Wall -pthread $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

static volatile int ticks, received;
static int fds[2];
static sem_t posted;
static pthread_t main_thread;

static void on_tick(int sig) {
    if (++ticks == 3) CHECK(write(fds[1], "x", 1) == 1 && sem_post(&posted) == 0);
}
static void on_ping(int sig) { received++; }

static void tick(int flags, long period) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, period}, {0, period}}, NULL);
}

static void interrupt_calls(const char *when) {
    char byte;
    struct timespec left;
    ticks = 0, tick(SA_RESTART, 1000);
    CHECK(read(fds[0], &byte, 1) == 1 && sem_wait(&posted) == 0);
    ticks = 0;
    CHECK(sem_wait(&posted) == 0 && read(fds[0], &byte, 1) == 1);
    CHECK(nanosleep(&(struct timespec){100}, &left) == -1 && errno == EINTR && left.tv_sec > 50);
    CHECK(poll(NULL, 0, 100000) == -1 && errno == EINTR && pause() == -1);
    tick(0, 1000);
    CHECK(read(fds[0], &byte, 1) == -1 && errno == EINTR);
    CHECK(sem_wait(&posted) == -1 && errno == EINTR);
    tick(0, 0);
    printf("interrupted %s\n", when);
}

static void *ping(void *unused) {
    while (!received) usleep(1000);
    for (int sent = 1; sent < 300; sent++) {
        pthread_kill(main_thread, SIGUSR1);
        while (received == sent) sched_yield();
    }
    return NULL;
}

int main(void) {
    sigset_t all, none;
    pthread_t thread;
    sigfillset(&all), sigemptyset(&none);
    CHECK(pipe(fds) == 0 && sem_init(&posted, 0, 0) == 0);
    main_thread = pthread_self();
    interrupt_calls("alone");
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    pthread_create(&thread, NULL, ping, NULL);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    interrupt_calls("in company");

    signal(SIGUSR1, on_ping), signal(SIGSEGV, on_ping);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    for (received = 1; received < 300;)
        CHECK((received % 2 ? sigsuspend(&none) : ppoll(NULL, 0, NULL, &none)) == -1);
    pthread_join(thread, NULL);

    sigset_t pending;
    raise(SIGSEGV), raise(SIGBUS);
    CHECK(sigpending(&pending) == 0 && sigismember(&pending, SIGSEGV) && received == 300);
    sigdelset(&pending, SIGSEGV), sigdelset(&pending, SIGALRM);
    CHECK(sigwaitinfo(&pending, NULL) == SIGBUS && sigsuspend(&none) == -1);
    printf("received %d\n", received);
}
