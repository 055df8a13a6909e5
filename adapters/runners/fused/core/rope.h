#pragma once
#include "core.h"

/* Fills step->rotations from the tokens' positions. */
void find_rotations(Team *team, const Model *model, const Step *step);
/* Turns one head (head_width) by its token's rotation, after normalising it if it has a gain. */
void turn_head(const Model *model, float *restrict head, const float *gain, const float *restrict rotation);
