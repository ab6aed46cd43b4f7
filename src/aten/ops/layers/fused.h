// Builders for the composites of ir/core/composites.h, each with its decomposition. Absent operands are NULL.
#pragma once

#include "ir/core/build.h"

// x is f32 or f64.
sy_node *sy_fused_erf(sy_node *x);
sy_node *sy_fused_gelu(sy_node *x, bool approximate);

sy_node *sy_fused_softmax(sy_node *x, sy_dtype result, bool safe);

typedef struct sy_affine {
  sy_node *weight, *bias;
  double epsilon;
} sy_affine;

// Take the values of these three from ->results. Without `centred` the first is rms_norm.
sy_node *sy_fused_layer_norm(sy_node *x, const sy_affine *affine, bool centred);
sy_node *sy_fused_group_norm(sy_node *x, const sy_affine *affine, int64_t groups, bool channels_last);

typedef struct sy_attention_inputs {
  sy_node *q, *k, *v, *bias;
  bool bias_repeats[4]; // along which dimensions the bias is a broadcast
  double scale;
  bool causal;
  sy_precision precision;
} sy_attention_inputs;

sy_node *sy_fused_attention(const sy_attention_inputs *inputs);
sy_node *sy_fused_attention_backward(const sy_attention_inputs *inputs, sy_node *y, sy_node *logsumexp, sy_node *dy);

// Pieces of the decompositions that other lowerings need too.
sy_node *sy_erf_series(sy_node *x);
sy_node *sy_softmax(sy_node *x, bool safe, sy_node **logsumexp); // along the last dimension; logsumexp may be NULL

// The decompositions of attention and of its gradient, which give the composites' results.
void sy_attend(const sy_attention_inputs *inputs, sy_node *results[2]);
void sy_attend_backward(const sy_attention_inputs *inputs, sy_node *dy, sy_node *results[4]);
