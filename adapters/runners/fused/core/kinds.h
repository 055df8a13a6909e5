/* The kinds of layer beside attention and the dense feed-forward. Each has a file of its name. */
#pragma once
#include "stream.h"

/* Mixers: from step->projected to step->mixed. */
void run_delta_net(Pass pass, const Layer *layer);
void run_mamba(Pass pass, const Layer *layer);
void run_short_convolution(Pass pass, const Layer *layer);

/* From the stream to step->branch, which holds the dense part's result already, if there is one. */
void run_experts(Pass pass, const Layer *layer);

/* From the stream to the stream. */
void run_reminder(Pass pass, const Layer *layer);
