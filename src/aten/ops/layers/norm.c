// Layer, RMS, group and weight normalisation, and their gradients. Statistics are in the compute type.
#include <float.h>

#include "aten/ops/common/floats.h"
#include "aten/ops/common/tables.h"
#include "aten/ops/layers/norm_composites.h"
#include "ir/algorithms/nodes.h"

// Reads the argument with its last dimensions, which must equal `shape`, merged into one.
static sy_node *read_rows(sy_lowering *l, const sy_arg *arg, sy_ints shape) {
  sy_ints sizes = sy_sizes_of(arg);
  int outer = sizes.n - shape.n;
  if (shape.n == 0 || outer < 0 || !sy_ints_equal((sy_ints){shape.n, sizes.v + outer}, shape)) {
    return sy_fail(l, SY_INVALID,
                   "Given normalized_shape=%s, expected an input that ends in it, but got one of size %s",
                   sy_show(shape).text, sy_show(sizes).text);
  }
  sy_list rows = sy_list_of((sy_ints){outer, sizes.v});
  sy_push(&rows, sy_product(shape.n, shape.v));
  return sy_reshape(sy_read_floats(l, arg), SY_VIEW(rows));
}

enum { RMS, CENTRED };

static void lower_layer_norm(sy_lowering *l, const sy_arg *a) {
  bool centred = sy_current_op(l)->variant == CENTRED;
  sy_ints shape = sy_ints_of(&a[1]), sizes = sy_sizes_of(&a[0]);
  sy_node *x = read_rows(l, &a[0], shape);
  sy_norm_parameters affine = {.weight = sy_read_parameter(l, &a[2], shape)};
  if (centred) affine.bias = sy_read_parameter(l, &a[3], shape);
  affine.epsilon = sy_fixed_or(&a[centred ? 4 : 3], x->type.dtype == SY_F64 ? DBL_EPSILON : FLT_EPSILON);
  if (sy_failed(l)) return;
  sy_node *fused = sy_fused_layer_norm(x, &affine, centred);
  sy_yield(l, sy_reshape(fused->results[0], sizes));
  sy_list statistics = sy_list_of(sizes);
  for (int d = sizes.n - shape.n; d < sizes.n; d++) statistics.v[d] = 1;
  for (int i = 1; i < fused->nresults; i++) sy_yield(l, sy_reshape(fused->results[i], SY_VIEW(statistics)));
}

// The arguments are the gradient, input, shape, [mean,] rstd, weight, [bias,] and which results are wanted.
static void lower_layer_norm_backward(sy_lowering *l, const sy_arg *a) {
  int centred = sy_current_op(l)->variant == CENTRED;
  const sy_arg *weight = &a[4 + centred], *bias = &a[6];
  const int64_t *wanted = a[5 + 2 * centred].ints;
  sy_ints shape = sy_ints_of(&a[2]);
  sy_dtype dtype = sy_dtype_of(&a[1]), wide = sy_compute_dtype(dtype);
  sy_node *x = sy_convert(read_rows(l, &a[1], shape), wide), *gradient = sy_convert(read_rows(l, &a[0], shape), wide);
  if (sy_failed(l)) return;
  sy_list rows = sy_range(0, x->type.rank - 1);
  sy_ints last = SY_INTS(rows.n), outer = {rows.n, x->type.dims};
  sy_node *rstd = sy_broadcast_like(sy_reshape(sy_read_as(l, &a[3 + centred], wide), outer), x, last);
  if (centred) x = sy_sub(x, sy_broadcast_like(sy_reshape(sy_read_as(l, &a[3], wide), outer), x, last));
  sy_node *normal = sy_mul(x, rstd), *scale = sy_read_parameter(l, weight, shape);
  sy_node *to_normal = scale ? sy_mul(gradient, sy_expand(sy_convert(scale, wide), sy_dims(x))) : gradient;
  sy_node *to_x =
      sy_sub(to_normal, sy_mul(normal, sy_broadcast_like(sy_mean(sy_mul(to_normal, normal), last), x, last)));
  if (centred) to_x = sy_sub(to_x, sy_broadcast_like(sy_mean(to_normal, last), x, last));
  sy_yield(l, wanted[0] ? sy_reshape(sy_convert(sy_mul(to_x, rstd), dtype), sy_sizes_of(&a[1])) : NULL);
  sy_node *to_weight = sy_reshape(sy_reduce_by(SY_OP_ADD, sy_mul(gradient, normal), SY_VIEW(rows)), shape);
  sy_yield(l, wanted[1] && scale ? sy_convert(to_weight, sy_dtype_of(weight)) : NULL);
  if (!centred) return;
  sy_node *to_bias = sy_reshape(sy_reduce_by(SY_OP_ADD, gradient, SY_VIEW(rows)), shape);
  sy_yield(l, wanted[2] && sy_given(bias) ? sy_convert(to_bias, sy_dtype_of(bias)) : NULL);
}

