// The 8-bit micro-kernel for AVX2.
#include "host/kernels/simd/avx2.h"

enum { MR = 6 };

typedef int16_t vs __attribute__((vector_size(LANES * 4)));

INLINE vs v_byte_products(vf u, vf s) { return (vs)_mm256_maddubs_epi16((__m256i)u, (__m256i)s); }

INLINE vf v_abs_bytes(vf x) { return (vf)_mm256_abs_epi8((__m256i)x); }
INLINE vs v_max_words(vs a, vs b) { return (vs)_mm256_max_epi16((__m256i)a, (__m256i)b); }
INLINE uint32_t v_any_words(vs x) { return ~(uint32_t)_mm256_movemask_ps((vf)((vi)x == 0)) & 0xff; }

#include "host/kernels/ukernels/loops/saturating.h"

const sy_ukernel sy_avx2_int8 = {"vpmaddubsw",         INT8_FORMAT(SY_U8),     .cost = 0.45F,
                                 .needs = SY_CPU_AVX2, .measure_b = measure_b, .multiply = multiply};
