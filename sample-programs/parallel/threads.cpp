// Three faults of C++ threads, each with a repaired twin that prints the same checksum.
//
// Usage: threads PHASE THREADS [fixed] [SCALE]
//
// share      plain counters side by side in a vector   false sharing
// imbalance  the first thread gets the costly items    load imbalance
// lock       a map is filled under one mutex           a lock
//
// The first thread does its part too. The line to blame has a FAULT comment.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace {

long thread_count, scale = 1;

__attribute__((noinline)) std::uint64_t digest(std::uint64_t x, long rounds) {
    while (rounds-- > 0) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u + 1;  // FAULT:imbalance
    return x;
}

template <class Work>
void in_parallel(Work work) {
    std::vector<std::thread> others;
    for (long id = 1; id < thread_count; ++id) others.emplace_back(work, id);
    work(0);
    for (auto& other : others) other.join();
}

std::uint64_t share(bool fixed) {
    const long stride = fixed ? 16 : 1;
    std::vector<std::uint64_t> hits(thread_count * stride);  // BLOCK:share
    in_parallel([&](long id) {
        volatile std::uint64_t& mine = hits[id * stride];
        for (long i = id, n = 1000000 * scale, step = thread_count; i < n; i += step)
            mine = mine + digest(i, 6) % 4;  // FAULT:share
    });
    std::uint64_t sum = 0;
    for (auto count : hits) sum += count;
    return sum;
}

std::uint64_t imbalance(bool fixed) {
    const long items = 4096;
    std::vector<std::uint64_t> sums(thread_count);
    in_parallel([&](long id) {
        std::uint64_t sum = 0;
        for (long item = 0; item < items; ++item)
            if ((fixed ? item % thread_count : item * thread_count / items) == id)
                sum += digest(item, scale * (item < items / 8 ? 10000 : 400));
        sums[id] = sum;
    });
    std::uint64_t sum = 0;
    for (auto part : sums) sum += part;
    return sum;
}

struct Index {
    std::mutex mutex;
    std::map<int, std::uint64_t> entries;
};

std::uint64_t lock(bool fixed) {
    static Index index;
    in_parallel([&](long id) {
        std::map<int, std::uint64_t> own;
        for (long i = id, n = 20000 * scale; i < n; i += thread_count) {
            if (fixed) {
                own[i % 16] += digest(i, 200);
                continue;
            }
            std::lock_guard<std::mutex> hold(index.mutex);  // FAULT:lock
            index.entries[i % 16] += digest(i, 200);
        }
        std::lock_guard<std::mutex> hold(index.mutex);
        for (auto [key, value] : own) index.entries[key] += value;
    });
    std::uint64_t sum = 0;
    for (auto [key, value] : index.entries) sum += value;
    return sum;
}

}  // namespace

int main(int argc, char** argv) {
    const std::string name = argc > 2 ? argv[1] : "";
    auto phase = name == "share" ? share : name == "imbalance" ? imbalance : name == "lock" ? lock : nullptr;
    thread_count = phase ? std::atol(argv[2]) : 0;
    if (thread_count < 1) {
        std::fprintf(stderr, "usage: %s share|imbalance|lock THREADS [fixed] [SCALE]\n", *argv);
        return 2;
    }
    bool fixed = false;
    for (int i = 3; i < argc; ++i) {
        if (std::string(argv[i]) == "fixed") fixed = true;
        else scale = std::atol(argv[i]);
    }
    std::printf("%llu\n", static_cast<unsigned long long>(phase(fixed)));
}
