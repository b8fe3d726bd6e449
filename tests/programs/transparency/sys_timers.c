// What timers say when they expire unattended, and the odd corners of timeouts.
// build: gcc -O2 -Wall $SRC -o $OUT
// also: --deterministic
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { MILLISECOND = 1000000 };
static const struct itimerspec OFTEN = {{0, MILLISECOND}, {0, MILLISECOND}};
static volatile int deliveries, code;
static sigset_t blocked;

static void on_signal(int signal, siginfo_t *info, void *context) {
    deliveries++, code = info->si_code;
}

static void catch_later(int signal) {
    sigaction(signal, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
    sigaddset(&blocked, signal);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
}

static void descriptor_counts_expirations(void) {
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    uint64_t count;
    CHECK(timerfd_settime(timer, 0, &OFTEN, NULL) == 0 && usleep(20500) == 0);
    CHECK(timerfd_settime(timer, 0, &(struct itimerspec){{0, -1}}, NULL) == -1 && errno == EINVAL);
    CHECK(timerfd_settime(timer, 64, &OFTEN, NULL) == -1 && errno == EINVAL);
    CHECK(read(timer, &count, sizeof count) == sizeof count && count >= 20);
    close(timer);
}

static void one_signal_stands_for_all(void) {
    timer_t timer;
    siginfo_t info;
    struct signalfd_siginfo record;
    catch_later(SIGRTMIN);
    CHECK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGRTMIN}, &timer) == 0);
    CHECK(timer_settime(timer, 0, &OFTEN, NULL) == 0 && usleep(20500) == 0);
    CHECK(sigwaitinfo(&blocked, &info) == SIGRTMIN && info.si_overrun >= 19);
    CHECK(timer_getoverrun(timer) == info.si_overrun && usleep(20500) == 0);
    CHECK(read(signalfd(-1, &blocked, 0), &record, sizeof record) > 0 && record.ssi_overrun >= 19);
    CHECK(timer_delete(timer) == 0);
    signal(SIGRTMIN, SIG_IGN);
}

int main(void) {
    sigset_t none = {0};
    descriptor_counts_expirations();
    one_signal_stands_for_all();

    catch_later(SIGALRM);
    ualarm(1000, 0);
    CHECK(sigsuspend(&none) == -1 && deliveries == 1 && code == SI_KERNEL);
    raise(SIGALRM);
    CHECK(ppoll(NULL, 0, &(struct timespec){0}, &none) == -1 && errno == EINTR && deliveries == 2);

    fd_set writable = {0};
    FD_SET(STDOUT_FILENO, &writable);
    CHECK(syscall(SYS_select, 2L, NULL, &writable, NULL, &(struct timeval){0, 1500000}) == 1);
    puts("done");
}
