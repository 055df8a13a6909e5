/* A product's inputs, in the form that its tiles read. They lie as [tile of rows][group]. */
#pragma once
#include "matrix.h"
#include "multiply.h"

/* For BF16 weights. Without HAS_BF16 the weights are widened, so nothing is rounded. */
#ifdef HAS_BF16
typedef struct { uint16_t x[TILE_ROWS][GROUP]; } WideGroup;
#else
typedef struct { float x[TILE_ROWS][GROUP]; } WideGroup;
#endif

/* For INT16 and MXFP4 weights. */
typedef struct {
    _Alignas(64) int16_t x[TILE_ROWS][GROUP];
    float scales[TILE_ROWS]; /* of whole rows, in the first group */
} ShortGroup;

/* For INT8 and INT4 weights. These are stored with an offset, and the sums serve to take it out. */
typedef struct {
    _Alignas(64) Levels levels[TILE_ROWS];
    int32_t offsets[2][TILE_ROWS]; /* for each half of the group; INT8 has one, in the first group */
    float scales[TILE_ROWS];       /* of whole rows, in the first group */
} NarrowGroup;

/* Rows are shared evenly among the tiles: a last tile of one or two would wait on its own sums. */
INLINE int count_tiles(const Product *p) { return ceil_div(p->n_rows, TILE_ROWS); }
INLINE int first_row_of(const Product *p, int tile) { return ceil_div(tile * p->n_rows, count_tiles(p)); }
INLINE int tile_of(const Product *p, int row) { return row * count_tiles(p) / p->n_rows; }

/* Gives each product its share of the scratch. */
void place_inputs(const Team *team, Product *products, int n_products, void *scratch);
/* Fills product->tiles with these rows. */
void prepare_rows(const Product *product, int first, int end, int thread);
/* To calibrate: see Matrix.squares. */
void add_squares(const Product *product);
