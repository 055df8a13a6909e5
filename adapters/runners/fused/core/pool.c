/* Writing to the KV pool. */
#include "pool.h"

#include "rope.h"

typedef struct {
    const Model *model;
    const Mixer *mixer;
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
    const Attention *attention = &job->mixer->attention;
    int width = attention->head_width, n_kv_heads = attention->borrows ? 0 : attention->n_kv_heads;
    float epsilon = job->model->epsilon;
    for (int t = first; t < end; t++) {
        const Token *token = &job->step->tokens[t];
        const float *rotation = job->step->rotations + (size_t)t * 2 * attention->rope.n_pairs;
        float *head = job->step->projected + t * padded(job->mixer->in.n_out);
        for (int h = 0; h < attention->n_heads; h++, head += width) {
            if (attention->query_gain) normalise_row(head, width, attention->query_gain, epsilon);
            turn_head(&attention->rope, head, rotation);
        }
        for (int h = 0; h < n_kv_heads; h++, head += width) {
            float *value = head + n_kv_heads * width;
            if (attention->key_gain) normalise_row(head, width, attention->key_gain, epsilon);
            if (attention->normalises_values) normalise_row(value, width, NULL, epsilon);
            turn_head(&attention->rope, head, rotation);
            Block block = block_at(attention, table_of(attention, job->step, token), h, token->position);
            put_position(block, token->position % BLOCK, head, value, width);
        }
    }
}

void remember(Team *team, const Model *model, const Mixer *mixer, Step *step) {
    find_rotations(team, &mixer->attention.rope, step);
    team_run(team, remember_tokens, &(Storing){model, mixer, step}, step->n_tokens);
}
