/* The residual stream: each part of a layer reads it through a norm, and adds its result to it. */
#pragma once
#include "multiply.h"
#include "vector.h"

typedef struct {
    Team *team;
    const Model *model;
    Step *step;
} Pass;

/* One layer's turn in a pass: the job of most tasks. */
typedef struct {
    const Model *model;
    const Layer *layer;
    const Step *step;
} Turn;

INLINE void share_out(Pass pass, const Layer *layer, Task *task, int n_items) {
    team_run(pass.team, task, &(Turn){pass.model, layer, pass.step}, n_items);
}

/* A product of the stream's rows, normalised if there is a gain. */
Product stream_times(Pass pass, const float *gain, const Matrix *matrix, Ending ending, float *out);
/* A product of the rows of step->mixed. */
Product mixed_times(Pass pass, size_t stride, const Matrix *matrix, float *out);
void run_product(Pass pass, Product product);

/* Adds step->branch to the stream, normalised if there is a gain. */
void add_branch(Pass pass, const float *post_gain);
/* The same for step->mixed times the matrix. */
void add_product(Pass pass, size_t mixed_stride, const Matrix *matrix, const float *post_gain);
void scale_stream(Pass pass, float scale);

/* Drops the tokens that want no logits. `rows` (n_tokens, stride) is the layer's work in hand. */
void keep_wanted(Pass pass, float *rows, size_t stride);
