// The f32 micro-kernel for AVX2.
#include "host/kernels/simd/avx2.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) { return v_fma(a, b, accumulator); }

#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx2_f32 = {"vfmadd231ps", F32_FORMAT, .cost = 1, .needs = SY_CPU_AVX2, .multiply = multiply};
