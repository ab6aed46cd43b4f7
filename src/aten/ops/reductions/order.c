// Ops that rank or look up values: argmax, sort, topk, searchsorted, isin. NaN counts as the largest value.

#include <math.h>

#include "aten/ops/common/indices.h"
#include "aten/ops/common/search.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/reductions/reduction.h"
#include "aten/program/promote.h"

static void yield_best(sy_lowering *l, const sy_arg *a, bool with_values) {
  sy_op op = (sy_op)sy_current_op(l)->variant;
  sy_list dims = sy_reduced_dims(l, &a[0], &a[1]);
  sy_expect_elements(l, &a[0], &dims);
  sy_node *x = sy_read_wide(l, &a[0]);
  if (dims.n != 1) x = sy_flatten(x);
  sy_indexed_values best = sy_arg_extreme(op, x, dims.n == 1 ? (int)dims.v[0] : 0);
  if (sy_failed(l)) return;
  if (with_values) sy_yield_reduced(l, sy_convert(best.values, sy_dtype_of(&a[0])), &a[0], &dims, &a[2]);
  sy_yield_reduced(l, sy_convert(best.indices, SY_I64), &a[0], &dims, &a[2]);
}

static void lower_best_place(sy_lowering *l, const sy_arg *a) { yield_best(l, a, false); }

static void lower_best(sy_lowering *l, const sy_arg *a) { yield_best(l, a, true); }

