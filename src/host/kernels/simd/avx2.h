// The vector layer of simd/types.h for AVX2 with FMA and F16C.
#pragma once

#include <immintrin.h>

enum { LANES = 8, PANEL_VECTORS = 2, KC_STEPS = 256 };
#define ROUTINES sy_routines_avx2

#include "host/kernels/simd/types.h"

typedef vi vmask;

INLINE vmask v_first(int64_t n) { return (vi){0, 1, 2, 3, 4, 5, 6, 7} < (int)n; }
INLINE vmask v_less(vf a, vf b) { return a < b; }
INLINE vmask v_less_equal(vf a, vf b) { return a <= b; }
INLINE vmask v_equal(vf a, vf b) { return a == b; }
INLINE bool v_any(vmask mask) { return _mm256_movemask_ps((vf)mask) != 0; }
INLINE vf v_select(vmask mask, vf a, vf b) { return _mm256_blendv_ps(b, a, (vf)mask); }
INLINE vf v_fma(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf v_max(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf v_min(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf v_sqrt(vf x) { return _mm256_sqrt_ps(x); }
INLINE vf v_floor(vf x) { return _mm256_floor_ps(x); }
INLINE vf v_ceil(vf x) { return _mm256_ceil_ps(x); }
INLINE vf v_round_even(vf x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

// Masked loads come only in 32-bit lanes, so up to three last bytes are fetched one by one.
static __m256i load_first_bytes(const uint8_t *from, int count) {
  const vi lane = {0, 1, 2, 3, 4, 5, 6, 7};
  uint32_t rest = 0;
  for (int i = count - 1; i >= (count & ~3); i--) rest = rest << 8 | from[i];
  vu words = (vu)_mm256_maskload_epi32((const int *)from, (__m256i)(lane < count >> 2));
  return (__m256i)(words | ((vu)(lane == count >> 2) & rest));
}

// Masked stores are slow on AMD's processors.
static void store_first_bytes(char *to, __m256i bits, int count) {
  const char *from = (const char *)&bits;
  UNROLL for (int piece = 16; piece; piece /= 2) {
    if (!(count & piece)) continue;
    memcpy(to, from, (size_t)piece);
    to += piece;
    from += piece;
  }
}

INLINE vu v_load_bits(int bytes, const void *from, int64_t n) {
  if (bytes == 4) return n == LANES ? (vu)v_load(from) : (vu)load_first_bytes(from, (int)n * 4);
  __m128i raw = n != LANES   ? _mm256_castsi256_si128(load_first_bytes(from, (int)n * bytes))
                : bytes == 2 ? _mm_loadu_si128(from)
                             : _mm_loadu_si64(from);
  return (vu)(bytes == 2 ? _mm256_cvtepu16_epi32(raw) : _mm256_cvtepu8_epi32(raw));
}

INLINE __m128i v_halves(vu bits) {
  return _mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits), _mm256_extracti128_si256((__m256i)bits, 1));
}

INLINE void v_store_bits(int bytes, void *to, vu bits, int64_t n) {
  __m128i two = v_halves(bits), narrow = bytes == 2 ? two : _mm_packus_epi16(two, two);
  if (n != LANES) {
    store_first_bytes(to, bytes == 4 ? (__m256i)bits : _mm256_castsi128_si256(narrow), (int)n * bytes);
  } else if (bytes == 4) {
    v_store(to, (vf)bits);
  } else {
    memcpy(to, &narrow, (size_t)bytes * LANES);
  }
}

INLINE vf v_from_f16(vu bits) { return _mm256_cvtph_ps(v_halves(bits)); }
INLINE vu v_to_f16(vf x) { return (vu)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)); }

INLINE vf v_evens(vf a, vf b) { return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8); }

INLINE vf v_swap_lanes(vf x, int d) {
  return d == 4 ? _mm256_permute2f128_ps(x, x, 1) : d == 2 ? _mm256_permute_ps(x, 0x4e) : _mm256_permute_ps(x, 0xb1);
}

INLINE void v_zip(vf a, vf b, vf out[2]) {
  vf low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
  out[0] = _mm256_permute2f128_ps(low, high, 0x20);
  out[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

INLINE void v_transpose(vf v[LANES]) {
  vf t[LANES];
  UNROLL for (int i = 0; i < LANES; i += 4) {
    vf low01 = _mm256_unpacklo_ps(v[i], v[i + 1]), low23 = _mm256_unpacklo_ps(v[i + 2], v[i + 3]);
    vf high01 = _mm256_unpackhi_ps(v[i], v[i + 1]), high23 = _mm256_unpackhi_ps(v[i + 2], v[i + 3]);
    t[i] = _mm256_shuffle_ps(low01, low23, 0x44);
    t[i + 1] = _mm256_shuffle_ps(low01, low23, 0xee);
    t[i + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
    t[i + 3] = _mm256_shuffle_ps(high01, high23, 0xee);
  }
  UNROLL for (int i = 0; i < 4; i++) {
    v[i] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x20);
    v[i + 4] = _mm256_permute2f128_ps(t[i], t[i + 4], 0x31);
  }
}
