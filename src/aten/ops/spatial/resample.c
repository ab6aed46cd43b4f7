// Interpolation and its gradient, one spatial dimension at a time. The source coordinates are computed with the same
// roundings as in PyTorch's CPU kernels. That matters along a long signal, where an f32 coordinate is off by a sizeable
// part of a sample.
#include <math.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/spatial/taps.h"
#include "ir/algorithms/nodes.h"

// The methods from SMOOTH_LINEAR on are antialiased: their filter widens with the step, and is cut off at the borders.
typedef enum method { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, SMOOTH_LINEAR, SMOOTH_CUBIC, SMOOTH_LANCZOS } method;

typedef struct axis {
  method how;
  int64_t from, to;
  double scale; // as the caller gave it, or 0
  bool align_corners;
  bool by_pixel; // see goes_by_pixel
} axis;

// Returns the distance in the input between two neighbouring outputs, rounded to `dtype`.
static double step_of(const axis *ax, sy_dtype dtype) {
  double from = (double)(ax->from - ax->align_corners), to = (double)(ax->to - ax->align_corners);
  if (ax->scale > 0 && !ax->align_corners) return dtype == SY_F32 ? (float)(1 / ax->scale) : 1 / ax->scale;
  if (to == 0) return 0;
  return dtype == SY_F32 ? (float)from / (float)to : from / to;
}

// Returns each output's index, plus 0.5 if `middle` is set.
static sy_node *output_places(sy_func *func, const axis *ax, sy_dtype dtype, bool middle) {
  sy_node *places = sy_convert(sy_iota(func, SY_I32, SY_INTS(ax->to), 0), dtype);
  return middle ? sy_plus(places, 0.5) : places;
}

// Maps output coordinates to input coordinates. The upper bound lies beyond every tap. It is there to keep a compiler
// from fusing the product with a later sum, which would round differently.
static sy_node *source_places(sy_node *outputs, const axis *ax, double reach) {
  sy_node *at = sy_times(outputs, step_of(ax, outputs->type.dtype));
  return sy_min(at, sy_like(at, (double)ax->from + reach + 2));
}

static sy_node *whole_places(sy_node *places, const axis *ax) {
  return sy_clip(sy_convert(places, SY_I32), 0, (double)ax->from - 1);
}

static sy_dtype nearest_dtype(const sy_node *x, const axis *ax) {
  return x->type.dtype == SY_F64 && !ax->by_pixel ? SY_F64 : SY_F32;
}

// If nearest-neighbour sampling repeats each input equally often, returns how often, and otherwise 0.
static int64_t repeats(const axis *ax, sy_dtype dtype) {
  if (ax->to % ax->from) return 0;
  int64_t factor = ax->to / ax->from;
  if (ax->how == NEAREST && ax->by_pixel && factor <= 2) return factor;
  double shift = ax->how == NEAREST_EXACT ? 0.5 : 0, step = step_of(ax, dtype);
  for (int64_t i = 0; i < ax->to; i++) {
    double output = dtype == SY_F32 ? (float)i + (float)shift : (double)i + shift;
    if ((int64_t)fmin((float)(output * step), (double)ax->from - 1) != i / factor) return 0;
  }
  return factor;
}

static sy_node *nearest_places(sy_func *func, const axis *ax, sy_dtype dtype) {
  sy_node *at = source_places(output_places(func, ax, dtype, ax->how == NEAREST_EXACT), ax, 0);
  return whole_places(sy_round_to(at, SY_F32), ax);
}

static int radius(method how) { return how == SMOOTH_LANCZOS ? 3 : how == CUBIC || how == SMOOTH_CUBIC ? 2 : 1; }

static sy_node *sinc(sy_node *x) {
  sy_node *angle = sy_times(x, M_PI);
  return sy_select(sy_is(x, SY_EQ, 0), sy_like(x, 1), sy_div(sy_unary(SY_OP_SIN, angle), angle));
}

// Evaluates Keys' cubic in factored form, so that it is exactly 0 at whole distances.
static sy_node *cubic(sy_node *distance, double a) {
  sy_node *past_one = sy_plus(distance, -1);
  sy_node *near = sy_plus(sy_mul(sy_plus(sy_times(distance, a + 2), -1), distance), -1);
  sy_node *far = sy_times(sy_square(sy_plus(distance, -2)), a);
  return sy_mul(past_one, sy_select(sy_is(distance, SY_LE, 1), near, far));
}

static sy_node *kernel(method how, sy_node *offset) {
  sy_node *distance = sy_abs(offset);
  sy_node *weight = how == SMOOTH_LANCZOS ? sy_mul(sinc(distance), sinc(sy_times(distance, 1.0 / 3)))
                    : radius(how) == 1    ? sy_from(1, distance)
                                          : cubic(distance, how == CUBIC ? -0.75 : -0.5);
  return sy_select(sy_is(distance, SY_LT, radius(how)), weight, sy_like(weight, 0));
}

static sy_node *upper_bits(sy_node *x) {
  sy_node *bits = sy_bitcast(x, SY_I32);
  return sy_bitcast(sy_and(bits, sy_like_int(bits, -(1 << 12))), SY_F32);
}

