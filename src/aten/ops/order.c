// Ops that rank or look up values: argmax, sort, topk, searchsorted, isin. NaN counts as the largest value.
#include "aten/nodes.h"
#include "aten/ops/reduction.h"
#include "aten/ops/tables.h"
#include "aten/promote.h"

static sy_node *scalar_parameter(sy_func *func, const sy_node *like) {
  return sy_parameter(func, &(sy_type){.dtype = like->type.dtype});
}

static sy_node *only_first_is_nan(sy_node *a, sy_node *b) { return sy_and(sy_is_nan(a), sy_not(sy_is_nan(b))); }

// Keeps the better value, NaN above all, and of two equal ones the earlier.
static const sy_func *contest(const sy_node *values, const sy_node *places, sy_direction better) {
  sy_func *func = sy_func_create(values->func->module);
  sy_node *a = scalar_parameter(func, values), *i = scalar_parameter(func, places);
  sy_node *b = scalar_parameter(func, values), *j = scalar_parameter(func, places);
  sy_node *tie = sy_or(sy_compare(SY_EQ, a, b), sy_and(sy_is_nan(a), sy_is_nan(b)));
  sy_node *wins = sy_or(sy_or(sy_compare(better, a, b), only_first_is_nan(a, b)), sy_and(tie, sy_compare(SY_LT, i, j)));
  sy_func_return(func, 2, (sy_node *[]){sy_select(wins, a, b), sy_select(wins, i, j)});
  return func;
}

static void yield_best(sy_lowering *l, const sy_arg *a, bool with_values) {
  sy_op op = (sy_op)sy_current_op(l)->variant;
  sy_list dims = sy_reduced_dims(l, &a[0], &a[1]);
  sy_expect_elements(l, &a[0], &dims);
  sy_node *x = sy_read_wide(l, &a[0]);
  if (dims.n != 1) x = sy_flatten(x);
  int dim = dims.n == 1 ? (int)dims.v[0] : 0;
  sy_node *places = sy_iota(x->func, sy_index_dtype(x->type.dims[dim]), sy_dims(x), dim);
  sy_node *initial[] = {sy_identity(x->func, op, x->type.dtype),
                        sy_identity(x->func, SY_OP_MINIMUM, places->type.dtype)};
  const sy_func *body = contest(x, places, op == SY_OP_MAXIMUM ? SY_GT : SY_LT);
  sy_node *best = sy_reduce(2, (sy_node *[]){x, places}, initial, SY_INTS(dim), body);
  if (sy_failed(l)) return;
  if (with_values) sy_yield_reduced(l, sy_convert(best->results[0], sy_dtype_of(&a[0])), &a[0], &dims, &a[2]);
  sy_yield_reduced(l, sy_convert(best->results[1], SY_I64), &a[0], &dims, &a[2]);
}

static void lower_best_place(sy_lowering *l, const sy_arg *a) { yield_best(l, a, false); }

static void lower_best(sy_lowering *l, const sy_arg *a) { yield_best(l, a, true); }

static sy_node *is_below(sy_node *a, sy_node *b) { return sy_or(sy_compare(SY_LT, a, b), only_first_is_nan(b, a)); }

// Yields the first `count` of the sorted values and of their places; all of them if it is negative.
static void yield_sorted(sy_lowering *l, const sy_arg *input, int64_t along, bool descending, int64_t count) {
  sy_node *x = sy_at_least_1d(sy_read_wide(l, input));
  int dim = sy_wrap_dim(l, along, x->type.rank);
  SY_EXPECT(l, count <= x->type.dims[dim], "selected index k out of range");
  sy_node *places = sy_iota(x->func, sy_index_dtype(x->type.dims[dim]), sy_dims(x), dim);
  sy_func *comparator = sy_func_create(x->func->module);
  sy_node *a = scalar_parameter(comparator, x), *b = scalar_parameter(comparator, x);
  for (int i = 0; i < 2; i++) scalar_parameter(comparator, places);
  sy_func_return(comparator, 1, (sy_node *[]){descending ? is_below(b, a) : is_below(a, b)});
  sy_node *sorted = sy_sort(2, (sy_node *[]){x, places}, dim, comparator);
  for (int i = 0; i < sorted->nresults; i++) {
    sy_node *y = count < 0 ? sorted->results[i] : sy_narrow(sorted->results[i], dim, 0, count);
    if (sy_sizes_of(input).n == 0 && count != 0) y = sy_reshape(y, SY_NO_INTS);
    sy_yield(l, sy_convert(y, i ? SY_I64 : sy_dtype_of(input)));
  }
}

