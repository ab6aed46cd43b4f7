// The 16-bit micro-kernel for AVX2. Zen 2 and its elders start vpmaddwd half as often as an f32 multiply-add.
#include "host/kernels/simd/avx2.h"

enum { MR = 6 };

// The tile needs all sixteen registers. Given intrinsics, GCC makes the products first and spills the accumulators.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  vf products;
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpmaddwd %2, %3, %1\n\tvpaddd %1, %0, %0" : "+x"(accumulator), "=&x"(products) : "x"(a), "x"(b));
  return accumulator;
}

#define INT16_STEPS
#include "host/kernels/ukernels/loops/tile.h"

const sy_ukernel sy_avx2_int16 = {
    "vpmaddwd", INT16_FORMAT, .cost = 0.65F, .needs = SY_CPU_AVX2, .slow_on = SY_CPU_EARLY_ZEN, .multiply = multiply};
