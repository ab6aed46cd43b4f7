#include "aten/ops/linalg/matrices.h"

#include <math.h>

#include "aten/program/promote.h"

sy_node *sy_read_matrices(sy_lowering *l, const sy_arg *arg) {
  sy_dtype dtype = sy_dtype_of(arg);
  if (sy_sizes_of(arg).n < 2) return sy_fail(l, SY_INVALID, "the input tensor must have at least 2 dimensions");
  if (sy_is_inexact(dtype) && sy_compute_dtype(dtype) == dtype) return sy_read(l, arg);
  return sy_fail(l, SY_INVALID, "expected a Float, Double or complex tensor, but got %s", sy_dtype_name(dtype));
}

sy_node *sy_read_squares(sy_lowering *l, const sy_arg *arg) {
  sy_node *a = sy_read_matrices(l, arg);
  if (sy_rows(a) == sy_columns(a)) return a;
  return sy_fail(l, SY_INVALID, "expected batches of square matrices, but got the size %s", sy_show(sy_dims(a)).text);
}

bool sy_may_factor(sy_lowering *l, int64_t steps) {
  if (steps > SY_MOST_STEPS) sy_fail(l, SY_UNIMPLEMENTED, "matrices larger than %d are not factored", SY_MOST_STEPS);
  return !sy_failed(l);
}

static sy_node *with_batch(sy_node *x, sy_list sizes) {
  sy_extend(&sizes, 2, (int64_t[]){sy_rows(x), sy_columns(x)});
  return sy_expand(x, SY_VIEW(sizes));
}

void sy_match_system(sy_lowering *l, sy_node **a, sy_node **b, bool left) {
  SY_EXPECT(l, (*a)->type.dtype == (*b)->type.dtype, "Expected A and B to have the same dtype, but got %s and %s",
            sy_dtype_name((*a)->type.dtype), sy_dtype_name((*b)->type.dtype));
  SY_EXPECT(l, sy_rows(*a) == (left ? sy_rows(*b) : sy_columns(*b)), "Incompatible shapes of A and B (%s and %s)",
            sy_show(sy_dims(*a)).text, sy_show(sy_dims(*b)).text);
  sy_list batch = sy_broadcast_sizes(l, sy_batch(*a), sy_batch(*b));
  *a = with_batch(*a, batch);
  *b = with_batch(*b, batch);
}

void sy_yield_matrices(sy_lowering *l, sy_node *x) {
  if (sy_failed(l)) return;
  sy_list order = sy_range(0, x->type.rank - 2);
  sy_extend(&order, 2, (int64_t[]){x->type.rank - 1, x->type.rank - 2});
  sy_yield_ordered(l, x, SY_VIEW(order));
}

sy_list sy_batch_of(const sy_node *x, sy_ints sizes) {
  sy_list all = sy_list_of(sy_batch(x));
  sy_extend(&all, sizes.n, sizes.v);
  return all;
}

sy_node *sy_transposed(sy_node *x) { return sy_move_dim(x, sy_batch(x).n, sy_batch(x).n + 1); }

sy_node *sy_adjoint(sy_node *x) { return sy_conj(sy_transposed(x)); }

sy_node *sy_multiply(sy_node *a, sy_node *b) {
  sy_list batch = sy_range(0, sy_batch(a).n);
  sy_dot_dims dims = {SY_VIEW(batch), SY_VIEW(batch), SY_INTS(batch.n + 1), SY_INTS(batch.n)};
  return sy_dot(a, b, &dims, a->type.dtype, SY_PRECISION_HIGHEST);
}

sy_node *sy_leading(sy_node *x, int64_t rows, int64_t columns) {
  return sy_narrow(sy_narrow(x, sy_batch(x).n, 0, rows), sy_batch(x).n + 1, 0, columns);
}

static sy_node *row_against_column(const sy_node *x, sy_direction direction) {
  sy_dtype index = sy_index_dtype(sy_max64(sy_rows(x), sy_columns(x)));
  int rows = sy_batch(x).n;
  return sy_compare(direction, sy_iota(x->func, index, sy_dims(x), rows),
                    sy_iota(x->func, index, sy_dims(x), rows + 1));
}

sy_node *sy_eye_like(const sy_node *x) { return sy_cast(row_against_column(x, SY_EQ), x->type.dtype); }

sy_node *sy_side(sy_node *x, sy_direction direction) {
  return sy_select(row_against_column(x, direction), x, sy_like(x, 0));
}

sy_node *sy_unit_lower(sy_node *x) { return sy_select(row_against_column(x, SY_GT), x, sy_eye_like(x)); }

sy_node *sy_diagonal(sy_node *x) {
  int64_t count = sy_min64(sy_rows(x), sy_columns(x));
  return sy_fold(SY_OP_ADD, sy_side(sy_leading(x, count, count), SY_EQ), SY_INTS(x->type.rank - 1));
}

// An infinite element of the diagonal makes its unknown zero in LAPACK, which UniPC's schedulers count on, but NaN in
// XLA. So such an equation is divided by that element first, and every other by 1.
static void remove_infinite_pivots(sy_node **a, sy_node **b, bool left, bool transposed) {
  int rows = sy_batch(*a).n;
  sy_node *pivots = sy_diagonal(*a);
  sy_node *divisors = sy_select(sy_is(sy_abs(pivots), SY_EQ, INFINITY), pivots, sy_like(pivots, 1));
  sy_node *of_a = sy_unfold_like(divisors, *a, SY_INTS(rows + (left != transposed)));
  sy_node *infinite = sy_and(row_against_column(*a, SY_EQ), sy_is(of_a, SY_NE, 1));
  *a = sy_select(infinite, sy_like(*a, 1), sy_div(*a, of_a));
  *b = sy_div(*b, sy_unfold_like(divisors, *b, SY_INTS(rows + left)));
}

sy_node *sy_solve_with(sy_node *a, sy_node *b, bool left, sy_triangle triangle) {
  if (sy_type_count(&b->type) == 0) return b;
  if (sy_is_float(a->type.dtype) && !triangle.unit_diagonal) {
    remove_infinite_pivots(&a, &b, left, triangle.transposition != SY_NO_TRANSPOSE);
  }
  return sy_triangular_solve(a, b, left, triangle);
}

sy_node *sy_first_flagged(sy_node *flags) {
  int last = (int)sy_max64(flags->type.rank - 1, 0);
  sy_node *places = sy_plus(sy_iota(flags->func, SY_I32, sy_dims(flags), last), 1);
  sy_node *first = sy_fold(SY_OP_MINIMUM, sy_select(flags, places, sy_like(places, INT32_MAX)), SY_INTS(last));
  return sy_select(sy_is(first, SY_EQ, INT32_MAX), sy_like(first, 0), first);
}
