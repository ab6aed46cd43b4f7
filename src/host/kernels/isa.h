// What one instruction set offers on one processor. ukernels/table.c fills it in.
#pragma once

#include "host/kernels/kernels.h"

// The number formats in which a micro-kernel can multiply.
typedef enum sy_gemm_format {
  SY_GEMM_F32,
  SY_GEMM_BF16,  // pairs of bf16, with exact products and f32 accumulators
  SY_GEMM_INT16, // blocks of 16-bit integers that stand for floats; see vector/int16.h
  SY_GEMM_INT8,  // 8-bit integers, with exact 32-bit accumulators
  SY_GEMM_FORMATS
} sy_gemm_format;

struct sy_kernels {
  const char *name;
  const struct sy_routines *routines; // see vector/routines.h
  // The fastest micro-kernel of each format. Those for bf16 and int16 are NULL where none is faster than f32.
  const struct sy_ukernel *ukernels[SY_GEMM_FORMATS];
};
