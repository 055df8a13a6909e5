/* One step of a Llama-shaped decoder, or of a BERT-shaped encoder. The caller owns all memory and
 * all threads; native.py mirrors these structs.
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
enum { MAX_HEAD_WIDTH = 256 };
typedef enum { BF16, INT8, INT4, INT16 } Format;

typedef struct {
    uint8_t *panels;      /* ih_matrix_bytes() zeros, then filled by ih_pack() */
    const float *factors; /* (n_in, padded to whole groups): see matrix.h. For INT8 and INT4 */
    const float *bias;    /* (n_out, padded to whole panels), or NULL */
    double *squares;      /* (n_in), or NULL. To calibrate: each input's square is added to it */
    int32_t format, n_in, n_out;
} Matrix;

/* An encoder's has no gains, and its gate_up is all up. */
typedef struct {
    const float *attention_gain, *mlp_gain; /* (width) */
    const float *query_gain, *key_gain;     /* (head_width), or NULL */
    Matrix qkv, out, gate_up, down;         /* each panel of gate_up is half gate, half up */
    uint8_t *pool;                          /* kv_heads * blocks * ih_block_bytes(): see pool.h */
    int32_t window;                         /* a token sees this many, itself included */
} Layer;

typedef struct {
    int32_t n_layers, width, n_heads, n_kv_heads, head_width, n_blocks;
    float epsilon, embedding_scale, attention_scale, residual_scale, logit_scale, rope_scale;
    int32_t reach;                /* no sequence is longer, where there are distance_biases */
    const float *distance_biases; /* (n_heads, 2 * reach + 1), or NULL: added to a key's score */
    const float *frequencies;     /* (head_width / 2), or NULL for no RoPE */
    const float *final_gain;      /* (width) */
    const Layer *layers;
    Matrix embedding, head; /* the embedding is BF16 or INT8, and may share the head's panels */
} Model;

typedef struct {
    int32_t id, position;
    int32_t horizon; /* the last position that it sees: in a decoder, its own */
    int32_t table;   /* where its sequence's blocks start in Step.blocks */
    int32_t wanted;  /* whether it gets a row of logits */
} Token;

typedef struct { const float *gain, *shift; } Norm; /* (width) each */

/* Query rows that attend together. Row r is token r / n, with head r % n of the n to a KV head. */
typedef struct {
    int32_t first, count;
} Tile;

typedef struct {
    int32_t n_tokens;
    Token *tokens; /* a sequence's tokens are adjacent and in order; overwritten */
    const int32_t *blocks;
    float *logits; /* (wanted tokens, vocabulary padded to whole panels) */

    /* Scratch. Rows are padded to whole panels, and all of it is aligned to 64 bytes. */
    float *residual;  /* (n_tokens, width) */
    float *qkv;       /* (n_tokens, qkv.n_out) */
    float *mixed;     /* (n_tokens, the larger of out.n_in and gate_up.n_out / 2) */
    float *rotations; /* (n_tokens, head_width): cosines, then sines */
    void *inputs;     /* ih_input_bytes(), for the widest input */
    Tile *tiles;      /* (n_tokens * n_heads) */
    void *parts;      /* ih_part_bytes() */
} Step;

EXPORT int ih_panel_width(void);
EXPORT size_t ih_matrix_bytes(const Matrix *matrix);
EXPORT size_t ih_block_bytes(int head_width);
EXPORT size_t ih_input_bytes(const Team *team, int n_rows, int n_in);
EXPORT size_t ih_part_bytes(const Team *team, int n_query_rows, int n_positions);
EXPORT size_t ih_encoder_bytes(const Team *team, const Model *model);

/* Adds to squares (n_in) those of each column of bfloat16 weights (n_out, n_in). */
EXPORT void ih_add_squares(const uint16_t *weights, int n_out, int n_in, double *squares);
/* Lays out, and if need be quantises, weights (n_out, n_in): floats for INT16, or else bfloat16. */
EXPORT void ih_pack(Team *team, const Matrix *matrix, const void *weights);

EXPORT void ih_step(Team *team, const Model *model, Step *step);
/* To calibrate: takes what is in step->residual through one layer, which need not be in `model`. */
EXPORT void ih_layer(Team *team, const Model *model, const Layer *layer, Step *step);
/* Takes the embeddings in step->residual through every layer. They have the first of the norms, and
 * each layer has two more. The scratch is ih_encoder_bytes(), aligned to 64. */
EXPORT void ih_encode(Team *team, const Model *model, const Norm *norms, const Step *step, void *scratch);
