// Sorting and searching, for the lowerings that are built on them. NaN counts as the largest value.
#pragma once

#include "aten/program/nodes.h"

// Values, and the places along a dimension that they come from. The first of equals comes first.
typedef struct sy_ranked {
  sy_node *values, *places;
} sy_ranked;

sy_node *sy_is_below(sy_node *a, sy_node *b);
sy_ranked sy_sorted(sy_node *x, int dim, bool descending);
sy_ranked sy_best(sy_op op, sy_node *x, int dim); // SY_OP_MAXIMUM or SY_OP_MINIMUM
sy_node *sy_run_starts(sy_node *x, int dim);      // where an element differs from the one before it, or is the first
// For two matrices with as many rows: how many entries of the rising row are below each value, or also equal to it.
sy_node *sy_bisect(sy_node *table, sy_node *values, bool also_equal);

// Parts of what sy_sorted would give, in time that is linear in the length. A position has the index type of that
// length, and like the results of the last three it lacks `dim`.
sy_ranked sy_leading_values(sy_node *x, int dim, bool descending, int64_t count);
sy_ranked sy_nth_value(sy_node *x, int dim, sy_node *position);
sy_ranked sy_ranked_at(sy_ranked all, int dim, sy_node *position);
sy_node *sy_count_numbers(sy_node *x, int dim); // the position of the first NaN
