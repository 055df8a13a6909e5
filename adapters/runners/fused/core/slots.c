/* An image's slots: tokens that take what a vision tower made in place of their embeddings. */
#include "kinds.h"

static const float *features_of(const Model *model, const Step *step, int set, int slot) {
    return step->features + ((size_t)set * step->n_slots + slot) * model->width;
}

void fill_slot(const Model *model, const Step *step, int slot, float *row) {
    memcpy(row, features_of(model, step, 0, slot), model->width * sizeof *row);
}

/* Tokens may have been dropped by now, and those that are left still know their slots. */
void add_deep_features(Pass pass, int set) {
    const Step *step = pass.step;
    for (int t = 0; t < step->n_tokens; t++) {
        if (step->tokens[t].slot == NO_SLOT) continue;
        const float *restrict features = features_of(pass.model, step, set, step->tokens[t].slot);
        float *restrict stream = step->residual + t * padded(pass.model->width);
        for (int k = 0; k < pass.model->width; k++) stream[k] += features[k];
    }
}
