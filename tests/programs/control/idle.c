// build: cc -O1 -g -w -pthread -o $OUT $SRC
// idle HOW: works, says so, and waits in the way HOW until it has a byte of input. Then it does that
// again. It fails if a wait ends early, or a write comes short.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define IS(text) (strcmp(how, text) == 0)

static volatile long sum;
static const char *how;
static char big[1 << 20];

__attribute__((noipa)) void before(void) { for (int i = 0; i < 1000; i++) sum += i; }
__attribute__((noipa)) void after(void) { for (int i = 0; i < 1000; i++) sum -= i; }

static void *get_byte(void *unused) {
    if (read(0, big, 1) != 1) _exit(1);
    if (IS("sigwait")) kill(getpid(), SIGUSR1);
    return 0;
}

static int waits_well(void) {
    pthread_t thread;
    sigset_t all;
    sigfillset(&all);
    if (IS("threads")) return !pthread_create(&thread, 0, get_byte, 0) && !pthread_join(thread, 0);
    if (IS("sigwait")) {
        sigprocmask(SIG_BLOCK, &all, 0), pthread_create(&thread, 0, get_byte, 0);
        return sigwaitinfo(&all, 0) == SIGUSR1;
    }
    if (IS("poll") && poll(&(struct pollfd){0, POLLIN}, 1, 100000) != 1) return 0;
    if (IS("pselect") && pselect(1, &(fd_set){1}, 0, 0, &(struct timespec){100}, &all) != 1) return 0;
    if (IS("epoll")) {
        struct epoll_event event = {EPOLLIN};
        int set = epoll_create1(0);
        if (epoll_ctl(set, EPOLL_CTL_ADD, 0, &event) || epoll_wait(set, &event, 1, -1) != 1) return 0;
    }
    if (IS("busy")) while (!poll(&(struct pollfd){0, POLLIN}, 1, 0)) {}
    if (IS("write")) {
        int ends[2], status;
        pipe(ends);
        if (!fork()) {
            long total = 0, length;
            for (close(ends[1]), get_byte(0); (length = read(ends[0], big, sizeof big)) > 0;) total += length;
            _exit(total != 1100000);
        }
        long written = writev(ends[1], (struct iovec[]){{big, 100000}, {big, 1000000}}, 2);
        return written == 1100000 && !close(ends[1]) && wait(&status) > 0 && status == 0;
    }
    return !get_byte(0);
}

int main(int count, char **words) {
    how = words[1];
    if (IS("sleep")) {
        struct timespec start, end, length = {1};
        clock_gettime(CLOCK_MONOTONIC, &start), write(1, "1", 1);
        if (nanosleep(&length, &length)) return 1;
        clock_gettime(CLOCK_MONOTONIC, &end);
        return (end.tv_sec - start.tv_sec) * 1000000000 + end.tv_nsec - start.tv_nsec < 1000000000;
    }
    before(), write(1, "1", 1);
    if (!waits_well()) return 1;
    after(), write(1, "2", 1);
    return !waits_well();
}
