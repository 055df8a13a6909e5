/* From a checkpoint's weights to panels, and back for an embedding. While weights are packed, each
 * output column has a lane to itself. */
#include "hadamard.h"
#include "matrix.h"

typedef struct {
    const Matrix *matrix;
    const void *weights;
} Packing;

int ih_panel_width(void) { return PANEL; }
size_t ih_matrix_bytes(const Matrix *matrix) { return count_panels(matrix) * panel_bytes(matrix); }

static float from_bf16(uint16_t bits) {
    union { uint32_t bits; float value; } x = {(uint32_t)bits << 16};
    return x.value;
}

void ih_add_squares(const uint16_t *weights, int n_out, int n_in, double *squares) {
    for (int row = 0; row < n_out; row++, weights += n_in)
        for (int k = 0; k < n_in; k++) squares[k] += (double)from_bf16(weights[k]) * from_bf16(weights[k]);
}

/* One group of LANES columns, as pairs of bfloat16. What lies outside the matrix is 0. */
static void gather(const Packing *packing, int column, int group, Ints pairs[HALF_GROUP]) {
    int n_in = packing->matrix->n_in, count = min(GROUP, n_in - group * GROUP);
    uint16_t rows[LANES][GROUP] = {{0}};
    for (int lane = 0; lane < min(LANES, packing->matrix->n_out - column); lane++) {
        const uint16_t *from = (const uint16_t *)packing->weights + (size_t)(column + lane) * n_in + group * GROUP;
        memcpy(rows[lane], from, count * sizeof *from);
    }
    for (int lane = 0; lane < LANES; lane++)
        for (int p = 0; p < HALF_GROUP; p++)
            memcpy((int32_t *)&pairs[p] + lane, rows[lane] + 2 * p, sizeof(int32_t));
}

/* One run of those columns, as it must be to meet inputs that were evened out and rotated. Returns
 * its length. */
static int gather_run(const Packing *packing, int column, int start, Floats weights[LONGEST_RUN]) {
    int length = run_length(grouped_width(packing->matrix) - start);
    const float *factors = packing->matrix->factors + start, scale = run_scale(length);
    for (int first = 0; first < length; first += GROUP) {
        Ints pairs[HALF_GROUP];
        gather(packing, column, (start + first) / GROUP, pairs);
        for (int k = 0; k < GROUP; k++)
            weights[first + k] = widen(pairs[k / 2], k % 2) * (scale / factors[first + k]);
    }
    butterflies((float *)weights, LANES, length * LANES);
    return length;
}

static void pack_bf16(const Packing *packing, int column, Bits *to) {
    for (int group = 0; group < count_groups(packing->matrix); group++) {
        Ints pairs[HALF_GROUP];
        gather(packing, column, group, pairs);
        for (int p = 0; p < HALF_GROUP; p++, to += 2) *to = (Bits)pairs[p];
    }
}

/* The columns and inputs that lie outside the matrix stay 0. */
static void pack_int16(const Packing *packing, int column, Bits *to) {
    int n_in = packing->matrix->n_in;
    for (int lane = 0; lane < min(LANES, packing->matrix->n_out - column); lane++) {
        const float *from = (const float *)packing->weights + (size_t)(column + lane) * n_in;
        float length = length_of(from, n_in), scale = 0;
        for (int k = 0; k < n_in; k += 2) {
            int16_t pair[2] = {0};
            scale = round_to_shorts(from + k, min(2, n_in - k), length, SHORT_LENGTH, pair);
            to[k][lane] = (uint32_t)load_word(pair);
        }
        to[grouped_width(packing->matrix)][lane] = (uint32_t)load_word(&scale);
    }
}

/* Each lane's weight, divided by its scale, as a whole number from low to high. NaN gives 0. */
static Ints level(Floats weight, Floats inverse_scale, float low, float high) {
    Floats x = weight * inverse_scale;
    return rounded(-larger(-larger(choose(x == x, x, splat(0)), splat(low)), splat(-high)));
}

static void pack_int8(const Packing *packing, int column, Bits *to) {
    int width = grouped_width(packing->matrix);
    Floats weights[LONGEST_RUN], peaks = splat(LEAST_PEAK);
    for (int start = 0, length; start < width; start += length) {
        length = gather_run(packing, column, start, weights);
        for (int k = 0; k < length; k++) peaks = raise_peaks(peaks, weights[k]);
    }
    Floats inverse = (float)TOP_LEVEL / peaks;
    for (int start = 0, length; start < width; start += length) {
        length = gather_run(packing, column, start, weights);
        for (int k = 0; k < length; k += 4, to += 2) {
            Bits bytes = {0};
            UNROLL for (int j = 0; j < 4; j++) {
                Ints byte = level(weights[k + j], inverse, -TOP_LEVEL, TOP_LEVEL) + BYTE_OFFSET;
                bytes |= (Bits)(byte & 0xff) << 8 * j;
            }
            *to = bytes;
        }
    }
    *to = (Bits)(peaks / (float)TOP_LEVEL);
}

static Floats inverse_or_zero(Floats x) { return choose(magnitude(x) > LEAST_PEAK, 1.0f / x, splat(0)); }

/* With 16 levels the scale matters: try a few, fit each by least squares, and keep the best. The
 * peak takes the negative side, which has one level more. */
