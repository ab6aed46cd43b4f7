// The 8-bit micro-kernel for AVX-VNNI.
#include "host/kernels/simd/avx2.h"

enum { MR = 6 };

// The tests set another encoding of the same instruction, which processors with AVX-512 VNNI can run.
#ifndef ENCODING
#define ENCODING "%{vex%} "
#endif

// Given the intrinsic, GCC copies each accumulator to another register and back.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__(ENCODING "vpdpbusd %1, %2, %0" : "+x"(accumulator) : "x"(a), "x"(b));
  return accumulator;
}

#define INT8_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx2_vnni_int8 = {"vpdpbusd", INT8_FORMAT(SY_U8), .cost = 0.25F, .needs = SY_CPU_AVX_VNNI,
                                      .multiply = multiply};
