// Average and max pooling and their gradients, over the last two or three dimensions, which a row's `variant` counts.
#include "aten/ops/common/floats.h"
#include "aten/ops/common/indices.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/spatial/sliding_window.h"
#include "aten/ops/spatial/taps.h"
#include "aten/ops/spatial/window.h"
#include "ir/algorithms/nodes.h"

// Every list has an entry for each dimension of the input; `padding` has two.
typedef struct pooling {
  int first; // spatial dimension
  sy_list sizes, strides, dilations, padding, outputs;
} pooling;

// Returns the first spatial dimension of a tensor, which may lack the batch dimension.
static int first_spatial(sy_lowering *l, const sy_arg *x) {
  int count = sy_current_op(l)->variant, rank = sy_sizes_of(x).n;
  if (rank == count + 1) return 1;
  if (rank == count + 2) return 2;
  sy_fail(l, SY_INVALID, "expected a %d-D or %d-D input, but got %d-D", count + 1, count + 2, rank);
  return 0;
}

static void yield_like(sy_lowering *l, sy_node *y, sy_dtype dtype, const sy_arg *x) {
  bool batched = x->tensor.rank == sy_current_op(l)->variant + 2;
  sy_yield_formatted(l, sy_convert(y, dtype), batched && sy_is_channels_last(&x->tensor));
}

static void plan(sy_lowering *l, const sy_arg *a, const sy_arg *dilation, bool round_up, pooling *p) {
  int count = sy_current_op(l)->variant;
  sy_ints input = sy_sizes_of(&a[0]);
  p->first = first_spatial(l, &a[0]);
  if (sy_failed(l)) return;
  SY_EXPECT(l, input.v[p->first - 1] > 0, "Expected input's non-batch dimensions to have positive length");
  SY_SUPPORT(l, sy_is_float(sy_dtype_of(&a[0])), "only pooling of floats is lowered");
  SY_SUPPORT(l, sy_product(count, input.v + p->first) <= INT32_MAX / 2, "a channel is too large for 32-bit places");
  sy_list sizes = sy_per_dimension(l, &a[1], count, 1, "kernel_size"),
          pads = sy_per_dimension(l, &a[3], count, 0, "padding");
  sy_list strides = sy_ints_of(&a[2]).n ? sy_per_dimension(l, &a[2], count, 1, "stride") : sizes;
  sy_list dilations = dilation ? sy_per_dimension(l, dilation, count, 1, "dilation") : sy_repeated(count, 1);
  p->sizes = p->strides = p->dilations = sy_repeated(p->first, 1);
  p->padding = sy_repeated(2 * p->first, 0);
  p->outputs = sy_list_of((sy_ints){p->first, input.v});
  sy_extend(&p->sizes, count, sizes.v);
  sy_extend(&p->strides, count, strides.v);
  sy_extend(&p->dilations, count, dilations.v);
  for (int d = 0; d < count; d++) {
    int64_t size = input.v[p->first + d], span = dilations.v[d] * (sizes.v[d] - 1) + 1, stride = strides.v[d];
    int64_t room = size + 2 * pads.v[d] - span + (round_up ? stride - 1 : 0);
    SY_EXPECT(l, pads.v[d] <= sizes.v[d] / 2, "pad should be at most half of the kernel size");
    SY_EXPECT(l, size > 0 && room >= 0, "the input of size %s is too small for the kernel", sy_show(input).text);
    int64_t outputs = room / stride + 1;
    if (round_up && (outputs - 1) * stride >= size + pads.v[d]) outputs--; // the last window starts inside the input
    sy_push(&p->outputs, outputs);
    sy_extend(&p->padding, 2, (int64_t[]){pads.v[d], sy_max64((outputs - 1) * stride + span - size - pads.v[d], 0)});
  }
}

static int64_t low_padding(const pooling *p, int dim) { return p->padding.v[2 * (size_t)dim]; }

// Returns where each window starts along `dim`, in the input's coordinates.
static sy_node *window_starts(sy_lowering *l, const pooling *p, int dim) {
  sy_node *index = sy_iota(sy_main(l), SY_I32, SY_VIEW(p->outputs), dim);
  return sy_plus(sy_times(index, (double)p->strides.v[dim]), (double)-low_padding(p, dim));
}

