// `stopwatch PROGRAM ARGS...` runs a program, and prints its user and system time in cycles.
// It exits as the program did.

#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "clock.h"

static double seconds(struct timeval time) { return time.tv_sec + time.tv_usec * 1e-6; }

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    double rate_before = cycles_per_second();
    pid_t child = fork();
    if (child == 0) {
        // Some programs skip work when they write to /dev/null.
        FILE *output = tmpfile();
        if (output && dup2(fileno(output), STDOUT_FILENO) >= 0) execvp(argv[1], argv + 1);
        perror(argv[1]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    if (wait4(child, &status, 0, &usage) < 0 || !WIFEXITED(status)) return 126;
    double rate_after = cycles_per_second();
    double rate = rate_before > rate_after ? rate_before : rate_after;
    printf("%.0f %.0f\n", seconds(usage.ru_utime) * rate, seconds(usage.ru_stime) * rate);
    return WEXITSTATUS(status);
}
