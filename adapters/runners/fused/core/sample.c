/* What happens to a row of logits, in order: logprobs, penalties, bias, mask, and then the draw. */
#include "race.h"

static int striped(int n_tokens) { return ceil_div(n_tokens, STRIPES) * STRIPES; }

/* Each thread has a row of floats, and a count for each token, which it leaves at 0. */
size_t ih_sampling_bytes(const Team *team, int n_tokens) {
    return (size_t)team->n_threads * striped(n_tokens) * (sizeof(float) + sizeof(int32_t));
}

/* Returns whether they can be drawn from: none is NaN or infinitely high, and one is finite. */
static bool copy_logits(const float *logits, int n_tokens, Row row) {
    int n_faulty = 0, n_possible = 0;
    for (int id = 0; id < n_tokens; id++) {
        row.x[id] = logits[id];
        n_faulty += !(logits[id] < INFINITY), n_possible += logits[id] > -INFINITY;
    }
    for (int id = n_tokens; id < row.width; id++) row.x[id] = -INFINITY;
    return n_faulty == 0 && n_possible > 0;
}

/* The first n_top tokens by rank, with their logits. Few ever get as far as the insertion. */
static void list_top(const float *logits, int n_tokens, int n_top, Scored *top) {
    for (int id = 0; id < n_tokens; id++) {
        if (id >= n_top && logits[id] <= top[n_top - 1].value) continue;
        int place = min(id, n_top - 1);
        for (; place > 0 && top[place - 1].value < logits[id]; place--) top[place] = top[place - 1];
        top[place] = (Scored){id, logits[id]};
    }
}

/* By the model's own distribution, so with no penalty, bias, mask or temperature. */
static void score(const float *logits, int n_tokens, int n_top, Row row, Pick *pick) {
    copy_logits(logits, n_tokens, row);
    float peak = logits[first_ranked(row)];
    to_weights(row, peak, 1);
    float log_total = logarithm(splat(sum_of_row(row)))[0];
    pick->token.value = logits[pick->token.id] - peak - log_total;
    if (n_top > 0) list_top(logits, n_tokens, n_top, pick->top);
    for (int place = 0; place < n_top; place++) pick->top[place].value = pick->top[place].value - peak - log_total;
}

/* Each token is penalised once, at the first place where its count is found above 0. */
static void penalise(float *x, const Draw *draw, int32_t *counts) {
    const int32_t *output = draw->history + draw->n_prompt, *end = output + draw->n_output;
    for (const int32_t *id = draw->history; id < end; id++) counts[*id] = 1;
    for (const int32_t *id = output; id < end; id++) counts[*id]++;
    for (const int32_t *id = draw->history; id < end; id++) {
        if (counts[*id] == 0) continue;
        int n_said = counts[*id] - 1;
        x[*id] = x[*id] > 0 ? x[*id] / draw->repetition_penalty : x[*id] * draw->repetition_penalty;
        if (n_said > 0) x[*id] -= (float)n_said * draw->frequency_penalty + draw->presence_penalty;
        counts[*id] = 0;
    }
}

static void apply_mask(Row row, const uint8_t *mask, int n_tokens) {
    Ints lane_bits = splat_int(1) << ids_from(0);
    for (int id = 0; id < n_tokens; id += LANES) {
        int bits = mask[id / 8] >> id % 8;
        if (LANES > 8 && id + 8 < n_tokens) bits |= mask[id / 8 + 1] << 8;
        store(row.x + id, choose((lane_bits & bits) != 0, load(row.x + id), splat(-INFINITY)));
    }
}

static void choose_token(Row row, int n_tokens, const Draw *draw, int32_t *counts, Pick *pick) {
    if (draw->history) penalise(row.x, draw, counts);
    for (int index = 0; index < draw->n_biases; index++) row.x[draw->biases[index].id] += draw->biases[index].value;
    int best = first_ranked(row);
    if (draw->mask) {
        apply_mask(row, draw->mask, n_tokens);
        pick->is_overruled = row.x[best] == -INFINITY;
        if (pick->is_overruled) best = first_ranked(row);
    }
    pick->token.id = best;
    if (draw->temperature > 0 && isfinite(row.x[best])) {
        to_weights(row, row.x[best], draw->temperature);
        pick->token.id = draw_token(row, draw);
    }
}

static void sample_rows(const void *job, int first, int end, int thread) {
    const Sampling *sampling = job;
    int n_tokens = sampling->n_tokens, width = striped(n_tokens);
    Row row = {(float *)sampling->scratch + (size_t)2 * thread * width, width};
    int32_t *counts = (int32_t *)(row.x + width);
    for (int index = first; index < end; index++) {
        const float *logits = sampling->logits + (size_t)index * sampling->stride;
        const Draw *draw = &sampling->draws[index];
        Pick *pick = &sampling->picks[index];
        *pick = (Pick){.is_sound = copy_logits(logits, n_tokens, row), .token.id = draw->given};
        if (!pick->is_sound) continue;
        if (draw->given < 0) choose_token(row, n_tokens, draw, counts, pick);
        if (draw->n_top >= 0) score(logits, n_tokens, draw->n_top, row, pick);
    }
}

void ih_sample(Team *team, const Sampling *sampling) {
    if (sampling->n_rows > 1) team_wake(team);
    team_run(team, sample_rows, sampling, sampling->n_rows);
    team_rest(team);
}
