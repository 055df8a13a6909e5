#include "recurrence.h"

#include "curves.h"

enum { CHUNK = 256 };                   /* channels that are convolved as one item */
enum { STRIP_VECTORS = STRIP / LANES };

static size_t past_floats(const Recurrence *r) { return ceil_div((r->n_taps - 1) * r->n_channels, STRIP) * STRIP; }
static int count_strips(const Recurrence *r) { return r->n_heads * ceil_div(r->value_width, STRIP); }

size_t ih_state_bytes(const Recurrence *r) {
    return sizeof(float) * (past_floats(r) + (size_t)count_strips(r) * r->key_width * STRIP);
}

static size_t entry_bytes(int n_rows) { return ceil_div(n_rows * (int)sizeof(Entry), CACHE_LINE) * CACHE_LINE; }

size_t ih_row_bytes(int n_rows, int n_channels, int n_heads) {
    return entry_bytes(n_rows) + sizeof(float) * n_rows * (padded(n_channels) + 2 * padded(n_heads));
}

static float *journal_row(Pass pass, const Layer *layer, const Run *run, int row) {
    return run->journal + (size_t)row * pass.model->journal_width + layer->mixer.recurrence.journal_offset;
}

int list_entries(Pass pass, const Layer *layer) {
    const Step *step = pass.step;
    const Mixer *mixer = &layer->mixer;
    const Run *last = &step->runs[step->n_runs - 1];
    int n_rows = last->first_row + last->n_rows;
    Entry *entry = step->rows;
    float *spare = (float *)((uint8_t *)step->rows + entry_bytes(n_rows));
    size_t t = 0, heads = padded(mixer->recurrence.n_heads);
    for (const Run *run = step->runs; run <= last; run++)
        for (int row = 0; row < run->n_rows; row++, entry++) {
            *entry = (Entry){.decays = spare, .strengths = spare + heads, .convolved = spare + 2 * heads};
            spare = entry->convolved + padded(mixer->recurrence.n_channels);
            if (row < run->n_replayed) {
                entry->projected = journal_row(pass, layer, run, row);
            } else {
                entry->projected = step->projected + t * padded(mixer->in.n_out);
                entry->mixed = step->mixed + t++ * mixer->out.n_in;
            }
        }
    return n_rows;
}

void write_journals(Pass pass, const Layer *layer) {
    for (const Run *run = pass.step->runs; run < pass.step->runs + pass.step->n_runs; run++)
        for (int row = run->n_settled; row < run->n_rows; row++)
            memmove(journal_row(pass, layer, run, row - run->n_settled),
                    entries_of(pass.step)[run->first_row + row].projected, layer->mixer.in.n_out * sizeof(float));
}

static void load_state(float *to, const Run *run, size_t offset, int n_floats) {
    if (run->state) memcpy(to, run->state + offset, n_floats * sizeof *to);
    else memset(to, 0, n_floats * sizeof *to);
}

static bool is_due(const Run *run, const Save *save, int n_rows) {
    return save < run->saves + run->n_saves && save->n_rows == n_rows;
}

typedef struct {
    const Recurrence *recurrence;
    const Step *step;
    int offset;
    bool is_activated;
} Convolving;

/* `window` has the inputs of each tap, for `count` channels from `first` on. */
static void convolve_row(const Convolving *job, const float *const window[], int first, int count, float *out) {
    const Recurrence *r = job->recurrence;
    for (int k = 0; k < count; k += LANES) {
        Floats sum = r->tap_bias ? load_some(r->tap_bias + first + k, count - k) : splat(0);
        for (int tap = 0; tap < r->n_taps; tap++) {
            Floats weights = load_some(r->taps + tap * r->n_channels + first + k, count - k);
            sum = multiply_add(weights, load_some(window[tap] + k, count - k), sum);
        }
        store(out + first + k, job->is_activated ? silu(sum) : sum);
    }
}

