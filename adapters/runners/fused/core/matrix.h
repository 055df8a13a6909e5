/* Weights lie in panels of PANEL output columns, so that a thread streams one run of memory, an
 * input is broadcast across the lanes, and nothing is summed across lanes. A panel holds its
 * groups of inputs one after another. A group, by format:
 *
 *   BF16  bfloat16 [32 pairs of inputs][PANEL][2]
 *   INT16 the same, in int16
 *   INT8  a byte   [16 fours of inputs][PANEL][4], plus BYTE_OFFSET
 *   INT4  twice:   [4 eights of inputs][PANEL][4], plus 8; byte j has input j in its lower nibble and
 *                  input 4 + j in its upper. Then the scales of these 32: bfloat16 [LANES][2], for
 *                  columns `lane` and `LANES + lane`
 *   MXFP4 as INT4, but a nibble is a code for a number, and nibble j of the lower and the upper 16 bits
 *         has inputs 2j and 2j + 1. Codes and scales are the checkpoint's own, so nothing is lost
 *
 * An INT8 or INT16 panel ends with one float a column, its scale.
 *
 * INT16 and MXFP4 meet 16-bit inputs. Each row of those, and each INT16 column, is scaled to
 * SHORT_LENGTH, so their product fits.
 *
 * INT8 and INT4 meet 8-bit inputs, with one scale for a whole row of them. A few large inputs would
 * leave the others no precision. So each input is multiplied by its factor, which evens them out,
 * and the row is rotated (hadamard.h). The weights are stored with both of those undone. */
#pragma once
#include "vector.h"

enum { HALF_GROUP = GROUP / 2, TOP_LEVEL = 127, NIBBLE_OFFSET = 8 };

INLINE size_t group_bytes(Format format) {
    if (format == INT4 || format == MXFP4) return GROUP * PANEL / 2 + 2 * sizeof(Ints);
    return format == INT8 ? GROUP * PANEL : 2 * GROUP * PANEL;
}
INLINE int count_groups(const Matrix *matrix) { return ceil_div(matrix->n_in, GROUP); }
INLINE int grouped_width(const Matrix *matrix) { return count_groups(matrix) * GROUP; }
INLINE int count_panels(const Matrix *matrix) { return ceil_div(matrix->n_out, PANEL); }
INLINE size_t panel_bytes(const Matrix *matrix) {
    size_t scale_bytes = matrix->format == INT8 || matrix->format == INT16 ? PANEL * sizeof(float) : 0;
    return count_groups(matrix) * group_bytes(matrix->format) + scale_bytes;
}

/* Writes scale times one output column's weights to `to` (n_in): an embedding. */
void read_column(const Matrix *matrix, int column, float scale, float *to);
