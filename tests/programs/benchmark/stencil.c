// Relaxes a grid that fits in the second-level cache, eight floats at a time.
// build: cc -O2 -g -mavx2 -mfma $SRC -o $OUT
#include <immintrin.h>
#include <stdio.h>

enum { N = 162, STEPS = 70000 };

static float grids[2][N][N];

static void relax(float from[N][N], float to[N][N]) {
    const __m256 fifth = _mm256_set1_ps(0.2f);
    for (int y = 1; y < N - 1; y++) {
        for (int x = 1; x < N - 1; x += 8) {
            __m256 across = _mm256_loadu_ps(&from[y][x - 1]) + _mm256_loadu_ps(&from[y][x + 1]);
            __m256 down = _mm256_loadu_ps(&from[y - 1][x]) + _mm256_loadu_ps(&from[y + 1][x]);
            __m256 own = _mm256_loadu_ps(&from[y][x]) * fifth;
            _mm256_storeu_ps(&to[y][x], _mm256_fmadd_ps(across + down, fifth, own));
        }
    }
}

int main(void) {
    for (int y = 0; y < N; y++)
        for (int x = 0; x < N; x++)
            grids[0][y][x] = grids[1][y][x] = 1 + (x * y) % 7;
    for (int step = 0; step < STEPS; step++)
        relax(grids[step & 1], grids[~step & 1]);
    printf("%.4f\n", grids[0][N / 2][N / 2]);
}
