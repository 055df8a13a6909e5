/* Rotary position embeddings. The sines are our own, since no two C libraries agree on theirs. */
#include "rope.h"

#include "vector.h"

typedef struct {
    const Rope *rope;
    const Step *step;
} Turning;

enum { TERMS = 12 }; /* of Taylor's series: from -pi to pi, they leave an error of 1e-12 */

static void find_some_rotations(const void *job, int first, int end, int thread) {
    (void)thread;
    const Rope *rope = ((const Turning *)job)->rope;
    const Step *step = ((const Turning *)job)->step;
    const double circle = 6.283185307179586, shifter = 0x1.8p52; /* adding it rounds a double */
    int half = rope->n_pairs;
    for (int t = first; t < end; t++) {
        bool is_long = step->tokens[t].is_long && rope->long_frequencies;
        const float *frequencies = is_long ? rope->long_frequencies : rope->frequencies;
        float *rotation = step->rotations + (size_t)t * 2 * half;
        for (int k = 0; k < half; k++) rotation[k] = (float)step->tokens[t].places[rope->axes ? rope->axes[k] : 0];
        for (int k = 0; k < half; k++) {
            float angle = rotation[k] * frequencies[k]; /* as in training */
            double turns = angle / circle + shifter - shifter, x = angle - turns * circle;
            double cosine = 1, sine = 1;
            UNROLL for (int n = 2 * TERMS; n > 0; n -= 2) {
                cosine = 1 - cosine * (x * x * (1.0 / (n * (n - 1))));
                sine = 1 - sine * (x * x * (1.0 / (n * (n + 1))));
            }
            rotation[k] = (float)cosine * rope->scale;
            rotation[half + k] = (float)(sine * x) * rope->scale;
        }
    }
}

void find_rotations(Team *team, const Rope *rope, Step *step) {
    if (!rope->frequencies || step->rotated_by == rope->frequencies) return;
    team_run(team, find_some_rotations, &(Turning){rope, step}, step->n_tokens);
    step->rotated_by = rope->frequencies;
}

void turn_head(const Rope *rope, float *restrict head, const float *restrict rotation) {
    int half = rope->n_pairs;
    for (int k = 0; k < half; k++) {
        float x = head[k], y = head[half + k], cosine = rotation[k], sine = rotation[half + k];
        head[k] = x * cosine - y * sine;
        head[half + k] = y * cosine + x * sine;
    }
}
