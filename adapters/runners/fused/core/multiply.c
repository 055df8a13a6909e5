/* Rows of inputs times a matrix. One tile routine a format serves one row and five hundred. */
#include "multiply.h"

#include "curves.h"
#include "inputs.h"

enum { BAND_TILES = 8 };   /* tiles of rows that stay in cache while the panels stream past */
enum { LOOKAHEAD = 2048 }; /* bytes */

typedef Floats Sums[TILE_ROWS][2];

/* Memory to ask for while a tile is worked on: `stride` bytes further for each pair of inputs. */
typedef struct { uintptr_t at; size_t stride; } Ahead;

INLINE void look_ahead(Ahead *ahead, Format format, int n_pairs) {
    UNROLL for (size_t line = 0; line < n_pairs * group_bytes(format) / HALF_GROUP; line += CACHE_LINE)
        __builtin_prefetch((const void *)(ahead->at + line), 0, 2);
    ahead->at += n_pairs * ahead->stride;
}

INLINE void tile_bf16(int n_rows, const uint8_t *w, const WideGroup *in, int n_groups, Ahead ahead,
                      Sums out) {
    Sums sums;
    UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++, in++) {
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k += 2, w += 4 * PANEL) {
            look_ahead(&ahead, BF16, 1);
#ifdef HAS_BF16
            Ints left = load_ints(w), right = load_ints(w + 4 * LANES);
            UNROLL for (int r = 0; r < n_rows; r++) {
                int32_t x = load_word(in->x[r] + k);
                sums[r][0] = dot_bf16_pairs(left, x, sums[r][0]);
                sums[r][1] = dot_bf16_pairs(right, x, sums[r][1]);
            }
#else
            UNROLL for (int second = 0; second < 2; second++) {
                Floats left = load_widened(w, second), right = load_widened(w + 4 * LANES, second);
                UNROLL for (int r = 0; r < n_rows; r++) {
                    Floats x = splat(in->x[r][k + second]);
                    sums[r][0] = accumulate(left, x, sums[r][0]);
                    sums[r][1] = accumulate(right, x, sums[r][1]);
                }
            }
#endif
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = sums[r][0], out[r][1] = sums[r][1];
}

