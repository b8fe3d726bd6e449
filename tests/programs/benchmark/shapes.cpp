// Calls a short virtual function on objects of four classes, in no order.
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

struct Shape {
    virtual ~Shape() = default;
    virtual long area() const = 0;
};

template <int Factor> struct Scaled : Shape {
    long side;
    explicit Scaled(long side) : side(side) {}
    long area() const override { return side * side * Factor; }
};

int main() {
    std::vector<std::unique_ptr<Shape>> shapes;
    std::minstd_rand random;
    for (long side = 0; side < 20000; side++) {
        switch (random() % 4) {
        case 0: shapes.push_back(std::make_unique<Scaled<2>>(side)); break;
        case 1: shapes.push_back(std::make_unique<Scaled<3>>(side)); break;
        case 2: shapes.push_back(std::make_unique<Scaled<5>>(side)); break;
        default: shapes.push_back(std::make_unique<Scaled<7>>(side));
        }
    }
    long total = 0;
    for (int round = 0; round < 1000; round++)
        for (const auto &shape : shapes)
            total += shape->area();
    std::printf("%ld\n", total);
}
