/* Vector arithmetic in terms of one instruction set's few intrinsics. */
#pragma once
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#ifndef UNROLL
#define UNROLL _Pragma("GCC unroll 16")
#endif

#ifdef HAS_AVX512
#include "isa_avx512.h"
#else
#include "isa_avx2.h"
#endif

enum { PANEL = 2 * LANES }; /* the columns of a tile */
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

INLINE int min(int a, int b) { return a < b ? a : b; }
INLINE int max(int a, int b) { return a > b ? a : b; }
INLINE int ceil_div(int a, int b) { return (a + b - 1) / b; }
INLINE size_t padded(int width) { return (size_t)ceil_div(width, PANEL) * PANEL; }

INLINE Floats load(const float *from) { Floats x; memcpy(&x, from, sizeof x); return x; }
INLINE Ints load_ints(const void *from) { Ints x; memcpy(&x, from, sizeof x); return x; }
INLINE int32_t load_pair(const void *from) { int32_t x; memcpy(&x, from, sizeof x); return x; }
INLINE void store(float *to, Floats x) { memcpy(to, &x, sizeof x); }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

INLINE void store_shorts(void *to, Ints x) {
    Shorts narrow = __builtin_convertvector(x, Shorts);
    memcpy(to, &narrow, sizeof narrow);
}

/* A bfloat16 is the upper half of a float. This widens the first or second of each pair. */
INLINE Floats widen(Ints pairs, int second) {
    return (Floats)(second ? (Bits)pairs & 0xffff0000u : (Bits)pairs << 16);
}

/* Rounds to the nearest bfloat16, ties to even, and leaves it in the lower half. */
INLINE Ints to_bf16(Floats x) { return (Ints)(((Bits)x + 0x7fffu + ((Bits)x >> 16 & 1)) >> 16); }

INLINE float sum_of(Floats x) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++) sum += x[lane];
    return sum;
}

INLINE float largest_of(Floats x) {
    float largest = x[0];
    for (int lane = 1; lane < LANES; lane++) largest = x[lane] > largest ? x[lane] : largest;
    return largest;
}

/* e^x for x <= 0, to 3e-7. Exactly 0 below -60, so that no slow denormal can follow. */
INLINE Floats exp_negative(Floats x) {
    Ints vanishes = x < -60.0f;
    x = (Floats)((Ints)x & ~vanishes);
    Ints power = rounded(x * 1.44269504f); /* e^x = 2^power * e^rest */
    Floats whole = __builtin_convertvector(power, Floats);
    Floats rest = multiply_add(whole, splat(-0.693359375f), x); /* ln 2, in two parts */
    rest = multiply_add(whole, splat(2.12194440e-4f), rest);
    const float taylor[] = {1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 1 / 2.0f, 1, 1};
    Floats series = splat(1 / 720.0f);
    UNROLL for (int i = 0; i < 6; i++) series = multiply_add(series, rest, splat(taylor[i]));
    return (Floats)((Ints)(series * (Floats)(((Bits)power + 127) << 23)) & ~vanishes);
}

/* x * sigmoid(x), with no overflow on either side. */
INLINE Floats silu(Floats x) {
    Floats small = exp_negative(-magnitude(x));
    Ints is_negative = x < 0.0f;
    Floats top = (Floats)(((Ints)small & is_negative) | ((Ints)splat(1) & ~is_negative));
    return x * top / (small + 1.0f);
}
