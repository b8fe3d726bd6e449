// Looks the same keys up in a tree, a hash table and a sorted vector.
#include <algorithm>
#include <cstdio>
#include <random>
#include <set>
#include <unordered_set>
#include <vector>

using Keys = std::vector<unsigned>;

static Keys random_keys(unsigned seed) {
    std::mt19937 random(seed);
    Keys keys(20000);
    for (unsigned &key : keys)
        key = random() % 100000;
    return keys;
}

template <typename Set> [[gnu::noinline]] long count_in_set(const Keys &stored, const Keys &wanted) {
    const Set set(stored.begin(), stored.end());
    return std::count_if(wanted.begin(), wanted.end(), [&](unsigned key) { return set.count(key); });
}

[[gnu::noinline]] long count_in_sorted_vector(Keys stored, const Keys &wanted) {
    std::sort(stored.begin(), stored.end());
    return std::count_if(wanted.begin(), wanted.end(), [&](unsigned key) {
        return std::binary_search(stored.begin(), stored.end(), key);
    });
}

int main() {
    const Keys stored = random_keys(1), wanted = random_keys(2);
    const long in_tree = count_in_set<std::set<unsigned>>(stored, wanted);
    const long in_table = count_in_set<std::unordered_set<unsigned>>(stored, wanted);
    const long in_vector = count_in_sorted_vector(stored, wanted);
    std::printf("tree %ld, hash table %ld, vector %ld\n", in_tree, in_table, in_vector);
    return in_tree != in_table || in_tree != in_vector;
}
