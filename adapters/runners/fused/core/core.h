/* One step of a decoder, or of a BERT-shaped encoder. The caller owns all memory and all threads;
 * structs.py mirrors these structs.
 *
 * Every sum is of integers or runs in one fixed order, which neither the neighbours of a token, the
 * number of threads nor the width of a vector can change. Each float operation is one that IEEE 754
 * defines to the bit. So with integer weights, every build gives the same results. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "team.h"

enum { BLOCK = 16 }; /* positions in a block of the KV pool */
enum { GROUP = 64 }; /* inputs are taken in groups of this many, the last padded with zeros */
enum { MAX_HEAD_WIDTH = 512, MAX_TAPS = 8 };
typedef enum { BF16, INT8, INT4, INT16, MXFP4 } Format;

typedef struct {
    uint8_t *panels;      /* ih_matrix_bytes() zeros, then filled by ih_pack() */
    const float *factors; /* (n_in, padded to whole groups): see matrix.h. For INT8 and INT4 */
    const float *bias;    /* (n_out, padded to whole panels), or NULL */
    double *squares;      /* (n_in + 1), or NULL. To calibrate: adds up each input's squares, and the rows */
    int32_t format, n_in, n_out;
} Matrix;

/* Below, a `gain` belongs to the RMS norm before a part, and a `post_gain` to one after it, which
 * few families have. What a model lacks is NULL or 0. */

/* A head's numbers k and n_pairs + k turn together, by the token's place times frequencies[k]. */
typedef struct {
    const float *frequencies, *long_frequencies; /* (n_pairs): see Token.is_long */
    const uint8_t *axes;                         /* (n_pairs): which of Token.places. NULL for the first */
    int32_t n_pairs;
    float scale;
} Rope;

typedef struct {
    const float *query_gain, *key_gain; /* (head_width) */
    const float *sinks;                 /* (n_heads): the score of a key whose value is 0 */
    uint8_t *pool;                      /* n_kv_heads * n_blocks * ih_block_bytes(): see pool.h */
    Rope rope;
    int32_t n_heads, n_kv_heads, head_width, n_blocks;
    int32_t window;            /* a token sees this many, itself included, and any up to its horizon */
    int32_t only_looks_back;   /* a token sees none after it, whatever its horizon */
    int32_t has_window_blocks; /* its blocks are those of Step.window_blocks */
    int32_t borrows;           /* an earlier layer fills its pool, so it makes queries only */
    int32_t is_gated, normalises_values;
    int32_t growth_span; /* scores are multiplied by 1 + growth * ln(1 + whole spans before the token) */
    float growth, scale, cap;
} Attention;

/* A mixer that has a state of fixed size: see recurrence.h. A short convolution has no heads. */
typedef struct {
    const float *taps, *tap_bias;           /* (n_taps, n_channels), oldest first; (n_channels) */
    const float *rates, *step_bias, *skips; /* (n_heads) each. A rate is negative */
    const float *gain;
    int32_t n_taps, n_channels, n_heads, n_key_heads, key_width, value_width;
    int32_t state_offset, journal_offset; /* of this layer's share, in floats */
} Recurrence;

typedef enum { ATTENTION, DELTA_NET, MAMBA, SHORT_CONVOLUTION } MixerKind;

/* What lets tokens see each other. Each kind works between the same two products. */
typedef struct {
    const float *gain, *post_gain; /* (width) */
    Matrix in, out;
    int32_t kind;
    Attention attention;
    Recurrence recurrence;
} Mixer;

/* Each panel of a gate_up is half gate, half up. An encoder's is all up. */
typedef struct {
    const float *gain, *post_gain; /* (width) */
    Matrix gate_up, down;
} Dense;

typedef struct {
    const float *gain, *router_gain, *post_gain; /* (width) */
    const float *scales;                         /* (count): of each expert's weight */
    Matrix router;                               /* one output more than `count` gates the dense part */
    const Matrix *gate_ups, *downs;              /* (count) */
    int32_t count, n_active;
    int32_t renormalises; /* the weights of those that are chosen add up to 1 */
} Experts;

/* A layer's own look at the token: see reminder.c. */
typedef struct {
    const float *gain, *post_gain; /* (gate.n_out), (width) */
    Matrix projection, gate, out;
    int32_t offset; /* of this layer's share of a row of Model.reminders */
} Reminder;

/* Its feed-forward is dense, or experts, or the sum of both. */
typedef struct {
    Mixer mixer;
    Dense dense;
    Experts experts;
    Reminder reminder;
    const float *post_gain;    /* (width): of the feed-forward */
    const float *stream_scale; /* (1): of the residual stream, after all else */
} Layer;

/* How the halves of a gate_up combine. `slope` and `limit` are for CLAMPED. */
typedef enum { SILU, TANH_GELU, CLAMPED } GateKind;
typedef struct {
    int32_t kind;
    float slope, limit;
} Gate;

