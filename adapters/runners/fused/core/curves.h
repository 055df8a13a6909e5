/* Activation functions. None overflows on either side, and each passes NaN on. */
#pragma once
#include "vector.h"

/* x times the normal distribution's share below x, to 1e-6. */
INLINE Floats gelu(Floats x) {
    const float fitted[] = {0.00725777351f, -0.0522840825f, -0.459467524f, -1.15104019f, -1};
    Floats size = magnitude(x), log_tail = splat(-0.00049682448f); /* of the share above `size` */
    UNROLL for (int i = 0; i < 5; i++) log_tail = multiply_add(log_tail, size, splat(fitted[i]));
    return multiply_add(-size, exp2_negative(log_tail), larger(x, splat(0)));
}

INLINE Floats times_sigmoid(Floats factor, Floats x) {
    Floats small = exp2_negative(magnitude(x) * -LOG2_E);
    return factor * choose(x < 0.0f, small, splat(1)) / (small + 1.0f);
}

INLINE Floats sigmoid(Floats x) { return times_sigmoid(splat(1), x); }
INLINE Floats silu(Floats x) { return times_sigmoid(x, x); }

/* GELU's usual stand-in, x (1 + tanh(y)) / 2, is x times the sigmoid of 2y. */
INLINE Floats tanh_gelu(Floats x) { return times_sigmoid(x, x * (1.59576912f + 0.0713548163f * x * x)); }

/* cap * tanh(x / cap) */
INLINE Floats soft_cap(Floats x, float cap) {
    Floats small = exp2_negative(magnitude(x) * (-2 * LOG2_E / cap));
    return choose(x < 0.0f, splat(-cap), splat(cap)) * (1.0f - small) / (1.0f + small);
}

/* ln(1 + e^x). By the series of 2 atanh(s), which stays precise where e^x is tiny. */
INLINE Floats softplus(Floats x) {
    Floats small = exp2_negative(magnitude(x) * -LOG2_E), s = small / (small + 2.0f);
    Floats series = splat(2.0f / 15);
    UNROLL for (int n = 13; n > 0; n -= 2) series = multiply_add(series, s * s, splat(2.0f / (float)n));
    return multiply_add(series, s, choose(x < 0.0f, splat(0), x));
}

INLINE Floats at_most(Floats x, float limit) { return choose(x > limit, splat(limit), x); }

INLINE Floats gated(const Gate *gate, Floats x, Floats up) {
    if (gate->kind == SILU) return silu(x) * up;
    if (gate->kind == TANH_GELU) return tanh_gelu(x) * up;
    x = at_most(x, gate->limit), up = -at_most(-at_most(up, gate->limit), gate->limit);
    return times_sigmoid(x, x * gate->slope) * (up + 1.0f);
}

/* x (width) *= silu(gates) */
INLINE void gate_by_silu(float *x, const float *gates, int width) {
    for (int k = 0; k < width; k += LANES)
        store_some(x + k, load_some(x + k, width - k) * silu(load_some(gates + k, width - k)), width - k);
}
