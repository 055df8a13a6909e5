#include "stream.h"

Product stream_times(Pass pass, const float *gain, const Matrix *matrix, Ending ending, float *out) {
    return (Product){
        .matrix = matrix, .n_rows = pass.step->n_tokens,
        .in = pass.step->residual, .in_stride = padded(pass.model->width),
        .gain = gain, .epsilon = pass.model->epsilon,
        .ending = ending, .gate = &pass.model->gate, .scale = 1,
        .out = out, .out_stride = padded(matrix->n_out) / (ending == GATE ? 2 : 1)};
}

Product mixed_times(Pass pass, size_t stride, const Matrix *matrix, float *out) {
    return (Product){
        .matrix = matrix, .n_rows = pass.step->n_tokens, .in = pass.step->mixed, .in_stride = stride,
        .ending = SET, .scale = 1, .out = out, .out_stride = padded(matrix->n_out)};
}

void run_product(Pass pass, Product product) { multiply(pass.team, &product, 1, pass.step->inputs); }

typedef struct {
    Pass pass;
    const float *post_gain;
} Adding;

static void add_rows(const void *job, int first, int end, int thread) {
    (void)thread;
    const Adding *adding = job;
    const Model *model = adding->pass.model;
    for (int t = first; t < end; t++) {
        float *restrict branch = adding->pass.step->branch + t * padded(model->width);
        float *restrict stream = adding->pass.step->residual + t * padded(model->width);
        if (adding->post_gain) normalise_row(branch, model->width, adding->post_gain, model->epsilon);
        for (int k = 0; k < model->width; k++) stream[k] += branch[k] * model->residual_scale;
    }
}

void add_branch(Pass pass, const float *post_gain) {
    team_run(pass.team, add_rows, &(Adding){pass, post_gain}, pass.step->n_tokens);
}

void add_product(Pass pass, size_t mixed_stride, const Matrix *matrix, const float *post_gain) {
    Product product = mixed_times(pass, mixed_stride, matrix, pass.step->branch);
    if (!post_gain) /* then it can go straight there */
        product.out = pass.step->residual, product.ending = ADD, product.scale = pass.model->residual_scale;
    run_product(pass, product);
    if (post_gain) add_branch(pass, post_gain);
}

void scale_stream(Pass pass, float scale) {
    float *stream = pass.step->residual;
    size_t size = pass.step->n_tokens * padded(pass.model->width);
    for (size_t k = 0; k < size; k++) stream[k] *= scale;
}

static void keep_rows(const Step *step, float *rows, size_t stride) {
    float *to = rows;
    for (int t = 0; t < step->n_tokens; t++) {
        if (!step->tokens[t].wanted) continue;
        memmove(to, rows + t * stride, stride * sizeof *rows);
        to += stride;
    }
}

void keep_wanted(Pass pass, float *rows, size_t stride) {
    Step *step = pass.step;
    keep_rows(step, rows, stride);
    keep_rows(step, step->residual, padded(pass.model->width));
    if (step->reminders) {
        keep_rows(step, step->embedded, padded(pass.model->width));
        keep_rows(step, step->reminders, padded(pass.model->reminders.n_in));
    }
    int n_kept = 0;
    for (int t = 0; t < step->n_tokens; t++)
        if (step->tokens[t].wanted) step->tokens[n_kept++] = step->tokens[t];
    step->n_tokens = n_kept, step->rotated_by = NULL;
}
