// Maps along one dimension in which each output reads a few inputs: interpolation, adaptive pooling, their gradients.
// The program works out the taps, so its text does not grow with the tensors.
#pragma once

#include "aten/program/lowering.h"

// The arrays are [width, outputs].
typedef struct sy_taps {
  int64_t inputs;
  sy_node *indices; // in range where the tap is present
  sy_node *weights; // NULL if each is 1
  sy_node *present; // NULL if all taps are present; an absent one reads 0, whatever lies at its index
  bool consecutive; // an output's taps are adjacent, and only its first and last may be absent
} sy_taps;

sy_node *sy_taps_take(sy_node *x, int dim, const sy_taps *taps); // x with [width, outputs] in place of `dim`
// Puts the scalar `filler` in what was taken, where a tap is not present.
sy_node *sy_taps_mask(sy_node *taken, int dim, const sy_taps *taps, sy_node *filler);

// The weighted sum of each output's taps, and the transpose of that map, which takes a gradient back through it.
sy_node *sy_taps_apply(sy_node *x, int dim, const sy_taps *taps);
sy_node *sy_taps_apply_transposed(sy_node *gradient, int dim, const sy_taps *taps);

// The order in which to resize the dimensions from `first` on, so that nothing in between is larger than both ends.
sy_list sy_resizing_order(int first, sy_ints from, sy_ints to);
