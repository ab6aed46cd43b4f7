// Softmax and the normalisations as composites, each with its decomposition.
#pragma once

#include "ir/core/build.h"

// The composite of sy_softmax.
sy_node *sy_fused_softmax(sy_node *x, sy_dtype result, bool safe);

typedef struct sy_norm_parameters {
  sy_node *weight, *bias; // either may be NULL
  double epsilon;
} sy_norm_parameters;

// These two return the composite; take its values from ->results. A layer norm that is not `centred` is an RMS norm.
sy_node *sy_fused_layer_norm(sy_node *x, const sy_norm_parameters *affine, bool centred);
sy_node *sy_fused_group_norm(sy_node *x, const sy_norm_parameters *affine, int64_t groups, bool channels_last);
