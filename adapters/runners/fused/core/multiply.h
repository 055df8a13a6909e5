#pragma once
#include "core.h"

typedef enum {
    SET,  /* out = scale * product */
    ADD,  /* out += scale * product */
    GATE, /* out = the activated gate times up, and so half as wide */
    CAP,  /* out = scale * tanh(product / scale) */
    GELU, /* out = gelu(product) */
} Ending;

typedef struct {
    const Matrix *matrix;
    const float *in; /* (n_rows, in_stride) */
    size_t in_stride;
    const int32_t *picks; /* (n_rows), or NULL: the rows of `in` to take, if not its first */
    const float *gain; /* if set, each row is RMS-normalised first */
    float epsilon;
    int n_rows;
    Ending ending;
    const Gate *gate;
    float scale;
    float *out; /* (n_rows, out_stride); it may be `in` */
    size_t out_stride;

    /* multiply() sets these. */
    void *tiles;       /* the inputs, as inputs.h has them */
    float *spare_rows; /* one for each thread */
} Product;

/* The products have equally many inputs, and are shared out as one job. Scratch is ih_input_bytes(). */
void multiply(Team *team, Product *products, int n_products, void *scratch);
