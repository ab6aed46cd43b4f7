// The f32 micro-kernel for Arm.
#include "host/kernels/simd/neon.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) { return v_fma(a, b, accumulator); }

#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_neon_f32 = {"fmla", F32_FORMAT, .cost = 1, .needs = SY_CPU_NEON, .multiply = multiply};
