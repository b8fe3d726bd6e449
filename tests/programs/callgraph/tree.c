// Does the same work in the places that its argument names: threads, children, after an exec.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa))

static int orders[2], receipts[2];

FUNCTION void work(void) {
    for (volatile int i = 0; i < 20000; i++) {}
}

// Works once for each byte of orders.
static void *serve(void *unused) {
    for (char order; read(orders[0], &order, 1) == 1 && order;) {
        work();
        if (write(receipts[1], "", 1) != 1) abort();
    }
    return unused;
}

static void order_work(void) {
    char receipt;
    if (write(orders[1], "w", 1) != 1 || read(receipts[0], &receipt, 1) != 1) abort();
}

static void work_in_child(void) {
    if (fork() == 0) work(), _exit(0);
    wait(NULL);
}

// Three units of work: its own, a server's that was started earlier, and a new child's.
FUNCTION void measured(void) {
    work();
    order_work();
    work_in_child();
    __asm__ volatile("");
}

static void around_measured(int in_thread) {
    pthread_t thread;
    if (pipe(orders) || pipe(receipts)) abort();
    if (in_thread) pthread_create(&thread, NULL, serve, NULL);
    else if (fork() == 0) serve(NULL), _exit(0);
    order_work();
    measured();
    order_work();
    work_in_child();
    if (write(orders[1], "", 1) != 1) abort();
    if (in_thread) pthread_join(thread, NULL);
    else wait(NULL);
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    work();
    if (strcmp(mode, "fork") == 0) work_in_child();
    if (strcmp(mode, "exec") == 0 && chdir("/") == 0) execle(argv[0], argv[0], "fork", NULL, NULL);
    if (strcmp(mode, "nobody") == 0 && setuid(65534) != 0) return 1;
    if (strcmp(mode, "crash") == 0) abort();
    if (strcmp(mode, "thread") == 0 || strcmp(mode, "process") == 0) around_measured(*mode == 't');
    return 0;
}
