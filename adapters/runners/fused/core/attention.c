/* Attention, reading the block pool in place. Prompts and decoding share one arithmetic. */
#include "attention.h"

#include <math.h>

#include "matrix.h"

typedef struct {
    const Model *model;
    const Layer *layer;
    const Step *step;
    int n_tiles;
} Job;

static size_t block_index(const Job *job, const Token *token, int kv_head, int position) {
    size_t block = (size_t)job->step->blocks[token->table + position / BLOCK];
    return (size_t)kv_head * job->model->n_blocks + block;
}

static uint16_t *keys_at(const Job *job, const Token *token, int kv_head, int position) {
    size_t block = block_index(job, token, kv_head, position);
    return job->layer->keys + block * job->model->head_width * BLOCK + position % BLOCK;
}

static uint16_t *values_at(const Job *job, const Token *token, int kv_head, int position) {
    size_t block = block_index(job, token, kv_head, position);
    return job->layer->values + (block * BLOCK + position % BLOCK) * job->model->value_width;
}

static void find_some_rotations(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Job *job = argument;
    const Model *model = job->model;
    int half = model->head_width / 2;
    for (int t = first; t < end; t++) {
        float *rotation = job->step->rotations + (size_t)t * model->head_width;
        for (int k = 0; k < half; k++) {
            float angle = (float)job->step->tokens[t].position * model->frequencies[k];
            rotation[k] = cosf(angle) * model->rope_scale;
            rotation[half + k] = sinf(angle) * model->rope_scale;
        }
    }
}

void find_rotations(Team *team, const Model *model, const Step *step) {
    team_run(team, find_some_rotations, &(Job){.model = model, .step = step}, step->n_tokens);
}

static void rotate(const Model *model, float *restrict head, const float *gain,
                   const float *restrict rotation) {
    int half = model->head_width / 2;
    if (gain) {
        float norm = inverse_rms(head, model->head_width, model->epsilon);
        for (int k = 0; k < model->head_width; k++) head[k] = head[k] * norm * gain[k];
    }
    for (int k = 0; k < half; k++) {
        float x = head[k], y = head[half + k], cosine = rotation[k], sine = rotation[half + k];
        head[k] = x * cosine - y * sine;
        head[half + k] = y * cosine + x * sine;
    }
}

static void remember_tokens(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Job *job = argument;
    const Model *model = job->model;
    int width = model->head_width;
    for (int t = first; t < end; t++) {
        const Token *token = &job->step->tokens[t];
        const float *rotation = job->step->rotations + (size_t)t * width;
        float *head = job->step->qkv + t * padded(job->layer->qkv.n_out);
        for (int h = 0; h < model->n_heads; h++, head += width)
            rotate(model, head, job->layer->query_gain, rotation);
        for (int h = 0; h < model->n_kv_heads; h++, head += width) {
            rotate(model, head, job->layer->key_gain, rotation);
            uint16_t *key = keys_at(job, token, h, token->position);
            uint16_t *value = values_at(job, token, h, token->position);
            for (int k = 0; k < width; k++) {
                key[k * BLOCK] = to_half(head[k]);
                value[k] = to_half(head[model->n_kv_heads * width + k]);
            }
        }
    }
}

void remember(Team *team, const Model *model, const Layer *layer, const Step *step) {
    team_run(team, remember_tokens, &(Job){model, layer, step, 0}, step->n_tokens);
}

/* Two vectors of float16 columns, `depth` deep; and what is to be read after them. */
typedef struct {
    const uint16_t *left, *right, *next;
    int stride, depth;
} Strip;

/* out (n_rows, PANEL) = or += factors (n_rows, depth) times the strip. */
INLINE void mix(int n_rows, const float *factors, size_t factor_stride, Strip strip, int adds,
                float *out, size_t out_stride) {
    Floats sums[TILE_ROWS][2];
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int side = 0; side < 2; side++)
            sums[r][side] = adds ? load(out + r * out_stride + side * LANES) : splat(0);
    for (int k = 0; k < strip.depth; k++) {
        __builtin_prefetch(strip.next + k * strip.stride);
        Floats left = load_halves(strip.left + k * strip.stride);
        Floats right = load_halves(strip.right + k * strip.stride);
        UNROLL for (int r = 0; r < n_rows; r++) {
            Floats x = splat(factors[r * factor_stride + k]);
            sums[r][0] = accumulate(left, x, sums[r][0]);
            sums[r][1] = accumulate(right, x, sums[r][1]);
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int side = 0; side < 2; side++)
            store(out + r * out_stride + side * LANES, sums[r][side]);
}

/* Turns scores from start to end into weights, with 0 outside first to last; returns their sum.
 * A position always falls in the same lane, so the sum does not depend on start and end. */
