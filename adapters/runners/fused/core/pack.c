/* From a checkpoint's weights to panels, once, at load. */
#include "matrix.h"

typedef struct {
    const Matrix *matrix;
    const uint16_t *weights;
} Packing;

int ih_panel_width(void) { return PANEL; }
size_t ih_matrix_bytes(const Matrix *matrix) { return count_panels(matrix) * panel_bytes(matrix); }

static Floats round_to_bf16(Floats x) { return widen(to_bf16(x), 0); }

/* Each lane's weights, divided by its scale, as whole numbers from low to high. */
static Floats level(Floats weight, Floats inverse_scale, float low, float high) {
    Floats clamped = -larger(-larger(weight * inverse_scale, splat(low)), splat(-high));
    return __builtin_convertvector(rounded(clamped), Floats);
}

static Floats inverse_or_zero(Floats x) { return (Floats)((Ints)(1.0f / x) & (x != 0.0f)); }

static Floats choose(Ints condition, Floats yes, Floats no) {
    return (Floats)(((Ints)yes & condition) | ((Ints)no & ~condition));
}

/* The weight of the largest magnitude, with its sign. */
static Floats peak_of(const Floats *weights, int count) {
    Floats peak = weights[0];
    for (int k = 1; k < count; k++)
        peak = choose(magnitude(weights[k]) > magnitude(peak), weights[k], peak);
    return peak;
}

/* With 16 levels the scale matters: try a few, fit each by least squares, and keep the best.
 * Large weights count for more in the fit, since a model is far more sensitive to them. */
static Floats int4_scale(const Floats weights[HALF_GROUP]) {
    Floats inverse_peak = inverse_or_zero(peak_of(weights, HALF_GROUP));
    Floats best = {0}, best_gain = {0};
    for (float peak_level = -7.0f; peak_level > -8.7f; peak_level -= 0.4f) {
        Floats cross = {0}, square = {0};
        for (int k = 0; k < HALF_GROUP; k++) {
            Floats q = level(weights[k], peak_level * inverse_peak, -8, 7);
            Floats stressed = q * weights[k] * weights[k];
            cross = multiply_add(stressed, weights[k], cross);
            square = multiply_add(stressed, q, square);
        }
        Floats scale = cross * inverse_or_zero(square);
        Ints is_better = scale * cross > best_gain;
        best = choose(is_better, scale, best);
        best_gain = larger(scale * cross, best_gain);
    }
    return round_to_bf16(best);
}

static void put_scales(uint8_t *to, int side, Floats scales) {
    Ints bits = to_bf16(scales);
    for (int lane = 0; lane < LANES; lane++) ((uint16_t *)to)[2 * lane + side] = (uint16_t)bits[lane];
}

/* Packs one side (LANES columns) of one group. `pairs` has a column in each lane. */
static void pack_side(Format format, const Ints pairs[HALF_GROUP], int side, uint8_t *to) {
    if (format == BF16) {
        for (int p = 0; p < HALF_GROUP; p++) ((Ints *)to)[2 * p + side] = pairs[p];
        return;
    }
    Floats weights[GROUP];
    for (int k = 0; k < GROUP; k++) weights[k] = widen(pairs[k / 2], k % 2);

    if (format == INT8) {
        Floats scale = round_to_bf16(peak_of(weights, GROUP) / -127.5f);
        Floats inverse = inverse_or_zero(scale);
        for (int p = 0; p < HALF_GROUP; p++) {
            Ints first = rounded(level(weights[2 * p], inverse, -128, 127));
            Ints second = rounded(level(weights[2 * p + 1], inverse, -128, 127));
            store_shorts(to + (2 * p + side) * PANEL, (first & 0xff) | (second & 0xff) << 8);
        }
        put_scales(to + GROUP * PANEL, side, scale);
        return;
    }
    for (int half = 0; half < 2; half++, to += group_bytes(INT4) / 2) {
        const Floats *own = weights + half * HALF_GROUP;
        Floats scale = int4_scale(own), inverse = inverse_or_zero(scale);
        for (int i = 0; i < 4; i++) {
            Bits nibbles = {0};
            for (int k = 0; k < 8; k++) {
                Ints q = rounded(level(own[8 * i + k], inverse, -8, 7)) + 8;
                nibbles |= (Bits)q << (k % 2 * 16 + k / 2 * 4);
            }
            ((Bits *)to)[2 * i + side] = nibbles;
        }
        put_scales(to + HALF_GROUP * PANEL / 2, side, scale);
    }
}

static void pack_panels(const void *job, int first, int end, int thread) {
    (void)thread;
    const Matrix *matrix = ((const Packing *)job)->matrix;
    const uint16_t *weights = ((const Packing *)job)->weights;
    for (int column = first * PANEL; column < end * PANEL; column += LANES) {
        uint8_t *to = matrix->panels + column / PANEL * panel_bytes(matrix);
        for (int k = 0; k < matrix->n_in; k += GROUP, to += group_bytes(matrix->format)) {
            Ints pairs[HALF_GROUP] = {{0}};
            for (int lane = 0; lane < min(LANES, matrix->n_out - column); lane++) {
                int32_t row[HALF_GROUP] = {0};
                const uint16_t *from = weights + (size_t)(column + lane) * matrix->n_in + k;
                memcpy(row, from, sizeof *from * min(GROUP, matrix->n_in - k));
                for (int p = 0; p < HALF_GROUP; p++) pairs[p][lane] = row[p];
            }
            pack_side(matrix->format, pairs, column / LANES % 2, to);
        }
    }
}

void ih_pack(Team *team, const Matrix *matrix, const uint16_t *weights) {
    team_wake(team);
    team_run(team, pack_panels, &(Packing){matrix, weights}, count_panels(matrix));
    team_rest(team);
}

static float from_bf16(const uint8_t *array, int index) {
    union { uint32_t bits; float value; } x = {(uint32_t)((const uint16_t *)array)[index] << 16};
    return x.value;
}

void read_column(const Matrix *matrix, int column, float scale, float *to) {
    const uint8_t *panel = matrix->panels + column / PANEL * panel_bytes(matrix);
    column %= PANEL;
    for (int k = 0; k < matrix->n_in; k++) {
        const uint8_t *group = panel + k / GROUP * group_bytes(matrix->format);
        int index = 2 * (k % GROUP / 2 * PANEL + column) + k % 2;
        int scale_index = 2 * (column % LANES) + column / LANES;
        to[k] = scale * (matrix->format == BF16
                             ? from_bf16(group, index)
                             : (int8_t)group[index] * from_bf16(group + GROUP * PANEL, scale_index));
    }
}