// Returns the rounding error of `product`, which is x times `factor` in f32. This is Dekker's method, in which halves
// of 12 bits multiply exactly.
static sy_node *rounding_error(sy_node *x, double factor, sy_node *product) {
  sy_node *y = sy_like(x, factor), *x_high = upper_bits(x), *y_high = upper_bits(y);
  sy_node *x_low = sy_sub(x, x_high), *y_low = sy_sub(y, y_high);
  sy_node *error = sy_add(sy_sub(sy_mul(x_high, y_high), product), sy_mul(x_high, y_low));
  return sy_add(sy_add(error, sy_mul(x_low, y_high)), sy_mul(x_low, y_low));
}

static sy_taps blending_taps(const sy_node *x, const axis *ax) {
  sy_dtype dtype = x->type.dtype;
  int reach = radius(ax->how);
  sy_node *outputs = output_places(x->func, ax, dtype, !ax->align_corners), *at = source_places(outputs, ax, reach);
  if (!ax->align_corners) { // the CPU subtracts the half with a fused multiply-add
    sy_node *lost = dtype == SY_F32 ? rounding_error(outputs, step_of(ax, dtype), at) : sy_like(at, 0);
    at = sy_add(sy_plus(at, -0.5), lost);
  }
  if (ax->how == LINEAR) at = sy_max(at, sy_like(at, 0));
  sy_ints sizes = SY_INTS(2 * (int64_t)reach, ax->to);
  sy_node *below = sy_unary(SY_OP_FLOOR, at), *fraction = sy_sub(at, below);
  sy_node *shift = sy_plus(sy_iota(x->func, SY_I32, sizes, 0), 1 - reach);
  return (sy_taps){.inputs = ax->from,
                   .indices = whole_places(sy_add(sy_expand(sy_convert(below, SY_I32), sizes), shift), ax),
                   .weights = kernel(ax->how, sy_sub(sy_expand(fraction, sizes), sy_convert(shift, dtype)))};
}

static sy_taps smoothing_taps(const sy_node *x, const axis *ax) {
  sy_dtype dtype = x->type.dtype;
  double filter_scale = fmax(step_of(ax, dtype), 1), reach = radius(ax->how) * filter_scale, end = (double)ax->from;
  sy_ints sizes = SY_INTS((int64_t)fmin(ceil(2 * reach) + 1, end), ax->to);
  sy_node *centre = source_places(output_places(x->func, ax, dtype, true), ax, reach);
  sy_node *first = sy_clip(sy_plus(centre, 0.5 - reach), 0, end);
  sy_node *stop = sy_clip(sy_plus(centre, 0.5 + reach), 0, end);
  sy_node *places = sy_add(sy_expand(sy_convert(first, SY_I32), sizes), sy_iota(x->func, SY_I32, sizes, 0));
  sy_node *present = sy_compare(SY_LT, places, sy_expand(sy_convert(stop, SY_I32), sizes));
  sy_node *offset = sy_plus(sy_sub(sy_convert(places, dtype), sy_expand(centre, sizes)), 0.5);
  sy_node *weights = sy_select(present, kernel(ax->how, sy_times(offset, 1 / filter_scale)), sy_like(offset, 0));
  sy_node *total = sy_reduce_by(SY_OP_ADD, weights, SY_INTS(0));
  total = sy_select(sy_is(total, SY_EQ, 0), sy_like(total, 1), total);
  return (sy_taps){.inputs = ax->from,
                   .indices = whole_places(places, ax),
                   .weights = sy_div(weights, sy_expand(total, sizes)),
                   .present = present};
}

static sy_node *resample_along(sy_node *x, int dim, const axis *ax, bool backward) {
  if (ax->how >= LINEAR) {
    if (ax->how != CUBIC && ax->from == ax->to) return x;
    sy_taps taps = ax->how >= SMOOTH_LINEAR ? smoothing_taps(x, ax) : blending_taps(x, ax);
    return (backward ? sy_taps_apply_transposed : sy_taps_apply)(x, dim, &taps);
  }
  int64_t factor = repeats(ax, nearest_dtype(x, ax));
  if (factor) return (backward ? sy_sum_runs : sy_repeat_each)(x, dim, factor);
  sy_node *places = nearest_places(x->func, ax, nearest_dtype(x, ax));
  if (!backward) return sy_take(x, dim, places);
  return sy_taps_apply_transposed(x, dim, &(sy_taps){.inputs = ax->from, .indices = sy_unsqueeze(places, 0)});
}

// PyTorch has two CPU kernels for nearest-neighbour sampling. One serves gradients, small pictures, and channels-last
// tensors with many channels. It works in f32 whatever the tensor's type, and ignores the scale if a size stays or
// doubles. This function says whether that kernel would run.
static bool goes_by_pixel(const sy_tensor *x, sy_ints to) {
  return (to.n > 1 && sy_is_channels_last(x) && x->sizes[1] > 3) || (to.n == 2 && to.v[0] + to.v[1] <= 128);
}