static sy_sliding sliding_along(const pooling *p, int dim) {
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the first spatial dimension is never negative
  return (sy_sliding){p->sizes.v[dim], p->strides.v[dim], p->dilations.v[dim], low_padding(p, dim), p->outputs.v[dim]};
}

// A plugin visits each element of each window of a reduce_window, so that op is used only for small windows.
static sy_node *window_sums(sy_node *x, const pooling *p) {
  enum { SMALL_WINDOW = 64 };
  double elements = 1;
  for (int d = 0; d < p->sizes.n; d++) elements *= (double)p->sizes.v[d];
  if (elements <= SMALL_WINDOW) {
    sy_window window = {.strides = SY_VIEW(p->strides), .padding = SY_VIEW(p->padding)};
    return sy_reduce_window(x, sy_identity(x->func, SY_OP_ADD, x->type.dtype), SY_VIEW(p->sizes), &window,
                            sy_combiner(x->func->module, SY_OP_ADD, x->type.dtype));
  }
  for (int d = p->first; d < p->sizes.n; d++) x = sy_sliding_sums(x, d, sliding_along(p, d));
  return x;
}

// Divides each window's value by the number of its elements that count.
static sy_node *averaged(sy_lowering *l, const sy_arg *a, const pooling *p, sy_node *sums) {
  if (sy_int_or(&a[6], 1) == 0) return sy_fail(l, SY_INVALID, "divisor must be not zero");
  sy_node *divisor = sy_splat_int(sums->func, SY_I32, SY_VIEW(p->outputs), sy_int_or(&a[6], 1));
  for (int d = p->first; d < p->outputs.n && !sy_given(&a[6]); d++) {
    double margin = sy_flag(&a[5]) ? (double)low_padding(p, d) : 0, end = (double)a[0].tensor.sizes[d] + margin;
    sy_node *start = window_starts(l, p, d), *stop = sy_plus(start, (double)p->sizes.v[d]);
    divisor = sy_mul(divisor, sy_sub(sy_clip(stop, -margin, end), sy_clip(start, -margin, end)));
  }
  return sy_div(sums, sy_convert(divisor, sums->type.dtype));
}

static void lower_average_pool(sy_lowering *l, const sy_arg *a) {
  pooling p = {0};
  plan(l, a, NULL, sy_flag(&a[4]), &p);
  if (sy_failed(l)) return;
  sy_node *x = sy_read_wide(l, &a[0]);
  if (sy_failed(l)) return;
  yield_like(l, averaged(l, a, &p, window_sums(x, &p)), sy_dtype_of(&a[0]), &a[0]);
}

static void lower_average_pool_backward(sy_lowering *l, const sy_arg *args) {
  const sy_arg *a = args + 1;
  pooling p = {0};
  plan(l, a, NULL, sy_flag(&a[4]), &p);
  if (sy_failed(l)) return;
  sy_node *x = averaged(l, a, &p, sy_read_gradient(l, &args[0], SY_VIEW(p.outputs)));
  for (int d = p.first; d < p.outputs.n && !sy_failed(l); d++) {
    x = sy_sliding_sums_transposed(x, d, sliding_along(&p, d), a[0].tensor.sizes[d]);
  }
  yield_like(l, x, sy_dtype_of(&a[0]), &a[0]);
}

static void yield_maxima(sy_lowering *l, sy_indexed_values best, const sy_arg *input) {
  yield_like(l, best.values, sy_dtype_of(input), input);
  yield_like(l, sy_expand(best.indices, sy_dims(best.values)), SY_I64, input);
}

static void lower_max_pool(sy_lowering *l, const sy_arg *a) {
  pooling p = {0};
  plan(l, a, &a[4], sy_flag(&a[5]), &p);
  sy_node *x = sy_read_wide(l, &a[0]);
  if (sy_failed(l)) return;
  sy_indexed_values best = sy_numbered(x, p.first);
  for (int d = p.sizes.n - 1; d >= p.first && !sy_failed(l); d--)
    best = sy_sliding_maxima(best, d, sliding_along(&p, d));
  // With dilation a window can miss every element. Its index is clamped, so that its gradient still goes somewhere.
  best.indices =
      sy_min(best.indices, sy_like_int(best.indices, sy_product(p.sizes.n - p.first, x->type.dims + p.first) - 1));
  yield_maxima(l, best, &a[0]);
}

