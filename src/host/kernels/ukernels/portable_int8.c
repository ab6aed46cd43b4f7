// The 8-bit micro-kernel in generic vectors, for any processor.
#include "host/kernels/simd/portable.h"

enum { MR = 4 };

#include "host/kernels/ukernels/loops/widening.h"

#define INT8_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_portable_int8 = {"multiply and add", INT8_FORMAT(SY_I8), .cost = 1.5F, .multiply = multiply};
