// Advanced indexing, and the other ops whose result sizes depend on data.
#include "aten/ops/common/indices.h"
#include "aten/ops/common/selection.h"
#include "aten/ops/common/tables.h"
#include "aten/program/promote.h"
#include "ir/algorithms/nodes.h"

static void true_coordinates(sy_node *mask, int64_t count, sy_node **coordinates) {
  sy_unravel(sy_true_indices(mask, count), sy_dims(mask), coordinates);
}

static void measure_nonzero(sy_lowering *l, const sy_arg *a) {
  sy_yield(l, sy_count_true(sy_read_as(l, &a[0], SY_BOOL)));
}

static sy_node *coordinate_rows(sy_node *mask, int64_t count) {
  if (mask->type.rank == 0) return sy_splat_int(mask->func, SY_I64, SY_INTS(count, 0), 0);
  sy_node *coordinates[SY_MAX_RANK];
  true_coordinates(mask, count, coordinates);
  return sy_convert(sy_index_vectors(mask->type.rank, coordinates, SY_INTS(count)), SY_I64);
}

static void lower_nonzero(sy_lowering *l, const sy_arg *a) {
  sy_yield(l, coordinate_rows(sy_read_as(l, &a[0], SY_BOOL), sy_measured(l).v[0]));
}

// `found` has a row for each true element of the mask. Any rows after those get `filler`.
static sy_node *or_past_last(sy_node *found, sy_node *mask, int64_t filler) {
  sy_node *count = sy_expand(sy_convert(sy_count_true(mask), found->type.dtype), sy_dims(found));
  sy_node *holds = sy_compare(SY_LT, sy_convert(sy_iota_like(found, 0), found->type.dtype), count);
  return sy_select(holds, found, sy_like_int(found, filler));
}

static void lower_nonzero_static(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, a[1].integer >= 0, "'size' must be a non-negative integer");
  sy_node *mask = sy_read_as(l, &a[0], SY_BOOL);
  sy_yield(l, or_past_last(coordinate_rows(mask, a[1].integer), mask, a[2].integer));
}

static sy_node *read_selection(sy_lowering *l, const sy_arg *a) {
  if (sy_dtype_of(&a[1]) != SY_BOOL) return sy_fail(l, SY_INVALID, "expected BoolTensor for mask");
  sy_list sizes = sy_broadcast_sizes(l, sy_sizes_of(&a[0]), sy_sizes_of(&a[1]));
  return sy_expand(sy_read(l, &a[1]), SY_VIEW(sizes));
}

static void measure_masked_select(sy_lowering *l, const sy_arg *a) { sy_yield(l, sy_count_true(read_selection(l, a))); }

static void lower_masked_select(sy_lowering *l, const sy_arg *a) {
  sy_node *mask = read_selection(l, a), *x = sy_expand(sy_read(l, &a[0]), sy_dims(mask));
  sy_yield(l, sy_take(sy_flatten(x), 0, sy_true_indices(mask, sy_measured(l).v[0])));
}

// Returns the number of leading dimensions along which the mask varies. It is constant along the others.
static int varying_rank(const sy_arg *mask, int rank) {
  int constant = 0;
  for (int d = mask->tensor.rank - 1; d >= 0 && (mask->tensor.sizes[d] == 1 || mask->tensor.strides[d] == 0); d--)
    constant++;
  return (int)sy_max64(rank - constant, 1);
}

static void lower_masked_scatter(sy_lowering *l, const sy_arg *a) {
  sy_node *mask = read_selection(l, a), *x = sy_expand(sy_read(l, &a[0]), sy_dims(mask));
  sy_node *source = sy_flatten(sy_read_source(l, &a[2], x->type.dtype));
  if (sy_failed(l)) return;
  int rank = varying_rank(&a[1], x->type.rank);
  sy_node *windows = mask;
  for (int d = rank; d < x->type.rank; d++) windows = sy_slice_along(windows, d, 0, sy_min64(x->type.dims[d], 1));
  int64_t length = sy_product((int)sy_max64(x->type.rank - rank, 0), x->type.dims + rank);
  int64_t count = source->type.dims[0] / sy_max64(length, 1);
  sy_fail_if(l, sy_is(sy_count_true(windows), SY_GT, (double)count), SY_INVALID,
             "Number of elements of source < number of ones in mask");
  if (count == 0 || count > sy_type_count(&windows->type) / 4) {
    sy_yield(l, sy_select(mask, sy_reshape(sy_take(source, 0, sy_true_before(mask)), sy_dims(x)), x));
    return;
  }
  // A source that is much smaller than x is written to the windows that the mask picks, and the rest is not touched.
  sy_node *places = sy_true_indices(windows, count);
  sy_selection s = sy_select_flat(x, rank, or_past_last(places, windows, -1));
  source = sy_reshape(sy_slice_along(source, 0, 0, count * length), SY_VIEW(s.sizes));
  sy_yield(l, sy_put_selected(x, &s, source, (sy_combining){.op = SY_OP_PARAMETER}));
}