// Scatters each value to its flat spatial index in an array of zeros with the given sizes.
static sy_node *unpooled(sy_lowering *l, sy_node *values, const sy_arg *indices, sy_ints sizes, int first, sy_op op) {
  if (!sy_ints_equal(sy_sizes_of(indices), sy_dims(values)) || values->type.rank != sizes.n ||
      !sy_ints_equal((sy_ints){first, sizes.v}, (sy_ints){first, values->type.dims})) {
    return sy_fail(l, SY_INVALID, "values of size %s and indices of size %s do not fit a tensor of size %s",
                   sy_show(sy_dims(values)).text, sy_show(sy_sizes_of(indices)).text, sy_show(sizes).text);
  }
  int64_t planes = sy_product(first, sizes.v), area = sy_product(sizes.n - first, sizes.v + first);
  sy_node *plane = sy_iota(values->func, sy_index_dtype(planes * area), SY_INTS(planes), 0);
  sy_list outer = sy_range(0, first);
  plane = sy_reshape(sy_mul(plane, sy_like_int(plane, area)), (sy_ints){first, sizes.v});
  sy_node *places = sy_convert(sy_read_indices(l, indices, area, false), plane->type.dtype);
  places = sy_add(places, sy_broadcast(plane, sy_dims(values), SY_VIEW(outer)));
  sy_node *zeros = sy_splat(values->func, values->type.dtype, SY_INTS(planes * area), 0);
  return sy_reshape(sy_put(zeros, 0, sy_flatten(places), sy_flatten(values), op), sizes);
}

// The gradient and the input come first, and the indices last, however many settings lie between.
static void lower_max_pool_backward(sy_lowering *l, const sy_arg *a) {
  const sy_arg *indices = &a[2];
  while (indices->kind == SY_ARG_INTS || indices->kind == SY_ARG_INT) indices++;
  sy_node *gradient = sy_widen(sy_read_floats(l, &a[0]));
  sy_node *to_x = unpooled(l, gradient, indices, sy_sizes_of(&a[1]), first_spatial(l, &a[1]), SY_OP_ADD);
  yield_like(l, to_x, sy_dtype_of(&a[1]), &a[1]);
}

// Returns the sizes of x with the spatial ones replaced.
static sy_list resized(sy_lowering *l, const sy_arg *x, const sy_arg *spatial) {
  sy_list sizes = sy_list_of((sy_ints){first_spatial(l, x), x->tensor.sizes});
  sy_list given = sy_per_dimension(l, spatial, sy_current_op(l)->variant, 0, "output_size");
  sy_extend(&sizes, given.n, given.v);
  return sizes;
}

static void lower_max_unpool(sy_lowering *l, const sy_arg *a) {
  sy_list sizes = resized(l, &a[0], &a[2]);
  sy_node *y = unpooled(l, sy_read_floats(l, &a[0]), &a[1], SY_VIEW(sizes), first_spatial(l, &a[0]), SY_OP_PARAMETER);
  yield_like(l, y, sy_dtype_of(&a[0]), &a[0]);
}

// Windows that cover `from` elements as evenly as `to` of them can, where `to` does not divide `from`.
typedef struct even_windows {
  sy_taps taps;
  sy_node *counts; // of each one's elements
} even_windows;

