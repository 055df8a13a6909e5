#pragma once
#include "core.h"

typedef enum {
    SET,  /* out = scale * product */
    ADD,  /* out += scale * product */
    GATE, /* out = silu(gate) * up, and so half as wide */
    GELU, /* out = gelu(product) */
} Ending;

typedef struct {
    const Matrix *matrix;
    const float *in; /* (n_rows, in_stride) */
    size_t in_stride;
    const float *gain; /* if set, each row is RMS-normalised first */
    float epsilon;
    int n_rows;
    void *inputs; /* scratch */
    Ending ending;
    float scale;
    float *out; /* (n_rows, out_stride); it may be `in` */
    size_t out_stride;
} Product;

void multiply(Team *team, const Product *product);
