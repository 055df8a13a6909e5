/* The forward pass. */
#include "attention.h"
#include "matrix.h"
#include "multiply.h"
#include "pool.h"
#include "rope.h"

typedef struct {
    Team *team;
    const Model *model;
    Step *step;
} Pass;

static void embed(const void *job, int first, int end, int thread) {
    (void)thread;
    const Model *model = ((const Pass *)job)->model;
    const Step *step = ((const Pass *)job)->step;
    for (int t = first; t < end; t++)
        read_column(&model->embedding, step->tokens[t].id, model->embedding_scale,
                    step->residual + t * padded(model->width));
}

/* out = the normalised residual stream, times the matrix. */
static void read_stream(Pass pass, const float *gain, const Matrix *matrix, Ending ending,
                        float scale, float *out) {
    multiply(pass.team, &(Product){
        .matrix = matrix, .n_rows = pass.step->n_tokens, .inputs = pass.step->inputs,
        .in = pass.step->residual, .in_stride = padded(pass.model->width),
        .gain = gain, .epsilon = pass.model->epsilon, .ending = ending, .scale = scale,
        .out = out, .out_stride = padded(matrix->n_out) / (ending == GATE ? 2 : 1)});
}

/* The residual stream += step->mixed, times the matrix. */
static void add_to_stream(Pass pass, const Matrix *matrix, size_t mixed_stride) {
    multiply(pass.team, &(Product){
        .matrix = matrix, .n_rows = pass.step->n_tokens, .inputs = pass.step->inputs,
        .in = pass.step->mixed, .in_stride = mixed_stride,
        .ending = ADD, .scale = pass.model->residual_scale,
        .out = pass.step->residual, .out_stride = padded(pass.model->width)});
}

/* Once the last layer has their keys and values, tokens that want no logits have done their part. */
static void keep_wanted(Step *step, size_t width, size_t qkv_width) {
    int n_kept = 0;
    for (int t = 0; t < step->n_tokens; t++) {
        if (!step->tokens[t].wanted) continue;
        memmove(step->residual + n_kept * width, step->residual + t * width, width * sizeof(float));
        memmove(step->qkv + n_kept * qkv_width, step->qkv + t * qkv_width, qkv_width * sizeof(float));
        step->tokens[n_kept++] = step->tokens[t];
    }
    step->n_tokens = n_kept;
}

static void run_layer(Pass pass, const Layer *layer, bool is_last) {
    Step *step = pass.step;
    read_stream(pass, layer->attention_gain, &layer->qkv, SET, 1, step->qkv);
    remember(pass.team, pass.model, layer, step);
    if (is_last) keep_wanted(step, padded(pass.model->width), padded(layer->qkv.n_out));
    attend(pass.team, pass.model, layer, step);
    add_to_stream(pass, &layer->out, (size_t)layer->out.n_in);

    read_stream(pass, layer->mlp_gain, &layer->gate_up, GATE, 1, step->mixed);
    add_to_stream(pass, &layer->down, padded(layer->gate_up.n_out) / 2);
}

void ih_step(Team *team, const Model *model, Step *step) {
    Pass pass = {team, model, step};
    team_wake(team);
    team_run(team, embed, &pass, step->n_tokens);
    find_rotations(team, model, step);
    for (int index = 0; index < model->n_layers; index++)
        run_layer(pass, &model->layers[index], index == model->n_layers - 1);
    read_stream(pass, model->final_gain, &model->head, SET, model->logit_scale, step->logits);
    team_rest(team);
}

void ih_layer(Team *team, const Model *model, const Layer *layer, Step *step) {
    team_wake(team);
    find_rotations(team, model, step);
    run_layer((Pass){team, model, step}, layer, false);
    team_rest(team);
}
