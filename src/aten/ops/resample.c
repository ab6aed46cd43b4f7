// Interpolation, one spatial dimension at a time, from tables of source places and weights.
#include <math.h>

#include "aten/nodes.h"
#include "aten/ops/tables.h"
#include "aten/promote.h"

typedef enum method { NEAREST, NEAREST_EXACT, LINEAR, CUBIC } method;

typedef struct axis {
  int dim;
  int64_t from, to;
  double step; // in the input, for each element of the output
  bool align_corners;
} axis;

static sy_node *take_table(sy_node *x, const axis *ax, const int32_t *places) {
  return sy_take(x, ax->dim, sy_constant(x->func, &(sy_type){SY_I32, 1, {ax->to}}, places));
}

// PyTorch finds the source in f32, whatever the tensor's type.
static sy_node *nearest(sy_lowering *l, sy_node *x, const axis *ax, bool exact) {
  int32_t *places = sy_scratch(l, ax->to, sizeof *places);
  if (!places) return x;
  int64_t factor = ax->to / ax->from;
  bool repeats = ax->to % ax->from == 0;
  for (int64_t i = 0; i < ax->to; i++) {
    float at = ((float)i + (exact ? 0.5F : 0)) * (float)ax->step;
    bool doubling = !exact && (ax->to == ax->from || ax->to == 2 * ax->from); // PyTorch then ignores the scale
    places[i] = (int32_t)(doubling ? i / factor : sy_min64((int64_t)at, ax->from - 1));
    repeats = repeats && places[i] == i / factor;
  }
  return repeats ? sy_repeat_each(x, ax->dim, factor) : take_table(x, ax, places);
}

// Keys' cubic kernel with a = -0.75.
static double cubic_weight(double distance) {
  const double a = -0.75;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

static sy_node *blend(sy_lowering *l, sy_node *x, const axis *ax, bool cubic) {
  if (!cubic && ax->from == ax->to) return x;
  int32_t *places = sy_scratch(l, ax->to, sizeof *places);
  size_t width = (size_t)sy_dtype_bytes(x->type.dtype);
  char *weights = sy_scratch(l, ax->to, width);
  if (!places || !weights) return x;
  sy_node *sum = NULL;
  for (int tap = cubic ? -1 : 0; tap <= (cubic ? 2 : 1); tap++) {
    for (int64_t i = 0; i < ax->to; i++) {
      double at = ax->align_corners ? ax->step * (double)i : ax->step * ((double)i + 0.5) - 0.5;
      if (!cubic) at = fmax(at, 0);
      double source = floor(at) + tap, distance = fabs(at - source);
      places[i] = (int32_t)fmin(fmax(source, 0), (double)(ax->from - 1));
      sy_store_double(x->type.dtype, cubic ? cubic_weight(distance) : 1 - distance, weights + (size_t)i * width);
    }
    sy_node *taken = take_table(x, ax, places),
            *table = sy_constant(x->func, &(sy_type){x->type.dtype, 1, {ax->to}}, weights);
    sy_node *term = sy_mul(taken, sy_spread(table, sy_dims(taken), ax->dim));
    sum = sum ? sy_add(sum, term) : term;
  }
  return sum;
}

static void lower_resample(sy_lowering *l, const sy_arg *a) {
  method how = (method)sy_current_op(l)->variant;
  sy_ints from = sy_sizes_of(&a[0]), to = sy_ints_of(&a[1]);
  SY_EXPECT(l, to.n >= 1 && to.n <= 3 && from.n == to.n + 2, "cannot resample a tensor of size %s to %s",
            sy_show(from).text, sy_show(to).text);
  bool blends = how >= LINEAR, align_corners = blends && sy_flag(&a[2]);
  SY_SUPPORT(l, !blends || sy_is_float(sy_dtype_of(&a[0])), "only floats are interpolated");
  sy_node *x = blends ? sy_read_wide(l, &a[0]) : sy_read(l, &a[0]);
  for (int d = 0; d < to.n && !sy_failed(l); d++) {
    axis ax = {2 + d, from.v[2 + d], to.v[d], 0, align_corners};
    SY_EXPECT(l, ax.from > 0 && ax.to > 0, "Input and output sizes should be greater than 0");
    SY_SUPPORT(l, ax.from <= INT32_MAX && ax.to <= INT32_MAX, "sizes past 2^31 are not lowered");
    double scale = sy_fixed_or(&a[2 + blends + d], 0);
    ax.step = scale > 0 ? 1 / scale : (double)ax.from / (double)ax.to;
    if (align_corners) ax.step = ax.to > 1 ? (double)(ax.from - 1) / (double)(ax.to - 1) : 0;
    x = blends ? blend(l, x, &ax, how == CUBIC) : nearest(l, x, &ax, how == NEAREST_EXACT);
  }
  sy_yield_formatted(l, sy_convert(x, sy_dtype_of(&a[0])), sy_is_channels_last(&a[0].tensor));
}

const sy_aten_op sy_resample_ops[] = {
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", lower_resample, .variant = NEAREST},
    {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d", lower_resample,
     .variant = NEAREST_EXACT},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d", lower_resample, .variant = LINEAR},
    {"upsample_bicubic2d", lower_resample, .variant = CUBIC},
    {0},
};
