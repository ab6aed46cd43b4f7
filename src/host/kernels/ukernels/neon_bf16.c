// The bf16 micro-kernel for Arm. Its instructions treat denormal inputs and results as zero, and round each sum to odd.
// That has no bias and errs by less than a unit in the last place of an f32, far inside what bf16 operands are allowed.
#include "host/kernels/simd/neon.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) {
  return vbfdotq_f32(accumulator, vreinterpretq_bf16_f32(b), vreinterpretq_bf16_f32(a));
}

INLINE vf v_matrix_step(vf a, vf b, vf accumulator) {
  return vbfmmlaq_f32(accumulator, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
}

#define MATRIX_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_neon_bf16 = {
    "bfmmla", BF16_FORMAT, .cost = 0.3F, .needs = SY_CPU_NEON_BF16, .interleave = interleave, .multiply = multiply};