static sy_node *read_repeats(sy_lowering *l, const sy_arg *a) {
  sy_node *repeats = sy_read(l, &a[0]);
  if (repeats->type.rank == 1 && (repeats->type.dtype == SY_I64 || repeats->type.dtype == SY_I32)) return repeats;
  return sy_fail(l, SY_INVALID, "repeats has to be a 1-D Long or Int tensor");
}

static void measure_repeat_interleave(sy_lowering *l, const sy_arg *a) {
  sy_node *repeats = read_repeats(l, a);
  sy_fail_if(l, sy_is(repeats, SY_LT, 0), SY_INVALID, "repeats can not be negative");
  if (repeats->type.dtype == SY_I32) {
    sy_fail_if(l, sy_is(sy_reduce_all(SY_OP_ADD, sy_convert(repeats, SY_F32)), SY_GE, INT32_MAX), SY_INVALID,
               "the sum of the repeats is too large for their dtype, Int");
  }
  sy_yield(l, sy_flatten(sy_reduce_all(SY_OP_ADD, repeats)));
}

// The source index of an output element is the number of runs that end at or before it.
static void lower_repeat_interleave(sy_lowering *l, const sy_arg *a) {
  int64_t total = sy_measured(l).v[0];
  SY_EXPECT(l, sy_int_or(&a[1], total) == total, "output_size is not the sum of the repeats, which is %" PRId64, total);
  sy_node *repeats = read_repeats(l, a),
          *ends = sy_convert(sy_scan_by(SY_OP_ADD, repeats, 0), sy_index_dtype(total + 1));
  sy_node *ended = sy_splat_int(ends->func, repeats->type.dtype, SY_INTS(total), 0);
  sy_yield(l, sy_scan_by(SY_OP_ADD, sy_put(ended, 0, ends, sy_like(repeats, 1), SY_OP_ADD), 0));
}

static bool is_mask(const sy_arg *index) {
  return sy_given(index) && (sy_dtype_of(index) == SY_BOOL || sy_dtype_of(index) == SY_U8);
}

static sy_node *read_mask(sy_lowering *l, const sy_arg *mask, sy_ints sizes, int dim) {
  sy_ints own = sy_sizes_of(mask);
  if (own.n > 0 && dim + own.n <= sizes.n && sy_ints_equal(own, (sy_ints){own.n, sizes.v + dim}))
    return sy_read_as(l, mask, SY_BOOL);
  return sy_fail(l, SY_OUT_OF_RANGE,
                 "The shape of the mask %s does not match the shape of the indexed tensor %s at index %d",
                 sy_show(own).text, sy_show(sizes).text, dim);
}

static void measure_index(sy_lowering *l, const sy_arg *a) {
  const sy_arg *items = sy_items(l, &a[1]);
  sy_node *counts[SY_MAX_RANK];
  int nmasks = 0;
  for (int i = 0; i < a[1].count && i < SY_MAX_RANK; i++) {
    if (is_mask(&items[i])) counts[nmasks++] = sy_count_true(sy_read_as(l, &items[i], SY_BOOL));
  }
  if (nmasks) sy_yield(l, sy_index_vectors(nmasks, counts, SY_INTS(1)));
}

