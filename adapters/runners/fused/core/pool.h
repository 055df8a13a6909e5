/* The KV pool. Keys and values are int16, with a float scale for each position of each head, so that
 * attention is integer arithmetic. That is as precise as float16, and has no largest number.
 *
 * A layer's pool is the keys [kv_heads][blocks], then the values likewise. They are read in turn, and
 * so each is one run of memory, which a CPU fetches best. Their pairs are:
 *
 *   keys    [head_width / 2][BLOCK]: two of a key's numbers
 *   values  [BLOCK / 2][head_width, padded to whole panels]: one number, at two positions */
#pragma once
#include "vector.h"

/* The largest number of a value. Times the sum of a stretch's weights, it must fit 32 bits. */
enum { VALUE_PEAK = 8191 };

typedef struct {
    float scales[BLOCK];
    int16_t pairs[][2];
} HalfBlock;

INLINE size_t half_block_bytes(size_t width) { return sizeof(HalfBlock) + BLOCK * width * sizeof(int16_t); }

typedef struct { HalfBlock *keys, *values; } Block;

/* One head's share of the block that holds a position in a token's sequence. */
INLINE Block block_at(const Model *model, const Layer *layer, const int32_t *table, int kv_head, int position) {
    size_t key_bytes = half_block_bytes(model->head_width), value_bytes = half_block_bytes(padded(model->head_width));
    size_t index = (size_t)kv_head * model->n_blocks + table[position / BLOCK];
    uint8_t *all_values = layer->pool + key_bytes * model->n_kv_heads * model->n_blocks;
    return (Block){(HalfBlock *)(layer->pool + index * key_bytes), (HalfBlock *)(all_values + index * value_bytes)};
}

/* Writes a query or a key (width) as integers, and returns their scale: NaN if one is not finite. */
float round_key(const float *x, int width, int16_t to[MAX_HEAD_WIDTH]);
/* Turns the queries and keys in step->qkv to their positions, and stores keys and values. */
void remember(Team *team, const Model *model, const Layer *layer, const Step *step);
