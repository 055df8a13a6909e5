/* Rotating numbers by a Hadamard matrix, whose entries differ in sign only. That spreads one large
 * number evenly over all of them, keeps dot products, and undoes itself. */
#pragma once
#include "vector.h"

/* A row is rotated in runs. They take in several heads of attention, which differ much in size. */
enum { LONGEST_RUN = 512 };

/* The length of the next run, a power of two, when this many numbers are left: whole groups. */
INLINE int run_length(int n_left) {
    int length = LONGEST_RUN;
    while (length > n_left) length /= 2;
    return length;
}

/* What the sums and differences of a run must be multiplied by, to make a rotation. */
INLINE float run_scale(int length) { return 1 / sqrtf((float)length); }

/* Numbers that lie `distance` apart become their sum and difference; then twice as far, and so on. */
INLINE void butterflies(float *x, int distance, int length) {
    for (; distance < length; distance *= 2)
        for (int start = 0; start < length; start += 2 * distance)
            for (int k = start; k < start + distance; k += LANES) {
                Floats a = load(x + k), b = load(x + k + distance);
                store(x + k, a + b), store(x + k + distance, a - b);
            }
}

/* The same from a distance of 1, for one group, in registers. */
INLINE void group_butterflies(Floats x[GROUP / LANES]) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        Floats signs = {0};
        UNROLL for (int lane = 0; lane < LANES; lane++) signs[lane] = lane & distance ? -1 : 1;
        UNROLL for (int v = 0; v < GROUP / LANES; v++)
            x[v] = multiply_add(x[v], signs, swap_lanes(x[v], distance));
    }
    UNROLL for (int distance = 1; distance < GROUP / LANES; distance *= 2)
        UNROLL for (int v = 0; v < GROUP / LANES; v++) {
            if (v & distance) continue;
            Floats a = x[v], b = x[v + distance];
            x[v] = a + b, x[v + distance] = a - b;
        }
}

INLINE void rotate(float *run, int length) {
    float scale = run_scale(length);
    for (float *group = run; group < run + length; group += GROUP) {
        Floats x[GROUP / LANES];
        UNROLL for (int v = 0; v < GROUP / LANES; v++) x[v] = load(group + v * LANES) * scale;
        group_butterflies(x);
        UNROLL for (int v = 0; v < GROUP / LANES; v++) store(group + v * LANES, x[v]);
    }
    butterflies(run, GROUP, length);
}
