// The 8-bit micro-kernel for AVX-512 without VNNI.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 };

// Given intrinsics, GCC makes the products first and spills the accumulators.
INLINE vf v_step(vf a, vf b, vf accumulator) {
  vf products;
  // NOLINTNEXTLINE(portability-no-assembler)
  __asm__("vpmaddubsw %2, %3, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
          : "+v"(accumulator), "=&v"(products)
          : "v"(a), "v"(b), "v"(_mm512_set1_epi16(1)));
  return accumulator;
}

INLINE uint32_t v_large_pairs(vf x) {
  const __m512i totals = _mm512_abs_epi16(_mm512_maddubs_epi16(_mm512_set1_epi8(1), (__m512i)x));
  const __m512i excess = _mm512_subs_epu16(totals, _mm512_set1_epi16(128));
  return _mm512_test_epi32_mask(excess, excess);
}

#define INT8_STEPS
#include "host/kernels/ukernels/saturating.h"

const sy_ukernel sy_avx512_int8 = {"vpmaddubsw", INT8_FORMAT(SY_U8), .cost = 0.8F, .needs = SY_CPU_AVX512,
                                   .multiply = multiply_exactly};