// Window i starts at i * from / to. That product may not fit in 32 bits, so it is divided a digit of i at a time.
static even_windows adaptive_windows(sy_func *func, int64_t from, int64_t to) {
  int64_t whole = from / to, rest = from % to, base = INT32_MAX / (to + rest), unit = 1;
  while (unit * base < to) unit *= base;
  sy_node *i = sy_iota(func, SY_I32, SY_INTS(to), 0), *left = i, *quotient = sy_like(i, 0), *remainder = quotient;
  for (; unit > 0; unit /= base) {
    sy_node *digit = sy_over(left, (double)unit);
    left = sy_sub(left, sy_times(digit, (double)unit));
    sy_node *dividend = sy_add(sy_times(remainder, (double)base), sy_times(digit, (double)rest));
    sy_node *next = sy_over(dividend, (double)to);
    quotient = sy_add(sy_times(quotient, (double)base), next);
    remainder = sy_sub(dividend, sy_times(next, (double)to));
  }
  sy_node *starts = sy_add(sy_times(i, (double)whole), quotient);
  sy_node *counts = sy_plus(sy_convert(sy_is(remainder, SY_GT, (double)(to - rest)), SY_I32), (double)whole + 1);
  sy_ints sizes = SY_INTS(sy_min64(whole + 2, from), to);
  sy_node *first = sy_min(starts, sy_like_int(starts, from - sizes.v[0])); // so that every tap lies inside
  sy_node *places = sy_add(sy_expand(first, sizes), sy_iota(func, SY_I32, sizes, 0));
  sy_node *present = sy_and(sy_compare(SY_GE, places, sy_expand(starts, sizes)),
                            sy_compare(SY_LT, places, sy_expand(sy_add(starts, counts), sizes)));
  return (even_windows){{.inputs = from, .indices = places, .present = present, .consecutive = true}, counts};
}

// Returns the spatial dimensions of x, in the order in which they should be resized to `sizes`.
static sy_list adaptive_order(sy_lowering *l, const sy_arg *x, sy_ints sizes) {
  int first = first_spatial(l, x);
  for (int d = first; d < sizes.n && !sy_failed(l); d++) {
    if (x->tensor.sizes[d] == 0)
      sy_fail(l, SY_INVALID, "Expected input to have non-zero size for non-batch dimensions");
    if (x->tensor.sizes[d] > INT32_MAX || sizes.v[d] > INT32_MAX / 4) {
      sy_fail(l, SY_UNIMPLEMENTED, "a dimension is too long for 32-bit places");
    }
  }
  return sy_failed(l) ? (sy_list){0} : sy_resizing_order(first, sy_sizes_of(x), sizes);
}

static sy_node *adaptive_mean(sy_node *x, int dim, int64_t from, int64_t to, bool backward) {
  if (to == 0) return backward ? sy_pad_along(x, dim, 0, from, 0) : sy_slice_along(x, dim, 0, 0);
  if (from % to == 0) {
    int64_t length = from / to;
    return backward ? sy_repeat_each(sy_over(x, (double)length), dim, length)
                    : sy_over(sy_sum_runs(x, dim, length), (double)length);
  }
  even_windows windows = adaptive_windows(x->func, from, to);
  if (!backward) x = sy_taps_apply(x, dim, &windows.taps);
  x = sy_div(x, sy_broadcast_along(sy_convert(windows.counts, x->type.dtype), sy_dims(x), dim));
  return backward ? sy_taps_apply_transposed(x, dim, &windows.taps) : x;
}

static void lower_adaptive_average(sy_lowering *l, const sy_arg *a) {
  sy_list sizes = resized(l, &a[0], &a[1]), order = adaptive_order(l, &a[0], SY_VIEW(sizes));
  sy_node *x = sy_widen(sy_read_floats(l, &a[0]));
  for (int i = 0; i < order.n && !sy_failed(l); i++) {
    int d = (int)order.v[i];
    x = adaptive_mean(x, d, a[0].tensor.sizes[d], sizes.v[d], false);
  }
  yield_like(l, x, sy_dtype_of(&a[0]), &a[0]);
}

static void lower_adaptive_average_backward(sy_lowering *l, const sy_arg *a) {
  sy_list sizes = sy_list_of(sy_sizes_of(&a[1]));
  for (int d = first_spatial(l, &a[1]); d < sizes.n && d < a[0].tensor.rank; d++) sizes.v[d] = a[0].tensor.sizes[d];
  sy_list order = adaptive_order(l, &a[1], SY_VIEW(sizes));
  sy_node *x = sy_read_gradient(l, &a[0], SY_VIEW(sizes));
  for (int i = order.n - 1; i >= 0 && !sy_failed(l); i--) {
    int d = (int)order.v[i];
    x = adaptive_mean(x, d, a[1].tensor.sizes[d], sizes.v[d], true);
  }
  yield_like(l, x, sy_dtype_of(&a[1]), &a[1]);
}

