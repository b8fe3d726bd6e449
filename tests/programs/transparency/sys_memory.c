// The program break, terabyte reservations, fixed mappings, mremap, System V memory, 60,000
// mappings, and a limit on the address space that only the program's own mappings count against.
// build: gcc -O2 -Wall $SRC -o $OUT
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <unistd.h>

#define CHECK(c) ((c) ? (void)0 : (printf("FAIL line %d: %s\n", __LINE__, #c), exit(1)))

enum { PAGE = 4096, MANY = 60000, RW = PROT_READ | PROT_WRITE };

static char *map(void *at, size_t size, int protection, int flags) {
    return mmap(at, size, protection, flags | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

int main(void) {
    puts("started");
    char *heap = sbrk(1 << 20);
    heap[PAGE * 9] = 1;
    CHECK(brk(heap) == 0 && sbrk(1 << 20) == heap && heap[PAGE * 9] == 0);

    char *vast = map(NULL, 4ul << 40, PROT_NONE, MAP_NORESERVE), *middle = vast + (2ul << 40);
    CHECK(vast != MAP_FAILED && map(middle, PAGE, RW, MAP_FIXED) == middle);
    CHECK(map(middle, PAGE, RW, MAP_FIXED_NOREPLACE) == MAP_FAILED && errno == EEXIST);
    strcpy(middle, "moved");
    char *moved = mremap(middle, PAGE, 64 << 20, MREMAP_MAYMOVE);
    CHECK(moved != MAP_FAILED && moved != middle && moved[(64 << 20) - 1] == 0);
    CHECK(mprotect(middle - PAGE, 2 * PAGE, RW) == -1 && errno == ENOMEM);
    middle[-1] = 1;
    CHECK(madvise(middle - PAGE, 2 * PAGE, MADV_DONTNEED) == -1 && errno == ENOMEM && !middle[-1]);
    CHECK(mremap(moved, 64 << 20, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, vast) == vast);
    puts(vast);
    CHECK(munmap(vast, 4ul << 40) == 0 && munmap(vast, PAGE) == 0);
    CHECK(munmap(vast + 1, PAGE) == -1 && errno == EINVAL && map(NULL, 0, RW, 0) == MAP_FAILED);
    CHECK(map((void *)0x200000000000, PAGE, RW, 0) == (void *)0x200000000000);
    CHECK((size_t)map(NULL, PAGE, RW, MAP_32BIT) < 1ul << 31);

    int segment = shmget(IPC_PRIVATE, PAGE, 0600);
    char *views[] = {shmat(segment, NULL, 0), shmat(segment, NULL, SHM_RDONLY)};
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0);
    strcpy(views[0], "shared");
    CHECK(shmdt(views[0]) == 0 && mprotect(views[0], PAGE, RW) == -1);
    puts(views[1]);

    static char *pages[MANY];
    for (int i = 0; i < MANY; i++) CHECK((pages[i] = map(NULL, PAGE, i % 2 ? RW : 0, 0)) != MAP_FAILED);
    for (int i = 0; i < MANY; i += 2) CHECK(munmap(pages[i], PAGE) == 0);
    for (int i = 0; i < MANY; i += 4) CHECK((pages[i] = map(NULL, 2 * PAGE, 0, 0)) != MAP_FAILED);
    for (int i = 0; i < MANY; i += 4) CHECK(munmap(pages[i], 2 * PAGE) == 0);
    for (int i = 1; i < MANY; i += 2) CHECK(munmap(pages[i], PAGE) == 0);

    struct rlimit limit = {64 << 20, 64 << 20}, back;
    CHECK(setrlimit(RLIMIT_AS, &limit) == 0 && getrlimit(RLIMIT_AS, &back) == 0);
    CHECK(back.rlim_max == limit.rlim_max && map(NULL, 32 << 20, RW, 0) != MAP_FAILED);
    CHECK(map(NULL, 32 << 20, RW, 0) == MAP_FAILED && errno == ENOMEM);
    puts("limited");
}
