// The 8-bit micro-kernel for Arm's dot product.
#include "host/kernels/simd/neon.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) {
  return (vf)vdotq_s32((int32x4_t)accumulator, (int8x16_t)b, (int8x16_t)a);
}

#define INT8_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_neon_dot_int8 = {"sdot", INT8_FORMAT(SY_I8), .cost = 0.25F, .needs = SY_CPU_NEON_DOT,
                                     .multiply = multiply};
