/* AVX2 with FMA: 16 registers of 8 lanes. See vector.h.
 *
 * Some of it is assembly, because the inner loops use every register. Given intrinsics, compilers
 * keep masks and weights in registers and a sum in memory, which halves the speed. */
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
INLINE void hint_spinning(void) { _mm_pause(); }

INLINE Ints look_up(const int8_t table[16], Bits indices) {
    __m256i entries = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)table));
    return (Ints)_mm256_shuffle_epi8(entries, (__m256i)indices);
}

INLINE Floats accumulate(Floats a, Floats b, Floats sum) {
    __asm__ volatile("vfmadd231ps %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
}

/* Both products come before both sums. AMD's cores then share them out better among their ports. */
INLINE void dot_pairs(Ints left, Ints right, int32_t pair, Ints sums[2]) {
    Ints x = splat_int(pair), products;
    __asm__ volatile("vpmaddwd %4, %3, %2; vpmaddwd %5, %3, %3; vpaddd %2, %0, %0; vpaddd %3, %1, %1"
                     : "+x"(sums[0]), "+x"(sums[1]), "=&x"(products), "+&x"(x) : "x"(left), "x"(right));
}

#define EIGHT_TIMES(x) {x, x, x, x, x, x, x, x}

INLINE Ints load_afresh(const void *from) {
    Ints x;
    __asm__ volatile("vmovdqa %1, %0" : "=x"(x) : "m"(*(const Ints *)from));
    return x;
}

INLINE Ints masked(Ints x, const Bits *mask) {
    __asm__ volatile("vpand %1, %0, %0" : "+x"(x) : "m"(*mask));
    return x;
}

INLINE Floats load_widened(const uint8_t *from, int second) {
    static const Bits upper = EIGHT_TIMES(0xffff0000);
    Ints pairs = load_afresh(from);
    return second ? (Floats)masked(pairs, &upper) : (Floats)((Bits)pairs << 16);
}

/* AVX2 multiplies bytes into 16 bits, and two products of whole bytes would not fit there. So 8-bit
 * weights are widened, and meet `shorts`, in which each four inputs lie in the order 0, 2, 1, 3. */
#define BYTE_OFFSET 128
typedef union {
    int16_t shorts[GROUP]; /* for INT8 */
    int8_t bytes[GROUP];   /* for INT4 */
} Levels;

INLINE void put_levels(Levels *to, int k, Ints x, Format format) {
    __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x),
                                     _mm256_extracti128_si256((__m256i)x, 1));
    if (format == INT4) {
        _mm_storeu_si64(to->bytes + k, _mm_packs_epi16(shorts, shorts));
        return;
    }
    shorts = _mm_shufflelo_epi16(shorts, _MM_SHUFFLE(3, 1, 2, 0));
    shorts = _mm_shufflehi_epi16(shorts, _MM_SHUFFLE(3, 1, 2, 0));
    _mm_storeu_si128((__m128i *)(to->shorts + k), shorts);
}

/* Bytes 0 and 2 of each lane, or bytes 1 and 3, as a pair of int16. */
INLINE Ints load_byte_pairs(const Bits *from, int odd) {
    static const Bits lower = EIGHT_TIMES(0x00ff00ff);
    Ints quads = load_afresh(from);
    return odd ? (Ints)_mm256_srli_epi16((__m256i)quads, 8) : masked(quads, &lower);
}

INLINE void add_bytes(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
    UNROLL for (int pair = 0; pair < 4; pair++) {
        const Bits *quads = w + pair / 2 * 2;
        Ints left = load_byte_pairs(quads, pair % 2), right = load_byte_pairs(quads + 1, pair % 2);
        UNROLL for (int r = 0; r < n_rows; r++)
            dot_pairs(left, right, load_word(in[r].shorts + k + 2 * pair), sums[r]);
    }
}

INLINE void settle_bytes(int n_rows, Ints sums[][2]) { (void)n_rows, (void)sums; }

/* Products with nibbles do fit. Until it is settled, a lane holds two sums of int16, each of at most
 * 16 products of 15 * 127. */
INLINE void dot_small_quads(Ints left, Ints right, int32_t quad, Ints sums[2]) {
    Ints x = splat_int(quad), products;
    __asm__ volatile("vpmaddubsw %3, %4, %2; vpmaddubsw %3, %5, %3; vpaddw %2, %0, %0; vpaddw %3, %1, %1"
                     : "+x"(sums[0]), "+x"(sums[1]), "=&x"(products), "+&x"(x) : "x"(left), "x"(right));
}

INLINE Ints load_nibbles(const Bits *from, int upper) {
    static const Bits lower = EIGHT_TIMES(0x0f0f0f0f);
    return masked(load_afresh(from) >> 4 * upper, &lower);
}

INLINE void add_nibbles(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
    UNROLL for (int upper = 0; upper < 2; upper++) {
        Ints left = load_nibbles(w, upper), right = load_nibbles(w + 1, upper);
        UNROLL for (int r = 0; r < n_rows; r++)
            dot_small_quads(left, right, load_word(in[r].bytes + k + 4 * upper), sums[r]);
    }
}

INLINE void settle_nibbles(int n_rows, Ints sums[][2]) {
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int side = 0; side < 2; side++)
            sums[r][side] = (Ints)_mm256_madd_epi16((__m256i)sums[r][side], _mm256_set1_epi16(1));
}
