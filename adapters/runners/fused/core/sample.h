/* From rows of logits to tokens. sampler.py mirrors these structs. The result of a row depends on
 * that row alone, and has the same bits in every build. */
#pragma once
#include <stdint.h>

#include "team.h"

enum { MAX_TOP = 20 };

typedef struct {
    int32_t id;
    float value;
} Scored;

typedef struct {
    const uint8_t *mask;    /* a bit a token, least significant first, or NULL; 1 allows it */
    const int32_t *history; /* (n_prompt + n_output) tokens, for the penalties */
    const Scored *biases;   /* (n_biases) */
    int32_t n_prompt, n_output, n_biases;
    int32_t given; /* the token to score, or negative to draw one */
    int32_t n_top; /* how many of the likeliest tokens to list; negative for no logprobs at all */
    int32_t top_k; /* below 1, no limit */
    uint32_t key;  /* this position's random number */
    float temperature, top_p, min_p; /* a temperature of 0 takes the likeliest token */
    float presence_penalty, frequency_penalty, repetition_penalty;
} Draw;

typedef struct {
    int32_t is_sound;     /* if not, the logits are not numbers, and nothing else is set */
    int32_t is_overruled; /* the mask forbade the token that the model liked best */
    Scored token, top[MAX_TOP]; /* with their logprobs */
} Pick;

typedef struct {
    const float *logits; /* (n_rows, stride) */
    const Draw *draws;   /* (n_rows) */
    Pick *picks;         /* (n_rows) */
    void *scratch;       /* ih_sampling_bytes(), aligned to 64, and zeroed before its first use */
    int32_t n_rows, n_tokens, stride;
} Sampling;

EXPORT size_t ih_sampling_bytes(const Team *team, int n_tokens);
EXPORT void ih_sample(Team *team, const Sampling *sampling);
