// Four threads take jobs from one queue, sort an array for each, and meet at a barrier.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 4, ROUNDS = 20, JOBS = 250, LENGTH = 1000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;
static int next_job[ROUNDS];
static _Atomic unsigned long checksum;

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

static void run_job(unsigned seed) {
    int *values = malloc(LENGTH * sizeof *values);
    for (int i = 0; i < LENGTH; i++)
        values[i] = rand_r(&seed) % 100000;
    qsort(values, LENGTH, sizeof *values, compare);
    checksum += values[LENGTH / 2];
    free(values);
}

static void *work(void *unused) {
    for (int round = 0; round < ROUNDS; round++) {
        for (;;) {
            pthread_mutex_lock(&lock);
            int job = next_job[round]++;
            pthread_mutex_unlock(&lock);
            if (job >= JOBS)
                break;
            run_job(round * JOBS + job);
        }
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%lu\n", checksum);
}
