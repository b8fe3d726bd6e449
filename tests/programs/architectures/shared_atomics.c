// Processes that really run at the same time update shared memory with every kind of atomic.
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESSES = 3, ROUNDS = 20000 };

struct shared {
    long sum, swapped, guarded;
    int lock, falling, bits;
};

int main(void) {
    struct shared *it = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int process = 0; process < PROCESSES; process++) {
        if (fork() != 0) continue;
        for (int i = 0; i < ROUNDS; i++) {
            __atomic_fetch_add(&it->sum, 3, __ATOMIC_SEQ_CST);
            if (__atomic_fetch_sub(&it->falling, 1, __ATOMIC_SEQ_CST) > 0) puts("FAIL");
            __atomic_fetch_xor(&it->bits, 1 << process, __ATOMIC_SEQ_CST);
            __atomic_fetch_or(&it->bits, 256 << process, __ATOMIC_SEQ_CST);
            __atomic_fetch_and(&it->bits, ~(512 >> i % 2), __ATOMIC_SEQ_CST);
            for (long old = 0; !__atomic_compare_exchange_n(&it->swapped, &old, old + 1, 1, 5, 5);) {}
            while (__atomic_exchange_n(&it->lock, 1, __ATOMIC_ACQUIRE)) usleep(1);
            it->guarded++;
            __atomic_store_n(&it->lock, 0, __ATOMIC_RELEASE);
        }
        return 0;
    }
    while (wait(NULL) > 0) {}
    printf("%ld %d %ld %ld %x\n", it->sum, it->falling, it->swapped, it->guarded, it->bits & ~0x300);
}
