#include "ir/algorithms/matrices.h"

#include <math.h>

sy_list sy_batch_of(const sy_node *x, sy_ints sizes) {
  sy_list all = sy_list_of(sy_batch(x));
  sy_extend(&all, sizes.n, sizes.v);
  return all;
}

sy_node *sy_transposed(sy_node *x) { return sy_move_dim(x, sy_batch(x).n, sy_batch(x).n + 1); }

sy_node *sy_adjoint(sy_node *x) { return sy_conj(sy_transposed(x)); }

sy_node *sy_matrix_product(sy_node *a, sy_node *b) {
  sy_list batch = sy_range(0, sy_batch(a).n);
  sy_dot_dims dims = {SY_VIEW(batch), SY_VIEW(batch), SY_INTS(batch.n + 1), SY_INTS(batch.n)};
  return sy_dot(a, b, &dims, a->type.dtype, SY_PRECISION_HIGHEST);
}

sy_node *sy_top_left(sy_node *x, int64_t rows, int64_t columns) {
  return sy_slice_along(sy_slice_along(x, sy_batch(x).n, 0, rows), sy_batch(x).n + 1, 0, columns);
}

static sy_node *row_against_column(const sy_node *x, sy_direction direction) {
  sy_dtype index = sy_index_dtype(sy_max64(sy_row_count(x), sy_column_count(x)));
  int rows = sy_batch(x).n;
  return sy_compare(direction, sy_iota(x->func, index, sy_dims(x), rows),
                    sy_iota(x->func, index, sy_dims(x), rows + 1));
}

sy_node *sy_eye_like(const sy_node *x) { return sy_select(row_against_column(x, SY_EQ), sy_like(x, 1), sy_like(x, 0)); }

sy_node *sy_keep_triangle(sy_node *x, sy_direction direction) {
  return sy_select(row_against_column(x, direction), x, sy_like(x, 0));
}

sy_node *sy_unit_lower(sy_node *x) { return sy_select(row_against_column(x, SY_GT), x, sy_eye_like(x)); }

sy_node *sy_diagonal(sy_node *x) {
  int64_t count = sy_min64(sy_row_count(x), sy_column_count(x));
  return sy_reduce_by(SY_OP_ADD, sy_keep_triangle(sy_top_left(x, count, count), SY_EQ), SY_INTS(x->type.rank - 1));
}

// In LAPACK an infinite element of the diagonal makes its unknown zero, which UniPC's schedulers rely on, but in XLA it
// gives NaN. Such an equation is therefore divided by that element first, and every other equation by 1.
static void remove_infinite_pivots(sy_node **a, sy_node **b, bool left, bool transposed) {
  int rows = sy_batch(*a).n;
  sy_node *pivots = sy_diagonal(*a);
  sy_node *divisors = sy_select(sy_is(sy_abs(pivots), SY_EQ, INFINITY), pivots, sy_like(pivots, 1));
  sy_node *of_a = sy_broadcast_like(divisors, *a, SY_INTS(rows + (left != transposed)));
  sy_node *infinite = sy_and(row_against_column(*a, SY_EQ), sy_is(of_a, SY_NE, 1));
  *a = sy_select(infinite, sy_like(*a, 1), sy_div(*a, of_a));
  *b = sy_div(*b, sy_broadcast_like(divisors, *b, SY_INTS(rows + left)));
}

sy_node *sy_solve_with(sy_node *a, sy_node *b, bool left, sy_triangle triangle) {
  if (sy_type_count(&b->type) == 0) return b;
  if (sy_is_float(a->type.dtype) && !triangle.unit_diagonal) {
    remove_infinite_pivots(&a, &b, left, triangle.transposition != SY_NO_TRANSPOSE);
  }
  return sy_triangular_solve(a, b, left, triangle);
}
