#pragma once
#include "core.h"

/* From the queries in step->projected to step->mixed, (n_tokens, n_heads * head_width). */
void attend(Team *team, const Model *model, const Mixer *mixer, const Step *step);
