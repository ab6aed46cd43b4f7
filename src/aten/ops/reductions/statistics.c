// Medians and other order statistics, running extremes, and histograms.
#include <math.h>

#include "aten/ops/common/indices.h"
#include "aten/ops/common/search.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/reductions/reduction.h"
#include "aten/program/promote.h"

// These give the position along `dim`, in sorted order, of the value that is wanted. The result lacks that dimension.
static sy_node *median_position(sy_node *x, int dim, bool ignore_nan) {
  int64_t length = x->type.dims[dim];
  sy_node *numbers = sy_count_numbers(x, dim);
  sy_node *middle = sy_like_int(numbers, (length - 1) / 2);
  if (ignore_nan) return sy_select(sy_is(numbers, SY_GT, 0), sy_over(sy_plus(numbers, -1), 2), middle);
  return sy_select(sy_is(numbers, SY_LT, (double)length), numbers, middle);
}

// The mode is at the end of the first of the longest runs of equal values.
static sy_node *mode_position(sy_node *sorted, int dim) {
  sy_node *places = sy_iota_like(sorted, dim);
  sy_node *starts = sy_scan_by(SY_OP_MAXIMUM, sy_select(sy_run_starts(sorted, dim), places, sy_like(places, 0)), dim);
  return sy_arg_extreme(SY_OP_MAXIMUM, sy_sub(places, starts), dim).indices;
}

enum { MEDIAN, NAN_MEDIAN, MODE, KTH };

static sy_indexed_values select_along(sy_node *x, int dim, int kind, const sy_arg *k) {
  if (kind == MODE) {
    sy_indexed_values sorted = sy_sorted(x, dim, false);
    return sy_sorted_at(sorted, dim, mode_position(sorted.values, dim));
  }
  sy_node *middle = median_position(x, dim, kind == NAN_MEDIAN);
  return sy_nth_value(x, dim, kind == KTH ? sy_like_int(middle, k->integer - 1) : middle);
}

static void lower_selection(sy_lowering *l, const sy_arg *a) {
  int kind = sy_current_op(l)->variant;
  const sy_arg *along = &a[kind == KTH ? 2 : 1];
  sy_list dims = sy_reduced_dims(l, &a[0], along);
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_node *x = sy_as_stored(l, sy_read_wide(l, &a[0]), dtype);
  if (dims.n != 1) x = sy_flatten(x);
  if (!sy_given(along) && sy_type_count(&x->type) == 0) {
    bool wraps = sy_is_integer(dtype) && sy_dtype_bytes(dtype) >= 4; // as the CPU casts NaN
    sy_yield(l, sy_splat(x->func, dtype, SY_NO_INTS, wraps ? -INFINITY : NAN));
    return;
  }
  sy_expect_elements(l, &a[0], &dims);
  int dim = dims.n == 1 ? (int)dims.v[0] : 0;
  SY_EXPECT(l, kind != KTH || (a[1].integer >= 1 && a[1].integer <= x->type.dims[dim]),
            "selected number k out of range for dimension %d", dim);
  if (sy_failed(l)) return;
  sy_indexed_values chosen = select_along(x, dim, kind, &a[1]);
  sy_yield_reduced(l, sy_convert(chosen.values, dtype), &a[0], &dims, &along[1]);
  if (sy_given(along)) sy_yield_reduced(l, sy_convert(chosen.indices, SY_I64), &a[0], &dims, &along[1]);
}

// Among equal extremes, and among NaNs, the index is that of the last.
static void lower_running_extreme(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  sy_node *x = sy_at_least_1d(sy_as_stored(l, sy_read_wide(l, &a[0]), dtype));
  int dim = sy_wrap_dim(l, a[1].integer, x->type.rank);
  sy_node *y = sy_scan_by((sy_op)sy_current_op(l)->variant, x, dim), *places = sy_iota_like(x, dim);
  places = sy_select(sy_or(sy_compare(SY_EQ, x, y), sy_is_nan(x)), places, sy_like(places, 0));
  sy_yield(l, sy_reshape(sy_convert(y, dtype), sy_sizes_of(&a[0])));
  sy_yield(l, sy_reshape(sy_convert(sy_scan_by(SY_OP_MAXIMUM, places, dim), SY_I64), sy_sizes_of(&a[0])));
}

static void lower_logcumsumexp(sy_lowering *l, const sy_arg *a) {
  sy_node *x = sy_read_wide(l, &a[0]);
  SY_EXPECT(l, sy_is_float(x->type.dtype), "not implemented for '%s'", sy_dtype_name(x->type.dtype));
  sy_func *body = sy_func_create(x->func->module);
  sy_type scalar = {.dtype = x->type.dtype};
  sy_node *left = sy_parameter(body, &scalar), *right = sy_parameter(body, &scalar), *high = sy_max(left, right);
  sy_node *gap = sy_select(sy_compare(SY_EQ, left, right), sy_like(left, 0), sy_sub(sy_min(left, right), high));
  sy_func_return(body, 1, (sy_node *[]){sy_add(high, sy_unary(SY_OP_LOG1P, sy_exp(gap)))});
  sy_node *nothing = sy_splat(x->func, x->type.dtype, SY_NO_INTS, -INFINITY);
  sy_yield(l,
           sy_convert(sy_scan_with(body, nothing, x, sy_wrap_dim(l, a[1].integer, x->type.rank)), sy_dtype_of(&a[0])));
}

