/* Gated DeltaNet. A projected row is queries, keys and values, which are convolved; then the gates of
 * the results; then for each head a strength, and for each a step. */
#include "curves.h"
#include "kinds.h"
#include "recurrence.h"

static void scale_to_length(float *x, int width, float length) {
    float scale = length / sqrtf(sum_of_squares(x, width) + 1e-6f);
    for (int k = 0; k < width; k++) x[k] *= scale;
}

static void prepare_entries(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Recurrence *r = &turn->layer->mixer.recurrence;
    for (const Entry *entry = entries_of(turn->step) + first; entry < entries_of(turn->step) + end; entry++) {
        for (int h = 0; h < 2 * r->n_key_heads; h++) {
            bool is_query = h < r->n_key_heads;
            scale_to_length(entry->convolved + h * r->key_width, r->key_width, is_query ? 1 / sqrtf((float)r->key_width) : 1);
        }
        const float *strengths = entry->projected + r->n_channels + r->n_heads * r->value_width;
        const float *steps = strengths + r->n_heads;
        for (int h = 0; h < r->n_heads; h += LANES) {
            Floats step = softplus(load_some(steps + h, r->n_heads - h) + load(r->step_bias + h));
            store(entry->decays + h, exp2_negative(step * load(r->rates + h) * LOG2_E));
            store(entry->strengths + h, sigmoid(load_some(strengths + h, r->n_heads - h)));
        }
    }
}

/* Each head is normalised, and then gated. */
static void finish_tokens(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Mixer *mixer = &turn->layer->mixer;
    const Recurrence *r = &mixer->recurrence;
    for (size_t t = first; t < (size_t)end; t++) {
        float *x = turn->step->mixed + t * mixer->out.n_in;
        for (int h = 0; h < r->n_heads; h++)
            normalise_row(x + h * r->value_width, r->value_width, r->gain, turn->model->epsilon);
        gate_by_silu(x, turn->step->projected + t * padded(mixer->in.n_out) + r->n_channels, mixer->out.n_in);
    }
}

void run_delta_net(Pass pass, const Layer *layer) {
    const Recurrence *r = &layer->mixer.recurrence;
    int n_entries = list_entries(pass, layer), n_keys = r->n_key_heads * r->key_width;
    convolve(pass, layer, 0, true);
    share_out(pass, layer, prepare_entries, n_entries);
    scan(pass, layer, (Scan){.queries = 0, .keys = n_keys, .values = 2 * n_keys, .corrects = true});
    share_out(pass, layer, finish_tokens, pass.step->n_tokens);
    write_journals(pass, layer);
}
