/* Mamba 2. A projected row is the gates of the results; then values, keys and queries, which are
 * convolved, and which its authors call x, B and C; then a step for each head. */
#include "curves.h"
#include "kinds.h"
#include "recurrence.h"

static void prepare_entries(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Recurrence *r = &turn->layer->mixer.recurrence;
    for (const Entry *entry = entries_of(turn->step) + first; entry < entries_of(turn->step) + end; entry++) {
        const float *steps = entry->projected + r->n_heads * r->value_width + r->n_channels;
        for (int h = 0; h < r->n_heads; h += LANES) {
            Floats step = softplus(load_some(steps + h, r->n_heads - h) + load(r->step_bias + h));
            store(entry->decays + h, exp2_negative(step * load(r->rates + h) * LOG2_E));
            store(entry->strengths + h, step);
        }
    }
}

/* Some of each value skips the matrix. The sum is gated, and heads that share keys are normalised together. */
static void finish_entries(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Recurrence *r = &turn->layer->mixer.recurrence;
    int width = r->n_heads * r->value_width, group_width = width / r->n_key_heads;
    for (const Entry *entry = entries_of(turn->step) + first; entry < entries_of(turn->step) + end; entry++) {
        if (!entry->mixed) continue;
        for (int h = 0; h < r->n_heads; h++)
            for (int k = h * r->value_width; k < (h + 1) * r->value_width; k++)
                entry->mixed[k] += entry->convolved[k] * r->skips[h];
        gate_by_silu(entry->mixed, entry->projected, width);
        for (int k = 0; k < width; k += group_width)
            normalise_row(entry->mixed + k, group_width, r->gain + k, turn->model->epsilon);
    }
}

void run_mamba(Pass pass, const Layer *layer) {
    const Recurrence *r = &layer->mixer.recurrence;
    int n_entries = list_entries(pass, layer), n_values = r->n_heads * r->value_width;
    convolve(pass, layer, n_values, true);
    share_out(pass, layer, prepare_entries, n_entries);
    scan(pass, layer, (Scan){.values = 0, .keys = n_values, .queries = n_values + r->n_key_heads * r->key_width});
    share_out(pass, layer, finish_entries, n_entries);
    write_journals(pass, layer);
}
