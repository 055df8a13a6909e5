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

/* slots.c: the first set of an image's features makes a row of the stream. Qwen3-VL adds the others to it. */
void fill_slot(const Model *model, const Step *step, int slot, float *row);
void add_deep_features(Pass pass, int set);
