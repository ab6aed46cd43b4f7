// The 8-bit micro-kernel for AVX-512 VNNI.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 };

// Given the intrinsic, GCC copies each accumulator to another register and back.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpdpbusd %1, %2, %0" : "+v"(accumulator) : "v"(a), "v"(b));
  return accumulator;
}

#define INT8_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx512_vnni_int8 = {"vpdpbusd", INT8_FORMAT(SY_U8), .cost = 0.25F, .needs = SY_CPU_AVX512_VNNI,
                                        .multiply = multiply};
