// Makes system calls that take the kernel next to no time.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int zero = open("/dev/zero", O_RDONLY), null = open("/dev/null", O_WRONLY);
    long moved = 0;
    for (int round = 0; round < 300000; round++) {
        char byte;
        moved += read(zero, &byte, 1) + write(null, &byte, 1) + (getppid() > 0);
    }
    printf("%ld\n", moved);
}
