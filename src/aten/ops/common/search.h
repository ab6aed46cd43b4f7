// Finds a few of a row's ordered values in time that is linear in its length, and searches rows that are sorted.
#pragma once

#include "aten/ops/common/sorting.h"

// Returns the first `count` of what sy_sorted would return.
sy_indexed_values sy_top_k(sy_node *x, int dim, bool descending, int64_t count);

// A position is an index into a sorted row, in the index type of the row's length. An array of positions lacks `dim`,
// and so do the results of these three functions.
sy_indexed_values sy_nth_value(sy_node *x, int dim, sy_node *position);            // of the rows of x in rising order
sy_indexed_values sy_sorted_at(sy_indexed_values all, int dim, sy_node *position); // of rows that are sorted already
sy_node *sy_count_numbers(sy_node *x, int dim);                                    // counts what is not NaN

// Takes two matrices with the same number of rows, of which `table` rises along each row. For each value, it counts the
// entries of that row which are below it, or with `also_equal` those which are not above it.
sy_node *sy_bisect(sy_node *table, sy_node *values, bool also_equal);
