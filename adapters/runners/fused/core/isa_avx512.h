/* AVX-512 with VNNI, and with or without BF16: 32 registers of 16 lanes. */
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 12
typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));
typedef uint32_t Bits __attribute__((vector_size(64)));

INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Ints splat_int(int32_t x) { return (Ints)_mm512_set1_epi32(x); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints rounded(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }

INLINE Floats load_halves(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
}
INLINE uint16_t to_half(float x) { return _cvtss_sh(x, 0); }

/* 2 * LANES int8 numbers, as a pair of int16 in each lane. */
INLINE Ints load_byte_pairs(const uint8_t *from) {
    return (Ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
}
/* Adds to each lane the dot product of its two pairs of int16. */
INLINE Ints dot_pairs(Ints a, Ints b, Ints sum) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}

/* multiply_add() for a running sum. */
INLINE Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }

/* The first or second of each lane's pair of bfloat16. */
INLINE Floats load_widened(const uint8_t *from, int second) {
    Bits pairs = *(const Bits *)from;
    return (Floats)(second ? pairs & 0xffff0000u : pairs << 16);
}

/* One of the four nibbles of each int16. */
INLINE Ints load_nibbles(const uint8_t *from, int which) {
    return *(const Ints *)from >> 4 * which & 0x000f000f;
}

#ifdef HAS_BF16
/* dot_pairs() for pairs of bfloat16. */
INLINE Floats dot_bf16_pairs(Ints a, Ints b, Floats sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b);
}
#endif
