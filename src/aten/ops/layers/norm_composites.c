#include "aten/ops/layers/norm_composites.h"

#include <math.h>

#include "ir/algorithms/attention.h"
#include "ir/algorithms/composite.h"

sy_node *sy_fused_softmax(sy_node *x, sy_dtype result, bool safe) {
  sy_composite_builder c = {0};
  sy_node *y = sy_convert(sy_softmax(sy_widen(sy_composite_pass(&c, x)), safe, NULL), result);
  return sy_composite_finish(&c, SY_COMPOSITE_SOFTMAX, 1, &y, 1, &(sy_setting){"safe", safe});
}

// Returns x normalised over `dims`, together with its statistics. If `mean` is NULL, x is not centred.
static sy_node *normalise(sy_node *x, sy_ints dims, double epsilon, sy_node **mean, sy_node **rstd) {
  if (mean) {
    *mean = sy_mean(x, dims);
    x = sy_sub(x, sy_broadcast_like(*mean, x, dims));
  }
  *rstd = sy_unary(SY_OP_RSQRT, sy_plus(sy_mean(sy_square(x), dims), epsilon));
  return sy_mul(x, sy_broadcast_like(*rstd, x, dims));
}

static sy_node *apply_affine(sy_composite_builder *c, sy_node *y, const sy_norm_parameters *affine, int dim) {
  sy_node *weight = sy_composite_pass(c, affine->weight), *bias = sy_composite_pass(c, affine->bias);
  if (weight) y = sy_mul(y, sy_broadcast_along(sy_convert(weight, y->type.dtype), sy_dims(y), dim));
  if (bias) y = sy_add(y, sy_broadcast_along(sy_convert(bias, y->type.dtype), sy_dims(y), dim));
  return sy_convert(y, c->operands[0]->type.dtype);
}

sy_node *sy_fused_layer_norm(sy_node *x, const sy_norm_parameters *affine, bool centred) {
  sy_composite_builder c = {0};
  int last = x->type.rank - 1;
  sy_node *mean = NULL, *rstd = NULL;
  sy_node *y =
      normalise(sy_widen(sy_composite_pass(&c, x)), SY_INTS(last), affine->epsilon, centred ? &mean : NULL, &rstd);
  y = apply_affine(&c, y, affine, last);
  sy_setting settings[] = {{"epsilon", affine->epsilon}, {"weight", !!affine->weight}, {"bias", !!affine->bias}};
  if (!centred)
    return sy_composite_finish(&c, SY_COMPOSITE_RMS_NORM, 2, (sy_node *[]){y, rstd}, SY_COUNT(settings), settings);
  return sy_composite_finish(&c, SY_COMPOSITE_LAYER_NORM, 3, (sy_node *[]){y, mean, rstd}, SY_COUNT(settings),
                             settings);
}

sy_node *sy_fused_group_norm(sy_node *x, const sy_norm_parameters *affine, int64_t groups, bool channels_last) {
  sy_composite_builder c = {0};
  const int64_t *dims = x->type.dims;
  sy_ints grouped = channels_last ? SY_INTS(dims[0], dims[1], groups, dims[2] / groups)
                                  : SY_INTS(dims[0], groups, dims[1] / groups, dims[2]);
  sy_node *mean = NULL, *rstd = NULL;
  sy_node *y = sy_reshape(sy_widen(sy_composite_pass(&c, x)), grouped);
  y = normalise(y, SY_INTS(channels_last ? 1 : 2, 3), affine->epsilon, &mean, &rstd);
  y = apply_affine(&c, sy_reshape(y, sy_dims(x)), affine, channels_last ? 2 : 1);
  sy_setting settings[] = {{"epsilon", affine->epsilon},
                           {"weight", !!affine->weight},
                           {"bias", !!affine->bias},
                           {"groups", (double)groups},
                           {"channels_last", channels_last}};
  return sy_composite_finish(&c, SY_COMPOSITE_GROUP_NORM, 3, (sy_node *[]){y, mean, rstd}, SY_COUNT(settings),
                             settings);
}
