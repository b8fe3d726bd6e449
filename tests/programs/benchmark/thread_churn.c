// Starts 3,000 threads, one after the other, that each do next to nothing.
#include <pthread.h>
#include <stdio.h>

static void *count(void *counter) {
    ++*(int *)counter;
    return NULL;
}

int main(void) {
    int counter = 0;
    for (int round = 0; round < 3000; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, count, &counter);
        pthread_join(thread, NULL);
    }
    printf("%d\n", counter);
}
