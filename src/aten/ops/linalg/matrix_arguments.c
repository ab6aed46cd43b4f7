#include "aten/ops/linalg/matrix_arguments.h"

#include "aten/program/promote.h"

sy_node *sy_read_matrices(sy_lowering *l, const sy_arg *arg) {
  sy_dtype dtype = sy_dtype_of(arg);
  if (sy_sizes_of(arg).n < 2) return sy_fail(l, SY_INVALID, "the input tensor must have at least 2 dimensions");
  if (sy_is_inexact(dtype) && sy_compute_dtype(dtype) == dtype) return sy_read(l, arg);
  return sy_fail(l, SY_INVALID, "expected a Float, Double or complex tensor, but got %s", sy_dtype_name(dtype));
}

sy_node *sy_read_squares(sy_lowering *l, const sy_arg *arg) {
  sy_node *a = sy_read_matrices(l, arg);
  if (sy_row_count(a) == sy_column_count(a)) return a;
  return sy_fail(l, SY_INVALID, "expected batches of square matrices, but got the size %s", sy_show(sy_dims(a)).text);
}

static sy_node *with_batch(sy_node *x, sy_list sizes) {
  sy_extend(&sizes, 2, (int64_t[]){sy_row_count(x), sy_column_count(x)});
  return sy_expand(x, SY_VIEW(sizes));
}

void sy_match_system(sy_lowering *l, sy_node **a, sy_node **b, bool left) {
  SY_EXPECT(l, (*a)->type.dtype == (*b)->type.dtype, "Expected A and B to have the same dtype, but got %s and %s",
            sy_dtype_name((*a)->type.dtype), sy_dtype_name((*b)->type.dtype));
  SY_EXPECT(l, sy_row_count(*a) == (left ? sy_row_count(*b) : sy_column_count(*b)),
            "Incompatible shapes of A and B (%s and %s)", sy_show(sy_dims(*a)).text, sy_show(sy_dims(*b)).text);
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

sy_node *sy_first_flagged(sy_node *flags) {
  int last = (int)sy_max64(flags->type.rank - 1, 0);
  sy_node *places = sy_plus(sy_iota(flags->func, SY_I32, sy_dims(flags), last), 1);
  sy_node *first = sy_reduce_by(SY_OP_MINIMUM, sy_select(flags, places, sy_like(places, INT32_MAX)), SY_INTS(last));
  return sy_select(sy_is(first, SY_EQ, INT32_MAX), sy_like(first, 0), first);
}
