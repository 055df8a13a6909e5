/* The forward pass of a BERT-shaped encoder, which normalises after each half of a layer.
 *
 * Only attention mixes tokens. So between one layer's and the next's, a thread takes a band of tokens
 * all the way by itself, and they stay in its core's cache. */
#include "attention.h"
#include "matrix.h"
#include "multiply.h"
#include "pool.h"

enum { BAND_ROWS = 48, LEAST_BAND_ROWS = 24 }; /* for fewer, it costs too much to read the weights */
_Static_assert(BAND_ROWS % TILE_ROWS == 0, "a band is whole tiles");

/* All that comes before the attention of layer `next`, or before the end. */
typedef struct {
    Team *team;
    const Model *model;
    const Norm *norms;
    const Step *step;
    uint8_t *scratch;
    int next, n_bands;
} Leg;

static size_t hidden_bytes(const Model *model) {
    return sizeof(float) * BAND_ROWS * padded(model->layers->dense.gate_up.n_out);
}

static size_t thread_bytes(const Team *team, const Model *model) {
    return hidden_bytes(model) + ih_input_bytes(team, 1, BAND_ROWS, max(model->width, model->layers->dense.down.n_in));
}

size_t ih_encoder_bytes(const Team *team, const Model *model) { return team->n_threads * thread_bytes(team, model); }

static void normalise(const Model *model, Norm norm, const Step *band) {
    int width = model->width;
    for (int t = 0; t < band->n_tokens; t++) {
        float *restrict x = band->residual + t * padded(width);
        float mean = sum_of_floats(x, width) / (float)width;
        for (int k = 0; k < width; k++) x[k] -= mean;
        float scale = inverse_rms(x, width, model->epsilon);
        for (int k = 0; k < width; k++) x[k] = x[k] * scale * norm.gain[k] + norm.shift[k];
    }
}

static void apply(Team *team, const Step *band, const Matrix *matrix, const float *in, size_t in_stride,
                  Ending ending, float *out) {
    multiply(team, &(Product){
        .matrix = matrix, .n_rows = band->n_tokens, .in = in, .in_stride = in_stride,
        .ending = ending, .scale = 1, .out = out, .out_stride = padded(matrix->n_out)}, 1, band->inputs);
}

static void run_band(Team *team, const Leg *leg, Step *band, float *hidden) {
    const Model *model = leg->model;
    size_t stride = padded(model->width);
    if (leg->next > 0) {
        const Layer *layer = &model->layers[leg->next - 1];
        apply(team, band, &layer->mixer.out, band->mixed, (size_t)model->width, ADD, band->residual);
        normalise(model, leg->norms[2 * leg->next - 1], band);
        apply(team, band, &layer->dense.gate_up, band->residual, stride, GELU, hidden);
        apply(team, band, &layer->dense.down, hidden, padded(layer->dense.down.n_in), ADD, band->residual);
    }
    normalise(model, leg->norms[2 * leg->next], band);
    if (leg->next < model->n_layers) {
        const Layer *layer = &model->layers[leg->next];
        apply(team, band, &layer->mixer.in, band->residual, stride, SET, band->projected);
        remember(team, model, &layer->mixer, band);
    }
}

/* Bands are of even size, in whole tiles. `thread` says whose scratch they use. */
static void run_bands(Team *team, const Leg *leg, int first, int end, int thread) {
    const Model *model = leg->model;
    uint8_t *scratch = leg->scratch + thread * thread_bytes(leg->team, model);
    int n_tiles = ceil_div(leg->step->n_tokens, TILE_ROWS);
    for (int index = first; index < end; index++) {
        int start = index * n_tiles / leg->n_bands * TILE_ROWS;
        Step band = *leg->step;
        band.n_tokens = min(band.n_tokens, (index + 1) * n_tiles / leg->n_bands * TILE_ROWS) - start;
        band.tokens += start;
        band.residual += start * padded(model->width);
        band.projected += start * padded(model->layers->mixer.in.n_out);
        band.mixed += (size_t)start * model->width;
        band.inputs = scratch + hidden_bytes(model);
        run_band(team, leg, &band, (float *)scratch);
    }
}

static void run_bands_alone(const void *leg, int first, int end, int thread) {
    run_bands(&(Team){.n_threads = 1}, leg, first, end, thread);
}

void ih_encode(Team *team, const Model *model, const Norm *norms, const Step *step, void *scratch) {
    Leg leg = {team, model, norms, step, scratch, .n_bands = ceil_div(step->n_tokens, BAND_ROWS)};
    /* With few tokens, the whole team works on each band. So it does to calibrate, which adds in order. */
    bool is_split = step->n_tokens >= team->n_threads * LEAST_BAND_ROWS && !model->layers->mixer.in.squares;
    if (is_split) leg.n_bands = ceil_div(leg.n_bands, team->n_threads) * team->n_threads;
    team_wake(team);
    for (leg.next = 0; leg.next <= model->n_layers; leg.next++) {
        if (is_split) team_run(team, run_bands_alone, &leg, leg.n_bands);
        else run_bands(team, &leg, 0, leg.n_bands, 0);
        if (leg.next < model->n_layers) attend(team, model, &model->layers[leg.next].mixer, step);
    }
    team_rest(team);
}
