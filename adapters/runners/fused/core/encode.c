/* The forward pass of a BERT-shaped encoder, which normalises after each half of a layer. */
#include "attention.h"
#include "matrix.h"
#include "multiply.h"
#include "pool.h"

typedef struct {
    const Model *model;
    const Norm *norm;
    const Step *step;
} Normalising;

static void normalise_rows(const void *argument, int first, int end, int thread) {
    (void)thread;
    const Normalising *job = argument;
    const float *gain = job->norm->gain, *shift = job->norm->shift;
    int width = job->model->width;
    for (int t = first; t < end; t++) {
        float *restrict x = job->step->residual + t * padded(width);
        float mean = sum_of_floats(x, width) / (float)width;
        for (int k = 0; k < width; k++) x[k] -= mean;
        float scale = inverse_rms(x, width, job->model->epsilon);
        for (int k = 0; k < width; k++) x[k] = x[k] * scale * gain[k] + shift[k];
    }
}

static void normalise(Team *team, const Model *model, const Norm *norm, const Step *step) {
    team_run(team, normalise_rows, &(Normalising){model, norm, step}, step->n_tokens);
}

static void apply(Team *team, const Step *step, const Matrix *matrix, const float *in, size_t in_stride,
                  Ending ending, float *out) {
    multiply(team, &(Product){
        .matrix = matrix, .n_rows = step->n_tokens, .inputs = step->inputs, .in = in, .in_stride = in_stride,
        .ending = ending, .scale = 1, .out = out, .out_stride = padded(matrix->n_out)});
}

void ih_encode(Team *team, const Model *model, const Norm *norms, const Step *step) {
    size_t stride = padded(model->width);
    team_wake(team);
    normalise(team, model, norms++, step);
    for (const Layer *layer = model->layers; layer < model->layers + model->n_layers; layer++) {
        apply(team, step, &layer->qkv, step->residual, stride, SET, step->qkv);
        remember(team, model, layer, step);
        attend(team, model, layer, step);
        apply(team, step, &layer->out, step->mixed, (size_t)layer->out.n_in, ADD, step->residual);
        normalise(team, model, norms++, step);

        apply(team, step, &layer->gate_up, step->residual, stride, GELU, step->mixed);
        apply(team, step, &layer->down, step->mixed, padded(layer->down.n_in), ADD, step->residual);
        normalise(team, model, norms++, step);
    }
    team_rest(team);
}
