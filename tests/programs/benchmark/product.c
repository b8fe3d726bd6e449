// Multiplies matrices with the installed BLAS. Whole numbers make the result the same in any order.
// build: cc -O2 -g $SRC -o $OUT -lopenblas
#include <cblas.h>
#include <stdio.h>

enum { N = 384, PRODUCTS = 10 };

static double a[N * N], b[N * N], c[N * N];

int main(void) {
    for (int i = 0; i < N * N; i++)
        a[i] = i % 7, b[i] = i % 5;
    for (int round = 0; round < PRODUCTS; round++)
        cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, N, N, 1, a, N, b, N, 1, c, N);
    printf("%.0f\n", c[N * N / 2]);
}
