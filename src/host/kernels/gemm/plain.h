// Matmul in f64, i32 and i64, as threaded plain loops that need no scratch.
#pragma once

#include "host/kernels/kernels.h"

const sy_product_plan *sy_plain_gemm_prepare(sy_arena *arena, const sy_machine *machine, const sy_gemm *gemm);

static inline int64_t sy_batch_offset(const sy_gemm *gemm, const sy_matrix *matrix, int64_t batch) {
  if (batch == 0) return 0;
  return batch / gemm->batches[1] * matrix->batch_strides[0] + batch % gemm->batches[1] * matrix->batch_strides[1];
}