static void lower_group_norm(sy_lowering *l, const sy_arg *a) {
  int64_t batch = a[3].integer, channels = a[4].integer, positions = a[5].integer, groups = a[6].integer;
  sy_node *x = sy_read_floats(l, &a[0]);
  SY_EXPECT(l, x->type.rank >= 2 && groups > 0 && channels % groups == 0,
            "Expected number of channels in input to be divisible by num_groups, but got input of shape %s and "
            "num_groups=%" PRId64,
            sy_show(sy_dims(x)).text, groups);
  sy_norm_parameters affine = {.epsilon = sy_fixed_or(&a[7], 0),
                               .weight = sy_read_parameter(l, &a[1], SY_INTS(channels))};
  affine.bias = sy_read_parameter(l, &a[2], SY_INTS(channels));
  bool channels_last = sy_is_channels_last(&a[0].tensor);
  int place = channels_last ? x->type.rank - 1 : 1;
  x = sy_move_dim(x, 1, place);
  sy_node *flat =
      sy_reshape(x, channels_last ? SY_INTS(batch, positions, channels) : SY_INTS(batch, channels, positions));
  if (sy_failed(l)) return;
  sy_node *fused = sy_fused_group_norm(flat, &affine, groups, channels_last);
  sy_yield_formatted(l, sy_move_dim(sy_reshape(fused->results[0], sy_dims(x)), place, 1), channels_last);
  for (int i = 1; i < fused->nresults; i++) sy_yield(l, fused->results[i]);
}

// Gives each channel the sum over its group of `width` channels.
static sy_node *group_sums(sy_node *x, int64_t width) { return sy_repeat_each(sy_sum_runs(x, 1, width), 1, width); }

// The arguments are the gradient, input, mean, rstd, weight, the four sizes, and which results are wanted. One pass
// gives two sums for each channel of each sample, and all else that is summed follows from those.
static void lower_group_norm_backward(sy_lowering *l, const sy_arg *a) {
  int64_t batch = a[5].integer, channels = a[6].integer, positions = a[7].integer, groups = a[8].integer;
  const int64_t *wanted = a[9].ints;
  sy_ints sizes = sy_sizes_of(&a[1]), both = SY_INTS(0, 1);
  SY_EXPECT(l, sizes.n >= 2 && sizes.v[0] == batch && sizes.v[1] == channels && groups > 0 && channels % groups == 0,
            "an input of size %s cannot have %" PRId64 " groups", sy_show(sizes).text, groups);
  sy_node *x = sy_widen(sy_read_floats(l, &a[1])), *scale = sy_read_parameter(l, &a[4], SY_INTS(channels));
  sy_dtype wide = x->type.dtype, own = sy_dtype_of(&a[scale ? 4 : 1]);
  sy_node *gradient = sy_convert(sy_read_gradient(l, &a[0], sizes), wide);
  sy_node *mean = sy_reshape(sy_read_as(l, &a[2], wide), SY_INTS(batch, groups));
  sy_node *rstd = sy_reshape(sy_read_as(l, &a[3], wide), SY_INTS(batch, groups));
  if (sy_failed(l)) return;
  int64_t width = channels / groups;
  rstd = sy_repeat_each(rstd, 1, width);
  sy_list space = sy_range(2, sizes.n);
  sy_node *centred = sy_sub(x, sy_broadcast(sy_repeat_each(mean, 1, width), sizes, both));
  sy_node *to_bias = sy_reduce_by(SY_OP_ADD, gradient, SY_VIEW(space));
  sy_node *to_scale = sy_mul(sy_reduce_by(SY_OP_ADD, sy_mul(gradient, centred), SY_VIEW(space)), rstd);
  scale = scale ? sy_broadcast_along(sy_convert(scale, wide), sy_dims(rstd), 1) : sy_like(rstd, 1);
  sy_node *share = sy_over(rstd, (double)(width * positions));
  sy_node *shift = sy_mul(group_sums(sy_mul(to_bias, scale), width), share);
  sy_node *tilt = sy_mul(group_sums(sy_mul(to_scale, scale), width), sy_mul(share, rstd));
  sy_node *to_x = sy_mul(gradient, sy_broadcast(sy_mul(scale, rstd), sizes, both));
  to_x = sy_sub(to_x, sy_add(sy_mul(centred, sy_broadcast(tilt, sizes, both)), sy_broadcast(shift, sizes, both)));
  sy_yield_formatted(l, wanted[0] ? sy_convert(to_x, sy_dtype_of(&a[1])) : NULL, sy_is_channels_last(&a[1].tensor));
  sy_yield(l, wanted[1] ? sy_convert(sy_reduce_by(SY_OP_ADD, to_scale, SY_INTS(0)), own) : NULL);
  sy_yield(l, wanted[2] ? sy_convert(sy_reduce_by(SY_OP_ADD, to_bias, SY_INTS(0)), own) : NULL);
}

