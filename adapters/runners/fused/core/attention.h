#pragma once
#include "core.h"

/* From the queries in step->qkv to step->mixed, (n_tokens, n_heads * head_width) with no padding. */
void attend(Team *team, const Model *model, const Layer *layer, const Step *step);
