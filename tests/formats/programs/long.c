// Long enough for --sample to skip some of it.

static volatile char bytes[1 << 20];

__attribute__((noinline)) void work(void) {
    for (unsigned step = 0; step < 150000000; step++)
        bytes[step * 8 % sizeof bytes]++;
}

int main(void) {
    work();
}