static void measure_bincount(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_is_integer(sy_dtype_of(&a[0])) && sy_sizes_of(&a[0]).n == 1,
            "bincount only supports 1-d non-negative integral inputs.");
  sy_node *x = sy_read(l, &a[0]);
  sy_node *ends[] = {sy_flatten(sy_reduce_all(SY_OP_MINIMUM, x)), sy_flatten(sy_reduce_all(SY_OP_MAXIMUM, x))};
  sy_yield(l, sy_convert(sy_concatenate(2, ends, 0), x->type.dtype == SY_I64 ? SY_I64 : SY_I32));
}

static void lower_bincount(sy_lowering *l, const sy_arg *a) {
  int64_t count = sy_sizes_of(&a[0]).v[0], least = sy_measured(l).v[0], most = count ? sy_measured(l).v[1] : -1;
  SY_EXPECT(l, least >= 0, "bincount only supports 1-d non-negative integral inputs.");
  SY_EXPECT(l, a[2].integer >= 0, "minlength should be >= 0");
  SY_EXPECT(l, most < SY_MAX_BYTES, "the largest value is too large to have a bin");
  bool weighted = sy_given(&a[1]) && count > 0;
  SY_EXPECT(l, !weighted || sy_ints_equal(sy_sizes_of(&a[1]), SY_INTS(count)),
            "weights should be 1-d and have the same length as input");
  int64_t bins = sy_max64(most + 1, a[2].integer);
  sy_node *weights = weighted ? sy_read_as(l, &a[1], sy_dtype_of(&a[1]) == SY_F32 ? SY_F32 : SY_F64)
                              : sy_splat_int(sy_main(l), sy_index_dtype(count), SY_INTS(count), 1);
  sy_node *y = sy_splat_int(sy_main(l), weights->type.dtype, SY_INTS(bins), 0);
  y = sy_put(y, 0, sy_read_as(l, &a[0], sy_index_dtype(bins)), weights, SY_OP_ADD);
  sy_yield(l, weighted ? y : sy_convert(y, SY_I64));
}

// The bin of each element, which means nothing unless the element is inside the histogram's range.
typedef struct binned {
  sy_node *bin, *inside;
} binned;

// Equal bounds stand for the range of the data, which is widened if it is a single point.
static void find_range(sy_node *x, sy_node **low, sy_node **high) {
  sy_node *least = sy_reduce_all(SY_OP_MINIMUM, x), *most = sy_reduce_all(SY_OP_MAXIMUM, x);
  sy_node *margin = sy_convert(sy_compare(SY_EQ, least, most), x->type.dtype);
  *low = sy_sub(least, margin);
  *high = sy_add(most, margin);
}

static binned bin_floats(sy_lowering *l, const sy_arg *a, int64_t bins) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  double from = sy_fixed_or(&a[2], 0), to = sy_fixed_or(&a[3], 0);
  sy_node *x = sy_flatten(sy_as_stored(l, sy_read_wide(l, &a[0]), dtype));
  sy_node *low = sy_splat(x->func, x->type.dtype, SY_NO_INTS, from), *high = sy_like(low, to);
  if (from == to && x->type.dims[0] > 0) {
    find_range(x, &low, &high);
    sy_fail_if(l, sy_not(sy_is(sy_max(sy_abs(low), sy_abs(high)), SY_LT, INFINITY)), SY_INVALID,
               "the range of the data is not finite");
  }
  low = sy_round_to(low, dtype);
  high = sy_round_to(high, dtype);
  // PyTorch rounds each step to the tensor's type.
  sy_node *scaled = sy_round_to(sy_times(sy_round_to(sy_sub(x, low), dtype), (double)bins), dtype);
  sy_node *bin = sy_round_to(sy_div(scaled, sy_round_to(sy_sub(high, low), dtype)), dtype);
  return (binned){bin, sy_and(sy_compare(SY_GE, x, low), sy_compare(SY_LE, x, high))};
}

