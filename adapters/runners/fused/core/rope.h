#pragma once
#include "core.h"

/* Fills step->rotations from the tokens' places, unless the layer before left the same there. */
void find_rotations(Team *team, const Rope *rope, Step *step);
/* Turns one head by its token's rotation. */
void turn_head(const Rope *rope, float *restrict head, const float *restrict rotation);
