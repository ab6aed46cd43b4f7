// The 8-bit micro-kernel for AVX2. Its tile leaves registers for the products and for a vector of ones.
#include "host/kernels/simd/avx2.h"

enum { MR = 4 };

// Given intrinsics, GCC makes the products first and spills the accumulators.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  vf products;
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpmaddubsw %2, %3, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
          : "+x"(accumulator), "=&x"(products)
          : "x"(a), "x"(b), "x"(_mm256_set1_epi16(1)));
  return accumulator;
}

INLINE uint32_t v_large_pairs(vf x) {
  const __m256i totals = _mm256_abs_epi16(_mm256_maddubs_epi16(_mm256_set1_epi8(1), (__m256i)x));
  const __m256i excess = _mm256_subs_epu16(totals, _mm256_set1_epi16(128));
  return (uint32_t)_mm256_movemask_ps((vf)((vi)excess > 0));
}

#define INT8_STEPS
#include "host/kernels/ukernels/saturating.h"

const sy_ukernel sy_avx2_int8 = {"vpmaddubsw", INT8_FORMAT(SY_U8), .cost = 0.5F, .needs = SY_CPU_AVX2,
                                 .multiply = multiply_exactly};
