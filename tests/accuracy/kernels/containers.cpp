// Kernels of everyday C++: calls, allocation and the standard containers.

#include <algorithm>
#include <charconv>
#include <list>
#include <map>
#include <memory>
#include <queue>
#include <string>
#include <unordered_map>
#include <vector>

#include "clock.h"
#include "harness.h"

enum { N = 1 << 15 };
static std::vector<u32> keys;
static std::map<u32, u32> tree;
static std::unordered_map<u32, u32> table;

static void make_keys() { FOR(i, N) keys.push_back(next_random()); }

static void make_maps() {
    make_keys();
    for (u32 key : keys) tree[key] = key;
    for (u32 key : keys) table[key] = key;
    FOR(i, N) std::swap(keys[i], keys[next_random() % N]);
}

KERNEL(look_up, tree, make_maps) {
    u64 sum = 0;
    for (u32 key : keys) sum += tree.find(key)->second;
    return sum;
}

KERNEL(look_up, hash_table, make_maps) {
    u64 sum = 0;
    for (u32 key : keys) sum += table.find(key)->second;
    return sum;
}

template <class Sequence> static u64 build_and_sum() {
    u64 sum = 0;
    FOR(pass, 100) {
        Sequence sequence;
        FOR(i, 1000) sequence.push_back(keys[i]);
        for (u32 key : sequence) sum += key;
    }
    return sum;
}

KERNEL(append, list, make_keys) { return build_and_sum<std::list<u32>>(); }
KERNEL(append, vector, make_keys) { return build_and_sum<std::vector<u32>>(); }

KERNEL(order, heap, make_keys) {
    std::priority_queue<u32> heap(keys.begin(), keys.end());
    u64 sum = 0;
    for (; !heap.empty(); heap.pop()) sum = sum * 3 + heap.top();
    return sum;
}

KERNEL(order, introsort, make_keys) {
    std::vector<u32> copy = keys;
    std::sort(copy.begin(), copy.end());
    return copy[0];
}

struct Shape {
    virtual ~Shape() = default;
    virtual u64 area() const = 0;
};

template <int Factor> struct Scaled : Shape {
    u64 side = next_random() % 100;
    u64 area() const override { return Factor * side * side; }
};

static std::vector<std::unique_ptr<Shape>> shapes;

static void add_shape(u64 kind) {
    if (kind == 0) shapes.push_back(std::make_unique<Scaled<1>>());
    if (kind == 1) shapes.push_back(std::make_unique<Scaled<3>>());
    if (kind == 2) shapes.push_back(std::make_unique<Scaled<5>>());
}

static void mixed_shapes() { FOR(i, 3 * N) add_shape(next_random() % 3); }
static void grouped_shapes() { FOR(i, 3 * N) add_shape(i / N); }

static u64 total_area() {
    u64 sum = 0;
    for (auto &shape : shapes) sum += shape->area();
    return sum;
}

KERNEL(virtual_calls, mixed, mixed_shapes) { return total_area(); }
KERNEL(virtual_calls, grouped, grouped_shapes) { return total_area(); }

KERNEL(format, snprintf, make_keys) {
    char text[16];
    u64 length = 0;
    for (u32 key : keys) length += snprintf(text, sizeof text, "%u", key);
    return length;
}

KERNEL(format, to_chars, make_keys) {
    char text[16];
    u64 length = 0;
    for (u32 key : keys) length += std::to_chars(text, text + sizeof text, key).ptr - text + text[1];
    return length;
}

KERNEL(count_words, strings, make_keys) {
    std::unordered_map<std::string, int> counts;
    for (u32 key : keys) counts["a rather long word " + std::to_string(key % 2000)]++;
    return counts.size();
}
