/* Attention within one stretch, reading the pool in place. Prompts and decoding share it. */
#include "stretch.h"

#include "curves.h"

enum { STRIDE = PANEL % BLOCK ? BLOCK : PANEL }; /* whole panels, whole blocks and whole stripes */
enum { WEIGHT_SUM = INT32_MAX / VALUE_PEAK - STRETCH }; /* which leaves room for rounding up */
_Static_assert(STRIDE % STRIPES == 0 && STRETCH % STRIDE == 0, "a position keeps its stripe");

enum { AHEAD = 2 };                                     /* half blocks, fetched before they are read */

/* Positions count from the stretch's first. Only those from start to end are in use. */
typedef struct {
    int origin, start, end;
    /* In the order of reading: the keys, the values, and the first keys of the next stretch. */
    const HalfBlock *halves[2 * STRETCH / BLOCK + AHEAD];
    _Alignas(64) float value_scales[STRETCH];
    float scores[TILE_ROWS][STRETCH];
    int16_t weights[TILE_ROWS][STRETCH];
    float weight_scales[TILE_ROWS];
} Sheet;

INLINE int keys_index(const Sheet *sheet, int p) { return (p - sheet->start) / BLOCK; }
INLINE int values_index(const Sheet *sheet, int p) { return keys_index(sheet, sheet->end) + keys_index(sheet, p); }

/* Half a panel: a column of vectors of pairs. And as much memory, in one piece, to fetch meanwhile. */
typedef struct {
    const int16_t *pairs;
    const Ints *ahead;
} Side;

/* The side that starts at `column` of a half block, which is `depth` pairs deep. */
INLINE Side side_at(const Sheet *sheet, int index, int column, int depth) {
    const HalfBlock *ahead = sheet->halves[index + AHEAD];
    __builtin_prefetch(ahead->scales);
    return (Side){sheet->halves[index]->pairs[column], (const Ints *)ahead->pairs + column / LANES * depth};
}

/* sums += `depth` pairs from each row of `factors`, times as many from each lane of the two sides. */
INLINE void add_pairs(int n_rows, const int16_t *factors, size_t factor_stride, Side left, Side right,
                      size_t stride, int depth, Ints sums[][2]) {
    _Pragma("GCC unroll 4") for (int k = 0; k < depth; k++) {
        if (2 * sizeof(Ints) > CACHE_LINE) __builtin_prefetch(left.ahead + k), __builtin_prefetch(right.ahead + k);
        else __builtin_prefetch(left.ahead + 2 * k); /* the right side's piece follows the left's */
        Ints left_pairs = load_ints(left.pairs + k * stride), right_pairs = load_ints(right.pairs + k * stride);
        UNROLL for (int r = 0; r < n_rows; r++)
            dot_pairs(left_pairs, right_pairs, load_word(factors + r * factor_stride + 2 * k), sums[r]);
    }
}

INLINE void score(int n_rows, const Queries *queries, Sheet *sheet) {
    int depth = queries->attention->head_width / 2;
    for (int p = sheet->start; p < sheet->end; p += PANEL) {
        Ints sums[TILE_ROWS][2];
        UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
        Side left = side_at(sheet, keys_index(sheet, p), p % BLOCK, depth);
        Side right = side_at(sheet, keys_index(sheet, p + LANES), (p + LANES) % BLOCK, depth);
        add_pairs(n_rows, queries->levels[0], MAX_HEAD_WIDTH, left, right, 2 * BLOCK, depth, sums);
        UNROLL for (int side = 0; side < 2; side++) {
            int first = p + side * LANES;
            Floats scales = load(sheet->halves[keys_index(sheet, first)]->scales + first % BLOCK);
            UNROLL for (int r = 0; r < n_rows; r++) store(sheet->scores[r] + first, to_floats(sums[r][side]) * scales);
        }
        __builtin_prefetch(sheet->halves[values_index(sheet, p)]->scales);
        __builtin_prefetch(sheet->halves[values_index(sheet, p + LANES)]->scales);
    }
}

