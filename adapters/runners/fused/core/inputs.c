/* From rows of floats to what the tiles read: normalised, and rounded to bfloat16 or to integers. */
#include "inputs.h"

#include "hadamard.h"

static size_t tile_bytes(int n_rows, int n_groups) {
    size_t size = sizeof(union { WideGroup wide; ShortGroup shorts; NarrowGroup narrow; });
    return (size_t)ceil_div(n_rows, TILE_ROWS) * n_groups * size;
}

static size_t spare_bytes(const Team *team, int n_groups) { return sizeof(float) * team->n_threads * n_groups * GROUP; }

/* `n_rows` are those of all the products, each of which starts a tile. */
size_t ih_input_bytes(const Team *team, int n_products, int n_rows, int n_in) {
    int n_groups = ceil_div(n_in, GROUP);
    return spare_bytes(team, n_groups) + tile_bytes(n_rows + (n_products - 1) * TILE_ROWS, n_groups);
}

void place_inputs(const Team *team, Product *products, int n_products, void *scratch) {
    size_t offset = 0;
    for (Product *p = products; p < products + n_products; p++) {
        int n_groups = count_groups(p->matrix);
        p->spare_rows = scratch;
        p->tiles = (uint8_t *)scratch + spare_bytes(team, n_groups) + offset;
        offset += tile_bytes(p->n_rows, n_groups);
    }
}

/* Copies a row into the thread's own, normalised and padded to whole groups. */
static float *read_row(const Product *p, int row, int thread) {
    int width = p->matrix->n_in, n_groups = count_groups(p->matrix);
    const float *in = p->in + (p->picks ? p->picks[row] : row) * p->in_stride;
    float *x = p->spare_rows + (size_t)thread * n_groups * GROUP;
    if (p->gain) {
        float norm = inverse_rms(in, width, p->epsilon);
        for (int k = 0; k < width; k++) x[k] = in[k] * norm * p->gain[k];
    } else {
        memcpy(x, in, width * sizeof *x);
    }
    for (int k = width; k < n_groups * GROUP; k++) x[k] = 0;
    return x;
}

static void put_wide(const float *x, int n_groups, WideGroup *to, int r) {
    for (int group = 0; group < n_groups; group++, x += GROUP) {
#ifdef HAS_BF16
        for (int k = 0; k < GROUP; k += LANES) store_shorts(to[group].x[r] + k, to_bf16(load(x + k)));
#else
        memcpy(to[group].x[r], x, sizeof to[group].x[r]);
#endif
    }
}

static void put_short(const float *x, int n_groups, ShortGroup *to, int r) {
    float length = length_of(x, n_groups * GROUP);
    for (int group = 0; group < n_groups; group++, x += GROUP)
        to->scales[r] = round_to_shorts(x, GROUP, length, SHORT_LENGTH, to[group].x[r]);
}

INLINE int32_t total_of(Ints x) {
    UNROLL for (int d = LANES / 2; d > 0; d /= 2) x += (Ints)swap_lanes((Floats)x, d);
    return x[0];
}

static void put_narrow(const Matrix *matrix, float *x, NarrowGroup *to, int r) {
    Format format = matrix->format;
    int n_groups = count_groups(matrix), width = grouped_width(matrix);
    for (int k = 0; k < width; k += LANES) store(x + k, load(x + k) * load(matrix->factors + k));
    for (int start = 0; start < width; start += run_length(width - start))
        rotate(x + start, run_length(width - start));
    float peak = peak_of(x, width), inverse = TOP_LEVEL / peak;
    if (!isfinite(peak)) { /* NaN has no level, so the scale alone carries it on */
        memset(x, 0, width * sizeof *x);
        peak = NAN, inverse = 0;
    }

    Ints row_sums = {0};
    for (int group = 0; group < n_groups; group++, x += GROUP) {
        UNROLL for (int half = 0; half < 2; half++) {
            Ints sums = {0};
            UNROLL for (int k = half * HALF_GROUP; k < (half + 1) * HALF_GROUP; k += LANES) {
                Ints levels = rounded(load(x + k) * inverse);
                put_levels(&to[group].levels[r], k, levels, format);
                sums += levels;
            }
            if (format == INT4) to[group].offsets[half][r] = NIBBLE_OFFSET * total_of(sums);
            row_sums += sums;
        }
    }
    if (format == INT8) to->offsets[0][r] = BYTE_OFFSET * total_of(row_sums);
    to->scales[r] = peak / TOP_LEVEL;
}

void prepare_rows(const Product *p, int first, int end, int thread) {
    int n_groups = count_groups(p->matrix);
    for (int row = first; row < end; row++) {
        float *x = read_row(p, row, thread);
        size_t tile = (size_t)tile_of(p, row) * n_groups;
        int r = row - first_row_of(p, tile_of(p, row));
        switch (p->matrix->format) {
            case BF16: put_wide(x, n_groups, (WideGroup *)p->tiles + tile, r); break;
            case INT16:
            case MXFP4: put_short(x, n_groups, (ShortGroup *)p->tiles + tile, r); break;
            default: put_narrow(p->matrix, x, (NarrowGroup *)p->tiles + tile, r);
        }
    }
}

/* On one thread, so that the rows are added in order. */
void add_squares(const Product *p) {
    for (int row = 0; row < p->n_rows; row++) {
        const float *x = read_row(p, row, 0);
        for (int k = 0; k < p->matrix->n_in; k++) p->matrix->squares[k] += (double)x[k] * x[k];
    }
    p->matrix->squares[p->matrix->n_in] += p->n_rows;
}
