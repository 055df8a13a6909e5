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

/* The blocks of a token's sequence. Before a window, they may have gone to another sequence. */
INLINE const int32_t *table_of(const Attention *attention, const Step *step, const Token *token) {
    return (attention->has_window_blocks ? step->window_blocks : step->blocks) + token->table;
}

/* One head's share of the block that holds a position. */
INLINE Block block_at(const Attention *attention, const int32_t *table, int kv_head, int position) {
    size_t key_bytes = half_block_bytes(attention->head_width);
    size_t value_bytes = half_block_bytes(padded(attention->head_width));
    size_t index = (size_t)kv_head * attention->n_blocks + table[position / BLOCK];
    uint8_t *all_values = attention->pool + key_bytes * attention->n_kv_heads * attention->n_blocks;
    return (Block){(HalfBlock *)(attention->pool + index * key_bytes), (HalfBlock *)(all_values + index * value_bytes)};
}

/* Writes a query or a key (width) as integers, and returns their scale: NaN if one is not finite. */
float round_key(const float *x, int width, int16_t to[MAX_HEAD_WIDTH]);
/* A row of step->projected is queries, keys, values and any gates. This normalises them, turns them to
 * their positions, and stores the keys and values. */
void remember(Team *team, const Model *model, const Mixer *mixer, Step *step);