/* From a row's scores to its weights. These take in the values' scales, and become integers. */
static void weigh(const Queries *queries, int r, Sheet *sheet, Part *part) {
    int start = sheet->start, end = sheet->end;
    int first = queries->first[r] - sheet->origin, last = queries->last[r] - sheet->origin;
    if (first >= end || last < start) {
        memset(sheet->weights[r], 0, sizeof sheet->weights[r]);
        part->total = sheet->weight_scales[r] = 0;
        return;
    }
    float *scores = sheet->scores[r], scale = queries->scales[r];
    if (queries->attention->cap) {
        float cap = queries->attention->cap * LOG2_E;
        for (int p = start; p < end; p += LANES) store(scores + p, soft_cap(load(scores + p) * scale, cap));
        scale = 1;
    }
    if (queries->biases[r]) {
        const float *biases = queries->biases[r] + sheet->origin;
        for (int p = start; p < min(end, last + 1); p++) scores[p] = scores[p] * scale + biases[p] * LOG2_E;
        scale = 1;
    }
    for (int p = start; p < first; p++) scores[p] = -INFINITY;
    for (int p = last + 1; p < end; p++) scores[p] = -INFINITY;
    Floats peaks = splat(-INFINITY);
    for (int p = start; p < end; p += PANEL)
        peaks = larger(larger(load(scores + p), load(scores + p + LANES)), peaks);
    float peak = largest_of(peaks);

    Stripes totals = {{0}}, scaled_totals = {{0}};
    Floats heaviest = splat(LEAST_PEAK);
    for (int p = start; p < end;)
        UNROLL for (int v = 0; v < STRIPE_VECTORS; v++, p += LANES) {
            Floats weights = exp2_negative((load(scores + p) - peak) * scale);
            Floats scaled = weights * load(sheet->value_scales + p);
            totals[v] += weights, scaled_totals[v] += scaled, heaviest = larger(scaled, heaviest);
            store(scores + p, scaled);
        }
    part->peak = peak * scale, part->total = sum_of(totals);

    /* As fine as they can be: each fits 16 bits, and their products with the values add up in 32. */
    float by_one = largest_of(heaviest) / INT16_MAX, by_all = sum_of(scaled_totals) / WEIGHT_SUM;
    sheet->weight_scales[r] = by_one > by_all ? by_one : by_all;
    float inverse = 1 / sheet->weight_scales[r];
    for (int p = start; p < end; p += LANES)
        store_shorts(sheet->weights[r] + p, rounded(load(scores + p) * inverse));
}

/* A block at a time, so that memory is read in order. */
INLINE void mix(int n_rows, int width, const Sheet *sheet, Part *parts) {
    Ints totals[MAX_HEAD_WIDTH / PANEL][TILE_ROWS][2];
    memset(totals, 0, ceil_div(width, PANEL) * sizeof *totals);
    for (int p = sheet->start; p < sheet->end; p += BLOCK)
        for (int k = 0, index = values_index(sheet, p); k < width; k += PANEL) {
            Ints sums[TILE_ROWS][2], (*total)[2] = totals[k / PANEL];
            UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = total[r][0], sums[r][1] = total[r][1];
            Side left = side_at(sheet, index, k, BLOCK / 2), right = side_at(sheet, index, k + LANES, BLOCK / 2);
            add_pairs(n_rows, sheet->weights[0] + p, STRETCH, left, right, 2 * padded(width), BLOCK / 2, sums);
            UNROLL for (int r = 0; r < n_rows; r++) total[r][0] = sums[r][0], total[r][1] = sums[r][1];
        }
    for (int r = 0; r < n_rows; r++)
        for (int k = 0; k < width; k += LANES)
            store(parts[r].values + k, to_floats(totals[k / PANEL][r][k / LANES % 2]) * sheet->weight_scales[r]);
}

/* No block lies past the last position that a row sees, so that one's stands in for them. */
INLINE Block block_of(const Queries *queries, int position) {
    position = min(position, queries->last[queries->n_rows - 1]);
    return block_at(queries->attention, queries->table, queries->kv_head, position);
}

void attend_stretch(const Queries *queries, int stretch, Part *parts) {
    int n_rows = queries->n_rows, last = queries->last[n_rows - 1];
    Sheet sheet;
    sheet.origin = stretch * STRETCH;
    sheet.start = max(0, queries->first[0] - sheet.origin) / STRIDE * STRIDE;
    sheet.end = min(STRETCH, ceil_div(last + 1 - sheet.origin, STRIDE) * STRIDE);
    for (int p = sheet.start; p < sheet.end; p += BLOCK) {
        Block block = block_of(queries, sheet.origin + p);
        sheet.halves[keys_index(&sheet, p)] = block.keys, sheet.halves[values_index(&sheet, p)] = block.values;
    }
    for (int p = sheet.end; p < sheet.end + AHEAD * BLOCK; p += BLOCK)
        sheet.halves[values_index(&sheet, p)] = block_of(queries, sheet.origin + p).keys;

    WITH_ROWS(n_rows, score, queries, &sheet);
    for (int p = sheet.start; p < sheet.end; p += BLOCK)
        memcpy(sheet.value_scales + p, sheet.halves[values_index(&sheet, p)]->scales, BLOCK * sizeof(float));
    for (int r = 0; r < n_rows; r++) weigh(queries, r, &sheet, &parts[r]);
    WITH_ROWS(n_rows, mix, queries->attention->head_width, &sheet, parts);
}