// Returns the floor of x * bins / range for unsigned x <= range, in a type that need only hold range and 2 * bins^2. It
// divides by the whole part of a bin's width, and then corrects for the fraction that this left out.
static sy_node *scale_exactly(sy_node *x, sy_node *bins, sy_node *range) {
  sy_node *zero = sy_like(range, 0), *one = sy_like(range, 1), *width = sy_div(range, bins);
  sy_node *guess = sy_select(sy_compare(SY_EQ, width, zero), zero, sy_div(x, sy_max(width, one)));
  sy_node *over = sy_mul(sy_sub(x, sy_mul(guess, width)), bins);
  sy_node *under = sy_mul(guess, sy_sub(range, sy_mul(width, bins)));
  sy_node *raised = sy_add(guess, sy_div(sy_sub(over, under), range));
  sy_node *lowered = sy_sub(sy_sub(guess, one), sy_div(sy_sub(sy_sub(under, over), one), range));
  return sy_select(sy_compare(SY_GE, over, under), raised, lowered);
}

static bool fits_int64(const sy_arg *bound) {
  return bound->scalar.dtype == SY_I64 || fabs(sy_fixed_or(bound, 0)) < 0x1p63;
}

static int64_t truncated(const sy_arg *bound) {
  return sy_is_float(bound->scalar.dtype) ? (int64_t)bound->scalar.real : bound->scalar.integer;
}

// As on CUDA, the bounds are truncated and the arithmetic is exact.
static binned bin_integers(sy_lowering *l, const sy_arg *a, int64_t bins) {
  int64_t from = truncated(&a[2]), to = truncated(&a[3]);
  bool narrow = sy_dtype_of(&a[0]) != SY_I64 && from >= INT32_MIN && to <= INT32_MAX && bins <= 1 << 15;
  sy_dtype with_sign = narrow ? SY_I32 : SY_I64, without = narrow ? SY_U32 : SY_U64;
  sy_node *x = sy_flatten(sy_read_as(l, &a[0], with_sign));
  sy_node *low = sy_splat_int(x->func, with_sign, SY_NO_INTS, from), *high = sy_like_int(low, to);
  if (from == to) find_range(x, &low, &high);
  // An element below the range wraps to a distance beyond it.
  sy_node *distance = sy_bitcast(sy_sub(x, low), without), *range = sy_bitcast(sy_sub(high, low), without);
  return (binned){scale_exactly(distance, sy_like_int(range, bins), range), sy_compare(SY_LE, distance, range)};
}

static void lower_histc(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[0]);
  int64_t bins = a[1].integer;
  double from = sy_fixed_or(&a[2], 0), to = sy_fixed_or(&a[3], 0);
  bool whole = sy_is_integer(dtype) && (dtype == SY_U8 || !sy_is_unsigned(dtype));
  SY_EXPECT(l, whole || sy_is_float(dtype), "not implemented for '%s'", sy_dtype_name(dtype));
  SY_EXPECT(l, bins > 0, "bins must be > 0, but got %" PRId64, bins);
  SY_EXPECT(l, isfinite(from) && isfinite(to) && from <= to, "the range [%g, %g] must be finite and rise", from, to);
  SY_EXPECT(l, !whole || (fits_int64(&a[2]) && fits_int64(&a[3])),
            "the range [%g, %g] cannot be converted to int64 without overflow", from, to);
  binned found = whole ? bin_integers(l, a, bins) : bin_floats(l, a, bins);
  if (sy_failed(l)) return;
  sy_node *bin = sy_clip(sy_convert(found.bin, sy_index_dtype(bins)), 0, (double)bins - 1);
  sy_node *inside = sy_convert(found.inside, sy_index_dtype(bin->type.dims[0]));
  sy_node *counts = sy_splat_int(bin->func, inside->type.dtype, SY_INTS(bins), 0);
  sy_yield(l, sy_cast(sy_put(counts, 0, bin, inside, SY_OP_ADD), dtype));
}

const sy_aten_op sy_statistics_ops[] = {
    {"median", "Tensor self", lower_selection, .variant = MEDIAN},
    {"median.dim", "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)", lower_selection, .variant = MEDIAN},
    {"nanmedian", "Tensor self", lower_selection, .variant = NAN_MEDIAN},
    {"nanmedian.dim", "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)", lower_selection, .variant = NAN_MEDIAN},
    {"mode", "Tensor self, int dim, bool keepdim -> (Tensor, Tensor)", lower_selection, .variant = MODE},
    {"kthvalue", "Tensor self, int k, int dim, bool keepdim -> (Tensor, Tensor)", lower_selection, .variant = KTH},
    {"cummax", "Tensor self, int dim -> (Tensor, Tensor)", lower_running_extreme, .variant = SY_OP_MAXIMUM},
    {"cummin", "Tensor self, int dim -> (Tensor, Tensor)", lower_running_extreme, .variant = SY_OP_MINIMUM},
    {"_logcumsumexp", "Tensor self, int dim", .lower = lower_logcumsumexp},
    {"bincount", "Tensor self, Tensor? weights, int minlength", lower_bincount, .measure = measure_bincount},
    {"histc", "Tensor self, int bins, fixed Scalar min, fixed Scalar max", .lower = lower_histc},
    {0},
};
