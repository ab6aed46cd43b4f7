// The 8-bit micro-kernel for Arm processors without the dot product.
#include "host/kernels/simd/neon.h"

enum { MR = 4 };

#include "host/kernels/ukernels/loops/widening.h"

#define INT8_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_neon_int8 = {"mul", INT8_FORMAT(SY_I8), .cost = 3, .needs = SY_CPU_NEON, .multiply = multiply};
