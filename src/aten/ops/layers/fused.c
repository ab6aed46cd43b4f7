#include "aten/ops/layers/fused.h"

#include <math.h>

#include "aten/program/nodes.h"
#include "ir/core/composites.h"

enum { MAX_OPERANDS = 7 };

// A composite under construction: its operands outside, and the parameters that stand for them inside.
typedef struct composite {
  sy_func *body;
  int count;
  sy_node *operands[MAX_OPERANDS];
} composite;

static sy_node *pass(composite *c, sy_node *operand) {
  if (!c->body) c->body = sy_func_create(operand->func->module);
  c->operands[c->count++] = operand;
  return sy_parameter(c->body, &operand->type);
}

static sy_node *pass_if_given(composite *c, sy_node *operand) { return operand ? pass(c, operand) : NULL; }

static sy_node *finish(composite *c, const char *name, int nresults, sy_node *const *results, int nsettings,
                       const sy_setting *settings) {
  sy_func_return(c->body, nresults, results);
  return sy_composite(name, c->count, c->operands, nsettings, settings, c->body);
}

sy_node *sy_fused_erf(sy_node *x) {
  composite c = {0};
  sy_node *y = sy_erf_series(pass(&c, x));
  return finish(&c, SY_COMPOSITE_ERF, 1, &y, 0, NULL);
}

sy_node *sy_fused_gelu(sy_node *x, bool approximate) {
  composite c = {0};
  x = pass(&c, x);
  sy_node *odd = NULL;
  if (approximate) {
    sy_node *cubic = sy_add(x, sy_times(sy_mul(sy_square(x), x), 0.044715));
    odd = sy_unary(SY_OP_TANH, sy_times(cubic, sqrt(M_2_PI)));
  } else {
    odd = sy_erf_series(sy_times(x, M_SQRT1_2));
  }
  sy_node *y = sy_mul(sy_times(x, 0.5), sy_plus(odd, 1));
  return finish(&c, SY_COMPOSITE_GELU, 1, &y, 1, &(sy_setting){"tanh", approximate});
}

sy_node *sy_softmax(sy_node *x, bool safe, sy_node **logsumexp) {
  sy_ints last = SY_INTS(x->type.rank - 1);
  sy_node *peak = sy_fold(SY_OP_MAXIMUM, x, last), *empty = sy_is(peak, SY_EQ, -INFINITY);
  if (safe) peak = sy_select(empty, sy_like(peak, 0), peak);
  sy_node *weights = sy_exp(sy_sub(x, sy_unfold_like(peak, x, last))), *total = sy_fold(SY_OP_ADD, weights, last);
  if (logsumexp) *logsumexp = sy_add(peak, sy_log(total));
  if (safe) total = sy_select(empty, sy_like(total, 1), total);
  return sy_div(weights, sy_unfold_like(total, x, last));
}

sy_node *sy_fused_softmax(sy_node *x, sy_dtype result, bool safe) {
  composite c = {0};
  sy_node *y = sy_convert(sy_softmax(sy_widen(pass(&c, x)), safe, NULL), result);
  return finish(&c, SY_COMPOSITE_SOFTMAX, 1, &y, 1, &(sy_setting){"safe", safe});
}

// Gives x normalised over `dims`, and its statistics. Without `mean` it is not centred.
static sy_node *normalise(sy_node *x, sy_ints dims, double epsilon, sy_node **mean, sy_node **rstd) {
  if (mean) {
    *mean = sy_mean(x, dims);
    x = sy_sub(x, sy_unfold_like(*mean, x, dims));
  }
  *rstd = sy_unary(SY_OP_RSQRT, sy_plus(sy_mean(sy_square(x), dims), epsilon));
  return sy_mul(x, sy_unfold_like(*rstd, x, dims));
}

