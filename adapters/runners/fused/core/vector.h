/* Vector arithmetic, in terms of one instruction set's header. build.py names that header. It gives:
 *
 *   LANES, TILE_ROWS      the lanes of a vector, and the rows whose sums fit the registers
 *   Floats, Ints, Bits    vectors of float, int32_t and uint32_t
 *   splat, splat_int, multiply_add, accumulate, larger, rounded, hint_spinning
 *   dot_pairs             on two sides: adds to each lane its pair of int16 times one given pair
 *   load_widened          the first or second of each lane's pair of bfloat16; or, with HAS_BF16,
 *   dot_bf16_pairs        the same for bfloat16, on one side
 *   Levels, put_levels    one row's group of 8-bit inputs, in whatever form the next two want
 *   add_bytes             adds to a tile's sums the products of 8 inputs with 8-bit weights
 *   add_nibbles           the same with 4-bit weights; matrix.h has the layout of both
 *   settle_bytes, settle_nibbles   after which the sums are int32 [row][side], a column to a lane
 *   look_up               replaces each byte, which is below 16, by that entry of a table
 *   BYTE_OFFSET           what is added to an 8-bit weight as it is stored */
#pragma once
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "core.h"

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif

INLINE int32_t load_word(const void *from) { int32_t x; memcpy(&x, from, sizeof x); return x; }

#include ISA_HEADER

enum { PANEL = 2 * LANES }; /* the columns of a tile */
enum { CACHE_LINE = 64 };   /* bytes */
typedef int16_t Shorts __attribute__((vector_size(2 * LANES)));

/* Calls an INLINE function with its row count as a constant, so that its sums stay in registers. */
#define ROWS_CASE(n, function, ...) \
    case n: if (n <= TILE_ROWS) function(n <= TILE_ROWS ? n : 1, __VA_ARGS__); break;
#define WITH_ROWS(n_rows, ...)                                                              \
    switch (n_rows) {                                                                       \
        ROWS_CASE(1, __VA_ARGS__) ROWS_CASE(2, __VA_ARGS__) ROWS_CASE(3, __VA_ARGS__)       \
        ROWS_CASE(4, __VA_ARGS__) ROWS_CASE(5, __VA_ARGS__) ROWS_CASE(6, __VA_ARGS__)       \
        ROWS_CASE(7, __VA_ARGS__) ROWS_CASE(8, __VA_ARGS__) ROWS_CASE(9, __VA_ARGS__)       \
        ROWS_CASE(10, __VA_ARGS__) ROWS_CASE(11, __VA_ARGS__) ROWS_CASE(12, __VA_ARGS__)    \
    }
_Static_assert(TILE_ROWS <= 12, "WITH_ROWS needs more cases");

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE size_t padded(int width) { return (size_t)ceil_div(width, PANEL) * PANEL; }

INLINE Floats load(const float *from) { Floats x; memcpy(&x, from, sizeof x); return x; }
INLINE Ints load_ints(const void *from) { Ints x; memcpy(&x, from, sizeof x); return x; }
INLINE void store(float *to, Floats x) { memcpy(to, &x, sizeof x); }

/* For the end of a row that is not padded: at most `count` lanes are touched. */
INLINE Floats load_some(const float *from, int count) {
    if (count >= LANES) return load(from);
    Floats x = {0};
    memcpy(&x, from, count * sizeof *from);
    return x;
}

INLINE void store_some(float *to, Floats x, int count) {
    if (count >= LANES) store(to, x);
    else memcpy(to, &x, count * sizeof *to);
}

INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

INLINE Floats choose(Ints condition, Floats yes, Floats no) {
    return (Floats)(((Ints)yes & condition) | ((Ints)no & ~condition));
}

INLINE void store_shorts(void *to, Ints x) {
    Shorts narrow = __builtin_convertvector(x, Shorts);
    memcpy(to, &narrow, sizeof narrow);
}

/* A bfloat16 is the upper half of a float. This widens the first or second of each pair. */
INLINE Floats widen(Ints pairs, int second) {
    return (Floats)(second ? (Bits)pairs & 0xffff0000u : (Bits)pairs << 16);
}

/* Rounds to the nearest bfloat16, ties to even, and leaves it in the lower half. NaN stays NaN. */
INLINE Ints to_bf16(Floats x) {
    return (Ints)((((Bits)x + 0x7fffu + ((Bits)x >> 16 & 1)) | (Bits)(x != x)) >> 16);
}

/* Each lane changes places with the one `distance` away, a constant power of two. */
INLINE Floats swap_lanes(Floats x, int distance) {
    Floats swapped = x;
    UNROLL for (int lane = 0; lane < LANES; lane++) swapped[lane] = x[lane ^ distance];
    return swapped;
}

INLINE float largest_of(Floats x) {
    UNROLL for (int d = LANES / 2; d > 0; d /= 2) x = larger(x, swap_lanes(x, d));
    return x[0];
}