// The arguments are the gradient, the directions v, their lengths g, the norms of v, and the dimension that is kept.
static void lower_weight_norm_backward(sy_lowering *l, const sy_arg *a) {
  sy_node *v = sy_widen(sy_read_floats(l, &a[1]));
  sy_ints sizes = sy_dims(v);
  int dim = sy_wrap_dim(l, a[4].integer, sizes.n);
  sy_node *gradient = sy_convert(sy_read_gradient(l, &a[0], sizes), v->type.dtype);
  sy_node *length = sy_flatten(sy_read_as(l, &a[2], v->type.dtype)),
          *norm = sy_flatten(sy_read_as(l, &a[3], v->type.dtype));
  sy_list others = sy_all_but(sizes.n, dim);
  sy_node *to_length = sy_div(sy_reduce_by(SY_OP_ADD, sy_mul(gradient, v), SY_VIEW(others)), norm);
  sy_node *across = sy_sub(gradient, sy_mul(v, sy_broadcast_along(sy_div(to_length, norm), sizes, dim)));
  sy_yield(l, sy_convert(sy_mul(across, sy_broadcast_along(sy_div(length, norm), sizes, dim)), sy_dtype_of(&a[1])));
  sy_yield(l, sy_reshape(sy_convert(to_length, sy_dtype_of(&a[2])), sy_sizes_of(&a[2])));
}

const sy_aten_op sy_norm_ops[] = {
    {"native_layer_norm",
     "Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps -> (Tensor, Tensor, Tensor)",
     lower_layer_norm, .variant = CENTRED},
    {"native_layer_norm_backward",
     "Tensor grad_out, Tensor input, int[] normalized_shape, Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, "
     "bool[] output_mask -> (Tensor, Tensor, Tensor)",
     lower_layer_norm_backward, .variant = CENTRED},
    {"_fused_rms_norm", "Tensor input, int[] normalized_shape, Tensor? weight, float? eps -> (Tensor, Tensor)",
     lower_layer_norm, .variant = RMS},
    {"_fused_rms_norm_backward",
     "Tensor grad_out, Tensor input, int[] normalized_shape, Tensor rstd, Tensor? weight, bool[] output_mask "
     "-> (Tensor, Tensor)",
     lower_layer_norm_backward, .variant = RMS},
    {"native_group_norm",
     "Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int group, float eps "
     "-> (Tensor, Tensor, Tensor)",
     .lower = lower_group_norm},
    {"native_group_norm_backward",
     "Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, int N, int C, int HxW, int group, "
     "bool[] output_mask -> (Tensor, Tensor, Tensor)",
     .lower = lower_group_norm_backward},
    {"_weight_norm_interface_backward",
     "Tensor grad_w, Tensor saved_v, Tensor saved_g, Tensor saved_norms, int dim -> (Tensor, Tensor)",
     .lower = lower_weight_norm_backward},
    {0},
};