static sy_node *apply_affine(composite *c, sy_node *y, const sy_affine *affine, int dim) {
  sy_node *weight = pass_if_given(c, affine->weight), *bias = pass_if_given(c, affine->bias);
  if (weight) y = sy_mul(y, sy_spread(sy_convert(weight, y->type.dtype), sy_dims(y), dim));
  if (bias) y = sy_add(y, sy_spread(sy_convert(bias, y->type.dtype), sy_dims(y), dim));
  return sy_convert(y, c->operands[0]->type.dtype);
}

sy_node *sy_fused_layer_norm(sy_node *x, const sy_affine *affine, bool centred) {
  composite c = {0};
  int last = x->type.rank - 1;
  sy_node *mean = NULL, *rstd = NULL;
  sy_node *y = normalise(sy_widen(pass(&c, x)), SY_INTS(last), affine->epsilon, centred ? &mean : NULL, &rstd);
  y = apply_affine(&c, y, affine, last);
  sy_setting settings[] = {{"epsilon", affine->epsilon}, {"weight", !!affine->weight}, {"bias", !!affine->bias}};
  if (!centred) return finish(&c, SY_COMPOSITE_RMS_NORM, 2, (sy_node *[]){y, rstd}, SY_COUNT(settings), settings);
  return finish(&c, SY_COMPOSITE_LAYER_NORM, 3, (sy_node *[]){y, mean, rstd}, SY_COUNT(settings), settings);
}

sy_node *sy_fused_group_norm(sy_node *x, const sy_affine *affine, int64_t groups, bool channels_last) {
  composite c = {0};
  const int64_t *dims = x->type.dims;
  sy_ints grouped = channels_last ? SY_INTS(dims[0], dims[1], groups, dims[2] / groups)
                                  : SY_INTS(dims[0], groups, dims[1] / groups, dims[2]);
  sy_node *mean = NULL, *rstd = NULL;
  sy_node *y = sy_reshape(sy_widen(pass(&c, x)), grouped);
  y = normalise(y, SY_INTS(channels_last ? 1 : 2, 3), affine->epsilon, &mean, &rstd);
  y = apply_affine(&c, sy_reshape(y, sy_dims(x)), affine, channels_last ? 2 : 1);
  sy_setting settings[] = {{"epsilon", affine->epsilon},
                           {"weight", !!affine->weight},
                           {"bias", !!affine->bias},
                           {"groups", (double)groups},
                           {"channels_last", channels_last}};
  return finish(&c, SY_COMPOSITE_GROUP_NORM, 3, (sy_node *[]){y, mean, rstd}, SY_COUNT(settings), settings);
}

static sy_attention_inputs pass_attention(composite *c, const sy_attention_inputs *inputs) {
  sy_attention_inputs inner = *inputs;
  inner.q = pass(c, inputs->q);
  inner.k = pass(c, inputs->k);
  inner.v = pass(c, inputs->v);
  inner.bias = pass_if_given(c, inputs->bias);
  return inner;
}

static sy_node *finish_attention(composite *c, const char *name, const sy_attention_inputs *inputs, int nresults,
                                 sy_node *const *results) {
  sy_setting settings[] = {{"scale", inputs->scale}, {"causal", inputs->causal}, {"precision", inputs->precision}};
  return finish(c, name, nresults, results, SY_COUNT(settings), settings);
}

sy_node *sy_fused_attention(const sy_attention_inputs *inputs) {
  composite c = {0};
  const sy_attention_inputs inner = pass_attention(&c, inputs);
  sy_node *results[2];
  sy_attend(&inner, results);
  return finish_attention(&c, SY_COMPOSITE_ATTENTION, inputs, 2, results);
}

// The decomposition works the weights out again, so it has no use for y and the logsumexp.
sy_node *sy_fused_attention_backward(const sy_attention_inputs *inputs, sy_node *y, sy_node *logsumexp, sy_node *dy) {
  composite c = {0};
  const sy_attention_inputs inner = pass_attention(&c, inputs);
  pass(&c, y);
  pass(&c, logsumexp);
  sy_node *results[4];
  sy_attend_backward(&inner, pass(&c, dy), results);
  return finish_attention(&c, SY_COMPOSITE_ATTENTION_BACKWARD, inputs, inner.bias ? 4 : 3, results);
}