static float weigh(float *scores, int start, int first, int last, int end) {
    for (int p = start; p < first; p++) scores[p] = -INFINITY;
    for (int p = last + 1; p < end; p++) scores[p] = -INFINITY;
    Floats peaks = splat(-INFINITY), sums = {0};
    for (int p = start; p < end; p += PANEL)
        peaks = larger(larger(load(scores + p), load(scores + p + LANES)), peaks);
    float peak = largest_of(peaks);
    for (int p = start; p < end; p += LANES) {
        Floats weights = exp_negative(load(scores + p) - peak);
        store(scores + p, weights);
        sums += weights;
    }
    return sum_of(sums);
}

INLINE void attend_tile(int n_rows, const Job *job, int first_row, int kv_head, float *scores) {
    const Model *model = job->model;
    const Step *step = job->step;
    int width = model->head_width, n_sharing = model->n_heads / model->n_kv_heads;
    size_t stride = (size_t)step->score_stride;
    const Token *token = &step->tokens[first_row / n_sharing];
    int last = step->tokens[(first_row + n_rows - 1) / n_sharing].position;
    int start = max(0, token->position - job->layer->window + 1) / PANEL * PANEL;
    int end = (int)padded(last + 1);

    float queries[TILE_ROWS][MAX_HEAD_WIDTH], mixed[TILE_ROWS][MAX_HEAD_WIDTH], totals[TILE_ROWS];
    for (int r = 0; r < n_rows; r++) {
        int t = (first_row + r) / n_sharing, head = kv_head * n_sharing + (first_row + r) % n_sharing;
        const float *query = step->qkv + t * padded(job->layer->qkv.n_out) + head * width;
        for (int k = 0; k < width; k++) queries[r][k] = query[k] * model->attention_scale;
    }

    int last_vector = last / LANES * LANES; /* there may be no block past it */
    for (int p = start; p < end; p += PANEL) {
        Strip keys = {keys_at(job, token, kv_head, p),
                      keys_at(job, token, kv_head, min(p + LANES, last_vector)),
                      keys_at(job, token, kv_head, min(p + PANEL, last_vector)), BLOCK, width};
        mix(n_rows, queries[0], MAX_HEAD_WIDTH, keys, 0, scores + p, stride);
    }
    for (int r = 0; r < n_rows; r++) {
        int position = step->tokens[(first_row + r) / n_sharing].position;
        totals[r] = weigh(scores + r * stride, start, position - job->layer->window + 1, position, end);
    }
    for (int p = start; p <= last; p += BLOCK) {
        const uint16_t *block = values_at(job, token, kv_head, p);
        const uint16_t *next = values_at(job, token, kv_head, p + BLOCK <= last ? p + BLOCK : p);
        for (int k = 0; k < width; k += PANEL) {
            Strip values = {block + k, block + k + LANES, next + k, model->value_width,
                            min(BLOCK, last + 1 - p)};
            mix(n_rows, scores + p, stride, values, p > start, mixed[0] + k, MAX_HEAD_WIDTH);
        }
    }

    for (int r = 0; r < n_rows; r++) {
        int t = (first_row + r) / n_sharing, head = kv_head * n_sharing + (first_row + r) % n_sharing;
        float *out = step->mixed + ((size_t)t * model->n_heads + head) * width;
        for (int k = 0; k < width; k++) out[k] = mixed[r][k] / totals[r];
    }
}

/* An item is one tile for one KV head. */
static void attend_tiles(const void *argument, int first, int end, int thread) {
    const Job *job = argument;
    float *scores = job->step->scores + (size_t)thread * TILE_ROWS * job->step->score_stride;
    for (int item = first; item < end; item++) {
        Tile tile = job->step->tiles[item % job->n_tiles];
        WITH_ROWS(tile.count, attend_tile, job, tile.first, item / job->n_tiles, scores);
    }
}

void attend(Team *team, const Model *model, const Layer *layer, const Step *step) {
    int n_sharing = model->n_heads / model->n_kv_heads, n_rows = step->n_tokens * n_sharing;
    /* Rows that share keys go together, unless that would leave threads with nothing to do. */
    int most = max(1, min(TILE_ROWS, n_rows * model->n_kv_heads / team->n_threads));
    Job job = {model, layer, step, 0};
    for (int row = 0; row < n_rows;) {
        int count = 1, table = step->tokens[row / n_sharing].table;
        while (count < min(most, n_rows - row) && step->tokens[(row + count) / n_sharing].table == table)
            count++;
        step->tiles[job.n_tiles++] = (Tile){row, count};
        row += count;
    }
    team_run(team, attend_tiles, &job, job.n_tiles * model->n_kv_heads);
}
