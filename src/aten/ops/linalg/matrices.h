// What the lowerings of linear algebra share. They work on batches of matrices in the last two dimensions.
#pragma once

#include "aten/program/lowering.h"
#include "aten/program/nodes.h"

// A factorization takes a panel of columns at a time: a loop factors the panel, and products update the rest. The
// panels are unrolled, and a matrix with more than SY_MOST_STEPS columns is declined.
enum { SY_PANEL = 32, SY_MOST_STEPS = 256 };
bool sy_may_factor(sy_lowering *l, int64_t steps); // false once the lowering has failed

static inline int64_t sy_rows(const sy_node *x) { return x->type.dims[sy_max64(x->type.rank - 2, 0)]; }
static inline int64_t sy_columns(const sy_node *x) { return x->type.dims[sy_max64(x->type.rank - 1, 0)]; }
static inline sy_ints sy_batch(const sy_node *x) { return (sy_ints){(int)sy_max64(x->type.rank - 2, 0), x->type.dims}; }

// These join two matrices, and give what is left of one without its first rows or columns.
static inline sy_node *sy_above(sy_node *a, sy_node *b) {
  return sy_concatenate(2, (sy_node *[]){a, b}, sy_batch(a).n);
}
static inline sy_node *sy_beside(sy_node *a, sy_node *b) {
  return sy_concatenate(2, (sy_node *[]){a, b}, a->type.rank - 1);
}
static inline sy_node *sy_rows_from(sy_node *x, int64_t first) {
  return sy_narrow(x, sy_batch(x).n, first, sy_rows(x) - first);
}
static inline sy_node *sy_columns_from(sy_node *x, int64_t first) {
  return sy_narrow(x, sy_batch(x).n + 1, first, sy_columns(x) - first);
}

// These fail unless the tensor is at least 2-D, and f32, f64 or complex.
sy_node *sy_read_matrices(sy_lowering *l, const sy_arg *arg);
sy_node *sy_read_squares(sy_lowering *l, const sy_arg *arg);
// Checks that a x = b (or x a = b) is a system, and broadcasts the batches of the two against each other.
void sy_match_system(sy_lowering *l, sy_node **a, sy_node **b, bool left);
void sy_yield_matrices(sy_lowering *l, sy_node *x); // column by column in memory, as LAPACK leaves them

sy_list sy_batch_of(const sy_node *x, sy_ints sizes); // the batch of x, followed by `sizes`
sy_node *sy_transposed(sy_node *x);
sy_node *sy_adjoint(sy_node *x);
sy_node *sy_multiply(sy_node *a, sy_node *b); // at the highest precision
sy_node *sy_solve_with(sy_node *a, sy_node *b, bool left, sy_triangle triangle);
sy_node *sy_leading(sy_node *x, int64_t rows, int64_t columns);
sy_node *sy_eye_like(const sy_node *x);
sy_node *sy_side(sy_node *x, sy_direction direction); // zero except where the row compares so with the column
sy_node *sy_unit_lower(sy_node *x);
sy_node *sy_diagonal(sy_node *x);
sy_node *sy_first_flagged(sy_node *flags); // LAPACK's info: its place in the last dimension, from 1; 0 for none