static void select_elements(sy_lowering *l, const sy_arg *a, sy_selection *s) {
  const sy_arg *items = sy_items(l, &a[1]);
  sy_ints sizes = sy_sizes_of(&a[0]);
  sy_node *coordinates[SY_MAX_RANK];
  sy_list indexed = {0};
  for (int i = 0, dim = 0, nmasks = 0; i < a[1].count && !sy_failed(l); i++) {
    SY_EXPECT_OR(SY_OUT_OF_RANGE, l, dim < sizes.n, "too many indices for tensor of dimension %d", sizes.n);
    if (!sy_given(&items[i])) {
      dim++;
    } else if (is_mask(&items[i])) {
      sy_node *mask = read_mask(l, &items[i], sizes, dim);
      true_coordinates(mask, sy_measured(l).v[nmasks++], coordinates + indexed.n);
      for (int d = 0; d < mask->type.rank; d++) sy_push(&indexed, dim++);
    } else {
      coordinates[indexed.n] = sy_read_indices(l, &items[i], sizes.v[dim], true);
      sy_push(&indexed, dim++);
    }
  }
  SY_EXPECT(l, indexed.n > 0, "at least one index must be provided");
  sy_list batch = {0};
  for (int i = 0; i < indexed.n; i++) batch = sy_broadcast_sizes(l, SY_VIEW(batch), sy_dims(coordinates[i]));
  if (!sy_failed(l)) *s = sy_select_windows(sizes, SY_VIEW(indexed), coordinates, SY_VIEW(batch));
}

static void lower_index(sy_lowering *l, const sy_arg *a) {
  sy_selection s = {0};
  select_elements(l, a, &s);
  if (!sy_failed(l)) sy_yield(l, sy_take_selected(sy_read(l, &a[0]), &s));
}

// x[mask] = number is a select, and needs no count of the true elements. Returns the mask's position among the indices
// if the call has that form, or -1.
static int lone_mask(sy_lowering *l, const sy_arg *a) {
  const sy_arg *items = sy_items(l, &a[1]);
  int place = -1;
  for (int i = 0; i < a[1].count; i++) {
    if (!sy_given(&items[i])) continue;
    if (place >= 0 || !is_mask(&items[i])) return -1;
    place = i;
  }
  return sy_sizes_of(&a[2]).n == 0 && !sy_flag(&a[3]) ? place : -1;
}

static void measure_index_put(sy_lowering *l, const sy_arg *a) {
  if (lone_mask(l, a) < 0) measure_index(l, a);
}

static void lower_index_put(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_read(l, &a[0]), *values = sy_read_fill(l, &a[2], x->type.dtype);
  SY_EXPECT(
      l, a[2].kind != SY_ARG_TENSOR || a[2].tensor.dtype == x->type.dtype || lone_mask(l, a) >= 0,
      "Index put requires the source and destination dtypes match, got %s for the destination and %s for the source.",
      sy_dtype_name(x->type.dtype), sy_dtype_name(a[2].tensor.dtype));
  int place = lone_mask(l, a);
  if (place >= 0) {
    sy_node *mask = read_mask(l, &sy_items(l, &a[1])[place], sy_dims(x), place);
    sy_list dims = sy_range(place, place + mask->type.rank);
    sy_yield(l, sy_select(sy_broadcast(mask, sy_dims(x), SY_VIEW(dims)), values, x));
    return;
  }
  sy_selection s = {0};
  select_elements(l, a, &s);
  while (values->type.rank > s.sizes.n && values->type.dims[0] == 1) {
    values = sy_reshape(values, (sy_ints){values->type.rank - 1, values->type.dims + 1});
  }
  values = sy_expand_checked(l, values, SY_VIEW(s.sizes));
  if (sy_failed(l)) return;
  sy_yield(l, sy_put_selected(x, &s, values, (sy_combining){.op = sy_flag(&a[3]) ? SY_OP_ADD : SY_OP_PARAMETER}));
}

const sy_aten_op sy_advanced_indexing_ops[] = {
    {"nonzero", "Tensor self", lower_nonzero, .measure = measure_nonzero},
    {"nonzero_static", "Tensor self, int size, int fill_value", .lower = lower_nonzero_static},
    {"masked_scatter", "Tensor self, Tensor mask, Tensor source", .lower = lower_masked_scatter},
    {"masked_select", "Tensor self, Tensor mask", lower_masked_select, .measure = measure_masked_select},
    {"repeat_interleave.Tensor", "Tensor repeats, int? output_size", lower_repeat_interleave,
     .measure = measure_repeat_interleave},
    {"index.Tensor", "Tensor self, Tensor?[] indices", lower_index, .measure = measure_index},
    {"index_put", "Tensor self, Tensor?[] indices, Tensor|Scalar values, bool accumulate", lower_index_put,
     .measure = measure_index_put},
    {"_index_put_impl_", "Tensor! self, Tensor?[] indices, Tensor values, bool accumulate, bool unsafe",
     lower_index_put, .measure = measure_index_put},
    {0},
};