static sy_indexed_values adaptive_maxima(sy_indexed_values x, int dim, int64_t to) {
  int64_t from = x.values->type.dims[dim];
  if (from == to) return x;
  if (to > 0 && from % to) {
    even_windows windows = adaptive_windows(x.values->func, from, to);
    return sy_maxima_at(x, dim, &windows.taps);
  }
  sy_node *places = sy_expand(x.indices, sy_dims(x.values));
  if (to == 0) return (sy_indexed_values){sy_slice_along(x.values, dim, 0, 0), sy_slice_along(places, dim, 0, 0)};
  sy_indexed_values apart = {sy_split_runs(x.values, dim, from / to), sy_split_runs(places, dim, from / to)};
  return sy_maxima_along(apart, dim + 1);
}

static void lower_adaptive_max(sy_lowering *l, const sy_arg *a) {
  sy_list sizes = resized(l, &a[0], &a[1]), order = adaptive_order(l, &a[0], SY_VIEW(sizes));
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[0])), "not implemented for '%s'", sy_dtype_name(sy_dtype_of(&a[0])));
  sy_node *x = sy_read_wide(l, &a[0]);
  if (sy_failed(l)) return;
  sy_indexed_values best = sy_numbered(x, first_spatial(l, &a[0]));
  for (int i = 0; i < order.n && !sy_failed(l); i++) {
    best = adaptive_maxima(best, (int)order.v[i], sizes.v[order.v[i]]);
  }
  yield_maxima(l, best, &a[0]);
}

const sy_aten_op sy_pool_ops[] = {
    {"avg_pool2d",
     "Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, "
     "int? divisor_override",
     lower_average_pool, .variant = 2},
    {"avg_pool3d",
     "Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, bool count_include_pad, "
     "int? divisor_override",
     lower_average_pool, .variant = 3},
    {"avg_pool2d_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, "
     "bool count_include_pad, int? divisor_override",
     lower_average_pool_backward, .variant = 2},
    {"avg_pool3d_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, bool ceil_mode, "
     "bool count_include_pad, int? divisor_override",
     lower_average_pool_backward, .variant = 3},
    {"max_pool2d_with_indices",
     "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode -> (Tensor, Tensor)",
     lower_max_pool, .variant = 2},
    {"max_pool3d_with_indices",
     "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode -> (Tensor, Tensor)",
     lower_max_pool, .variant = 3},
    {"max_pool2d_with_indices_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, "
     "bool ceil_mode, Tensor indices",
     lower_max_pool_backward, .variant = 2},
    {"adaptive_max_pool2d_backward", "Tensor grad_output, Tensor self, Tensor indices", lower_max_pool_backward,
     .variant = 2},
    {"fractional_max_pool2d_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] output_size, Tensor indices", lower_max_pool_backward,
     .variant = 2},
    {"max_pool3d_with_indices_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, "
     "bool ceil_mode, Tensor indices",
     lower_max_pool_backward, .variant = 3},
    {"adaptive_max_pool3d_backward", "Tensor grad_output, Tensor self, Tensor indices", lower_max_pool_backward,
     .variant = 3},
    {"fractional_max_pool3d_backward",
     "Tensor grad_output, Tensor self, int[] kernel_size, int[] output_size, Tensor indices", lower_max_pool_backward,
     .variant = 3},
    {"max_unpool2d", "Tensor self, Tensor indices, int[] output_size", lower_max_unpool, .variant = 2},
    {"max_unpool3d", "Tensor self, Tensor indices, int[] output_size, int[] stride, int[] padding", lower_max_unpool,
     .variant = 3},
    {"_adaptive_avg_pool2d", "Tensor self, int[] output_size", lower_adaptive_average, .variant = 2},
    {"_adaptive_avg_pool3d", "Tensor self, int[] output_size", lower_adaptive_average, .variant = 3},
    {"_adaptive_avg_pool2d_backward", "Tensor grad_output, Tensor self", lower_adaptive_average_backward, .variant = 2},
    {"_adaptive_avg_pool3d_backward", "Tensor grad_output, Tensor self", lower_adaptive_average_backward, .variant = 3},
    {"adaptive_max_pool2d", "Tensor self, int[] output_size -> (Tensor, Tensor)", lower_adaptive_max, .variant = 2},
    {"adaptive_max_pool3d", "Tensor self, int[] output_size -> (Tensor, Tensor)", lower_adaptive_max, .variant = 3},
    {0},
};
