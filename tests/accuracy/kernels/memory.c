// Kernels that wait for L2, the last-level cache or RAM.

#include "clock.h"
#include "harness.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

static void *allocate(size_t size) { return memset(aligned_alloc(4096, size), 1, size); }

static struct Node {
    struct Node *next;
    u64 value;
    char rest[48];
} *nodes, *cursor;
static u32 *order;
static size_t node_count, position;

// Links the nodes in a random order, which `order` holds too.
static void make_list(size_t size) {
    node_count = size / sizeof *nodes;
    cursor = nodes = allocate(size);
    order = allocate(node_count * sizeof *order);
    FOR(i, node_count) {
        size_t other = next_random() % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    FOR(i, node_count) nodes[order[i]].next = &nodes[order[(i + 1) % node_count]];
}

static void list_in_l2(void) { make_list(128 * KIB); }
static void list_in_ll(void) { make_list(2 * MIB); }
static void list_in_ram(void) { make_list(256 * MIB); }

static inline u64 chase(size_t steps) {
    u64 sum = 0;
    struct Node *node = cursor;
    FOR(i, steps) sum += node->value, node = node->next;
    cursor = node;
    return sum;
}

static inline u64 look_up(size_t steps) {
    u64 sum = 0;
    FOR(i, steps) sum += nodes[order[(position + i) & (node_count - 1)]].value;
    position += steps;
    return sum;
}

KERNEL(walk_l2, pointers, list_in_l2) { return chase(200000); }
KERNEL(walk_l2, indices, list_in_l2) { return look_up(200000); }
KERNEL(walk_ll, pointers, list_in_ll) { return chase(200000); }
KERNEL(walk_ll, indices, list_in_ll) { return look_up(200000); }
KERNEL(walk_ram, pointers, list_in_ram) { return chase(30000); }
KERNEL(walk_ram, indices, list_in_ram) { return look_up(100000); }

enum { SIDE = 700, SMALL = 200 };
static u64 *cells, *other_cells;

static void grids(void) { cells = allocate(4 * MIB), other_cells = allocate(4 * MIB); }
static void large_array(void) { cells = allocate(128 * MIB); }

KERNEL(grid_sum, rows, grids, SCALAR) {
    u64 sum = 0;
    FOR(row, SIDE) FOR(column, SIDE) sum += cells[row * SIDE + column];
    return sum;
}

KERNEL(grid_sum, columns, grids, SCALAR) {
    u64 sum = 0;
    FOR(column, SIDE) FOR(row, SIDE) sum += cells[row * SIDE + column];
    return sum;
}

KERNEL(large_grid_sum, rows, large_array, SCALAR) {
    u64 sum = 0;
    FOR(row, 4096) FOR(column, 4096) sum += ((u32 *)cells)[row * 4096 + column];
    return sum;
}

KERNEL(large_grid_sum, columns, large_array, SCALAR) {
    u64 sum = 0;
    FOR(column, 4096) FOR(row, 4096) sum += ((u32 *)cells)[row * 4096 + column];
    return sum;
}

KERNEL(transpose, plain, grids, SCALAR) {
    FOR(row, 512) FOR(column, 512) other_cells[column * 512 + row] = cells[row * 512 + column];
    return other_cells[1];
}

KERNEL(transpose, tiled, grids, SCALAR) {
    FOR(down, 64) FOR(across, 64) FOR(i, 8) FOR(j, 8) {
        size_t row = down * 8 + i, column = across * 8 + j;
        other_cells[column * 512 + row] = cells[row * 512 + column];
    }
    return other_cells[1];
}

static double a[SMALL][SMALL], b[SMALL][SMALL], c[SMALL][SMALL];

static void matrices(void) { FOR(i, SMALL) FOR(j, SMALL) a[i][j] = b[j][i] = i + 0.5 * j; }

KERNEL(matrix_product, ijk, matrices, SCALAR) {
    FOR(i, SMALL) FOR(j, SMALL) FOR(k, SMALL) c[i][j] += a[i][k] * b[k][j];
    return c[1][1];
}

KERNEL(matrix_product, ikj, matrices, SIMD) {
    FOR(i, SMALL) FOR(k, SMALL) FOR(j, SMALL) c[i][j] += a[i][k] * b[k][j];
    return c[1][1];
}

KERNEL(stencil, five_point, matrices, SCALAR) {
    FOR(pass, 20) {
        FOR(i, SMALL - 2) FOR(j, SMALL - 2)
            c[i + 1][j + 1] = (a[i][j + 1] + a[i + 2][j + 1] + a[i + 1][j] + a[i + 1][j + 2]) / 4;
        BARRIER();
    }
    return c[1][1];
}

KERNEL(field_sum, records, large_array, SCALAR) {
    u64 sum = 0;
    FOR(i, 2 * MIB) sum += cells[i * 8];
    return sum;
}

KERNEL(field_sum, array, large_array, SCALAR) {
    u64 sum = 0;
    position = (position + 2 * MIB) % (16 * MIB);
    FOR(i, 2 * MIB) sum += cells[position + i];
    return sum;
}

KERNEL(copy, by_word, grids, SCALAR) {
    FOR(pass, 20) FOR(i, 16 * KIB) ((volatile u64 *)other_cells)[i] = cells[i];
    return other_cells[1];
}

KERNEL(copy, library, grids) {
    FOR(pass, 20) {
        size_t size = 128 * KIB;
        OPAQUE(size);
        memcpy(other_cells, cells, size);
    }
    return other_cells[1];
}

KERNEL(scatter, random_updates, large_array) {
    FOR(i, 200000) cells[next_random() % (16 * MIB)] += i;
    return cells[0];
}

KERNEL(sieve, plain, grids) {
    enum { LIMIT = 2 * MIB };
    u8 *prime = memset(cells, 1, LIMIT);
    for (size_t n = 2; n * n < LIMIT; n++)
        if (prime[n])
            for (size_t multiple = n * n; multiple < LIMIT; multiple += n) prime[multiple] = 0;
    return prime[LIMIT - 1];
}

KERNEL(find_byte, loop, grids) {
    const u8 *bytes = (const u8 *)cells;
    size_t i = 0;
    while (i < 2 * MIB && bytes[i] != 0) i++;
    return i;
}

KERNEL(find_byte, library, grids) { return (u64)memchr(cells, 0, 2 * MIB); }
