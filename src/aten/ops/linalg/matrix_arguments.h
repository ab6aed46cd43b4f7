// Reads the arguments and yields the results of linear algebra, with PyTorch's checks and LAPACK's conventions.
#pragma once

#include "aten/program/lowering.h"
#include "ir/algorithms/matrices.h"

// These two fail unless the tensor has at least two dimensions and is f32, f64 or complex.
sy_node *sy_read_matrices(sy_lowering *l, const sy_arg *arg);
sy_node *sy_read_squares(sy_lowering *l, const sy_arg *arg);
// Checks that a x = b (or x a = b) is a system of equations, and broadcasts the batches of a and b against each other.
void sy_match_system(sy_lowering *l, sy_node **a, sy_node **b, bool left);
// Yields matrices in column-major order, as LAPACK leaves them.
void sy_yield_matrices(sy_lowering *l, sy_node *x);
// Returns LAPACK's `info`: the index of the first true flag in the last dimension, counted from 1, or 0 if none is
// true.
sy_node *sy_first_flagged(sy_node *flags);

// Whether the factorizations of ir/core/composites.h take these matrices.
static inline bool sy_has_factorization_composite(const sy_node *x) {
  return sy_is_float(x->type.dtype) && sy_type_count(&x->type) > 0 && sy_row_count(x) <= INT32_MAX;
}
