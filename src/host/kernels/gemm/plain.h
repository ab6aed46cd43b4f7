// Matmul in f64, i32 and i64, and convolution in f64: threaded plain loops, which need no scratch.
#pragma once

#include "host/kernels/kernels.h"

void sy_wide_gemm(sy_pool *pool, const sy_gemm *gemm, void *c, const void *a, const void *b, const void *bias);
void sy_wide_conv(sy_pool *pool, const sy_conv *conv, double *out, const double *in, const double *weight,
                  const double *bias);

static inline int64_t sy_batch_offset(const sy_gemm *gemm, const sy_matrix *matrix, int64_t batch) {
  if (batch == 0) return 0;
  return batch / gemm->batches[1] * matrix->batch_strides[0] + batch % gemm->batches[1] * matrix->batch_strides[1];
}

// The input index that a tap of the window meets at an output index, or -1 for padding or a gap left by dilation.
static inline int64_t sy_conv_source(const sy_conv *conv, int dim, int64_t output, int64_t tap) {
  int64_t index = output * conv->steps[dim] + tap * conv->window_dilations[dim] - conv->pad_low[dim];
  if (conv->in_dilations[dim] != 1) index = index % conv->in_dilations[dim] ? -1 : index / conv->in_dilations[dim];
  return index >= 0 && index < conv->in_sizes[dim] ? index : -1;
}
