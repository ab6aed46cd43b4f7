// Where the windows of a gather or scatter lie in a strided array.
#pragma once

#include "ir/algorithms/nodes.h"

// Returns the position at which each index vector's window starts, or -1 if it is out of range. The last dimension of
// `vectors` has a coordinate for each of the `indexed` dimensions of an array with these sizes and strides.
sy_node *sy_window_positions(sy_node *vectors, sy_ints indexed, sy_ints sizes, const int64_t *strides, sy_dtype dtype);

// Runs of adjacent elements, and the position at which each starts.
typedef struct sy_runs {
  sy_node *starts, *elements; // [count] and [count, length]
} sy_runs;

// Returns the updates of a scatter as runs, for an operand that has these strides and starts at `offset`. The scatter's
// windows must span every dimension that is not indexed. A window that is out of range starts at -1.
sy_runs sy_scatter_runs(const sy_node *scatter, const int64_t *strides, sy_node *offset);
int64_t sy_count_scatter_runs(const sy_node *scatter, const int64_t *strides); // 0 for any other node