INLINE void tile_int16(int n_rows, const Ints *w, const ShortGroup *in, int n_groups, Ahead ahead,
                       Sums out) {
    Ints sums[TILE_ROWS][2];
    UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
    for (int group = 0; group < n_groups; group++) {
        _Pragma("GCC unroll 2") for (int k = 0; k < GROUP; k += 2, w += 2) {
            look_ahead(&ahead, INT16, 1);
            UNROLL for (int r = 0; r < n_rows; r++) dot_pairs(w[0], w[1], load_word(in[group].x[r] + k), sums[r]);
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int side = 0; side < 2; side++)
            out[r][side] = to_floats(sums[r][side]) * (Floats)w[side] * in->scales[r];
}

/* The whole dot product is one integer. With the offset in it, it may wrap around; without, it fits. */
INLINE void tile_int8(int n_rows, const Bits *w, const NarrowGroup *in, int n_groups, Ahead ahead,
                      Sums out) {
    Ints sums[TILE_ROWS][2];
    UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
    for (int group = 0; group < n_groups; group++) {
        _Pragma("GCC unroll 1") for (int k = 0; k < GROUP; k += 8, w += 4) {
            look_ahead(&ahead, INT8, 4);
            add_bytes(n_rows, w, in[group].levels, k, sums);
        }
    }
    settle_bytes(n_rows, sums);
    UNROLL for (int r = 0; r < n_rows; r++)
        UNROLL for (int side = 0; side < 2; side++) {
            Ints sum = (Ints)((Bits)sums[r][side] - (uint32_t)in->offsets[0][r]);
            out[r][side] = to_floats(sum) * (Floats)w[side] * in->scales[r];
        }
}

INLINE void tile_int4(int n_rows, const Bits *w, const NarrowGroup *in, int n_groups, Ahead ahead,
                      Sums out) {
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = out[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++) {
        for (int half = 0; half < 2; half++, w++) {
            Ints sums[TILE_ROWS][2];
            UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
            look_ahead(&ahead, INT4, HALF_GROUP / 2);
            UNROLL for (int k = 0; k < HALF_GROUP; k += 8, w += 2)
                add_nibbles(n_rows, w, in[group].levels, half * HALF_GROUP + k, sums);
            settle_nibbles(n_rows, sums);
            UNROLL for (int r = 0; r < n_rows; r++)
                UNROLL for (int side = 0; side < 2; side++) {
                    Floats sum = to_floats(sums[r][side] - in[group].offsets[half][r]);
                    out[r][side] = multiply_add(sum, widen((Ints)*w, side), out[r][side]);
                }
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] *= in->scales[r], out[r][1] *= in->scales[r];
}

/* A code's number, doubled, is looked up into the upper byte of an int16: so it is 512 times too large. */
INLINE Ints decode_pairs(Bits codes, int j) {
    static const int8_t doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return look_up(doubled, (j < 3 ? codes << (8 - 4 * j) : codes >> 4) & 0x0f000f00);
}

INLINE void tile_mxfp4(int n_rows, const Bits *w, const ShortGroup *in, int n_groups, Ahead ahead,
                       Sums out) {
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] = out[r][1] = splat(0);
    for (int group = 0; group < n_groups; group++) {
        for (int start = 0; start < GROUP; start += HALF_GROUP, w++) {
            Ints sums[TILE_ROWS][2];
            UNROLL for (int r = 0; r < n_rows; r++) sums[r][0] = sums[r][1] = splat_int(0);
            look_ahead(&ahead, MXFP4, HALF_GROUP / 2);
            _Pragma("GCC unroll 1") for (int k = start; k < start + HALF_GROUP; k += 8, w += 2)
                UNROLL for (int j = 0; j < 4; j++) {
                    Ints left = decode_pairs(w[0], j), right = decode_pairs(w[1], j);
                    UNROLL for (int r = 0; r < n_rows; r++)
                        dot_pairs(left, right, load_word(in[group].x[r] + k + 2 * j), sums[r]);
                }
            UNROLL for (int r = 0; r < n_rows; r++)
                UNROLL for (int side = 0; side < 2; side++)
                    out[r][side] = multiply_add(to_floats(sums[r][side]), widen((Ints)*w, side), out[r][side]);
        }
    }
    UNROLL for (int r = 0; r < n_rows; r++) out[r][0] *= in->scales[r] / 512, out[r][1] *= in->scales[r] / 512;
}

static void finish(const Product *p, int first_row, int n_rows, int panel, Sums sums) {
    const float *bias = p->matrix->bias;
    for (int r = 0; r < n_rows; r++) {
        float *out = p->out + (first_row + r) * p->out_stride;
        for (int side = 0; side < 2; side++) {
            int column = panel * PANEL + side * LANES;
            if (bias) sums[r][side] += load(bias + column);
            if (p->ending == SET) store(out + column, sums[r][side] * p->scale);
            if (p->ending == CAP) store(out + column, soft_cap(sums[r][side], p->scale));
            if (p->ending == GELU) store(out + column, gelu(sums[r][side]));
            if (p->ending == ADD) store(out + column, load(out + column) + sums[r][side] * p->scale);
        }
        if (p->ending == GATE) store(out + panel * LANES, gated(p->gate, sums[r][0], sums[r][1]));
    }
}

/* An item is one panel for one band of rows. */
static void multiply_panels(const Product *p, int first, int end, int thread) {
    (void)thread;
    const Matrix *matrix = p->matrix;
    int n_groups = count_groups(matrix), n_panels = count_panels(matrix);
    int n_tiles = count_tiles(p), n_bands = ceil_div(n_tiles, BAND_TILES);
    size_t size = panel_bytes(matrix), pair_bytes = group_bytes(matrix->format) / HALF_GROUP;
    for (int item = first; item < end; item++) {
        int band = item / n_panels, panel = item % n_panels;
        int first_tile = band * n_tiles / n_bands, end_tile = (band + 1) * n_tiles / n_bands;
        size_t share = (size_t)(end_tile - first_tile);
        const void *w = matrix->panels + panel * size;
        for (int tile = first_tile; tile < end_tile; tile++) {
            /* Several tiles read a panel from cache, and each fetches its share of the next. */
            Ahead ahead = {(uintptr_t)w + (share == 1 ? LOOKAHEAD : size + (tile - first_tile) * size / share),
                           (pair_bytes + share - 1) / share};
            int first_row = first_row_of(p, tile), n_rows = first_row_of(p, tile + 1) - first_row;
            const WideGroup *wide = (const WideGroup *)p->tiles + (size_t)tile * n_groups;
            const ShortGroup *shorts = (const ShortGroup *)p->tiles + (size_t)tile * n_groups;
            const NarrowGroup *narrow = (const NarrowGroup *)p->tiles + (size_t)tile * n_groups;
            Sums sums;
            switch (matrix->format) {
                case BF16: WITH_ROWS(n_rows, tile_bf16, w, wide, n_groups, ahead, sums); break;
                case INT16: WITH_ROWS(n_rows, tile_int16, w, shorts, n_groups, ahead, sums); break;
                case INT8: WITH_ROWS(n_rows, tile_int8, w, narrow, n_groups, ahead, sums); break;
                case INT4: WITH_ROWS(n_rows, tile_int4, w, narrow, n_groups, ahead, sums); break;
                case MXFP4: WITH_ROWS(n_rows, tile_mxfp4, w, shorts, n_groups, ahead, sums); break;
            }
            finish(p, first_row, n_rows, panel, sums);
        }
    }
}

/* One stage of several products, whose items are counted through all of them. */
typedef struct {
    const Product *products;
    int (*count_items)(const Product *);
    void (*work)(const Product *, int first, int end, int thread);
} Stage;

static int count_rows(const Product *p) { return p->n_rows; }
static int count_bands_of_panels(const Product *p) {
    return ceil_div(p->n_rows, BAND_TILES * TILE_ROWS) * count_panels(p->matrix);
}

static void work_on_stage(const void *job, int first, int end, int thread) {
    const Stage *stage = job;
    for (const Product *p = stage->products; end > 0; p++) {
        int count = stage->count_items(p);
        if (first < count) stage->work(p, max(first, 0), min(end, count), thread);
        first -= count, end -= count;
    }
}

static void run_stage(Team *team, int n_products, Stage stage) {
    int n_items = 0;
    for (int index = 0; index < n_products; index++) n_items += stage.count_items(&stage.products[index]);
    team_run(team, work_on_stage, &stage, n_items);
}

void multiply(Team *team, Product *products, int n_products, void *scratch) {
    place_inputs(team, products, n_products, scratch);
    for (int index = 0; index < n_products; index++)
        if (products[index].matrix->squares) add_squares(&products[index]);
    run_stage(team, n_products, (Stage){products, count_rows, prepare_rows});
    run_stage(team, n_products, (Stage){products, count_bands_of_panels, multiply_panels});
}