static Floats int4_scale(const Floats weights[HALF_GROUP]) {
    Floats peak = {0};
    for (int k = 0; k < HALF_GROUP; k++)
        peak = choose((Ints)magnitude(weights[k]) > (Ints)magnitude(peak), weights[k], peak);
    Floats inverse_peak = inverse_or_zero(peak), best = peak / -8.0f, best_gain = {0};
    for (float peak_level = -7.0f; peak_level > -8.7f; peak_level -= 0.2f) {
        Floats cross = {0}, square = {0};
        for (int k = 0; k < HALF_GROUP; k++) {
            Floats q = to_floats(level(weights[k], peak_level * inverse_peak, -8, 7));
            cross = multiply_add(q, weights[k], cross);
            square = multiply_add(q, q, square);
        }
        Floats scale = cross * inverse_or_zero(square), gain = scale * cross;
        best = choose(gain > best_gain, scale, best);
        best_gain = choose(gain > best_gain, gain, best_gain);
    }
    return widen(to_bf16(best), 0);
}

static void pack_int4(const Packing *packing, int column, Bits *to) {
    int side = column / LANES % 2;
    for (int start = 0, length; start < grouped_width(packing->matrix); start += length) {
        Floats weights[LONGEST_RUN];
        length = gather_run(packing, column, start, weights);
        for (const Floats *half = weights; half < weights + length; half += HALF_GROUP, to++) {
            Floats scale = int4_scale(half), inverse = inverse_or_zero(scale);
            for (int k = 0; k < HALF_GROUP; k += 8, to += 2) {
                Bits nibbles = {0};
                UNROLL for (int j = 0; j < 8; j++) {
                    Ints nibble = level(half[k + j], inverse, -8, 7) + NIBBLE_OFFSET;
                    nibbles |= (Bits)nibble << (j % 4 * 8 + j / 4 * 4);
                }
                *to = nibbles;
            }
            /* The two sides share one vector of scales, and the left side comes first. */
            if (side == 0) *to = (Bits)to_bf16(scale);
            else to[-1] |= (Bits)to_bf16(scale) << 16;
        }
    }
}

/* 2 to the power of (exponent - 127), as a bfloat16. The highest stands for NaN. */
static uint32_t power_of_two(uint8_t exponent) {
    return exponent == 0 ? 0x40 : exponent == 255 ? 0x7fc0 : (uint32_t)exponent << 7;
}

static void pack_mxfp4(const Packing *packing, int column, Bits *to) {
    int n_in = packing->matrix->n_in, side = column / LANES % 2;
    for (int lane = 0; lane < min(LANES, packing->matrix->n_out - column); lane++) {
        const uint8_t *codes = (const uint8_t *)packing->weights + (size_t)(column + lane) * (n_in / 2 + n_in / HALF_GROUP);
        const uint8_t *exponents = codes + n_in / 2;
        Bits *at = to;
        for (int half = 0; half < n_in / HALF_GROUP; half++, at++) {
            for (int k = 0; k < HALF_GROUP; k += 8, at += 2)
                for (int j = 0; j < 4; j++, codes++)
                    (*at)[lane] |= ((*codes & 15u) | (uint32_t)(*codes >> 4) << 16) << 4 * j;
            at[-side][lane] |= power_of_two(exponents[half]) << 16 * side;
        }
    }
}

static void pack_panels(const void *job, int first, int end, int thread) {
    (void)thread;
    const Packing *packing = job;
    const Matrix *matrix = packing->matrix;
    for (int column = first * PANEL; column < end * PANEL; column += LANES) {
        Bits *to = (Bits *)(matrix->panels + column / PANEL * panel_bytes(matrix)) + column / LANES % 2;
        switch (matrix->format) {
            case BF16: pack_bf16(packing, column, to); break;
            case INT16: pack_int16(packing, column, to); break;
            case INT8: pack_int8(packing, column, to); break;
            case INT4: pack_int4(packing, column, to); break;
            case MXFP4: pack_mxfp4(packing, column, to); break;
        }
    }
}

void ih_pack(Team *team, const Matrix *matrix, const void *weights) {
    team_wake(team);
    team_run(team, pack_panels, &(Packing){matrix, weights}, count_panels(matrix));
    team_rest(team);
}

void read_column(const Matrix *matrix, int column, float scale, float *to) {
    const uint8_t *panel = matrix->panels + column / PANEL * panel_bytes(matrix);
    column %= PANEL;
    if (matrix->format == BF16) {
        for (int k = 0; k < matrix->n_in; k++)
            to[k] = scale * from_bf16(((const uint16_t *)panel)[2 * (k / 2 * PANEL + column) + k % 2]);
        return;
    }
    scale *= ((const float *)(panel + count_groups(matrix) * group_bytes(INT8)))[column];
    for (int start = 0, length; start < matrix->n_in; start += length) {
        float x[LONGEST_RUN];
        length = run_length(grouped_width(matrix) - start);
        for (int k = start; k < start + length; k++)
            x[k - start] = (int8_t)(panel[4 * (k / 4 * PANEL + column) + k % 4] - BYTE_OFFSET);
        rotate(x, length);
        for (int k = start; k < min(start + length, matrix->n_in); k++)
            to[k] = x[k - start] * matrix->factors[k] * scale;
    }
}
