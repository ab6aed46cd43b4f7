// Users' indices, made safe for gather and scatter, which would silently clamp or drop a bad one.
#pragma once

#include "aten/program/lowering.h"

// Reads indices into a dimension of `size`, in the narrowest index type. One that is out of range fails the next read
// from the device. With `wrap`, a negative one counts from the end.
sy_node *sy_read_indices(sy_lowering *l, const sy_arg *arg, int64_t size, bool wrap);
// Stacks one array of coordinates for each indexed dimension into the index vectors of a gather or scatter.
sy_node *sy_index_vectors(int count, sy_node **coordinates, sy_ints sizes);
// What is written at the indices: a number, or a tensor that must already have the type.
sy_node *sy_read_source(sy_lowering *l, const sy_arg *source, sy_dtype dtype);

// torch.gather and torch.scatter, with indices that are in range. `op` is as for sy_put.
sy_node *sy_take_along(sy_node *x, int dim, sy_node *index);
sy_node *sy_put_along(sy_node *x, int dim, sy_node *index, sy_node *updates, sy_op op);

// These flatten the mask.
sy_node *sy_count_true(sy_node *mask);                 // a vector of one
sy_node *sy_true_before(sy_node *mask);                // how many come before each element
sy_node *sy_true_places(sy_node *mask, int64_t count); // of the first `count`, in order; anything past the last
