/* Rows of inputs times a matrix. One tile routine a format serves one row and five hundred. */
#include <math.h>

#include "matrix.h"

enum { BAND_TILES = 8 };  /* tiles of rows that stay in cache while the panels stream past */
enum { LOOKAHEAD = 2048 }; /* bytes */

/* One row's share of one group. They lie as [tile of rows][group][row in the tile]. */
#ifdef HAS_BF16
typedef struct { uint16_t x[GROUP]; } WideInput;
#else
typedef struct { float x[GROUP]; } WideInput; /* the weights are widened, so nothing is rounded */
#endif
/* Quantised weights meet 16-bit inputs. On AVX2 that is as fast as 8 bits, and it loses nothing to
 * the outliers among activations. A group's sum of products still fits 32 bits. */
typedef struct {
    int16_t x[GROUP];
    float scale;
    int32_t offsets[2]; /* -8 times each half's sum, which undoes INT4's plus 8 */
    int32_t padding;
} NarrowInput;

typedef Floats Sums[TILE_ROWS][2];

/* Memory to ask for while a tile is worked on: `stride` bytes further for each pair of inputs. */
typedef struct { uintptr_t at; size_t stride; } Ahead;

int ih_tile_rows(void) { return TILE_ROWS; }

size_t ih_input_bytes(int n_rows, int n_in) {
    size_t n_inputs = (size_t)ceil_div(n_rows, TILE_ROWS) * TILE_ROWS * ceil_div(n_in, GROUP);
    return n_inputs * max(sizeof(WideInput), sizeof(NarrowInput));
}

float inverse_rms(const float *x, int width, float epsilon) {
    Floats squares = {0};
    int k = 0;
    for (; k + LANES <= width; k += LANES) squares = multiply_add(load(x + k), load(x + k), squares);
    float sum = sum_of(squares);
    for (; k < width; k++) sum += x[k] * x[k];
    return 1 / sqrtf(sum / (float)width + epsilon);
}

static void put_wide(const float x[GROUP], WideInput *to) {
#ifdef HAS_BF16
    for (int k = 0; k < GROUP; k += LANES) /* rounding would turn some NaNs into zero */
        store_shorts(to->x + k, to_bf16(load(x + k)) | (load(x + k) != load(x + k)));
#else
    memcpy(to->x, x, sizeof to->x);
#endif
}

static void put_narrow(const float x[GROUP], NarrowInput *to) {
    Floats peaks = splat(1e-30f), poison = {0}; /* poison is NaN if any input is not finite */
    for (int k = 0; k < GROUP; k += LANES)
        peaks = larger(magnitude(load(x + k)), peaks), poison += load(x + k) * 0.0f;
    float peak = largest_of(peaks), inverse = 32767 / peak;
    to->scale = peak / 32767 + sum_of(poison);
    for (int k = 0; k < GROUP; k += LANES) store_shorts(to->x + k, rounded(load(x + k) * inverse));
    for (int half = 0; half < 2; half++) {
        int32_t sum = 0;
        for (int k = 0; k < HALF_GROUP; k++) sum += to->x[half * HALF_GROUP + k];
        to->offsets[half] = -8 * sum;
    }
}

static void prepare_rows(const void *job, int first, int end, int thread) {
    (void)thread;
    const Product *p = job;
    int width = p->matrix->n_in, n_groups = count_groups(p->matrix);
    for (int row = first; row < end; row++) {
        const float *in = p->in + row * p->in_stride;
        float norm = p->gain ? inverse_rms(in, width, p->epsilon) : 1;
        size_t slot = (size_t)(row / TILE_ROWS) * n_groups * TILE_ROWS + row % TILE_ROWS;
        for (int start = 0; start < width; start += GROUP, slot += TILE_ROWS) {
            float copy[GROUP];
            const float *x = in + start;
            int count = min(GROUP, width - start);
            if (p->gain || count < GROUP) {
                for (int k = 0; k < count; k++)
                    copy[k] = p->gain ? x[k] * norm * p->gain[start + k] : x[k];
                for (int k = count; k < GROUP; k++) copy[k] = 0;
                x = copy;
            }
            if (p->matrix->format == BF16) put_wide(x, (WideInput *)p->inputs + slot);
            else put_narrow(x, (NarrowInput *)p->inputs + slot);
        }
    }
}

INLINE void look_ahead(Ahead *ahead, int n_pairs) {
    __builtin_prefetch((const void *)ahead->at, 0, 2);
    if (LANES == 16) __builtin_prefetch((const void *)(ahead->at + 64), 0, 2);
    ahead->at += n_pairs * ahead->stride;
}

INLINE void tile_bf16(int n_rows, const uint8_t *w, const WideInput *in, int n_groups, Ahead ahead,
                      Sums out) {
    Sums sums;
    UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++, in += TILE_ROWS) {
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k += 2, w += 4 * PANEL) {
            look_ahead(&ahead, 1);
#ifdef HAS_BF16
            Ints left = load_ints(w), right = load_ints(w + 4 * LANES);
            UNROLL for (int r = 0; r < n_rows; r++) {
                Ints x = splat_int(load_pair(in[r].x + k));
                sums[r][0] = dot_bf16_pairs(left, x, sums[r][0]);
                sums[r][1] = dot_bf16_pairs(right, x, sums[r][1]);
            }
#else
            UNROLL for (int second = 0; second < 2; second++) {
                Floats left = load_widened(w, second), right = load_widened(w + 4 * LANES, second);
                UNROLL for (int r = 0; r < n_rows; r++) {
                    Floats x = splat(in[r].x[k + second]);
                    sums[r][0] = accumulate(left, x, sums[r][0]);
                    sums[r][1] = accumulate(right, x, sums[r][1]);
                }
            }
#endif
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = sums[r][0], out[r][1] = sums[r][1];
}

