/* A start-up with more call paths than are counted one by one, and then, late in the run: two
   requests that share a dispatcher, a recursion that passes once through rare(), and two arrays. */
#include <stdlib.h>

#define APART __attribute__((noipa))
static volatile long sink;

APART void a0(void) { sink++; }
APART void b0(void) { sink += 2; }
#define LEVEL(n, m) \
    APART void a##n(void) { a##m(); b##m(); sink++; } \
    APART void b##n(void) { a##m(); b##m(); sink += 2; }
LEVEL(1, 0) LEVEL(2, 1) LEVEL(3, 2) LEVEL(4, 3) LEVEL(5, 4) LEVEL(6, 5) LEVEL(7, 6) LEVEL(8, 7)
LEVEL(9, 8) LEVEL(10, 9) LEVEL(11, 10) LEVEL(12, 11) LEVEL(13, 12) LEVEL(14, 13) LEVEL(15, 14)

APART void hash_password(void) { for (int i = 0; i < 300; i++) sink += i; }
APART void read_cache(void) { for (int i = 0; i < 100; i++) sink ^= i; }
APART void dispatch(void (*request)(void)) { request(); sink++; }
APART void login(void) { dispatch(hash_password); sink++; }
APART void get(void) { dispatch(read_cache); sink++; }

APART void at_bottom(void) { for (int i = 0; i < 100000; i++) sink += i; }
APART void evaluate(int depth);
APART void rare(int depth) { evaluate(depth); sink++; }
APART void evaluate(int depth) {
    if (depth == 0) at_bottom();
    else if (depth == 1000) rare(depth - 1);
    else evaluate(depth - 1);
    sink++;
}

enum { LENGTH = 1 << 20 };
APART char *allocate(void) { char *array = malloc(LENGTH); sink++; return array; }
APART char *make_density(void) { char *array = allocate(); sink++; return array; }
APART char *make_energy(void) { char *array = allocate(); sink++; return array; }
APART void sweep(volatile char *array) { for (int i = 0; i < LENGTH; i += 64) array[i] = 1; }

int main(void) {
    a15();
    for (int i = 0; i < 500; i++) {
        login();
        get();
    }
    evaluate(20000);
    sweep(make_density());
    sweep(make_energy());
    return 0;
}
