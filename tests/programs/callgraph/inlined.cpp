// As inlined.c, for functions without linkage names, templates and exceptions.
#include <vector>

#define INLINED inline __attribute__((always_inline))
#define KEPT extern "C" __attribute__((noipa))

volatile long sink;

KEPT long inside(long n) {
    if (n < 0) throw n;
    return sink += n;
}
KEPT long outside(long n) { return sink -= n; }

namespace shop {
namespace {
struct Till {
    long total = 0;
    INLINED void measured_add(long n) { total += inside(n) * n; }
    ~Till() { outside(total); }
};
}

template <class T> INLINED T measured_sum(const std::vector<T> &values) {
    T sum = 0;
    for (T value : values) sum = sum * 3 + value;
    return sum;
}

static INLINED long measured_try(long n) {
    try {
        return inside(n);
    } catch (long) {
        return inside(1) + 1;
    }
}
}

KEPT void host_throw(long n) {
    shop::Till till;
    till.measured_add(1);
    till.measured_add(n);
}

KEPT void host_catch(const std::vector<long> &values) {
    outside(shop::measured_sum(values));
    outside(shop::measured_try(values[0]));
    sink = 0;
}

int main() {
    for (long n : {1, -1, 2, -2}) {
        try {
            host_throw(n);
        } catch (long) {
            outside(1);
        }
        host_catch(std::vector<long>(20, n));
    }
}
