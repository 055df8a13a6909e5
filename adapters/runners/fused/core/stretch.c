/* Attention within one stretch, reading the pool in place. Prompts and decoding share it. */
#include "stretch.h"

enum { STRIDE = PANEL % BLOCK ? BLOCK : PANEL }; /* whole panels, whole blocks and whole stripes */
enum { WEIGHT_SUM = INT32_MAX / VALUE_PEAK - STRETCH }; /* which leaves room for rounding up */
_Static_assert(STRIDE % STRIPES == 0 && STRETCH % STRIDE == 0, "a position keeps its stripe");

/* Positions count from the stretch's first. Only those from start to end are in use. */
typedef struct {
    int origin, start, end;
    const HalfBlock *keys[2 * STRETCH / BLOCK]; /* then those of the next stretch, to fetch ahead */
    _Alignas(64) float value_scales[STRETCH];
    float scores[TILE_ROWS][STRETCH];
    int16_t weights[TILE_ROWS][STRETCH];
    float weight_scales[TILE_ROWS];
} Sheet;

/* sums += `depth` pairs from each row of `factors`, times as many from each lane of the two sides. */
INLINE void add_pairs(int n_rows, const int16_t *factors, size_t factor_stride, const int16_t *left,
                      const int16_t *right, size_t stride, int depth, ptrdiff_t ahead, Ints sums[][2]) {
    _Pragma("GCC unroll 1") for (int k = 0; k < depth; k++, left += stride, right += stride) {
        __builtin_prefetch((const void *)((uintptr_t)left + ahead), 0, 2);
        __builtin_prefetch((const void *)((uintptr_t)right + ahead), 0, 2);
        Ints left_pairs = load_ints(left), right_pairs = load_ints(right);
        UNROLL for (int r = 0; r < n_rows; r++) {
            int32_t x = load_word(factors + r * factor_stride + 2 * k);
            sums[r][0] = dot_pairs(left_pairs, x, sums[r][0]);
            sums[r][1] = dot_pairs(right_pairs, x, sums[r][1]);
        }
    }
}

INLINE void score(int n_rows, const Queries *queries, Sheet *sheet) {
    int width = queries->model->head_width;
    for (int p = sheet->start; p < sheet->end; p += PANEL) {
        const HalfBlock *left = sheet->keys[p / BLOCK], *right = sheet->keys[(p + LANES) / BLOCK];
        int left_slot = p % BLOCK, right_slot = (p + LANES) % BLOCK;
        Ints sums[TILE_ROWS][2];
        UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
        add_pairs(n_rows, queries->levels[0], MAX_HEAD_WIDTH, left->pairs[left_slot],
                  right->pairs[right_slot], 2 * BLOCK, width / 2, half_block_bytes(width), sums);
        Floats left_scales = load(left->scales + left_slot), right_scales = load(right->scales + right_slot);
        UNROLL for (int r = 0; r < n_rows; r++) {
            store(sheet->scores[r] + p, to_floats(sums[r][0]) * left_scales);
            store(sheet->scores[r] + p + LANES, to_floats(sums[r][1]) * right_scales);
        }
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

INLINE void mix(int n_rows, int width, const Sheet *sheet, Part *parts) {
    for (int k = 0; k < width; k += PANEL) {
        Ints sums[TILE_ROWS][2];
        UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
        for (int p = sheet->start; p < sheet->end; p += BLOCK) {
            const HalfBlock *values = values_beside(sheet->keys[p / BLOCK], width);
            ptrdiff_t ahead = (const uint8_t *)sheet->keys[(p + STRETCH) / BLOCK] - (const uint8_t *)values;
            add_pairs(n_rows, sheet->weights[0] + p, STRETCH, values->pairs[k], values->pairs[k + LANES],
                      2 * padded(width), BLOCK / 2, ahead, sums);
        }
        UNROLL for (int r = 0; r < n_rows; r++)
            UNROLL for (int side = 0; side < 2; side++)
                store(parts[r].values + k + side * LANES, to_floats(sums[r][side]) * sheet->weight_scales[r]);
    }
}

void attend_stretch(const Queries *queries, int stretch, Part *parts) {
    int n_rows = queries->n_rows, width = queries->model->head_width, last = queries->last[n_rows - 1];
    Sheet sheet;
    sheet.origin = stretch * STRETCH;
    sheet.start = max(0, queries->first[0] - sheet.origin) / STRIDE * STRIDE;
    sheet.end = min(STRETCH, ceil_div(last + 1 - sheet.origin, STRIDE) * STRIDE);
    for (int p = sheet.start; p < STRETCH + sheet.end; p += BLOCK) { /* no block lies past the last */
        int position = min(sheet.origin + p, last);
        sheet.keys[p / BLOCK] = keys_at(queries->model, queries->layer, queries->table, queries->kv_head, position);
    }

    WITH_ROWS(n_rows, score, queries, &sheet);
    for (int p = sheet.start; p < sheet.end; p += BLOCK)
        memcpy(sheet.value_scales + p, values_beside(sheet.keys[p / BLOCK], width)->scales, BLOCK * sizeof(float));
    for (int r = 0; r < n_rows; r++) weigh(queries, r, &sheet, &parts[r]);
    WITH_ROWS(n_rows, mix, width, &sheet, parts);
}
