// Works for some rounds, or for ever if that is 0, and fails if it notices a child.
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sum;

__attribute__((noipa)) void work(void) {
    for (int i = 0; i < 1000000; i++) sum += i;
}

static void notice(int signal) { _exit(signal); }

int main(int count, char **arguments) {
    signal(SIGCHLD, notice);
    for (int round = 1; round != atoi(arguments[1]); round++) {
        work();
        if (waitpid(-1, 0, WNOHANG | __WALL) != -1) return 1;
    }
}
