/* NEON with dot products, and with or without i8mm and BF16: 32 registers of 4 lanes. See vector.h. */
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 12
typedef float Floats __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));
typedef uint32_t Bits __attribute__((vector_size(16)));

INLINE Floats splat(float x) { return vdupq_n_f32(x); }
INLINE Ints splat_int(int32_t x) { return vdupq_n_s32(x); }
INLINE Floats multiply_add(Floats a, Floats b, Floats sum) { return vfmaq_f32(sum, a, b); }
INLINE Floats accumulate(Floats a, Floats b, Floats sum) { return multiply_add(a, b, sum); }
INLINE Floats larger(Floats a, Floats b) { return vmaxq_f32(a, b); }
INLINE Ints rounded(Floats x) { return vcvtnq_s32_f32(x); }
INLINE void hint_spinning(void) { __asm__ volatile("isb"); } /* most cores take `yield` for a nop */

INLINE Ints look_up(const int8_t table[16], Bits indices) {
    return (Ints)vqtbl1q_s8(vld1q_s8(table), (uint8x16_t)indices);
}

INLINE void dot_pairs(Ints left, Ints right, int32_t pair, Ints sums[2]) {
    int16x4_t x = vreinterpret_s16_s32(vdup_n_s32(pair));
    sums[0] = vmlal_lane_s16(vmlal_lane_s16(sums[0], vmovn_s32(left), x, 0), vshrn_n_s32(left, 16), x, 1);
    sums[1] = vmlal_lane_s16(vmlal_lane_s16(sums[1], vmovn_s32(right), x, 0), vshrn_n_s32(right, 16), x, 1);
}

#ifdef HAS_BF16
INLINE Floats dot_bf16_pairs(Ints pairs, int32_t pair, Floats sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_s32(pairs), vreinterpretq_bf16_s32(splat_int(pair)));
}
#else
INLINE Floats load_widened(const uint8_t *from, int second) {
    Bits pairs = *(const Bits *)from;
    return (Floats)(second ? pairs & 0xffff0000u : pairs << 16);
}
#endif

#define BYTE_OFFSET 0
typedef struct { int8_t bytes[GROUP]; } Levels;

INLINE void put_levels(Levels *to, int k, Ints x, Format format) {
    (void)format;
    int16x4_t shorts = vmovn_s32(x);
    int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
    memcpy(to->bytes + k, &bytes, LANES);
}

/* i8mm takes rows in pairs. A row that is left over goes the way of all rows without it. */
#ifdef HAS_I8MM
#define PAIRED_ROWS(n_rows) ((n_rows) / 2 * 2)

/* It multiplies 2 rows by 2 columns. Until they are settled, sums[r] has the first two columns of
 * a side for rows r and r + 1, and sums[r + 1] the last two. */
INLINE void add_paired_rows(int n_rows, const Bits quads[4], const Levels *in, int k, Ints sums[][2]) {
    UNROLL for (int r = 0; r < PAIRED_ROWS(n_rows); r += 2) {
        int8x16_t x = vcombine_s8(vld1_s8(in[r].bytes + k), vld1_s8(in[r + 1].bytes + k));
        UNROLL for (int side = 0; side < 2; side++) {
            int8x16_t first_two = (int8x16_t)vzip1q_u32(quads[side], quads[2 + side]);
            int8x16_t last_two = (int8x16_t)vzip2q_u32(quads[side], quads[2 + side]);
            sums[r][side] = vmmlaq_s32(sums[r][side], x, first_two);
            sums[r + 1][side] = vmmlaq_s32(sums[r + 1][side], x, last_two);
        }
    }
}
#else
#define PAIRED_ROWS(n_rows) (0 * (n_rows))
#endif

INLINE void add_bytes(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
#ifdef HAS_I8MM
    add_paired_rows(n_rows, w, in, k, sums);
#endif
    UNROLL for (int r = PAIRED_ROWS(n_rows); r < n_rows; r++) {
        int8x8_t x = vld1_s8(in[r].bytes + k);
        UNROLL for (int side = 0; side < 2; side++) {
            sums[r][side] = vdotq_lane_s32(sums[r][side], (int8x16_t)w[side], x, 0);
            sums[r][side] = vdotq_lane_s32(sums[r][side], (int8x16_t)w[2 + side], x, 1);
        }
    }
}

INLINE void settle_bytes(int n_rows, Ints sums[][2]) {
    UNROLL for (int r = 0; r < PAIRED_ROWS(n_rows); r += 2)
        UNROLL for (int side = 0; side < 2; side++) {
            int64x2_t first_two = (int64x2_t)sums[r][side], last_two = (int64x2_t)sums[r + 1][side];
            sums[r][side] = (Ints)vzip1q_s64(first_two, last_two);
            sums[r + 1][side] = (Ints)vzip2q_s64(first_two, last_two);
        }
}

INLINE void add_nibbles(int n_rows, const Bits *w, const Levels *in, int k, Ints sums[][2]) {
    Bits quads[4] = {w[0] & 0x0f0f0f0f, w[1] & 0x0f0f0f0f,
                     (Bits)vshrq_n_u8((uint8x16_t)w[0], 4), (Bits)vshrq_n_u8((uint8x16_t)w[1], 4)};
    add_bytes(n_rows, quads, in, k, sums);
}

INLINE void settle_nibbles(int n_rows, Ints sums[][2]) { settle_bytes(n_rows, sums); }
