/* AVX2 with FMA and F16C: 16 registers of 8 lanes. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6 /* 12 sums, 2 weights, 1 input and 1 to spare */
typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));
typedef uint32_t Bits __attribute__((vector_size(32)));

INLINE Floats splat(float x) { return _mm256_set1_ps(x); }
INLINE Ints splat_int(int32_t x) { return (Ints)_mm256_set1_epi32(x); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm256_fmadd_ps(a, b, sum); }
INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Ints rounded(Floats x) { return (Ints)_mm256_cvtps_epi32(x); }

INLINE Floats load_halves(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
}
INLINE uint16_t to_half(float x) { return _cvtss_sh(x, 0); }

/* 2 * LANES int8 numbers, as a pair of int16 in each lane. */
INLINE Ints load_byte_pairs(const uint8_t *from) {
    return (Ints)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
}

/* The rest is assembly because the inner loops use every register. Given intrinsics, compilers
 * keep masks and weights in registers and a sum in memory, which halves the speed. */
#define EIGHT_TIMES(x) x, x, x, x, x, x, x, x

/* Adds to each lane the dot product of its two pairs of int16. */
INLINE Ints dot_pairs(Ints a, Ints b, Ints sum) {
    Ints products;
    __asm__ volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0"
                     : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    return sum;
}

/* multiply_add() for a running sum. */
INLINE Floats accumulate(Floats a, Floats b, Floats sum) {
    __asm__ volatile("vfmadd231ps %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* The first or second of each lane's pair of bfloat16. */
INLINE Floats load_widened(const uint8_t *from, int second) {
    static const Bits upper = {EIGHT_TIMES(0xffff0000)};
    Floats x;
    if (second)
        __asm__ volatile("vmovdqa %1, %0; vpand %2, %0, %0"
                         : "=x"(x) : "m"(*(const Ints *)from), "m"(upper));
    else
        __asm__ volatile("vmovdqa %1, %0; vpslld $16, %0, %0" : "=x"(x) : "m"(*(const Ints *)from));
    return x;
}

/* One of the four nibbles of each int16. */
INLINE Ints load_nibbles(const uint8_t *from, int which) {
    static const Bits lowest = {EIGHT_TIMES(0x000f000f)};
    Ints x;
    __asm__ volatile("vmovdqa %1, %0" : "=x"(x) : "m"(*(const Ints *)from));
    x = (Ints)_mm256_srli_epi16((__m256i)x, 4 * which);
    if (which < 3) __asm__ volatile("vpand %1, %0, %0" : "+x"(x) : "m"(lowest));
    return x;
}
