/* Writing to the KV pool. */
#include "pool.h"

#include "rope.h"

typedef struct {
    const Model *model;
    const Layer *layer;
    const Step *step;
} Storing;

size_t ih_block_bytes(int head_width) { return half_block_bytes(head_width) + half_block_bytes(padded(head_width)); }

float round_key(const float *x, int width, int16_t to[MAX_HEAD_WIDTH]) {
    return round_to_shorts(x, width, length_of(x, width), SHORT_LENGTH, to);
}

static void put_position(Block block, int slot, const float *key, const float *value, int width) {
    HalfBlock *keys = block.keys, *values = block.values;
    int16_t levels[MAX_HEAD_WIDTH];
    keys->scales[slot] = round_key(key, width, levels);
    for (int k = 0; k < width; k += 2) memcpy(keys->pairs[k / 2 * BLOCK + slot], levels + k, sizeof *keys->pairs);

    float scale = round_to_shorts(value, width, peak_of(value, width), VALUE_PEAK, levels);
    for (int k = 0; k < width; k++) values->pairs[slot / 2 * padded(width) + k][slot % 2] = levels[k];
    /* NaN goes to the key's scale. There a mask can hide it from the block's next owner. */
    values->scales[slot] = isnan(scale) ? 0 : scale;
    if (isnan(scale)) keys->scales[slot] = NAN;
}

static void remember_tokens(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Storing *job = argument;
    const Model *model = job->model;
    int width = model->head_width;
    for (int t = first; t < end; t++) {
        const Token *token = &job->step->tokens[t];
        const int32_t *table = job->step->blocks + token->table;
        const float *rotation = job->step->rotations + (size_t)t * width;
        float *head = job->step->qkv + t * padded(job->layer->qkv.n_out);
        for (int h = 0; h < model->n_heads; h++, head += width)
            turn_head(model, head, job->layer->query_gain, rotation);
        for (int h = 0; h < model->n_kv_heads; h++, head += width) {
            turn_head(model, head, job->layer->key_gain, rotation);
            Block block = block_at(model, job->layer, table, h, token->position);
            put_position(block, token->position % BLOCK, head, head + model->n_kv_heads * width, width);
        }
    }
}

void remember(Team *team, const Model *model, const Layer *layer, const Step *step) {
    team_run(team, remember_tokens, &(Storing){model, layer, step}, step->n_tokens);
}
