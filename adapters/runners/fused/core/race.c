/* A token is drawn by a race. Each gets a random distance, which is exponentially distributed, and
 * runs at the speed of its weight. Its chance to win is then its share of the weights.
 *
 * A distance depends on the key and the token alone. So two models that nearly agree on the weights
 * mostly have the same winner, which is what lets one draft for the other. And leaving out tokens
 * changes nothing for the rest, so top_p needs no sort. */
#include "race.h"

/* sampling/sampler.py has the same in torch. */
INLINE Floats distances(Ints ids, uint32_t key) {
    Bits hash = (Bits)ids * 0x61c88647u ^ key;
    hash = (hash ^ hash >> 16) * 0x21f0aaadu;
    hash = (hash ^ hash >> 15) * 0x735a2d97u;
    hash ^= hash >> 15;
    Floats uniform = to_floats((Ints)(hash >> 1 | 1)) * 0x1.fffffep-32f; /* above 0 and below 1 */
    /* -log(1 - uniform). Unlikely tokens win by tiny distances, so what rounding took is put back. */
    Floats rest = 1.0f - uniform;
    return (uniform - (1.0f - rest)) / rest - logarithm(rest);
}

static int race(Row weights, uint32_t key) {
    Leaders leaders = no_leaders();
    for (int id = 0; id < weights.width; id += LANES) {
        Floats x = load(weights.x + id);
        if (largest_of(x) > 0) challenge(&leaders, x / distances(ids_from(id), key), id);
    }
    return winner_of(leaders);
}

/* Leaves only the tokens that rank before one with this weight and id. */
static void keep_before(Row weights, float weight, int token) {
    for (int id = 0; id < weights.width; id += LANES) {
        Floats x = load(weights.x + id);
        store(weights.x + id, choose((x > weight) | ((x == weight) & (ids_from(id) < token)), x, splat(0)));
    }
}

static int count_at_least(Row weights, float least) {
    int count = 0;
    for (int id = 0; id < weights.width; id++) count += weights.x[id] >= least;
    return count;
}

/* Finds the k-th weight a bit at a time: floats that are not negative are in the order of their bits. */
static void keep_top_k(Row weights, int k) {
    union { int32_t bits; float value; } floor = {0}, trial;
    int n_kept = weights.width;
    for (int bit = 29; bit >= 0 && n_kept > k; bit--) { /* no weight has a higher bit */
        trial.bits = floor.bits | 1 << bit;
        int count = count_at_least(weights, trial.value);
        if (count >= k) floor = trial, n_kept = count;
    }
    int end = weights.width; /* the last of equal weights may be too many */
    while (n_kept > k) n_kept -= weights.x[--end] == floor.value;
    keep_before(weights, floor.value, end);
}

int draw_token(Row weights, const Draw *draw) {
    if (draw->top_k > 0 && draw->top_k < weights.width) keep_top_k(weights, draw->top_k);
    float nucleus = draw->top_p < 1 ? draw->top_p * sum_of_row(weights) : 0;
    if (draw->min_p > 0) keep_before(weights, draw->min_p, weights.width);

    /* A winner that has top_p of the weight before it is out, and so is all that ranks after it. */
    for (;;) {
        int winner = race(weights, draw->key);
        if (draw->top_p >= 1) return winner;
        keep_before(weights, weights.x[winner], winner);
        float before = sum_of_row(weights);
        if (before < nucleus || before == 0) return winner;
    }
}
