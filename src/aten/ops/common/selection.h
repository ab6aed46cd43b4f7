// Gathers and scatters in the terms of advanced indexing. A scatter of narrow floats accumulates in f32.
#pragma once

#include "ir/algorithms/nodes.h"

// What x[indices] addresses: a window of x for each element of the broadcast indices, the batch.
typedef struct sy_selection {
  sy_node *vectors;        // the batch, and then a coordinate for each indexed dimension
  sy_list indexed, window; // dimensions of x that are indexed, and dimensions of the result that are not
  sy_list slice, sizes;    // of one window of x, and of the result
  int place;               // of the batch among the result's dimensions
} sy_selection;

// Stacks one array of coordinates for each indexed dimension into the index vectors of a gather or scatter. It
// overwrites the list.
sy_node *sy_index_vectors(int count, sy_node **coordinates, sy_ints sizes);

// `indexed` rises, and has an array of coordinates for each entry, which broadcasts to `batch`.
sy_selection sy_select_windows(sy_ints sizes, sy_ints indexed, sy_node **coordinates, sy_ints batch);
sy_selection sy_select_slices(const sy_node *x, int dim, sy_node *index);   // as index_select does
sy_selection sy_select_elements(const sy_node *x, int dim, sy_node *index); // as gather does
// Selects by flat row-major indices into the first `rank` dimensions. An index of -1 is out of range.
sy_selection sy_select_flat(const sy_node *x, int rank, sy_node *places);
void sy_unravel(sy_node *places, sy_ints sizes, sy_node **coordinates);

sy_node *sy_take_selected(sy_node *x, const sy_selection *s);

typedef struct sy_combining {
  sy_op op;          // SY_OP_PARAMETER replaces
  bool without_self; // an element that is selected does not count its old value
  bool mean;         // the sum is divided by the number of its terms; one of integers is rounded down
} sy_combining;

// The updates have the selection's sizes, and x's type or its compute type. Windows that are out of range are dropped.
// Each element is rounded once, and a few updates of a large array need no other array of its size.
sy_node *sy_put_selected(sy_node *x, const sy_selection *s, sy_node *updates, sy_combining how);

// These two are torch.gather and torch.scatter, for indices that are in range. `op` is as for sy_put.
sy_node *sy_take_along(sy_node *x, int dim, sy_node *index);
sy_node *sy_put_along(sy_node *x, int dim, sy_node *index, sy_node *updates, sy_op op);
