/* Parallel regions that are opened from several paths. Each work(1) costs the same. */
#include <omp.h>

#define APART __attribute__((noinline))
static volatile int sink;

APART void work(int units) {
    for (volatile int i = 0; i < units * 20000; i++) {}
}

APART void forces(int units) {
#pragma omp parallel for if (units > 1)
    for (int i = 0; i < 6; i++) work(units);
    sink++;
}

APART void serial(void) { forces(1); sink++; }
APART void warm_up(void) { forces(2); sink++; }
APART void timestep(void) { forces(10); sink++; }

APART void tasks(void) {
#pragma omp parallel
#pragma omp single nowait
    for (int i = 0; i < 30; i++) {
#pragma omp task
        work(10);
    }
    sink++;
}

APART void left(void) { forces(3); sink++; }
APART void right(void) { forces(5); sink++; }

APART void nested(void) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) left(); else right();
    sink++;
}

int main(void) {
    omp_set_max_active_levels(2);
    serial();
    warm_up();
    timestep();
    tasks();
    nested();
    return 0;
}