// `variant` is the place of the dim argument.
static void lower_sort(sy_lowering *l, const sy_arg *a) {
  const sy_arg *dim = &a[sy_current_op(l)->variant];
  yield_sorted(l, &a[0], dim[0].integer, sy_flag(&dim[1]), -1);
}

static void lower_topk(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, a[1].integer >= 0, "selected index k out of range");
  yield_sorted(l, &a[0], a[2].integer, sy_flag(&a[3]), a[1].integer);
}

// Compares every value with every entry of the last dimension of `table`, which becomes a new last dimension.
static sy_node *compare_all(sy_lowering *l, const sy_arg *values, const sy_arg *table, bool flat,
                            sy_direction direction) {
  sy_dtype dtype = sy_result_dtype(l, 2, (const sy_arg *[]){table, values}), wide = sy_compute_dtype(dtype);
  sy_node *x = sy_convert(sy_read_as(l, values, dtype), wide), *entries = sy_convert(sy_read_as(l, table, dtype), wide);
  if (flat) entries = sy_flatten(entries);
  if (sy_failed(l)) return x;
  int last = entries->type.rank - 1;
  sy_list sizes = sy_list_of(sy_dims(x));
  sy_push(&sizes, entries->type.dims[last]);
  x = sy_expand(sy_unsqueeze(x, x->type.rank), SY_VIEW(sizes));
  entries = sy_expand(last ? sy_unsqueeze(entries, last) : entries, SY_VIEW(sizes));
  return sy_compare(direction, entries, x);
}

static void lower_searchsorted(sy_lowering *l, const sy_arg *a) {
  sy_ints table = sy_sizes_of(&a[0]), values = sy_sizes_of(&a[1]);
  SY_SUPPORT(l, !sy_given(&a[5]), "a sorter is not lowered");
  bool right = sy_flag(&a[3]) || sy_text_is(&a[4], "right");
  SY_EXPECT(l, !sy_given(&a[4]) || sy_text_is(&a[4], right ? "right" : "left"),
            "side must be 'left' or 'right', and agree with right");
  bool batched = table.n > 1 && values.n == table.n &&
                 sy_ints_equal((sy_ints){table.n - 1, table.v}, (sy_ints){table.n - 1, values.v});
  SY_EXPECT(l, table.n == 1 || batched,
            "the boundaries should be 1-D, or match the input in all but the last dimension");
  sy_node *before = sy_not(compare_all(l, &a[1], &a[0], false, right ? SY_GT : SY_GE));
  sy_node *count = sy_fold(SY_OP_ADD, sy_convert(before, sy_index_dtype(table.v[table.n - 1])), SY_INTS(values.n));
  sy_yield(l, sy_convert(count, sy_flag(&a[2]) ? SY_I32 : SY_I64));
}

static void lower_isin(sy_lowering *l, const sy_arg *a) {
  sy_node *found = sy_fold(SY_OP_OR, compare_all(l, &a[0], &a[1], true, SY_EQ), SY_INTS(sy_sizes_of(&a[0]).n));
  sy_yield(l, sy_flag(&a[3]) ? sy_not(found) : found);
}

const sy_aten_op sy_order_ops[] = {
    {"argmax", lower_best_place, .variant = SY_OP_MAXIMUM},
    {"argmin", lower_best_place, .variant = SY_OP_MINIMUM},
    {"max.dim", lower_best, .variant = SY_OP_MAXIMUM},
    {"min.dim", lower_best, .variant = SY_OP_MINIMUM},
    {"sort", lower_sort, .variant = 1},
    {"sort.stable", lower_sort, .variant = 2},
    {"topk", .lower = lower_topk},
    {"searchsorted.Tensor searchsorted.Scalar", .lower = lower_searchsorted},
    {"isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor", .lower = lower_isin},
    {0},
};
