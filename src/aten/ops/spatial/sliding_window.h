// Sums and maxima over windows that slide along one dimension. However wide the windows are, the memory is a few times
// the input's, and the time and the program's text grow only with the logarithm of their width.
#pragma once

#include "aten/ops/common/sorting.h"
#include "aten/ops/spatial/taps.h"

// Window i covers the indices i * stride - padding + t * dilation for each t below `size`. Those outside the input are
// ignored.
typedef struct sy_sliding {
  int64_t size, stride, dilation, padding, outputs;
} sy_sliding;

sy_node *sy_sliding_sums(sy_node *x, int dim, sy_sliding window);
sy_node *sy_sliding_sums_transposed(sy_node *gradient, int dim, sy_sliding window, int64_t inputs); // without dilation

// Pairs each element with its flat index in the dimensions from `first` on. The indices lack the earlier dimensions.
sy_indexed_values sy_numbered(sy_node *x, int first);
// As on the CPU, the index of a maximum is that of the first among equals, or of the last NaN. For that to hold in
// several dimensions, the windows must slide along the last dimension first.
sy_indexed_values sy_sliding_maxima(sy_indexed_values x, int dim, sy_sliding window);
// These two make the same choice among each output's taps, ignoring their weights, and along a whole dimension.
sy_indexed_values sy_maxima_at(sy_indexed_values x, int dim, const sy_taps *taps);
sy_indexed_values sy_maxima_along(sy_indexed_values x, int dim); // the result lacks `dim`
