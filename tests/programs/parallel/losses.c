// Each case loses a known share of four cores' time to one cause, inside measured().
#define _GNU_SOURCE
#include <omp.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#define CASE(name) static void name(void)
#define ID omp_get_thread_num()
enum { UNIT = 200000, WORDS = 1 << 20, PAGES = 512 };

static volatile int never;

static void burn(long rounds) {
    while (rounds-- > 0) __asm__ volatile("imul $3, %%rax, %%rax" : : : "rax");
}

CASE(even) {
#pragma omp parallel
    burn(8 * UNIT);
}

CASE(serial) {
    for (int step = 0; step < 40; step++) {
        for (long n = UNIT / 10; n > 0; n--) __asm__ volatile("imul $3, %%rax, %%rax" : : : "rax");  // SERIAL
#pragma omp parallel
        burn(UNIT / 10);
    }
}

CASE(single) {
#pragma omp parallel
    for (int step = 0; step < 4; step++) {
        int copied;
#pragma omp single copyprivate(copied)
        burn(UNIT), copied = 1;
        never = copied - 1;
    }
}

CASE(cancellable) {
#pragma omp parallel
    for (int step = 0; step < 4; step++) {
        burn(ID == step ? UNIT : 0);
#pragma omp cancel parallel if (never)
#pragma omp barrier
    }
}

CASE(critical) {
#pragma omp parallel for
    for (int i = 0; i < 100; i++) {
#pragma omp critical
        burn(UNIT / 10);
    }
}

CASE(ordered) {
#pragma omp parallel for ordered
    for (int i = 0; i < 100; i++) {
#pragma omp ordered
        burn(UNIT / 10);
    }
}

CASE(doacross) {
#pragma omp parallel for ordered(1) schedule(static, 1)
    for (int i = 1; i <= 100; i++) {
#pragma omp ordered depend(sink : i - 1)
        burn(UNIT / 10);
#pragma omp ordered depend(source)
    }
}

CASE(barriers) {
#pragma omp parallel
    for (int i = 0; i < 1000; i++) {
#pragma omp barrier
    }
}

static void split(int depth) {
    for (int half = 0; depth > 0 && half < 2; half++) {
#pragma omp task  // TASK
        split(depth - 1);
    }
#pragma omp taskwait
}

CASE(tasks) {
#pragma omp parallel
#pragma omp single
    split(10);
}

CASE(taskloop) {
#pragma omp parallel
#pragma omp single
#pragma omp taskloop num_tasks(64)
    for (int i = 0; i < 64; i++) burn(UNIT / 2);
}

#define SHORT_REGION _Pragma("omp parallel") burn(10);
CASE(forking) {
    for (int i = 0; i < 100; i++) {
        SHORT_REGION
        SHORT_REGION
        SHORT_REGION
    }
}

CASE(nested) {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
#pragma omp parallel num_threads(2)
    burn(32 * UNIT);
}

CASE(pair) {
#pragma omp parallel num_threads(2)
    burn(8 * UNIT);
}

CASE(faults) {
    static volatile char fresh[PAGES][4096];
#pragma omp parallel
    for (int page = 0; ID == 1 && page < PAGES; page++) fresh[page][0] = 1;
}

CASE(sleeping) {
#pragma omp parallel
    usleep(2000);
}

CASE(pinned) {
#pragma omp parallel
    {
        cpu_set_t first = {{1}};
        sched_setaffinity(0, sizeof first, &first);
        burn(2 * UNIT);
    }
}

static long words[2][WORDS];
CASE(streaming) {
#pragma omp parallel for
    for (long i = 0; i < WORDS; i += 8) words[0][i] += words[1][i];
}

__attribute__((noinline)) void measured(void (*run)(void)) { run(), never = 0; }

int main(int count, char **names) {
#define RUN(name) if (!strcmp(names[1], #name)) measured(name);
    if (!strcmp(names[1], "streaming")) memset(words, 1, sizeof words);
    even();
    RUN(even) RUN(serial) RUN(single) RUN(cancellable) RUN(critical) RUN(ordered) RUN(doacross)
    RUN(barriers) RUN(tasks) RUN(taskloop) RUN(forking) RUN(nested) RUN(pair) RUN(faults)
    RUN(sleeping) RUN(pinned) RUN(streaming)
}
