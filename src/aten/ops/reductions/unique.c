// The distinct elements or slices of a tensor. Both are handled as the rows of a matrix.
#include "aten/ops/common/indices.h"
#include "aten/ops/common/sorting.h"
#include "aten/ops/common/tables.h"

static sy_node *every_other_column(sy_node *x, int64_t first) {
  return sy_slice(x, SY_INTS(0, first), sy_dims(x), SY_INTS(1, 2));
}

// Replaces each pair of columns by one column of ranks that puts the rows in the same order.
static sy_node *merge_columns(sy_node *rows) {
  rows = sy_pad_along(rows, 1, 0, rows->type.dims[1] % 2, 0);
  sy_node *major = every_other_column(rows, 0), *minor = every_other_column(rows, 1);
  sy_node *by_minor = sy_sorted(minor, 0, false).indices;
  sy_indexed_values by_major = sy_sorted(sy_take_along(major, 0, by_minor), 0, false);
  sy_node *order = sy_take_along(by_minor, 0, by_major.indices);
  sy_node *starts = sy_or(sy_run_starts(by_major.values, 0), sy_run_starts(sy_take_along(minor, 0, order), 0));
  return sy_put_along(order, 0, order, sy_scan_by(SY_OP_ADD, sy_convert(starts, order->type.dtype), 0),
                      SY_OP_PARAMETER);
}

// The positions of an overload's arguments, with 0 for one that it lacks.
typedef struct form {
  int dim, inverse, counts;
  bool sorts;
} form;

enum { VALUES, VALUES_AND_COUNTS, SLICES, CONSECUTIVE, CONSECUTIVE_SLICES };

static const form forms[] = {
    [VALUES] = {0, 2, 0, true},       [VALUES_AND_COUNTS] = {0, 2, 3, true},   [SLICES] = {1, 3, 4, true},
    [CONSECUTIVE] = {3, 1, 2, false}, [CONSECUTIVE_SLICES] = {1, 2, 3, false},
};

typedef struct runs {
  const form *form;
  bool sliced;
  int dim;
  sy_node *x;              // flat unless it is sliced
  sy_node *order, *starts; // the slices in the order that puts equal ones together, and where each run begins there
  sy_node *ordered;        // the elements in that order, unless x is sliced
} runs;

static runs find_runs(sy_lowering *l, const sy_arg *a) {
  runs r = {.form = &forms[sy_current_op(l)->variant],
            .x = sy_as_stored(l, sy_read_wide(l, &a[0]), sy_dtype_of(&a[0]))};
  r.sliced = r.form->dim && sy_given(&a[r.form->dim]) && (r.x->type.rank > 0 || r.form != &forms[CONSECUTIVE]);
  if (r.sliced && r.x->type.rank == 0) sy_fail(l, SY_OUT_OF_RANGE, "a dimension is given, but the tensor has none");
  if (r.sliced) r.dim = sy_wrap_dim(l, a[r.form->dim].integer, r.x->type.rank);
  if (!r.sliced) r.x = sy_flatten(r.x);
  int64_t count = r.x->type.dims[r.dim], width = count ? sy_type_count(&r.x->type) / count : 1;
  if (width == 0)
    sy_fail(l, SY_INVALID, "There are 0 sized dimensions, and they aren't selected, so unique cannot be applied");
  sy_node *rows = sy_reshape(sy_move_dim(r.x, r.dim, 0), SY_INTS(count, width)), *keys = rows;
  while (r.form->sorts && keys->type.dims[1] > 1 && !sy_failed(l)) keys = merge_columns(keys);
  if (r.form->sorts) {
    sy_indexed_values sorted = sy_sorted(sy_flatten(keys), 0, false);
    r.order = sorted.indices;
    rows = width == 1 ? sy_reshape(sorted.values, sy_dims(rows)) : sy_take(rows, 0, r.order);
  } else {
    r.order = sy_iota(sy_main(l), sy_index_dtype(count), SY_INTS(count), 0);
  }
  r.ordered = sy_flatten(rows);
  r.starts = sy_reduce_by(SY_OP_OR, sy_run_starts(rows, 0), SY_INTS(1));
  return r;
}

static void measure_unique(sy_lowering *l, const sy_arg *a) { sy_yield(l, sy_count_true(find_runs(l, a).starts)); }

// A result that was not asked for is empty, except that the overloads along a dimension always return all three.
static void lower_unique(sy_lowering *l, const sy_arg *a) {
  runs r = find_runs(l, a);
  int64_t distinct = sy_measured(l).v[0];
  sy_node *firsts = sy_true_indices(r.starts, distinct), *nothing = sy_splat_int(sy_main(l), SY_I64, SY_INTS(0), 0);
  sy_node *values = r.sliced ? sy_take(r.x, r.dim, sy_take(r.order, 0, firsts)) : sy_take(r.ordered, 0, firsts);
  sy_yield(l, sy_convert(values, sy_dtype_of(&a[0])));
  sy_node *labels = sy_plus(sy_scan_by(SY_OP_ADD, sy_convert(r.starts, r.order->type.dtype), 0), -1);
  sy_node *inverse = sy_convert(sy_put(labels, 0, r.order, labels, SY_OP_PARAMETER), SY_I64);
  bool counted = r.form->counts && sy_flag(&a[r.form->counts]);
  bool inverted = sy_flag(&a[r.form->inverse]) || (counted && r.form->sorts);
  sy_yield(l, r.sliced ? inverse : inverted ? sy_reshape(inverse, sy_sizes_of(&a[0])) : nothing);
  if (!r.form->counts) return;
  sy_node *counts = sy_put(sy_like(firsts, 0), 0, labels, sy_like(labels, 1), SY_OP_ADD);
  sy_yield(l, r.sliced || counted ? sy_convert(counts, SY_I64) : nothing);
}

const sy_aten_op sy_unique_ops[] = {
    {"_unique", "Tensor self, bool sorted, bool return_inverse -> (Tensor, Tensor)", lower_unique, .variant = VALUES,
     .measure = measure_unique},
    {"_unique2", "Tensor self, bool sorted, bool return_inverse, bool return_counts -> (Tensor, Tensor, Tensor)",
     lower_unique, .variant = VALUES_AND_COUNTS, .measure = measure_unique},
    {"unique_dim",
     "Tensor self, int dim, bool sorted, bool return_inverse, bool return_counts -> (Tensor, Tensor, Tensor)",
     lower_unique, .variant = SLICES, .measure = measure_unique},
    {"unique_consecutive", "Tensor self, bool return_inverse, bool return_counts, int? dim -> (Tensor, Tensor, Tensor)",
     lower_unique, .variant = CONSECUTIVE, .measure = measure_unique},
    {"unique_dim_consecutive",
     "Tensor self, int dim, bool return_inverse, bool return_counts -> (Tensor, Tensor, Tensor)", lower_unique,
     .variant = CONSECUTIVE_SLICES, .measure = measure_unique},
    {0},
};
