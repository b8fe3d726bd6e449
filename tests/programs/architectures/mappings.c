// Walks 5,000 pages and maps and unmaps another now and then. With an argument, each of the pages
// is a mapping of its own.
#include <stdio.h>
#include <sys/mman.h>

enum { PAGES = 5000, PAGE = 4096, ROUNDS = 600 };

int main(int argc, char **argv) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS, rights = PROT_READ | PROT_WRITE;
    char *pages = mmap(NULL, 2l * PAGES * PAGE, argc > 1 ? PROT_NONE : rights, flags, -1, 0);
    for (long i = 0; argc > 1 && i < PAGES; i++) mmap(pages + 2 * i * PAGE, PAGE, rights, flags | MAP_FIXED, -1, 0);
    long sum = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (long i = 0; i < PAGES; i++) sum += pages[2 * i * PAGE + round]++ + i;
        if (round % 100 == 0) munmap(mmap(NULL, PAGE, rights, flags, -1, 0), PAGE);
    }
    printf("%ld\n", sum);
}