INLINE void add_products(int n_rows, Ints left, Ints right, const NarrowInput *in, int k,
                         Ints sums[][2]) {
    UNROLL for (int r = 0; r < n_rows; r++) {
        Ints x = splat_int(load_pair(in[r].x + k));
        sums[r][0] = dot_pairs(left, x, sums[r][0]);
        sums[r][1] = dot_pairs(right, x, sums[r][1]);
    }
}

INLINE void add_scaled(int n_rows, Ints sums[][2], const uint8_t *scales, const NarrowInput *in,
                       Sums out) {
    UNROLL for (int side = 0; side < 2; side++) {
        Floats scale = widen(load_ints(scales), side);
        UNROLL for (int r = 0; r < n_rows; r++) {
            Floats sum = __builtin_convertvector(sums[r][side], Floats);
            out[r][side] = multiply_add(sum, scale * in[r].scale, out[r][side]);
        }
    }
}

INLINE void tile_int8(int n_rows, const uint8_t *w, const NarrowInput *in, int n_groups,
                      Ahead ahead, Sums out) {
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = out[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++, in += TILE_ROWS, w += SCALE_BYTES) {
        Ints sums[TILE_ROWS][2];
        UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k += 4) {
            look_ahead(&ahead, 2);
            UNROLL for (int pair = 0; pair < 2; pair++, w += 2 * PANEL)
                add_products(n_rows, load_byte_pairs(w), load_byte_pairs(w + PANEL), in,
                             k + 2 * pair, sums);
        }
        add_scaled(n_rows, sums, w, in, out);
    }
}

INLINE void tile_int4(int n_rows, const uint8_t *w, const NarrowInput *in, int n_groups,
                      Ahead ahead, Sums out) {
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = out[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++, in += TILE_ROWS) {
        for (int half = 0; half < 2; half++, w += SCALE_BYTES) {
            Ints sums[TILE_ROWS][2];
            UNROLL for (int r = 0; r < n_rows; r++)
                sums[r][0] = sums[r][1] = splat_int(in[r].offsets[half]);
            for (int k = half * HALF_GROUP; k < (half + 1) * HALF_GROUP; k += 8, w += 4 * PANEL) {
                look_ahead(&ahead, 4);
                UNROLL for (int pair = 0; pair < 4; pair++) {
                    Ints left = load_nibbles(w, pair), right = load_nibbles(w + 4 * LANES, pair);
                    add_products(n_rows, left, right, in, k + 2 * pair, sums);
                }
            }
            add_scaled(n_rows, sums, w, in, out);
        }
    }
}

static void finish(const Product *p, int first_row, int n_rows, int panel, Sums sums) {
    const float *bias = p->matrix->bias;
    for (int r = 0; r < n_rows; r++) {
        float *out = p->out + (first_row + r) * p->out_stride;
        for (int side = 0; side < 2; side++) {
            int column = panel * PANEL + side * LANES;
            if (bias) sums[r][side] += load(bias + column);
            if (p->ending == SET) store(out + column, sums[r][side] * p->scale);
            if (p->ending == ADD) store(out + column, load(out + column) + sums[r][side] * p->scale);
        }
        if (p->ending == GATE) store(out + panel * LANES, silu(sums[r][0]) * sums[r][1]);
    }
}

/* An item is one panel for one band of rows. */
static void multiply_panels(const void *job, int first, int end, int thread) {
    (void)thread;
    const Product *p = job;
    const Matrix *matrix = p->matrix;
    int n_groups = count_groups(matrix), n_panels = count_panels(matrix);
    int n_tiles = ceil_div(p->n_rows, TILE_ROWS), n_bands = ceil_div(n_tiles, BAND_TILES);
    size_t size = panel_bytes(matrix), pair_bytes = group_bytes(matrix->format) / HALF_GROUP;
    for (int item = first; item < end; item++) {
        int band = item / n_panels, panel = item % n_panels;
        int first_tile = band * n_tiles / n_bands, end_tile = (band + 1) * n_tiles / n_bands;
        size_t share = (size_t)(end_tile - first_tile);
        const uint8_t *w = matrix->panels + panel * size;
        for (int tile = first_tile; tile < end_tile; tile++) {
            /* Several tiles read a panel from cache, and each fetches its share of the next. */
            Ahead ahead = {(uintptr_t)w + (share == 1 ? LOOKAHEAD : size + (tile - first_tile) * size / share),
                           (pair_bytes + share - 1) / share};
            int n_rows = min(TILE_ROWS, p->n_rows - tile * TILE_ROWS);
            size_t slot = (size_t)tile * n_groups * TILE_ROWS;
            const WideInput *wide = (const WideInput *)p->inputs + slot;
            const NarrowInput *narrow = (const NarrowInput *)p->inputs + slot;
            Sums sums;
            switch (matrix->format) {
                case BF16: WITH_ROWS(n_rows, tile_bf16, w, wide, n_groups, ahead, sums); break;
                case INT8: WITH_ROWS(n_rows, tile_int8, w, narrow, n_groups, ahead, sums); break;
                case INT4: WITH_ROWS(n_rows, tile_int4, w, narrow, n_groups, ahead, sums); break;
            }
            finish(p, tile * TILE_ROWS, n_rows, panel, sums);
        }
    }
}

void multiply(Team *team, const Product *product) {
    int n_bands = ceil_div(product->n_rows, BAND_TILES * TILE_ROWS);
    team_run(team, prepare_rows, product, product->n_rows);
    team_run(team, multiply_panels, product, n_bands * count_panels(product->matrix));
}