/* An item is one chunk of channels for one run. */
static void convolve_chunks(const void *argument, int first_item, int end, int thread) {
    (void)thread;
    const Convolving *job = argument;
    const Recurrence *r = job->recurrence;
    int n_chunks = ceil_div(r->n_channels, CHUNK), n_past = r->n_taps - 1;
    for (int item = first_item; item < end; item++) {
        const Run *run = &job->step->runs[item / n_chunks];
        const Entry *entries = entries_of(job->step) + run->first_row;
        int first = item % n_chunks * CHUNK, count = min(CHUNK, r->n_channels - first);
        size_t offset = (size_t)r->state_offset + first;
        float past[MAX_TAPS][CHUNK];
        const float *window[MAX_TAPS];
        for (int tap = 0; tap < n_past; tap++) {
            load_state(past[tap], run, offset + tap * r->n_channels, count);
            window[tap] = past[tap];
        }
        const Save *save = run->saves;
        for (int row = 0;; row++) {
            for (; is_due(run, save, row); save++)
                for (int tap = 0; tap < n_past; tap++)
                    memcpy(save->state + offset + tap * r->n_channels, window[tap], count * sizeof(float));
            if (row == run->n_rows) break;
            window[n_past] = entries[row].projected + job->offset + first;
            convolve_row(job, window, first, count, entries[row].convolved);
            for (int tap = 0; tap < n_past; tap++) window[tap] = window[tap + 1];
        }
    }
}

void convolve(Pass pass, const Layer *layer, int offset, bool is_activated) {
    Convolving job = {&layer->mixer.recurrence, pass.step, offset, is_activated};
    team_run(pass.team, convolve_chunks, &job, pass.step->n_runs * ceil_div(job.recurrence->n_channels, CHUNK));
}

typedef struct {
    const Recurrence *recurrence;
    const Step *step;
    Scan layout;
} Scanning;

/* One token, for the strip that starts at `column` of a head. Each sum runs down one lane. */
static void scan_entry(const Scanning *job, const Entry *entry, int head, int column, Floats strip[][STRIP_VECTORS]) {
    const Recurrence *r = job->recurrence;
    int key_start = head / (r->n_heads / r->n_key_heads) * r->key_width;
    int start = head * r->value_width + column, count = min(STRIP, r->value_width - column);
    const float *query = entry->convolved + job->layout.queries + key_start;
    const float *key = entry->convolved + job->layout.keys + key_start;
    float decay = entry->decays[head];

    Floats recalled[STRIP_VECTORS] = {{0}}, updates[STRIP_VECTORS], results[STRIP_VECTORS] = {{0}};
    if (job->layout.corrects)
        for (int k = 0; k < r->key_width; k++)
            UNROLL for (int v = 0; v < STRIP_VECTORS; v++) recalled[v] = multiply_add(strip[k][v], splat(key[k]), recalled[v]);
    UNROLL for (int v = 0; v < STRIP_VECTORS; v++) {
        int n_left = count - v * LANES;
        Floats values = n_left > 0 ? load_some(entry->convolved + job->layout.values + start + v * LANES, n_left) : splat(0);
        updates[v] = (values - recalled[v] * decay) * entry->strengths[head];
    }
    for (int k = 0, key_width = r->key_width; k < key_width; k++) {
        Floats keys = splat(key[k]), queries = splat(query[k]);
        UNROLL for (int v = 0; v < STRIP_VECTORS; v++) {
            Floats cells = strip[k][v] = multiply_add(updates[v], keys, strip[k][v] * decay);
            results[v] = multiply_add(cells, queries, results[v]);
        }
    }
    UNROLL for (int v = 0; v < STRIP_VECTORS; v++)
        if (entry->mixed && v * LANES < count) store_some(entry->mixed + start + v * LANES, results[v], count - v * LANES);
}

/* An item is one strip for one run. */
static void scan_strips(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Scanning *job = argument;
    const Recurrence *r = job->recurrence;
    int n_strips = count_strips(r), n_to_head = n_strips / r->n_heads, n_floats = r->key_width * STRIP;
    Floats strip[MAX_HEAD_WIDTH][STRIP_VECTORS];
    for (int item = first; item < end; item++) {
        const Run *run = &job->step->runs[item / n_strips];
        const Entry *entries = entries_of(job->step) + run->first_row;
        int index = item % n_strips;
        size_t offset = r->state_offset + past_floats(r) + (size_t)index * n_floats;
        load_state((float *)strip, run, offset, n_floats);
        const Save *save = run->saves;
        for (int row = 0;; row++) {
            for (; is_due(run, save, row); save++) memcpy(save->state + offset, strip, n_floats * sizeof(float));
            if (row == run->n_rows) break;
            scan_entry(job, &entries[row], index / n_to_head, index % n_to_head * STRIP, strip);
        }
    }
}

void scan(Pass pass, const Layer *layer, Scan layout) {
    Scanning job = {&layer->mixer.recurrence, pass.step, layout};
    team_run(pass.team, scan_strips, &job, pass.step->n_runs * count_strips(job.recurrence));
}
