// The 8-bit micro-kernel for Arm's matrix instructions.
#include "host/kernels/simd/neon.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) {
  return (vf)vdotq_s32((int32x4_t)accumulator, (int8x16_t)b, (int8x16_t)a);
}

INLINE vf v_matrix_step(vf a, vf b, vf accumulator) {
  return (vf)vmmlaq_s32((int32x4_t)accumulator, (int8x16_t)a, (int8x16_t)b);
}

#define INT8_STEPS
#define MATRIX_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_neon_i8mm_int8 = {"smmla",
                                      INT8_FORMAT(SY_I8),
                                      .cost = 0.15F,
                                      .needs = SY_CPU_NEON_I8MM,
                                      .interleave = interleave,
                                      .multiply = multiply};
