// C++'s operators, by way of containers and directly.
#include <map>
#include <memory>
#include <string>
#include <vector>

struct alignas(128) Wide {
    char bytes[256];
};

static void *volatile seen;

int main(int count, char **) {
    if (count > 1) {
        try {
            seen = new char[size_t(1) << 60];
        } catch (const std::bad_alloc &) {
        }
    }
    std::map<int, std::string> names;
    for (int i = 0; i < 500; i++) names.emplace(i, std::string(100, 'x')); // filled
    std::vector<long> numbers;
    for (int i = 0; i < 5000; i++) numbers.push_back(i);
    auto wide = std::make_unique<Wide>();
    seen = wide.get();
    char *spare = new (std::nothrow) char[33];
    seen = spare;
    delete[] spare;
}
