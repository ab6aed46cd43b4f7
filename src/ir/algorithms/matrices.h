// Operations on batches of matrices, which lie in the last two dimensions of an array.
#pragma once

#include "ir/algorithms/nodes.h"

// NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a rank is never negative or above the limit
static inline int64_t sy_row_count(const sy_node *x) { return x->type.dims[sy_max64(x->type.rank - 2, 0)]; }
static inline int64_t sy_column_count(const sy_node *x) { return x->type.dims[sy_max64(x->type.rank - 1, 0)]; }
static inline sy_ints sy_batch(const sy_node *x) { return (sy_ints){(int)sy_max64(x->type.rank - 2, 0), x->type.dims}; }

static inline sy_node *sy_vstack(sy_node *a, sy_node *b) {
  return sy_concatenate(2, (sy_node *[]){a, b}, sy_batch(a).n);
}
static inline sy_node *sy_hstack(sy_node *a, sy_node *b) {
  return sy_concatenate(2, (sy_node *[]){a, b}, a->type.rank - 1);
}
static inline sy_node *sy_rows_from(sy_node *x, int64_t first) {
  return sy_slice_along(x, sy_batch(x).n, first, sy_row_count(x) - first);
}
static inline sy_node *sy_columns_from(sy_node *x, int64_t first) {
  return sy_slice_along(x, sy_batch(x).n + 1, first, sy_column_count(x) - first);
}

sy_node *sy_top_left(sy_node *x, int64_t rows, int64_t columns);
sy_list sy_batch_of(const sy_node *x, sy_ints sizes); // the sizes of the batch of x, followed by `sizes`

sy_node *sy_transposed(sy_node *x);
sy_node *sy_adjoint(sy_node *x);
sy_node *sy_matrix_product(sy_node *a, sy_node *b); // at the highest precision
// Solves a triangular system, and treats empty matrices and infinite pivots as LAPACK does.
sy_node *sy_solve_with(sy_node *a, sy_node *b, bool left, sy_triangle triangle);

sy_node *sy_eye_like(const sy_node *x);
// Keeps the elements whose row compares with their column as `direction` says, and zeroes the others.
sy_node *sy_keep_triangle(sy_node *x, sy_direction direction);
sy_node *sy_unit_lower(sy_node *x); // keeps what is below the diagonal, and puts ones on it
sy_node *sy_diagonal(sy_node *x);

// QR and LU are blocked. An inner loop factors a panel of SY_PANEL columns one by one, and matrix products then update
// the columns after it. An outer loop walks over the panels. Shapes cannot change inside a loop, so the outer one
// multiplies the whole matrix each time, including the parts that are finished. To limit that waste, it stops half way,
// and a new stage starts on the quarter of the matrix that is left. The program grows with the logarithm of the size.
enum { SY_PANEL = 32 };

// Returns how many columns the first stage factors, out of more than SY_PANEL.
static inline int64_t sy_stage_columns(int64_t steps) { return sy_max64(steps / SY_PANEL / 2, 1) * SY_PANEL; }