/* A long sum of floats is 16 sums, whatever the lanes: term i goes to sum i % 16. */
enum { STRIPES = 16, STRIPE_VECTORS = STRIPES / LANES };
typedef Floats Stripes[STRIPE_VECTORS];

/* Adds the upper half of the stripes to the lower, until one is left. */
INLINE float sum_of(Stripes x) {
    UNROLL for (int half = STRIPE_VECTORS / 2; half > 0; half /= 2)
        UNROLL for (int v = 0; v < half; v++) x[v] += x[half + v];
    UNROLL for (int d = LANES / 2; d > 0; d /= 2) x[0] += swap_lanes(x[0], d);
    return x[0][0];
}

INLINE float sum_of_floats(const float *x, int width) {
    Stripes sums = {{0}};
    int k = 0;
    while (k + STRIPES <= width)
        UNROLL for (int v = 0; v < STRIPE_VECTORS; v++, k += LANES) sums[v] += load(x + k);
    float sum = sum_of(sums);
    for (; k < width; k++) sum += x[k];
    return sum;
}

INLINE float sum_of_squares(const float *x, int width) {
    Stripes squares = {{0}};
    int k = 0;
    while (k + STRIPES <= width)
        UNROLL for (int v = 0; v < STRIPE_VECTORS; v++, k += LANES)
            squares[v] = multiply_add(load(x + k), load(x + k), squares[v]);
    float sum = sum_of(squares);
    for (; k < width; k++) sum += x[k] * x[k];
    return sum;
}

/* What x (width) must be multiplied by to have a root mean square of 1. */
INLINE float inverse_rms(const float *x, int width, float epsilon) {
    return 1 / sqrtf(sum_of_squares(x, width) / (float)width + epsilon);
}

/* RMS-normalises x (width) in place. The gain may be NULL. */
INLINE void normalise_row(float *x, int width, const float *gain, float epsilon) {
    float norm = inverse_rms(x, width, epsilon);
    for (int k = 0; k < width; k++) x[k] = gain ? x[k] * norm * gain[k] : x[k] * norm;
}

/* Two rows of int16 that have this length have a dot product that fits 32 bits. */
enum { SHORT_LENGTH = 32700 };

/* The length of x (width), and a little more, in case its squares vanished. */
INLINE float length_of(const float *x, int width) { return sqrtf(sum_of_squares(x, width)) + 1e-12f; }

/* Rounds x (width) so that `size` would become `level`, and returns the scale: NaN if it has none. */
INLINE float round_to_shorts(const float *x, int width, float size, float level, int16_t *to) {
    const float inverse = level / size, shifter = 0x1.8p23f; /* adding it leaves the integer in the low bits */
    for (int k = 0; k < width; k++) to[k] = (int16_t)load_word(&(float){x[k] * inverse + shifter});
    return isfinite(size) ? size / level : NAN;
}

/* The larger of `peaks`, which is not negative, and the magnitude of x. NaN counts as largest. */
INLINE Floats raise_peaks(Floats peaks, Floats x) {
    return choose((Ints)magnitude(x) > (Ints)peaks, magnitude(x), peaks);
}

/* The largest magnitude among x (width), or NaN if there is one. It is never quite 0, so that it can
 * be divided by. */
#define LEAST_PEAK 1e-20f
INLINE float peak_of(const float *x, int width) {
    int32_t peak = load_word(&(float){LEAST_PEAK}); /* magnitudes are in the order of their bits */
    for (int k = 0; k < width; k++) peak = max(peak, load_word(x + k) & INT32_MAX);
    return ((Floats)splat_int(peak))[0];
}

#define LOG2_E 1.44269504f

/* 2^x for x <= 0, to 2e-7. Exactly 0 below -64, so that no slow denormal can follow. */
INLINE Floats exp2_negative(Floats x) {
    const float shifter = 0x1.8p23f + 127; /* adding it rounds x, and biases it as an exponent */
    Floats shifted = x + shifter, rest = x - (shifted - shifter); /* from -1/2 to 1/2 */
    const float fitted[] = {0.00967151266f, 0.0555073374f, 0.240222421f, 0.693146978f, 1};
    Floats series = splat(0.00132647269f);
    UNROLL for (int i = 0; i < 5; i++) series = multiply_add(series, rest, splat(fitted[i]));
    return choose(x < -64.0f, splat(0), series * (Floats)((Bits)shifted << 23));
}

/* The natural logarithm of a positive x that is no denormal, to 2e-7 of itself. */
INLINE Floats logarithm(Floats x) {
    Ints exponent = ((Ints)x - load_word(&(float){0.70710678f})) >> 23;
    Floats mantissa = (Floats)((Bits)x - ((Bits)exponent << 23)); /* from 0.71 to 1.41 */
    Floats s = (mantissa - 1.0f) / (mantissa + 1.0f), series = splat(2.0f / 9); /* of 2 atanh(s) */
    UNROLL for (int n = 7; n > 0; n -= 2) series = multiply_add(series, s * s, splat(2.0f / (float)n));
    return multiply_add(series, s, to_floats(exponent) * 0.69314718f);
}
