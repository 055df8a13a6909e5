/* A mixture of experts. Each token chooses a few. Tokens are then grouped by expert, so that a step
 * reads an expert's weights once, and each token adds up its results in the order of its choices. */
#include "curves.h"
#include "kinds.h"

typedef struct {
    int32_t expert;
    int32_t row; /* among all choices, once they are grouped by expert */
    float weight;
} Choice;

/* How step->routing is divided. */
typedef struct {
    float *scores;     /* (n_tokens, router.n_out, padded) */
    Product *products; /* one for each expert that was chosen */
    Choice *choices;   /* (n_tokens, n_active) */
    int32_t *tokens;   /* (n_tokens * n_active): whose each row is */
    int32_t *ends;     /* (count): where each expert's rows end */
} Routing;

size_t ih_routing_bytes(int n_tokens, int n_experts, int n_active) {
    size_t for_token = padded(n_experts + 1) * sizeof(float) + n_active * (sizeof(Choice) + sizeof(int32_t));
    return n_tokens * for_token + n_experts * (sizeof(Product) + sizeof(int32_t));
}

static Routing routing_of(const Experts *experts, const Step *step) {
    Routing routing = {.scores = step->routing};
    routing.products = (Product *)(routing.scores + step->n_tokens * padded(experts->router.n_out));
    routing.choices = (Choice *)(routing.products + experts->count);
    routing.tokens = (int32_t *)(routing.choices + step->n_tokens * experts->n_active);
    routing.ends = routing.tokens + step->n_tokens * experts->n_active;
    return routing;
}

static float exponential(float x) { return exp2_negative(splat(x * LOG2_E))[0]; }

/* Of equal scores, the lower index wins. The scores of those chosen become -infinity. */
static void choose_experts(const Experts *experts, float *scores, Choice *choices) {
    float peak = 0, total = 0;
    for (int rank = 0; rank < experts->n_active; rank++) {
        int best = 0;
        for (int e = 1; e < experts->count; e++)
            if (scores[e] > scores[best]) best = e;
        if (rank == 0) peak = scores[best];
        choices[rank] = (Choice){.expert = best, .weight = exponential(scores[best] - peak)};
        total += choices[rank].weight;
        scores[best] = -INFINITY;
    }
    if (!experts->renormalises)
        for (int e = 0; e < experts->count; e++) total += exponential(scores[e] - peak);
    for (Choice *choice = choices; choice < choices + experts->n_active; choice++)
        choice->weight *= (experts->scales ? experts->scales[choice->expert] : 1) / total;
}

static void choose_for_tokens(const void *job, int first, int end, int thread) {
    (void)thread;
    const Experts *experts = &((const Turn *)job)->layer->experts;
    Routing routing = routing_of(experts, ((const Turn *)job)->step);
    for (int t = first; t < end; t++)
        choose_experts(experts, routing.scores + t * padded(experts->router.n_out), routing.choices + t * experts->n_active);
}

/* A counting sort. */
static void group_by_expert(const Experts *experts, Routing routing, int n_choices) {
    memset(routing.ends, 0, experts->count * sizeof *routing.ends);
    for (int c = 0; c < n_choices; c++) routing.ends[routing.choices[c].expert]++;
    for (int e = 0, start = 0; e < experts->count; e++) {
        int count = routing.ends[e];
        routing.ends[e] = start, start += count;
    }
    for (int c = 0; c < n_choices; c++) {
        int row = routing.choices[c].row = routing.ends[routing.choices[c].expert]++;
        routing.tokens[row] = c / experts->n_active;
    }
}

/* Does the product `all` with each expert's own matrix, on its own rows. */
static void multiply_by_expert(Pass pass, const Experts *experts, Routing routing, Product all) {
    int n_products = 0;
    for (int e = 0, start = 0; e < experts->count; start = routing.ends[e++]) {
        if (routing.ends[e] == start) continue;
        Product *own = &routing.products[n_products++];
        *own = all;
        own->matrix += e, own->n_rows = routing.ends[e] - start, own->out += start * all.out_stride;
        if (all.picks) own->picks += start;
        else own->in += start * all.in_stride;
    }
    multiply(pass.team, routing.products, n_products, pass.step->inputs);
}

static void add_up_results(const void *job, int first, int end, int thread) {
    (void)thread;
    const Turn *turn = job;
    const Experts *experts = &turn->layer->experts;
    const Dense *dense = &turn->layer->dense;
    Routing routing = routing_of(experts, turn->step);
    int width = turn->model->width;
    for (int t = first; t < end; t++) {
        const Choice *choices = routing.choices + t * experts->n_active;
        float *restrict sum = turn->step->projected + choices[0].row * padded(width);
        for (int k = 0; k < width; k++) sum[k] *= choices[0].weight;
        for (int rank = 1; rank < experts->n_active; rank++) {
            const float *result = turn->step->projected + choices[rank].row * padded(width);
            for (int k = 0; k < width; k++) sum[k] += result[k] * choices[rank].weight;
        }
        if (experts->post_gain) normalise_row(sum, width, experts->post_gain, turn->model->epsilon);

        float *restrict branch = turn->step->branch + t * padded(width), share = 1;
        if (dense->post_gain) normalise_row(branch, width, dense->post_gain, turn->model->epsilon);
        if (experts->router.n_out > experts->count)
            share = sigmoid(splat(routing.scores[t * padded(experts->router.n_out) + experts->count]))[0];
        for (int k = 0; k < width; k++) branch[k] = dense->gain ? sum[k] + branch[k] * share : sum[k];
    }
}

void run_experts(Pass pass, const Layer *layer) {
    const Experts *experts = &layer->experts;
    Step *step = pass.step;
    Routing routing = routing_of(experts, step);
    run_product(pass, stream_times(pass, experts->router_gain, &experts->router, SET, routing.scores));
    share_out(pass, layer, choose_for_tokens, step->n_tokens);
    group_by_expert(experts, routing, step->n_tokens * experts->n_active);

    Product hidden = stream_times(pass, experts->gain, experts->gate_ups, GATE, step->mixed);
    hidden.picks = routing.tokens;
    multiply_by_expert(pass, experts, routing, hidden);
    multiply_by_expert(pass, experts, routing, mixed_times(pass, hidden.out_stride, experts->downs, step->projected));
    share_out(pass, layer, add_up_results, step->n_tokens);
}
