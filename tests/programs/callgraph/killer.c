// killer HOW STATE: a child works, gets into STATE, and is sent SIGKILL in the way HOW.
// Fails unless the parent sees SIGKILL, and the child runs nothing after it was sent.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sum;
static const char *how, *state;
static int ready[2];
static char **arguments;

#define IS(word, text) (strcmp(word, text) == 0)

__attribute__((noipa)) void work(void) {
    for (int i = 0; i < 100000; i++) sum += i;
}

static void noticed(int signal) { _exit(signal); }

static void *wait_for_ever(void *unused) {
    sigset_t all;
    sigfillset(&all);
    int never[2], signal, tid = gettid();
    if (pipe(never) || write(ready[1], &tid, sizeof tid) < 0) _exit(1);
    if (IS(state, "busy") || IS(state, "stopped")) for (;;) sum++;
    if (IS(state, "sigsuspend")) sigsuspend(&all);
    if (IS(state, "sigwait")) sigwait(&all, &signal);
    if (IS(state, "futex")) syscall(SYS_futex, &tid, 128, tid, 0);
    if (IS(state, "pselect")) pselect(0, 0, 0, 0, 0, memset(&all, 255, sizeof all));
    if (IS(state, "exec")) execl(arguments[0], arguments[0], "spawned", NULL);
    if (IS(state, "read") || IS(state, "threads")) sum = read(never[0], &tid, 1);
    _exit(2);
}

static void be_victim(void) {
    sigset_t all;
    sigfillset(&all);
    for (int number = 1; number < 32; number++) signal(number, noticed);
    if (!IS(state, "busy")) sigprocmask(SIG_BLOCK, &all, 0);
    if (IS(how, "orphan")) prctl(PR_SET_PDEATHSIG, SIGKILL);
    work();
    if (!IS(state, "threads")) wait_for_ever(0);
    pthread_t thread;
    pthread_create(&thread, 0, wait_for_ever, 0);
    syscall(SYS_exit, 0);
}

int main(int count, char **given) {
    arguments = given, how = given[1], state = given[2];
    if (IS(how, "spawned")) for (;;) pause();
    int child, tid, status;
    if (pipe(ready)) return 1;
    if (IS(state, "spawning")) {
        work();
        posix_spawn(&child, given[0], 0, 0, (char *[]){given[0], "spawned", 0}, environ);
    } else if (IS(state, "newborn")) {
        work();
        if (!(child = fork())) for (;;) pause();
    } else {
        if (!(child = fork())) be_victim();
        if (read(ready[0], &tid, sizeof tid) < 0) return 1;
        if (!IS(state, "exec")) usleep(20000);
    }
    if (IS(state, "stopped") && (kill(child, SIGSTOP) || waitpid(child, 0, WUNTRACED) != child)) return 1;

    if (IS(how, "orphan")) return 0;
    if (IS(how, "terminate")) return kill(child, SIGTERM) || wait(&status) != child || status != SIGTERM;
    if (IS(how, "everyone")) kill(0, SIGKILL);
    long result = IS(how, "kill")     ? kill(child, SIGKILL)
                  : IS(how, "group")  ? setpgid(child, child) || kill(-child, SIGKILL)
                  : IS(how, "tgkill") ? tgkill(child, tid, SIGKILL)
                  : IS(how, "queue")  ? sigqueue(child, SIGKILL, (union sigval){0})
                  : syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, child, 0), SIGKILL, 0, 0);
    if (result || waitpid(child, &status, WUNTRACED | WCONTINUED) != child) return 3;
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL ? 0 : 4;
}