// `settings` are align_corners, unless the method is a nearest one, and then the scales.
static void resample(sy_lowering *l, const sy_arg *a, sy_ints from, const sy_arg *settings, bool backward) {
  method how = (method)sy_current_op(l)->variant;
  sy_ints to = sy_ints_of(&a[1]);
  SY_EXPECT(l, to.n >= 1 && to.n <= 3 && from.n == to.n + 2, "cannot resample a tensor of size %s to %s",
            sy_show(from).text, sy_show(to).text);
  bool blends = how >= LINEAR, align_corners = blends && sy_flag(&settings[0]);
  SY_SUPPORT(l, !blends || sy_dtype_of(&a[0]) != SY_U8, "only floats are interpolated");
  sy_list outputs = sy_list_of((sy_ints){2, from.v});
  sy_extend(&outputs, to.n, to.v);
  sy_node *x = backward ? sy_read_gradient(l, &a[0], SY_VIEW(outputs))
               : blends ? sy_widen(sy_read_floats(l, &a[0]))
                        : sy_read(l, &a[0]);
  sy_list order = sy_resizing_order(2, from, SY_VIEW(outputs));
  for (int i = 0; i < order.n && !sy_failed(l); i++) {
    int d = (int)order.v[backward ? order.n - 1 - i : i];
    axis ax = {how,           from.v[d],
               outputs.v[d],  sy_fixed_or(&settings[blends + d - 2], 0),
               align_corners, backward || goes_by_pixel(&a[0].tensor, to)};
    SY_EXPECT(l, ax.from > 0 && ax.to > 0, "Input and output sizes should be greater than 0");
    SY_SUPPORT(l, sy_max64(ax.from, ax.to) <= INT32_MAX / 2, "sizes past 2^30 are not lowered");
    x = resample_along(x, d, &ax, backward);
  }
  sy_yield_formatted(l, sy_convert(x, sy_dtype_of(&a[0])), sy_is_channels_last(&a[0].tensor));
}

static void lower_resample(sy_lowering *l, const sy_arg *a) { resample(l, a, sy_sizes_of(&a[0]), &a[2], false); }

static void lower_resample_backward(sy_lowering *l, const sy_arg *a) { resample(l, a, sy_ints_of(&a[2]), &a[3], true); }

const sy_aten_op sy_resample_ops[] = {
    {"upsample_nearest1d", "Tensor self, int[] output_size, float? scales", lower_resample, .variant = NEAREST},
    {"upsample_nearest2d", "Tensor self, int[] output_size, float? scales_h, float? scales_w", lower_resample,
     .variant = NEAREST},
    {"upsample_nearest3d", "Tensor self, int[] output_size, float? scales_d, float? scales_h, float? scales_w",
     lower_resample, .variant = NEAREST},
    {"upsample_nearest1d_backward", "Tensor grad_output, int[] output_size, int[] input_size, float? scales",
     lower_resample_backward, .variant = NEAREST},
    {"upsample_nearest2d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = NEAREST},
    {"upsample_nearest3d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, float? scales_d, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = NEAREST},
    {"_upsample_nearest_exact1d", "Tensor self, int[] output_size, float? scales", lower_resample,
     .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact2d", "Tensor self, int[] output_size, float? scales_h, float? scales_w", lower_resample,
     .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact3d", "Tensor self, int[] output_size, float? scales_d, float? scales_h, float? scales_w",
     lower_resample, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact1d_backward", "Tensor grad_output, int[] output_size, int[] input_size, float? scales",
     lower_resample_backward, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact2d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact3d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, float? scales_d, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = NEAREST_EXACT},
    {"upsample_linear1d", "Tensor self, int[] output_size, bool align_corners, float? scales", lower_resample,
     .variant = LINEAR},
    {"upsample_bilinear2d", "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample, .variant = LINEAR},
    {"upsample_trilinear3d",
     "Tensor self, int[] output_size, bool align_corners, float? scales_d, float? scales_h, float? scales_w",
     lower_resample, .variant = LINEAR},
    {"upsample_linear1d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales",
     lower_resample_backward, .variant = LINEAR},
    {"upsample_bilinear2d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = LINEAR},
    {"upsample_trilinear3d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_d, float? scales_h, "
     "float? scales_w",
     lower_resample_backward, .variant = LINEAR},
    {"upsample_bicubic2d", "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample, .variant = CUBIC},
    {"upsample_bicubic2d_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = CUBIC},
    {"_upsample_bilinear2d_aa", "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample, .variant = SMOOTH_LINEAR},
    {"_upsample_bilinear2d_aa_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = SMOOTH_LINEAR},
    {"_upsample_bicubic2d_aa", "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample, .variant = SMOOTH_CUBIC},
    {"_upsample_bicubic2d_aa_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = SMOOTH_CUBIC},
    {"_upsample_lanczos2d_aa", "Tensor self, int[] output_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample, .variant = SMOOTH_LANCZOS},
    {"_upsample_lanczos2d_aa_backward",
     "Tensor grad_output, int[] output_size, int[] input_size, bool align_corners, float? scales_h, float? scales_w",
     lower_resample_backward, .variant = SMOOTH_LANCZOS},
    {0},
};
