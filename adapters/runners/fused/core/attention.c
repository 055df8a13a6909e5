/* Shares attention out among the threads, and merges what each stretch of positions gave. */
#include "attention.h"

#include "curves.h"
#include "stretch.h"

/* With fewer tiles than this to a thread, as when one user decodes, stretches are shared out too. */
enum { FEW_TILES = 4 };

typedef struct {
    const Model *model;
    const Attention *attention;
    const Step *step;
    size_t stride; /* of step->projected */
    int n_sharing; /* query heads to a KV head */
    int n_tiles;
    int n_stretches; /* the most that a tile sees */
    bool is_split; /* the stretches are done already, and their parts are in step->parts */
} Job;

size_t ih_part_bytes(const Team *team, int n_query_rows, int n_positions) {
    size_t n_split_rows = (size_t)min(n_query_rows, FEW_TILES * TILE_ROWS * team->n_threads);
    return n_split_rows * ceil_div(n_positions, STRETCH) * sizeof(Part);
}

/* Stretches count from the first that the tile sees. */
static Part *saved_parts(const Job *job, Tile tile, int kv_head, int stretch) {
    size_t n_rows = (size_t)job->step->n_tokens * job->n_sharing;
    return (Part *)job->step->parts + (kv_head * job->n_stretches + stretch) * n_rows + tile.first;
}

static int head_of(const Job *job, int row, int kv_head) {
    return kv_head * job->n_sharing + row % job->n_sharing;
}

static const float *biases_from(const Model *model, int head, int position) {
    if (!model->distance_biases) return NULL;
    return model->distance_biases + (size_t)head * (2 * model->reach + 1) + model->reach - position;
}

static float scale_at(const Attention *attention, int position) {
    if (!attention->growth) return attention->scale;
    float log_spans = logarithm(splat((float)(1 + position / attention->growth_span)))[0];
    return attention->scale * (1 + attention->growth * log_spans);
}

static int last_seen(const Attention *attention, const Token *token) {
    return attention->only_looks_back ? token->position : token->horizon;
}

static void read_queries(const Job *job, Tile tile, int kv_head, Queries *queries) {
    const Step *step = job->step;
    const Attention *attention = queries->attention = job->attention;
    int width = attention->head_width;
    queries->table = table_of(attention, step, &step->tokens[tile.first / job->n_sharing]);
    queries->kv_head = kv_head, queries->n_rows = tile.count;
    for (int r = 0; r < tile.count; r++) {
        int t = (tile.first + r) / job->n_sharing, head = head_of(job, tile.first + r, kv_head);
        const float *query = step->projected + t * job->stride + head * width;
        float scale = scale_at(attention, step->tokens[t].position);
        queries->last[r] = last_seen(attention, &step->tokens[t]);
        queries->first[r] = max(0, step->tokens[t].position - attention->window + 1);
        queries->biases[r] = biases_from(job->model, head, step->tokens[t].position);
        queries->scales[r] = round_key(query, width, queries->levels[r]) * scale * LOG2_E;
    }
}

static int first_stretch(const Queries *queries) { return queries->first[0] / STRETCH; }
static int last_stretch(const Queries *queries) { return queries->last[queries->n_rows - 1] / STRETCH; }

/* An item is one stretch for one tile and one KV head. */
static void attend_stretches(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Job *job = argument;
    Queries queries;
    for (int item = first; item < end; item++) {
        int index = item % job->n_stretches, kv_head = item / job->n_stretches / job->n_tiles;
        Tile tile = job->step->tiles[item / job->n_stretches % job->n_tiles];
        if (item == first || index == 0) read_queries(job, tile, kv_head, &queries);
        int stretch = first_stretch(&queries) + index;
        if (stretch <= last_stretch(&queries)) attend_stretch(&queries, stretch, saved_parts(job, tile, kv_head, index));
    }
}

static void merge(Part *whole, const Part *part, int width) {
    if (part->total == 0) return;
    if (whole->total == 0) {
        memcpy(whole, part, offsetof(Part, values) + padded(width) * sizeof(float));
        return;
    }
    float lead = part->peak - whole->peak, fading = exp2_negative(splat(-fabsf(lead)))[0];
    float old = lead > 0 ? fading : 1, new = lead > 0 ? 1 : fading;
    whole->peak = lead > 0 ? part->peak : whole->peak;
    whole->total = whole->total * old + part->total * new;
    for (int k = 0; k < width; k += LANES)
        store(whole->values + k, load(whole->values + k) * old + load(part->values + k) * new);
}

