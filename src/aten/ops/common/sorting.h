// Sorts and extremes that also tell where each value came from. NaN counts as the largest value.
#pragma once

#include "ir/algorithms/nodes.h"

// Values, and the indices along one dimension at which they were found. Among equal values the lowest index comes
// first.
typedef struct sy_indexed_values {
  sy_node *values, *indices;
} sy_indexed_values;

sy_node *sy_is_below(sy_node *a, sy_node *b); // the order of these sorts
sy_indexed_values sy_sorted(sy_node *x, int dim, bool descending);
sy_indexed_values sy_arg_extreme(sy_op op, sy_node *x, int dim); // `op` is SY_OP_MAXIMUM or SY_OP_MINIMUM
// Marks the first element along `dim`, and each one that differs from the one before it.
sy_node *sy_run_starts(sy_node *x, int dim);
