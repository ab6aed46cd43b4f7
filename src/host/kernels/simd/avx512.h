// The vector layer of simd/types.h for AVX-512 F, BW, DQ and VL.
#pragma once

#include <immintrin.h>

enum { LANES = 16, PANEL_VECTORS = 4, KC_STEPS = 512 };
#define ROUTINES sy_routines_avx512
#define HAS_LDEXP

#include "host/kernels/simd/types.h"

typedef __mmask16 vmask;

INLINE vmask v_less(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
INLINE vmask v_less_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
INLINE vmask v_equal(vf a, vf b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
INLINE bool v_any(vmask mask) { return mask != 0; }
INLINE vf v_select(vmask mask, vf a, vf b) { return _mm512_mask_blend_ps(mask, b, a); }
INLINE vf v_fma(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf v_max(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf v_min(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf v_sqrt(vf x) { return _mm512_sqrt_ps(x); }
INLINE vf v_floor(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
INLINE vf v_ceil(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC); }
INLINE vf v_round_even(vf x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
INLINE vf v_ldexp(vf x, vf n) { return _mm512_scalef_ps(x, n); }

INLINE vmask v_first(int64_t n) { return (vmask)((1U << n) - 1); }

INLINE vu v_load_bits(int bytes, const void *from, int64_t n) {
  bool all = __builtin_constant_p(n) && n == LANES;
  if (bytes == 4) return all ? (vu)v_load(from) : (vu)_mm512_maskz_loadu_epi32(v_first(n), from);
  if (bytes == 1) return (vu)_mm512_cvtepu8_epi32(all ? _mm_loadu_si128(from) : _mm_maskz_loadu_epi8(v_first(n), from));
  return (vu)_mm512_cvtepu16_epi32(all ? _mm256_loadu_si256(from) : _mm256_maskz_loadu_epi16(v_first(n), from));
}

INLINE void v_store_bits(int bytes, void *to, vu bits, int64_t n) {
  __m256i two = _mm512_cvtepi32_epi16((__m512i)bits);
  __m128i one = _mm512_cvtepi32_epi8((__m512i)bits);
  if (__builtin_constant_p(n) && n == LANES) {
    memcpy(to, bytes == 4 ? (void *)&bits : bytes == 2 ? (void *)&two : (void *)&one, (size_t)bytes * LANES);
  } else if (bytes == 4) {
    _mm512_mask_storeu_epi32(to, v_first(n), (__m512i)bits);
  } else if (bytes == 2) {
    _mm256_mask_storeu_epi16(to, v_first(n), two);
  } else {
    _mm_mask_storeu_epi8(to, v_first(n), one);
  }
}

INLINE vf v_from_f16(vu bits) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)bits)); }
INLINE vu v_to_f16(vf x) { return (vu)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE vf v_evens(vf a, vf b) {
  return _mm512_permutex2var_ps(a, (__m512i)(vi){0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30}, b);
}

INLINE vf v_swap_lanes(vf x, int d) { return _mm512_permutexvar_ps((__m512i)(v_lane_indices() ^ (uint32_t)d), x); }

INLINE void v_zip(vf a, vf b, vf out[2]) {
  const vi low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
  out[0] = _mm512_permutex2var_ps(a, (__m512i)low, b);
  out[1] = _mm512_permutex2var_ps(a, (__m512i)(low + 8), b);
}

// Zipping each vector with the one half way on rotates an element's index by a bit; four rounds swap row and column.
INLINE void v_transpose(vf v[LANES]) {
  UNROLL for (int round = 0; round < 4; round++) {
    vf t[LANES];
    UNROLL for (int i = 0; i < LANES / 2; i++) v_zip(v[i], v[i + LANES / 2], t + 2 * i);
    UNROLL for (int i = 0; i < LANES; i++) v[i] = t[i];
  }
}
