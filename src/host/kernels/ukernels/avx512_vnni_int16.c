// The 16-bit micro-kernel for AVX-512 VNNI.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 };

// Given the intrinsic, GCC copies each accumulator to another register and back.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpdpwssd %1, %2, %0" : "+v"(accumulator) : "v"(a), "v"(b));
  return accumulator;
}

#define INT16_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx512_vnni_int16 = {"vpdpwssd", INT16_FORMAT, .cost = 0.65F, .needs = SY_CPU_AVX512_VNNI,
                                         .multiply = multiply};
