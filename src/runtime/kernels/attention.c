#include "runtime/kernels/attention.h"

#include <math.h>

#include "ir/algorithms/nodes.h"

static sy_node *replace_minus_infinity(sy_node *x, double floor, double replacement) {
  return sy_select(sy_is(x, SY_EQ, -INFINITY), sy_like(x, replacement), sy_max(x, sy_like(x, floor)));
}

// The keys are always spelled out, because both kernels want a value for each.
static sy_node *compact_bias(const sy_attention_inputs *in) {
  sy_node *bias = in->bias;
  for (int d = 0; d < 3; d++) {
    if (in->bias_repeats[d]) bias = sy_slice_along(bias, d, 0, 1);
  }
  return bias;
}

sy_node *sy_finite_bias(const sy_attention_inputs *in, double floor) {
  return replace_minus_infinity(sy_widen(compact_bias(in)), floor, 2 * floor);
}

sy_node *sy_finite_logsumexp(const sy_attention_call *call, double floor) {
  return call->in.bias ? replace_minus_infinity(call->logsumexp, floor, 0) : call->logsumexp;
}

void sy_mend_masked_rows(const sy_attention_inputs *in, sy_node *results[2]) {
  if (!in->bias) return;
  sy_node *bias = compact_bias(in), *y = results[0], *logsumexp = results[1];
  sy_node *key = sy_iota(bias->func, SY_I32, sy_dims(bias), 3);
  key = sy_select(sy_is(bias, SY_EQ, -INFINITY), sy_like_int(key, INT32_MAX), key);
  sy_node *first_seen = sy_expand(sy_reduce_by(SY_OP_MINIMUM, key, SY_INTS(3)), sy_dims(logsumexp));
  sy_node *last_allowed =
      in->causal ? sy_iota(bias->func, SY_I32, sy_dims(logsumexp), 2) : sy_like_int(first_seen, INT32_MAX - 1);
  sy_node *masked = sy_compare(SY_GT, first_seen, last_allowed);
  results[0] =
      sy_select(sy_broadcast(sy_permute(masked, SY_INTS(0, 2, 1)), sy_dims(y), SY_INTS(0, 1, 2)), sy_like(y, 0), y);
  results[1] = sy_select(masked, sy_like(logsumexp, -INFINITY), logsumexp);
}
