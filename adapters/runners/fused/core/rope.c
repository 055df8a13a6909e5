/* Rotary position embeddings. The sines are our own, since no two C libraries agree on theirs. */
#include "rope.h"

#include "vector.h"

typedef struct {
    const Model *model;
    const Step *step;
} Turning;

enum { TERMS = 12 }; /* of Taylor's series: from -pi to pi, they leave an error of 1e-12 */

static void find_some_rotations(const void *job, int first, int end, int thread) {
    (void)thread;
    const Model *model = ((const Turning *)job)->model;
    const Step *step = ((const Turning *)job)->step;
    const double circle = 6.283185307179586, shifter = 0x1.8p52; /* adding it rounds a double */
    int half = model->head_width / 2;
    for (int t = first; t < end; t++) {
        float *rotation = step->rotations + (size_t)t * model->head_width;
        for (int k = 0; k < half; k++) {
            float angle = (float)step->tokens[t].position * model->frequencies[k]; /* as in training */
            double turns = angle / circle + shifter - shifter, x = angle - turns * circle;
            double cosine = 1, sine = 1;
            UNROLL for (int n = 2 * TERMS; n > 0; n -= 2) {
                cosine = 1 - cosine * (x * x * (1.0 / (n * (n - 1))));
                sine = 1 - sine * (x * x * (1.0 / (n * (n + 1))));
            }
            rotation[k] = (float)cosine * model->rope_scale;
            rotation[half + k] = (float)(sine * x) * model->rope_scale;
        }
    }
}

void find_rotations(Team *team, const Model *model, const Step *step) {
    team_run(team, find_some_rotations, &(Turning){model, step}, step->n_tokens);
}

void turn_head(const Model *model, float *restrict head, const float *gain, const float *restrict rotation) {
    int half = model->head_width / 2;
    if (gain) {
        float norm = inverse_rms(head, model->head_width, model->epsilon);
        for (int k = 0; k < model->head_width; k++) head[k] = head[k] * norm * gain[k];
    }
    if (!model->frequencies) return;
    for (int k = 0; k < half; k++) {
        float x = head[k], y = head[half + k], cosine = rotation[k], sine = rotation[half + k];
        head[k] = x * cosine - y * sine;
        head[half + k] = y * cosine + x * sine;
    }
}
