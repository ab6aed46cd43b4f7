#include "aten/ops/common/sorting.h"

static sy_node *scalar_parameter(sy_func *func, const sy_node *like) {
  return sy_parameter(func, &(sy_type){.dtype = like->type.dtype});
}

static sy_node *only_first_is_nan(sy_node *a, sy_node *b) { return sy_and(sy_is_nan(a), sy_not(sy_is_nan(b))); }

// Builds the region of an argmax or argmin. It keeps the better value, prefers NaN to any number, and prefers the lower
// index between equals.
static const sy_func *contest(const sy_node *values, const sy_node *places, sy_direction better) {
  sy_func *func = sy_func_create(values->func->module);
  sy_node *a = scalar_parameter(func, values), *i = scalar_parameter(func, places);
  sy_node *b = scalar_parameter(func, values), *j = scalar_parameter(func, places);
  sy_node *tie = sy_or(sy_compare(SY_EQ, a, b), sy_and(sy_is_nan(a), sy_is_nan(b)));
  sy_node *wins = sy_or(sy_or(sy_compare(better, a, b), only_first_is_nan(a, b)), sy_and(tie, sy_compare(SY_LT, i, j)));
  sy_func_return(func, 2, (sy_node *[]){sy_select(wins, a, b), sy_select(wins, i, j)});
  return func;
}

// Finds the extreme and then its index with two plain reductions. This is for huge arrays, because a plugin may store
// every pair of a value and its index while it reduces pairs.
static sy_indexed_values best_in_two_passes(sy_op op, sy_node *x, sy_node *places, int dim) {
  sy_node *best = sy_reduce_by(op, x, SY_INTS(dim));
  sy_node *wins =
      sy_or(sy_compare(op == SY_OP_MAXIMUM ? SY_GE : SY_LE, x, sy_broadcast_like(best, x, SY_INTS(dim))), sy_is_nan(x));
  places = sy_select(wins, places, sy_like_int(places, x->type.dims[dim] - 1));
  return (sy_indexed_values){best, sy_reduce_by(SY_OP_MINIMUM, places, SY_INTS(dim))};
}

static sy_indexed_values ranked(const sy_node *pair) { return (sy_indexed_values){pair->results[0], pair->results[1]}; }

sy_indexed_values sy_arg_extreme(sy_op op, sy_node *x, int dim) {
  sy_node *places = sy_iota_like(x, dim);
  if (sy_type_count(&x->type) > INT32_MAX) return best_in_two_passes(op, x, places, dim);
  sy_node *initial[] = {sy_identity(x->func, op, x->type.dtype),
                        sy_identity(x->func, SY_OP_MINIMUM, places->type.dtype)};
  const sy_func *body = contest(x, places, op == SY_OP_MAXIMUM ? SY_GT : SY_LT);
  return ranked(sy_reduce(2, (sy_node *[]){x, places}, initial, SY_INTS(dim), body));
}

sy_node *sy_is_below(sy_node *a, sy_node *b) { return sy_or(sy_compare(SY_LT, a, b), only_first_is_nan(b, a)); }

sy_indexed_values sy_sorted(sy_node *x, int dim, bool descending) {
  sy_node *places = sy_iota_like(x, dim);
  if (sy_type_count(&x->type) == 0) return (sy_indexed_values){x, places};
  sy_func *comparator = sy_func_create(x->func->module);
  sy_node *a = scalar_parameter(comparator, x), *b = scalar_parameter(comparator, x);
  for (int i = 0; i < 2; i++) scalar_parameter(comparator, places);
  sy_func_return(comparator, 1, (sy_node *[]){descending ? sy_is_below(b, a) : sy_is_below(a, b)});
  return ranked(sy_sort(2, (sy_node *[]){x, places}, dim, comparator));
}

sy_node *sy_run_starts(sy_node *x, int dim) {
  int64_t pairs = sy_max64(x->type.dims[dim] - 1, 0);
  sy_node *differs =
      sy_compare(SY_NE, sy_slice_along(x, dim, 0, pairs), sy_slice_along(x, dim, x->type.dims[dim] - pairs, pairs));
  sy_list before = sy_repeated(x->type.rank, 0), after = before;
  before.v[dim] = x->type.dims[dim] - pairs;
  return sy_pad(differs, sy_splat_int(x->func, SY_BOOL, SY_NO_INTS, 1), SY_VIEW(before), SY_VIEW(after), SY_NO_INTS);
}