/* Writes one head's result for one token. */
static void finish_row(const Job *job, size_t t, int head, Part *whole) {
    const Attention *attention = job->attention;
    int width = attention->head_width;
    float inverse = 1 / whole->total;
    if (attention->sinks) {
        float lead = attention->sinks[head] * LOG2_E - whole->peak, fading = exp2_negative(splat(-fabsf(lead)))[0];
        inverse = lead > 0 ? fading / (whole->total * fading + 1) : 1 / (whole->total + fading);
    }
    float *out = job->step->mixed + (t * attention->n_heads + head) * width;
    for (int k = 0; k < width; k++) out[k] = whole->values[k] * inverse;
    if (!attention->is_gated) return;
    const float *gates = job->step->projected + t * job->stride;
    gates += (attention->n_heads + 2 * attention->n_kv_heads + head) * width;
    for (int k = 0; k < width; k += LANES)
        store_some(out + k, times_sigmoid(load_some(out + k, width - k), load_some(gates + k, width - k)), width - k);
}

/* An item is one tile for one KV head. */
static void attend_tiles(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Job *job = argument;
    int width = job->attention->head_width;
    Queries queries;
    Part wholes[TILE_ROWS], own_parts[TILE_ROWS];
    for (int item = first; item < end; item++) {
        int kv_head = item / job->n_tiles;
        Tile tile = job->step->tiles[item % job->n_tiles];
        read_queries(job, tile, kv_head, &queries);
        for (int r = 0; r < tile.count; r++) wholes[r].total = 0;
        for (int stretch = first_stretch(&queries); stretch <= last_stretch(&queries); stretch++) {
            Part *parts = job->is_split ? saved_parts(job, tile, kv_head, stretch - first_stretch(&queries)) : own_parts;
            if (!job->is_split) attend_stretch(&queries, stretch, parts);
            for (int r = 0; r < tile.count; r++) merge(&wholes[r], &parts[r], width);
        }
        for (int r = 0; r < tile.count; r++)
            finish_row(job, (size_t)(tile.first + r) / job->n_sharing, head_of(job, tile.first + r, kv_head), &wholes[r]);
    }
}

/* Rows that share keys go together, up to `most` of them. Returns the number of tiles. */
static int make_tiles(const Step *step, int n_sharing, int most) {
    int n_rows = step->n_tokens * n_sharing, n_tiles = 0;
    for (int row = 0; row < n_rows;) {
        int count = 1, table = step->tokens[row / n_sharing].table;
        while (count < min(most, n_rows - row) && step->tokens[(row + count) / n_sharing].table == table)
            count++;
        step->tiles[n_tiles++] = (Tile){row, count};
        row += count;
    }
    return n_tiles;
}

void attend(Team *team, const Model *model, const Mixer *mixer, const Step *step) {
    const Attention *attention = &mixer->attention;
    Job job = {model, attention, step, padded(mixer->in.n_out), .n_sharing = attention->n_heads / attention->n_kv_heads};
    int ahead = 0; /* the most that a token sees after it */
    for (const Token *token = step->tokens; token < step->tokens + step->n_tokens; token++) {
        job.n_stretches = max(job.n_stretches, last_seen(attention, token) / STRETCH + 1);
        ahead = max(ahead, last_seen(attention, token) - token->position);
    }
    /* A window lies in few stretches, however long the sequence. Each row of a tile moves it by one. */
    job.n_stretches = min(job.n_stretches, (attention->window + ahead + TILE_ROWS) / STRETCH + 2);
    /* Tiles are made smaller where threads would otherwise have nothing to do. */
    int64_t share = (int64_t)step->n_tokens * attention->n_heads * job.n_stretches / team->n_threads;
    job.n_tiles = make_tiles(step, job.n_sharing, share < TILE_ROWS ? max(1, (int)share) : TILE_ROWS);

    int n_items = job.n_tiles * attention->n_kv_heads;
    job.is_split = job.n_stretches > 1 && n_items < FEW_TILES * team->n_threads;
    if (job.is_split) team_run(team, attend_stretches, &job, n_items * job.n_stretches);
    team_run(team, attend_tiles, &job, n_items);
}
