// AddressSanitizer reserves terabytes at fixed addresses, and its leak checker stops the threads
// with ptrace from a child that shares their memory.
// build: gcc -O1 -Wall -pthread -fsanitize=address $SRC -o $OUT
#include <pthread.h>
#include <sanitizer/lsan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *volatile kept;

static void *idle(void *unused) { return pause(), NULL; }
static void *leak(void *unused) { return kept = malloc(77), kept = NULL; }

int main(void) {
    pthread_t thread;
    setvbuf(stdout, NULL, _IONBF, 0);
    pthread_create(&thread, NULL, idle, NULL);
    kept = malloc(5);
    printf("leaks before: %d\n", __lsan_do_recoverable_leak_check());
    pthread_create(&thread, NULL, leak, NULL);
    pthread_join(thread, NULL);
    printf("leaks after: %d\n", __lsan_do_recoverable_leak_check());
}
