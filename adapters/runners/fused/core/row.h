/* A number for each token of the vocabulary: a logit, or a weight. Tokens rank by that number, and
 * among equals the lower id comes first. */
#pragma once
#include "vector.h"

typedef struct {
    float *x;
    int width; /* whole stripes. What lies past the vocabulary is -infinity, and weighs 0 */
} Row;

INLINE Ints ids_from(int first) {
    Ints lanes = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
    return lanes + first;
}

/* The best of the numbers that each lane has seen, and whose it is. */
typedef struct {
    Floats values;
    Ints ids;
} Leaders;

INLINE Leaders no_leaders(void) { return (Leaders){splat(-INFINITY), splat_int(0)}; }

INLINE void challenge(Leaders *leaders, Floats x, int first_id) {
    Ints is_better = x > leaders->values;
    leaders->values = choose(is_better, x, leaders->values);
    leaders->ids = (Ints)choose(is_better, (Floats)ids_from(first_id), (Floats)leaders->ids);
}

INLINE int winner_of(Leaders leaders) {
    float best = largest_of(leaders.values);
    int id = INT32_MAX;
    for (int lane = 0; lane < LANES; lane++)
        if (leaders.values[lane] == best) id = min(id, leaders.ids[lane]);
    return id;
}

INLINE int first_ranked(Row row) {
    Leaders leaders = no_leaders();
    for (int id = 0; id < row.width; id += LANES) challenge(&leaders, load(row.x + id), id);
    return winner_of(leaders);
}

INLINE float sum_of_row(Row row) { return sum_of_floats(row.x, row.width); }

/* Logits become weights: 1 for the logit `peak`, and less for lower ones. */
INLINE void to_weights(Row row, float peak, float temperature) {
    float scale = LOG2_E / temperature;
    for (int id = 0; id < row.width; id += LANES)
        store(row.x + id, exp2_negative((load(row.x + id) - peak) * scale));
}
