// Attention and its gradient as composites. A plugin that has no kernel for them runs their decompositions. Where the
// scores would be large, those loop over blocks of queries, so that memory grows with the number of keys and not with
// its square.
#pragma once

#include "ir/core/build.h"

typedef struct sy_attention_inputs {
  sy_node *q, *k, *v, *bias;
  bool bias_repeats[4]; // along which dimensions the bias is a broadcast
  double scale;
  bool causal;
  sy_precision precision;
} sy_attention_inputs;

// These two return the composite; take its values from ->results.
sy_node *sy_fused_attention(const sy_attention_inputs *inputs);
sy_node *sy_fused_attention_backward(const sy_attention_inputs *inputs, sy_node *y, sy_node *logsumexp, sy_node *dy);

// Reads the inputs back from either composite. `operands` stand for its q, k and v, and for its bias if `count` is 4.
// A composite with a bias has `bias_repeats` as a setting, with one bit for each dimension.
sy_attention_inputs sy_attention_inputs_of(const sy_node *composite, int count, sy_node *const *operands);

// Works along the last dimension. With `safe`, a row of -inf gives zeros. It also returns each row's logsumexp, unless
// that pointer is NULL.
sy_node *sy_softmax(sy_node *x, bool safe, sy_node **logsumexp);
