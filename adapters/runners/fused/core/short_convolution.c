/* LFM2's mixer. A projected row is a gate for before the convolution, one for after it, and its input. */
#include "kinds.h"
#include "recurrence.h"

static void gate_inputs(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    int width = turn->layer->mixer.recurrence.n_channels;
    for (int t = first; t < end; t++) {
        float *row = turn->step->projected + t * padded(3 * width);
        for (int k = 0; k < width; k++) row[2 * width + k] *= row[k];
    }
}

static void gate_results(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    int width = turn->layer->mixer.recurrence.n_channels;
    for (const Entry *entry = entries_of(turn->step) + first; entry < entries_of(turn->step) + end; entry++) {
        if (!entry->mixed) continue;
        for (int k = 0; k < width; k++) entry->mixed[k] = entry->convolved[k] * entry->projected[width + k];
    }
}

void run_short_convolution(Pass pass, const Layer *layer) {
    int n_entries = list_entries(pass, layer);
    share_out(pass, layer, gate_inputs, pass.step->n_tokens);
    convolve(pass, layer, 2 * layer->mixer.recurrence.n_channels, false);
    share_out(pass, layer, gate_results, n_entries);
    write_journals(pass, layer);
}
