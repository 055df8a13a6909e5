/* AVX2 with FMA and F16C: 16 registers of 8 lanes. */
#include <immintrin.h>

#define LANES 8
#define TILE_ROWS 6 /* 12 sums, 2 weights, 1 input and 1 to spare */
typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));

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
/* Adds to each lane the dot product of its two pairs of int16. */
INLINE Ints dot_pairs(Ints a, Ints b, Ints sum) {
    return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#define IN_REGISTER "+x"