// Yields the first `count` of the sorted values and of their places; all of them if it is negative.
static void yield_sorted(sy_lowering *l, const sy_arg *input, int64_t along, bool descending, int64_t count) {
  sy_node *x = sy_at_least_1d(sy_read_wide(l, input));
  int dim = sy_wrap_dim(l, along, x->type.rank);
  SY_EXPECT(l, count <= x->type.dims[dim], "selected index k out of range");
  sy_indexed_values sorted = count < 0 ? sy_sorted(x, dim, descending) : sy_top_k(x, dim, descending, count);
  for (int i = 0; i < 2; i++) {
    sy_node *y = i ? sorted.indices : sorted.values;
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

// Reads an argument in the type to which the first two arguments are promoted.
static sy_node *read_promoted(sy_lowering *l, const sy_arg *a, int place) {
  sy_dtype dtype = sy_result_dtype(l, 2, (const sy_arg *[]){&a[0], &a[1]});
  if (sy_dtype_of(&a[place]) == dtype) return sy_read_as(l, &a[place], dtype);
  return sy_convert(sy_read_rounded(l, &a[place], dtype), dtype);
}

static void lower_searchsorted(sy_lowering *l, const sy_arg *a) {
  sy_ints table = sy_sizes_of(&a[0]), values = sy_sizes_of(&a[1]);
  SY_EXPECT(l, !sy_given(&a[5]) || sy_ints_equal(sy_sizes_of(&a[5]), table),
            "the sorter must have the sizes of the boundaries");
  bool right = sy_flag(&a[3]) || sy_text_is(&a[4], "right");
  SY_EXPECT(l, !sy_given(&a[4]) || sy_text_is(&a[4], right ? "right" : "left"),
            "side must be 'left' or 'right', and agree with right");
  bool batched = table.n > 1 && values.n == table.n &&
                 sy_ints_equal((sy_ints){table.n - 1, table.v}, (sy_ints){table.n - 1, values.v});
  SY_EXPECT(l, table.n == 1 || batched,
            "the boundaries should be 1-D, or match the input in all but the last dimension");
  sy_ints rows = SY_INTS(sy_product(table.n - 1, table.v), table.v[table.n - 1]);
  sy_node *entries = sy_reshape(read_promoted(l, a, 0), rows);
  if (sy_given(&a[5]))
    entries = sy_take_along(entries, 1, sy_reshape(sy_read_indices(l, &a[5], rows.v[1], false), rows));
  int64_t each = batched ? values.v[values.n - 1] : sy_product(values.n, values.v);
  sy_node *count = sy_bisect(entries, sy_reshape(sy_widen(read_promoted(l, a, 1)), SY_INTS(rows.v[0], each)), right);
  sy_yield(l, sy_reshape(sy_convert(count, sy_flag(&a[2]) ? SY_I32 : SY_I64), values));
}

// With so few values on either side, comparing every pair is cheaper than a sort.
enum { FEW_TO_MATCH = 16 };

// The next three functions take vectors, and mark the elements of x that are among the entries.
static sy_node *match_few_entries(sy_node *x, sy_node *entries) {
  sy_node *found = sy_splat_int(x->func, SY_BOOL, sy_dims(x), 0);
  for (int64_t i = 0; i < entries->type.dims[0]; i++) {
    found = sy_or(found, sy_compare(SY_EQ, x, sy_reshape(sy_slice_along(entries, 0, i, 1), SY_NO_INTS)));
  }
  return found;
}

static sy_node *match_few_values(sy_node *x, sy_node *entries) {
  sy_ints pairs = SY_INTS(x->type.dims[0], entries->type.dims[0]);
  return sy_reduce_by(
      SY_OP_OR, sy_compare(SY_EQ, sy_broadcast_along(x, pairs, 0), sy_broadcast_along(entries, pairs, 1)), SY_INTS(1));
}

static sy_node *match_by_bisection(sy_node *x, sy_node *entries) {
  sy_node *table = sy_sorted(sy_unsqueeze(entries, 0), 1, false).values, *rising = table;
  if (sy_is_float(table->type.dtype)) rising = sy_select(sy_is_nan(table), sy_like(table, INFINITY), table);
  x = sy_unsqueeze(x, 0);
  sy_node *place = sy_bisect(rising, x, false);
  place = sy_min(place, sy_like_int(place, entries->type.dims[0] - 1));
  return sy_compare(SY_EQ, sy_take_along(table, 1, place), x);
}

static void lower_isin(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_flatten(sy_widen(read_promoted(l, a, 0))), *entries = sy_flatten(sy_widen(read_promoted(l, a, 1)));
  sy_node *found = entries->type.dims[0] <= FEW_TO_MATCH ? match_few_entries(x, entries)
                   : x->type.dims[0] <= FEW_TO_MATCH     ? match_few_values(x, entries)
                                                         : match_by_bisection(x, entries);
  found = sy_reshape(found, sy_sizes_of(&a[0]));
  sy_yield(l, sy_flag(&a[3]) ? sy_not(found) : found);
}

const sy_aten_op sy_order_ops[] = {
    {"argmax", "Tensor self, int? dim, bool keepdim", lower_best_place, .variant = SY_OP_MAXIMUM},
    {"argmin", "Tensor self, int? dim, bool keepdim", lower_best_place, .variant = SY_OP_MINIMUM},
    {"max.dim", "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)", lower_best, .variant = SY_OP_MAXIMUM},
    {"min.dim", "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)", lower_best, .variant = SY_OP_MINIMUM},
    {"sort", "Tensor self, int dim, bool descending -> (Tensor, Tensor)", lower_sort, .variant = 1},
    {"sort.stable", "Tensor self, bool? stable, int dim, bool descending -> (Tensor, Tensor)", lower_sort,
     .variant = 2},
    {"topk", "Tensor self, int k, int dim, bool largest, bool sorted -> (Tensor, Tensor)", .lower = lower_topk},
    {"searchsorted.Tensor searchsorted.Scalar",
     "Tensor sorted_sequence, Tensor|Scalar self, bool out_int32, bool right, str? side, Tensor? sorter",
     .lower = lower_searchsorted},
    {"isin.Tensor_Tensor", "Tensor elements, Tensor test_elements, bool assume_unique, bool invert",
     .lower = lower_isin},
    {"isin.Tensor_Scalar", "Tensor elements, Scalar test_element, bool assume_unique, bool invert",
     .lower = lower_isin},
    {"isin.Scalar_Tensor", "Scalar element, Tensor test_elements, bool assume_unique, bool invert",
     .lower = lower_isin},
    {0},
};