typedef struct {
    int32_t n_layers, width;
    int32_t last_writer;   /* the last layer that stores something of each token for later steps */
    int32_t journal_width; /* the floats in a row of Run.journal */
    float epsilon, embedding_scale, residual_scale, logit_scale, logit_cap;
    Gate gate;
    int32_t reach;                /* no sequence is longer, where there are distance_biases */
    const float *distance_biases; /* (n_heads, 2 * reach + 1): added to a key's score */
    const float *final_gain;      /* (width) */
    const Layer *layers;
    Matrix embedding, reminders; /* BF16 or INT8. The embedding may share the head's panels */
    Matrix head;
} Model;

enum { NO_SLOT = -1 };
typedef struct {
    int32_t id, position;
    int32_t horizon;   /* the last position that it sees: in a decoder, its own or its image's last */
    int32_t table;     /* where its sequence's blocks start in Step.blocks and Step.window_blocks */
    int32_t wanted;    /* whether it gets a row of logits */
    int32_t is_long;   /* whether its sequence takes Rope.long_frequencies, where there are some */
    int32_t slot;      /* its row in each set of Step.features, or NO_SLOT */
    int32_t places[3]; /* for RoPE: time, row and column. Until an image has axes, each is the position */
} Token;

/* The state that a run has after this many of its rows is to be copied there. */
typedef struct {
    float *state;
    int32_t n_rows;
} Save;

/* One sequence's rows in a recurrent layer: some from its journal, and then its tokens in the step. */
typedef struct {
    const float *state; /* before the first row; NULL at the start of a sequence */
    float *journal;     /* (the larger of n_replayed and n_rows - n_settled, journal_width) */
    const Save *saves;  /* in order */
    int32_t n_saves;
    int32_t first_row, n_rows; /* among the rows of all runs */
    int32_t n_replayed;
    int32_t n_settled; /* the rows after these make the new journal */
} Run;

typedef struct { const float *gain, *shift; } Norm; /* (width) each */

/* Query rows that attend together. Row r is token r / n, with head r % n of the n to a KV head. */
typedef struct {
    int32_t first, count;
} Tile;

typedef struct {
    int32_t n_tokens, n_runs, n_slots, n_feature_sets;
    Token *tokens; /* a sequence's tokens are adjacent and in order; overwritten */
    const int32_t *blocks, *window_blocks;
    const Run *runs;       /* in the order of the tokens, if any layer is recurrent */
    const float *features; /* (n_feature_sets, n_slots, width), not padded: see slots.c */
    float *logits;         /* (wanted tokens, vocabulary padded to whole panels) */

    /* Scratch, which workspace.py sizes. All is aligned to 64 bytes, and rows to whole panels. */
    float *residual;  /* (n_tokens, width) */
    float *branch;    /* the same: what is about to be added to it */
    float *embedded;  /* the same: what it began as. Only for reminders */
    float *reminders; /* (n_tokens, Model.reminders.n_in) */
    float *projected; /* what a mixer's first product gives, or the experts' last */
    float *mixed;     /* what goes into the last product of a part. A mixer's rows are not padded */
    float *rotations; /* (n_tokens, 2 * n_pairs): cosines, then sines */
    void *inputs;     /* ih_input_bytes() */
    Tile *tiles;      /* (n_tokens * n_heads) */
    void *parts;      /* ih_part_bytes() */
    void *routing;    /* ih_routing_bytes() */
    void *rows;       /* ih_row_bytes() */

    const float *rotated_by; /* the frequencies that `rotations` is of; NULL to begin with */
} Step;

EXPORT int ih_panel_width(void);
EXPORT size_t ih_matrix_bytes(const Matrix *matrix);
EXPORT size_t ih_block_bytes(int head_width);
EXPORT size_t ih_input_bytes(const Team *team, int n_products, int n_rows, int n_in);
EXPORT size_t ih_part_bytes(const Team *team, int n_query_rows, int n_positions);
EXPORT size_t ih_routing_bytes(int n_tokens, int n_experts, int n_active);
EXPORT size_t ih_row_bytes(int n_rows, int n_channels, int n_heads);
EXPORT size_t ih_state_bytes(const Recurrence *recurrence);
EXPORT size_t ih_encoder_bytes(const Team *team, const Model *model);

/* Adds to squares (n_in) those of each column of bfloat16 weights (n_out, n_in). */
EXPORT void ih_add_squares(const uint16_t *weights, int n_out, int n_in, double *squares);
/* Lays out, and if need be quantises, weights (n_out, n_in). They are bfloat16, but floats for
 * INT16. For MXFP4, a row is its n_in / 2 bytes of codes and then its n_in / 32 exponents. */
EXPORT void ih_pack(Team *team, const Matrix *matrix, const void *weights);

EXPORT void ih_step(Team *team, const Model *model, Step *step);
/* To calibrate: takes what is in step->residual through one layer, which need not be in `model`. */
EXPORT void ih_layer(Team *team, const Model *model, const Layer *layer, Step *step);
/* Takes the embeddings in step->residual through every layer. They have the first of the norms, and
 * each layer has two more. The scratch is ih_encoder_bytes(), aligned to 64. */
EXPORT void ih_encode(Team *team, const Model *model, const Norm *norms, const Step *step, void *scratch);
