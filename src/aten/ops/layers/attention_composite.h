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
