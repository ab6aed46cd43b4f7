// The 16-bit micro-kernel for AVX-VNNI.
#include "host/kernels/simd/avx2.h"

enum { MR = 6 };

// Given the intrinsic, GCC copies each accumulator to another register and back.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("%{vex%} vpdpwssd %1, %2, %0" : "+x"(accumulator) : "x"(a), "x"(b));
  return accumulator;
}

#define INT16_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx2_vnni_int16 = {"vpdpwssd", INT16_FORMAT, .cost = 0.6F, .needs = SY_CPU_AVX_VNNI,
                                       .multiply = multiply};
