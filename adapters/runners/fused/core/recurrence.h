/* What the recurrent mixers share. Each convolves some of its inputs with those of the last few tokens.
 * Gated DeltaNet and Mamba 2 then keep a matrix for each head, which fades and takes in each token.
 *
 * Tokens go through one at a time, so the bits are the same however a prompt is cut into steps.
 *
 * A state cannot be cut back, and a draft may be wrong. So a state is saved only as far as its tokens
 * are settled. The inputs of the rest go to a journal, and the next step replays those that were kept.
 *
 * A layer's state is its last inputs (n_taps - 1, n_channels), and then its matrices in strips:
 * [n_heads][strips][key_width][STRIP]. */
#pragma once
#include "stream.h"

enum { STRIP = 32 }; /* columns of a head's matrix: they depend on no others, and fit the nearest cache */

/* One token of a run. */
typedef struct {
    const float *projected; /* in the step or in the journal */
    float *convolved;       /* (n_channels, padded) */
    float *decays;          /* (n_heads, padded): what is left of each head's matrix */
    float *strengths;       /* the same: how strongly the token is written into it */
    float *mixed;           /* NULL for a replayed token */
} Entry;

INLINE const Entry *entries_of(const Step *step) { return step->rows; }

/* Lays out step->rows, and returns their number. */
int list_entries(Pass pass, const Layer *layer);
/* Fills each entry's `convolved` from the channels that start at `offset` in its `projected`. */
void convolve(Pass pass, const Layer *layer, int offset, bool is_activated);

/* Where each of these starts in `convolved`. */
typedef struct {
    int queries, keys, values;
    bool corrects; /* the delta rule: only what the matrix does not yet give for the key is written */
} Scan;

/* Takes each head's matrix through the entries, and puts what it gives for their queries in `mixed`. */
void scan(Pass pass, const Layer *layer, Scan layout);
/* Last of all, since it overwrites what was replayed. */
void write_journals(Pass pass, const Layer *layer);
