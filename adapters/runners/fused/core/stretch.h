/* Attention takes positions in stretches, whose bounds are the same for every token. Each stretch has
 * a softmax of its own, and the results are merged in order. So several threads can share a long
 * sequence, and get the bits that one thread would. */
#pragma once
#include "pool.h"

enum { STRETCH = 256 };

/* A tile of query rows, all of one sequence and one KV head. */
typedef struct {
    const Attention *attention;
    const int32_t *table;
    int kv_head, n_rows;
    int first[TILE_ROWS], last[TILE_ROWS]; /* the positions that a row sees; neither ever falls */
    float scales[TILE_ROWS];               /* from a dot product to an exponent of 2 */
    const float *biases[TILE_ROWS];        /* by the key's position, or NULL */
    int16_t levels[TILE_ROWS][MAX_HEAD_WIDTH];
} Queries;

/* What one row found in some positions, each of which weighs 2^(score - peak). */
typedef struct {
    float peak, total; /* the total weight is 0 if the row saw none of them */
    _Alignas(64) float values[MAX_HEAD_WIDTH]; /* their weighted sum */
} Part;

/* Fills parts (n_rows) from a stretch that some row sees. */
void attend_stretch(const Queries *queries, int stretch, Part *parts);
