// Users' indices, made safe for gather and scatter, which would silently clamp or drop a bad one.
#pragma once

#include "aten/ops/common/selection.h"
#include "aten/program/lowering.h"

// Reads indices into a dimension of `size`, in the narrowest index type. One that is out of range fails the next read
// from the device. With `wrap`, a negative one counts from the end.
sy_node *sy_read_indices(sy_lowering *l, const sy_arg *arg, int64_t size, bool wrap);
// Reads the values to write at the indices: a number, or a tensor that must already have the type.
sy_node *sy_read_source(sy_lowering *l, const sy_arg *source, sy_dtype dtype);

// These three treat the mask as a flat vector.
sy_node *sy_count_true(sy_node *mask);                  // returns a vector with one element
sy_node *sy_true_before(sy_node *mask);                 // counts the true elements before each element
sy_node *sy_true_indices(sy_node *mask, int64_t count); // of the first `count`; any surplus is arbitrary
