#pragma once
#include "core.h"

/* Fills step->rotations from the tokens' positions. */
void find_rotations(Team *team, const Model *model, const Step *step);
/* Normalises and rotates the queries and keys in step->qkv, and stores keys and values. */
void remember(Team *team, const Model *model, const Layer *layer, const Step *step);
/* From the queries in step->qkv to step->mixed, (n_tokens, n_heads * head_width) with no padding. */
void attend(Team *team, const Model *model, const Layer *layer, const Step *step);

enum { MAX_HEAD_WIDTH = 256 };
