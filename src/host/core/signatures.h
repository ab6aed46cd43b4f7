// Which composites the host plugin has a kernel for.
//
// A composite gets its kernel only if its name, settings and types are those that ir/core/composites.h describes. Its
// floats must be f16, bf16 or f32, or for a factorisation f32 or f64. Any other is replaced by its decomposition.
#pragma once

#include "ir/core/ir.h"

// (q, k, v, bias?, mask?) -> y; {scale, causal, precision, exact_scores, bias, mask, fill}. It is
// SY_COMPOSITE_ATTENTION, except that a score which the boolean mask or `causal` hides becomes `fill`, and that a row
// of -inf gives NaN. With exact_scores, the precision is only that of the second product.
#define SY_COMPOSITE_PLAIN_ATTENTION "systolic.plain_attention"

typedef enum sy_fused_kernel {
  SY_NO_KERNEL,
  SY_KERNEL_SOFTMAX,
  SY_KERNEL_LAYER_NORM,
  SY_KERNEL_RMS_NORM,
  SY_KERNEL_GROUP_NORM,
  SY_KERNEL_ATTENTION,
  SY_KERNEL_ATTENTION_BACKWARD,
  SY_KERNEL_INT8_LINEAR,
  SY_KERNEL_GGUF_LINEAR,
  SY_KERNEL_RANDOM_KEY,
  SY_KERNEL_LU,
  SY_KERNEL_QR,
  SY_KERNEL_HOUSEHOLDER_PRODUCT,
  SY_KERNEL_EIGH,
  SY_KERNEL_SVD,
  SY_KERNEL_TAPS,
} sy_fused_kernel;

sy_fused_kernel sy_kernel_of(const sy_node *composite);
static inline bool sy_has_kernel(const sy_node *composite) { return sy_kernel_of(composite) != SY_NO_KERNEL; }

static inline bool sy_has_flag(const sy_node *node, const char *setting) {
  return sy_node_setting(node, setting, 0) != 0;
}
