/* Multiplying a group by the Hadamard matrix of 64, whose entries are 1 and -1. That spreads one
 * large number evenly over the group. Done twice, it gives back 64 times the group. */
#pragma once
#include "vector.h"

/* The transform of `count` vectors, in each lane by itself. */
INLINE void hadamard_across(Floats *x, int count) {
    UNROLL for (int distance = 1; distance < count; distance *= 2)
        UNROLL for (int pair = 0; pair < count / 2; pair++) {
            int i = pair / distance * 2 * distance + pair % distance;
            Floats a = x[i], b = x[i + distance];
            x[i] = a + b, x[i + distance] = a - b;
        }
}

/* The same sums in the same order, for numbers that lie side by side. */
INLINE void hadamard(float group[GROUP]) {
    Floats x[GROUP / LANES];
    UNROLL for (int v = 0; v < GROUP / LANES; v++) x[v] = load(group + v * LANES);
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        Floats signs = {0};
        UNROLL for (int lane = 0; lane < LANES; lane++) signs[lane] = lane & distance ? -1 : 1;
        UNROLL for (int v = 0; v < GROUP / LANES; v++)
            x[v] = multiply_add(x[v], signs, swap_lanes(x[v], distance));
    }
    hadamard_across(x, GROUP / LANES);
    UNROLL for (int v = 0; v < GROUP / LANES; v++) store(group + v * LANES, x[v]);
}
