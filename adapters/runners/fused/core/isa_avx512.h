/* AVX-512 with VNNI, and with or without BF16: 32 registers of 16 lanes. See vector.h. */
#include <immintrin.h>

#define LANES 16
#define TILE_ROWS 12
typedef float Floats __attribute__((vector_size(64)));
typedef int32_t Ints __attribute__((vector_size(64)));
typedef uint32_t Bits __attribute__((vector_size(64)));

INLINE Floats splat(float x) { return _mm512_set1_ps(x); }
INLINE Ints splat_int(int32_t x) { return (Ints)_mm512_set1_epi32(x); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return _mm512_fmadd_ps(a, b, sum); }
INLINE Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }
INLINE Floats larger(Floats a, Floats b) { return _mm512_max_ps(a, b); }
INLINE Ints rounded(Floats x) { return (Ints)_mm512_cvtps_epi32(x); }
INLINE void hint_spinning(void) { _mm_pause(); }

INLINE Ints look_up(const int8_t table[16], Bits indices) {
    __m512i entries = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)table));
    return (Ints)_mm512_shuffle_epi8(entries, (__m512i)indices);
}

INLINE void dot_pairs(Ints left, Ints right, int32_t pair, Ints sums[2]) {
    __m512i x = (__m512i)splat_int(pair);
    sums[0] = (Ints)_mm512_dpwssd_epi32((__m512i)sums[0], (__m512i)left, x);
    sums[1] = (Ints)_mm512_dpwssd_epi32((__m512i)sums[1], (__m512i)right, x);
}

#ifdef HAS_BF16
INLINE Floats dot_bf16_pairs(Ints pairs, int32_t pair, Floats sum) {
    return _mm512_dpbf16_ps(sum, (__m512bh)pairs, (__m512bh)splat_int(pair));
}
#else
INLINE Floats load_widened(const uint8_t *from, int second) {
    Bits pairs = *(const Bits *)from;
    return (Floats)(second ? pairs & 0xffff0000u : pairs << 16);
}
#endif

#define BYTE_OFFSET 128 /* VNNI multiplies unsigned bytes by signed ones */
typedef struct { int8_t bytes[GROUP]; } Levels;

INLINE void put_levels(Levels *to, int k, Ints x, Format format) {
    (void)format;
    _mm_storeu_si128((__m128i *)(to->bytes + k), _mm512_cvtepi32_epi8((__m512i)x));
}

/* Inputs k to k + 3, times the four bytes in each lane. */
INLINE void add_quads(int n_rows, Bits left, Bits right, const Levels *in, int k, Ints sums[][2]) {
    UNROLL for (int r = 0; r < n_rows; r++) {
        __m512i x = (__m512i)splat_int(load_word(in[r].bytes + k));
        sums[r][0] = (Ints)_mm512_dpbusd_epi32((__m512i)sums[r][0], (__m512i)left, x);
        sums[r][1] = (Ints)_mm512_dpbusd_epi32((__m512i)sums[r][1], (__m512i)right, x);
    }
}

INLINE void add_bytes(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
    add_quads(n_rows, w[0], w[1], in, k, sums);
    add_quads(n_rows, w[2], w[3], in, k + 4, sums);
}

INLINE void add_nibbles(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
    add_quads(n_rows, w[0] & 0x0f0f0f0f, w[1] & 0x0f0f0f0f, in, k, sums);
    add_quads(n_rows, w[0] >> 4 & 0x0f0f0f0f, w[1] >> 4 & 0x0f0f0f0f, in, k + 4, sums);
}

INLINE void settle_bytes(int n_rows, Ints sums[][2]) { (void)n_rows, (void)sums; }
INLINE void settle_nibbles(int n_rows, Ints sums[][2]) { (void)n_rows, (void)sums; }
