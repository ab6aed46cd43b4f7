// The 8-bit micro-kernel for AVX-512 without VNNI.
#include "host/kernels/simd/avx512.h"

enum { MR = 6 };

typedef int16_t vs __attribute__((vector_size(LANES * 4)));

INLINE vs v_byte_products(vf u, vf s) { return (vs)_mm512_maddubs_epi16((__m512i)u, (__m512i)s); }

INLINE vf v_abs_bytes(vf x) { return (vf)_mm512_abs_epi8((__m512i)x); }
INLINE vs v_max_words(vs a, vs b) { return (vs)_mm512_max_epi16((__m512i)a, (__m512i)b); }
INLINE uint32_t v_any_words(vs x) { return _mm512_test_epi32_mask((__m512i)x, (__m512i)x); }

#include "host/kernels/ukernels/loops/saturating.h"

const sy_ukernel sy_avx512_int8 = {"vpmaddubsw",           INT8_FORMAT(SY_U8),     .cost = 0.65F,
                                   .needs = SY_CPU_AVX512, .measure_b = measure_b, .multiply = multiply};
