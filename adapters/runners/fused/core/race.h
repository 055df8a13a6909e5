#pragma once
#include "row.h"
#include "sample.h"

/* Draws a token from weights, of which the largest is 1, within top_k, top_p and min_p. Overwrites them. */
int draw_token(Row weights, const Draw *draw);
