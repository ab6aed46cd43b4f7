// Sums and maxima over windows that slide along one dimension. However wide the windows are, the memory is a few times
// the input's, and the time and the program's text grow only with the logarithm of their width.
#pragma once

#include "aten/ops/common/taps.h"
#include "aten/ops/reductions/order.h"

// Window i has the places i * stride - padding + t * dilation for each t below `size`. Those outside count for nothing.
typedef struct sy_sliding {
  int64_t size, stride, dilation, padding, outputs;
} sy_sliding;

sy_node *sy_sliding_sums(sy_node *x, int dim, sy_sliding window);
sy_node *sy_sliding_sums_transposed(sy_node *gradient, int dim, sy_sliding window, int64_t inputs); // without dilation

// Each element with its place among the dimensions from `first` on. The places lack the dimensions before those.
sy_ranked sy_numbered(sy_node *x, int first);
// As on the CPU, the place of a maximum is that of the first among equals, or of the last NaN. For that the windows
// must slide along the last dimension first.
sy_ranked sy_sliding_maxima(sy_ranked x, int dim, sy_sliding window);
// The same choice among each output's taps, whose weights do not count.
sy_ranked sy_maxima_at(sy_ranked x, int dim, const sy_taps *taps);
sy_ranked sy_maxima_along(sy_ranked x, int dim); // and among all of one dimension, which goes
