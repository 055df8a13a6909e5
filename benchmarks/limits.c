/* The machine's limits: prints GB/s of reads from memory, then GFLOP/s at 16-bit weights. */
#include <immintrin.h>
#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __AVX512F__
typedef __m512 Vector;
#else
typedef __m256 Vector;
#endif
#ifdef __AVX512BF16__
#define STEP(sum, x) _mm512_dpbf16_ps(sum, (__m512bh)x, (__m512bh)x)
enum { FLOPS = sizeof(Vector) };
#else
#define STEP(sum, x) (sum + x * x)
enum { FLOPS = sizeof(Vector) / 2 };
#endif
enum { BYTES = 1 << 30, CHAINS = 12, ROUNDS = 20000000 };

int main(void) {
    Vector *data = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(data, BYTES, MADV_HUGEPAGE);
    memset(data, 0, BYTES);
    double read_s = 1e9, multiply_s = 1e9;
    for (int trial = 0; trial < 10; trial++) {
        double start = omp_get_wtime();
#pragma omp parallel for
        for (size_t line = 0; line < BYTES / 64; line++) {
            __builtin_prefetch((char *)data + 64 * line + 2048, 0, 2);
            (void)((volatile Vector *)data)[line * (64 / sizeof(Vector))];
        }
        double middle = omp_get_wtime();
#pragma omp parallel
        {
            Vector x = data[0], sums[CHAINS] = {0};
            for (int round = 0; round < ROUNDS; round++)
#pragma GCC unroll 12
                for (int i = 0; i < CHAINS; i++) {
                    __asm__ volatile("" : "+v"(x), "+v"(sums[i]));
                    sums[i] = STEP(sums[i], x);
                }
        }
        double end = omp_get_wtime();
        if (middle - start < read_s) read_s = middle - start;
        if (end - middle < multiply_s) multiply_s = end - middle;
    }
    printf("%.1f %.1f\n", BYTES / read_s / 1e9,
           (double)omp_get_max_threads() * ROUNDS * CHAINS * FLOPS / multiply_s / 1e9);
}
