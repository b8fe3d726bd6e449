// Exceptions through destructors, which gcc moves to .cold parts, and a cold part that returns.
#include <stdexcept>

#define FUNCTION extern "C" __attribute__((noinline, noclone))

static volatile long sink;

FUNCTION void my_work(long n) {
    for (long i = 0; i < n; i++) sink += i;
}

FUNCTION __attribute__((cold)) void my_rare() { sink++; }

struct Guard {
    ~Guard() { my_work(1); }
};

FUNCTION void my_thrower(long n) {
    if (n % 2) throw std::runtime_error("odd");
    sink++;
}

FUNCTION void my_middle(long n) {
    Guard guard;
    my_thrower(n);
}

FUNCTION void my_catcher(long n) {
    try {
        my_middle(n);
    } catch (const std::exception &) {
        sink++;
    }
    my_work(10);
    sink++;
}

FUNCTION void my_mostly_hot() {
    for (int i = 0; i < 100; i++) {
        if (i % 25 == sink % 1 + 3) my_rare();
        my_work(2);
    }
    sink++;
}

int main() {
    for (long n = 0; n < 6; n++) my_catcher(n);
    my_mostly_hot();
}
