/* Shares attention out among the threads, and merges what each stretch of positions gave. */
#include "attention.h"

#include "stretch.h"

/* With fewer tiles than this to a thread, as when one user decodes, stretches are shared out too. */
enum { FEW_TILES = 4 };

typedef struct {
    const Model *model;
    const Layer *layer;
    const Step *step;
    int n_sharing; /* query heads to a KV head */
    int n_tiles, n_stretches;
    bool is_split; /* the stretches are done already, and their parts are in step->parts */
} Job;

size_t ih_part_bytes(const Team *team, int n_query_rows, int n_positions) {
    size_t n_split_rows = (size_t)min(n_query_rows, FEW_TILES * TILE_ROWS * team->n_threads);
    return n_split_rows * ceil_div(n_positions, STRETCH) * sizeof(Part);
}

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

static void read_queries(const Job *job, Tile tile, int kv_head, Queries *queries) {
    const Step *step = job->step;
    int width = job->model->head_width;
    queries->model = job->model, queries->layer = job->layer;
    queries->table = step->blocks + step->tokens[tile.first / job->n_sharing].table;
    queries->kv_head = kv_head, queries->n_rows = tile.count;
    for (int r = 0; r < tile.count; r++) {
        int t = (tile.first + r) / job->n_sharing, head = head_of(job, tile.first + r, kv_head);
        const float *query = step->qkv + t * padded(job->layer->qkv.n_out) + head * width;
        queries->last[r] = step->tokens[t].horizon;
        queries->first[r] = max(0, step->tokens[t].position - job->layer->window + 1);
        queries->biases[r] = biases_from(job->model, head, step->tokens[t].position);
        queries->scales[r] = round_key(query, width, queries->levels[r]) * job->model->attention_scale * LOG2_E;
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
        int stretch = item % job->n_stretches, kv_head = item / job->n_stretches / job->n_tiles;
        Tile tile = job->step->tiles[item / job->n_stretches % job->n_tiles];
        if (item == first || stretch == 0) read_queries(job, tile, kv_head, &queries);
        if (first_stretch(&queries) <= stretch && stretch <= last_stretch(&queries))
            attend_stretch(&queries, stretch, saved_parts(job, tile, kv_head, stretch));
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

/* An item is one tile for one KV head. */
static void attend_tiles(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Job *job = argument;
    int width = job->model->head_width;
    Queries queries;
    Part wholes[TILE_ROWS], own_parts[TILE_ROWS];
    for (int item = first; item < end; item++) {
        int kv_head = item / job->n_tiles;
        Tile tile = job->step->tiles[item % job->n_tiles];
        read_queries(job, tile, kv_head, &queries);
        for (int r = 0; r < tile.count; r++) wholes[r].total = 0;
        for (int stretch = first_stretch(&queries); stretch <= last_stretch(&queries); stretch++) {
            Part *parts = job->is_split ? saved_parts(job, tile, kv_head, stretch) : own_parts;
            if (!job->is_split) attend_stretch(&queries, stretch, parts);
            for (int r = 0; r < tile.count; r++) merge(&wholes[r], &parts[r], width);
        }
        for (int r = 0; r < tile.count; r++) {
            size_t t = (size_t)(tile.first + r) / job->n_sharing;
            float *out = job->step->mixed + (t * job->model->n_heads + head_of(job, tile.first + r, kv_head)) * width;
            float inverse = 1 / wholes[r].total;
            for (int k = 0; k < width; k++) out[k] = wholes[r].values[k] * inverse;
        }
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

void attend(Team *team, const Model *model, const Layer *layer, const Step *step) {
    Job job = {.model = model, .layer = layer, .step = step, .n_sharing = model->n_heads / model->n_kv_heads};
    for (int t = 0; t < step->n_tokens; t++)
        job.n_stretches = max(job.n_stretches, step->tokens[t].horizon / STRETCH + 1);
    /* Tiles are made smaller where threads would otherwise have nothing to do. */
    int64_t share = (int64_t)step->n_tokens * model->n_heads * job.n_stretches / team->n_threads;
    job.n_tiles = make_tiles(step, job.n_sharing, share < TILE_ROWS ? max(1, (int)share) : TILE_ROWS);

    int n_items = job.n_tiles * model->n_kv_heads;
    job.is_split = job.n_stretches > 1 && n_items < FEW_TILES * team->n_threads;
    if (job.is_split) team_run(team, attend_stretches, &job, n_items * job.n_stretches);
    team_run(team, attend_tiles, &job, n_items);
}
