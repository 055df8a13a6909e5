/* Gemma 4's per-layer inputs, which remind each layer of the token. A reminder is the sum of a
 * projection of the token's embedding and a row of the layer's own table. The stream gates it. */
#include "curves.h"
#include "kinds.h"

/* step->projected has the projections, and step->mixed the gates. */
static void gate_reminders(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Reminder *reminder = &turn->layer->reminder;
    int width = reminder->gate.n_out;
    float table_scale = sqrtf((float)width);
    for (int t = first; t < end; t++) {
        float *x = turn->step->projected + t * padded(width), *gates = turn->step->mixed + t * padded(width);
        const float *own = turn->step->reminders + t * padded(turn->model->reminders.n_in) + reminder->offset;
        normalise_row(x, width, reminder->gain, turn->model->epsilon);
        for (int k = 0; k < width; k++) x[k] = (x[k] + own[k] * table_scale) * 0.707106781f;
        for (int k = 0; k < width; k += LANES) store(gates + k, gated(&turn->model->gate, load(gates + k), load(x + k)));
    }
}

void run_reminder(Pass pass, const Layer *layer) {
    const Reminder *reminder = &layer->reminder;
    Product both[] = {stream_times(pass, NULL, &reminder->projection, SET, pass.step->projected),
                      stream_times(pass, NULL, &reminder->gate, SET, pass.step->mixed)};
    both[0].in = pass.step->embedded, both[0].scale = 1 / sqrtf((float)pass.model->width);
    multiply(pass.team, both, 2, pass.step->inputs);
    share_out(pass, layer, gate_reminders, pass.step->n_tokens);
    add_product(pass, padded(reminder->gate.n_out), &reminder->out, reminder->post_gain);
}
