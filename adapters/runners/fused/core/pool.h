/* The KV pool. Keys and values are int16, with a float scale for each position of each head, so that
 * attention is integer arithmetic. That is as precise as float16, and has no largest number.
 * A block of one head is:
 *
 *   float  key scales [BLOCK]
 *   int16  keys       [head_width / 2][BLOCK][2]: pairs of a key's numbers
 *   float  value scales [BLOCK]
 *   int16  values     [BLOCK / 2][head_width, padded to whole panels][2]: pairs of positions */
#pragma once
#include "vector.h"

/* Queries and keys are scaled to this length, so that their dot product fits 32 bits. */
enum { KEY_LENGTH = 32700 };
/* The largest number of a value. Times the sum of a stretch's weights, it must fit 32 bits. */
enum { VALUE_PEAK = 8191 };

typedef struct {
    float scales[BLOCK];
    int16_t pairs[][2];
} HalfBlock;

INLINE size_t half_block_bytes(size_t width) { return sizeof(HalfBlock) + BLOCK * width * sizeof(int16_t); }
INLINE size_t block_bytes(int head_width) {
    return half_block_bytes(head_width) + half_block_bytes(padded(head_width));
}

/* Of the block that holds a position in a token's sequence. */
INLINE HalfBlock *keys_at(const Model *model, const Layer *layer, const int32_t *table, int kv_head,
                          int position) {
    size_t block = (size_t)kv_head * model->n_blocks + table[position / BLOCK];
    return (HalfBlock *)(layer->pool + block * block_bytes(model->head_width));
}

INLINE HalfBlock *values_beside(const HalfBlock *keys, int head_width) {
    return (HalfBlock *)((uint8_t *)keys + half_block_bytes(head_width));
}

/* Writes a query or a key (width) as integers, and returns their scale: NaN if one is not finite. */
float round_key(const float *x, int width, int16_t to[MAX_HEAD_WIDTH]);
/* Turns the queries and keys in step->qkv to their positions, and stores keys and values. */
void remember(Team *team, const Model *model, const Layer *layer, const Step *step);
