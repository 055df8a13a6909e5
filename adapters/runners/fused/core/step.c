/* The forward pass. */
#include "attention.h"
#include "kinds.h"
#include "matrix.h"
#include "pool.h"

static void embed(const void *job, int first, int end, int thread) {
    (void)thread;
    const Model *model = ((const Turn *)job)->model;
    const Step *step = ((const Turn *)job)->step;
    size_t stride = padded(model->width);
    for (int t = first; t < end; t++) {
        int id = step->tokens[t].id, slot = step->tokens[t].slot;
        read_column(&model->embedding, id, model->embedding_scale, step->residual + t * stride);
        if (slot != NO_SLOT) fill_slot(model, step, slot, step->residual + t * stride);
        if (!step->reminders) continue;
        memcpy(step->embedded + t * stride, step->residual + t * stride, stride * sizeof(float));
        read_column(&model->reminders, id, 1, step->reminders + t * padded(model->reminders.n_in));
    }
}

/* Once the last writer has taken them in, tokens that want no logits have done their part. */
static void mix(Pass pass, const Layer *layer, bool is_last_writer) {
    const Mixer *mixer = &layer->mixer;
    Step *step = pass.step;
    run_product(pass, stream_times(pass, mixer->gain, &mixer->in, SET, step->projected));
    if (mixer->kind == ATTENTION) {
        remember(pass.team, pass.model, mixer, step);
        if (is_last_writer) keep_wanted(pass, step->projected, padded(mixer->in.n_out));
        attend(pass.team, pass.model, mixer, step);
    } else {
        if (mixer->kind == DELTA_NET) run_delta_net(pass, layer);
        if (mixer->kind == MAMBA) run_mamba(pass, layer);
        if (mixer->kind == SHORT_CONVOLUTION) run_short_convolution(pass, layer);
        if (is_last_writer) keep_wanted(pass, step->mixed, (size_t)mixer->out.n_in);
    }
    add_product(pass, (size_t)mixer->out.n_in, &mixer->out, mixer->post_gain);
}

static void feed_forward(Pass pass, const Layer *layer) {
    const Dense *dense = &layer->dense;
    size_t hidden_stride = padded(dense->gate_up.n_out) / 2;
    if (dense->gain) run_product(pass, stream_times(pass, dense->gain, &dense->gate_up, GATE, pass.step->mixed));
    if (!layer->experts.count) {
        add_product(pass, hidden_stride, &dense->down, layer->post_gain);
        return;
    }
    if (dense->gain) run_product(pass, mixed_times(pass, hidden_stride, &dense->down, pass.step->branch));
    run_experts(pass, layer);
    add_branch(pass, layer->post_gain);
}

static void run_layer(Pass pass, const Layer *layer, bool is_last_writer) {
    mix(pass, layer, is_last_writer);
    feed_forward(pass, layer);
    if (layer->reminder.gain) run_reminder(pass, layer);
    if (layer->stream_scale) scale_stream(pass, *layer->stream_scale);
}

void ih_step(Team *team, const Model *model, Step *step) {
    Pass pass = {team, model, step};
    team_wake(team);
    share_out(pass, NULL, embed, step->n_tokens);
    for (int index = 0; index < model->n_layers; index++) {
        run_layer(pass, &model->layers[index], index == model->last_writer);
        if (index + 1 < step->n_feature_sets) add_deep_features(pass, index + 1);
    }
    Product logits = stream_times(pass, model->final_gain, &model->head, model->logit_cap ? CAP : SET, step->logits);
    logits.scale = model->logit_cap ? model->logit_cap : model->logit_scale;
    run_product(pass, logits);
    team_rest(team);
}

void ih_layer(Team *team, const Model *model, const Layer *layer, Step *step) {
    team_wake(team);
    run_layer((Pass){team, model, step}, layer, false);
    team_rest(team);
}
