/* Weights lie in panels of PANEL output columns, so that a thread streams one run of memory, an
 * input is broadcast across the lanes, and nothing is summed across lanes. A panel holds its
 * groups of inputs one after another. A group, by format:
 *
 *   BF16  bfloat16 [32 pairs of inputs][PANEL][2]
 *   INT8  int8     [32 pairs of inputs][PANEL][2], then the scales
 *   INT4  twice:   uint16 [4][PANEL][2], whose nibble j is of pair 4 i + j, plus 8; then the scales
 *
 * The scales are bfloat16 [LANES][2], for columns `lane` and `LANES + lane`. */
#pragma once
#include "core.h"
#include "vector.h"

enum { HALF_GROUP = GROUP / 2, SCALE_BYTES = 2 * PANEL };

INLINE size_t group_bytes(Format format) {
    return format == BF16   ? 2 * GROUP * PANEL
           : format == INT8 ? GROUP * PANEL + SCALE_BYTES
                            : GROUP * PANEL / 2 + 2 * SCALE_BYTES;
}
INLINE int count_groups(const Matrix *matrix) { return ceil_div(matrix->n_in, GROUP); }
INLINE int count_panels(const Matrix *matrix) { return ceil_div(matrix->n_out, PANEL); }
INLINE size_t panel_bytes(const Matrix *matrix) {
    return count_groups(matrix) * group_bytes(matrix->format);
}

/* Writes scale times one output column's weights to `to` (n_in): an embedding. */
void read_column(const Matrix *matrix, int column, float scale, float *to);

typedef enum {
    SET,  /* out = scale * product */
    ADD,  /* out += scale * product */
    GATE, /* out = silu(gate) * up, and so half as wide */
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
/* What x (width) must be multiplied by to have a root mean square of 1. */
float inverse_rms(const float *x, int width, float epsilon);
