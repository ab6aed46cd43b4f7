// The f32 micro-kernel in generic vectors, for any processor.
#include "host/kernels/simd/portable.h"

enum { MR = 6 };

INLINE vf v_step(vf a, vf b, vf accumulator) { return v_fma(a, b, accumulator); }

#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_portable_f32 = {"multiply and add", F32_FORMAT, .cost = 1, .multiply = multiply};
