// The vector layer of simd/types.h for AArch64's Advanced SIMD.
#pragma once

#include <arm_neon.h>

enum { LANES = 4, PANEL_VECTORS = 4, KC_STEPS = 256 };
#define ROUTINES sy_routines_neon

#include "host/kernels/simd/types.h"

typedef vi vmask;

INLINE vmask v_first(int64_t n) { return (vi){0, 1, 2, 3} < (int)n; }
INLINE vmask v_less(vf a, vf b) { return a < b; }
INLINE vmask v_less_equal(vf a, vf b) { return a <= b; }
INLINE vmask v_equal(vf a, vf b) { return a == b; }
INLINE bool v_any(vmask mask) { return vmaxvq_u32((uint32x4_t)mask) != 0; }
INLINE vf v_select(vmask mask, vf a, vf b) { return vbslq_f32((uint32x4_t)mask, a, b); }
INLINE vf v_fma(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
// fmax and fmaxnm treat NaN alike on both sides, which these must not.
INLINE vf v_max(vf a, vf b) { return v_select(a > b, a, b); }
INLINE vf v_min(vf a, vf b) { return v_select(a < b, a, b); }
INLINE vf v_sqrt(vf x) { return vsqrtq_f32(x); }
INLINE vf v_floor(vf x) { return vrndmq_f32(x); }
INLINE vf v_ceil(vf x) { return vrndpq_f32(x); }
INLINE vf v_round_even(vf x) { return vrndnq_f32(x); }

// There are no masked loads or stores, so part of a vector goes through memory.
INLINE vu v_load_bits(int bytes, const void *from, int64_t n) {
  union {
    uint8x8_t one;
    uint16x4_t two;
    vu four;
  } raw = {.four = {0}};
  memcpy(&raw, from, (size_t)(n * bytes));
  if (bytes == 4) return raw.four;
  return vmovl_u16(bytes == 2 ? raw.two : vget_low_u16(vmovl_u8(raw.one)));
}

INLINE void v_store_bits(int bytes, void *to, vu bits, int64_t n) {
  uint16x4_t two = vmovn_u32(bits);
  uint8x8_t one = vmovn_u16(vcombine_u16(two, two));
  memcpy(to, bytes == 4 ? (void *)&bits : bytes == 2 ? (void *)&two : (void *)&one, (size_t)(n * bytes));
}

INLINE vf v_from_f16(vu bits) { return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(bits))); }
INLINE vu v_to_f16(vf x) { return vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(x))); }

INLINE vf v_evens(vf a, vf b) { return vuzp1q_f32(a, b); }

INLINE vf v_swap_lanes(vf x, int d) { return d == 2 ? vextq_f32(x, x, 2) : vrev64q_f32(x); }

INLINE void v_zip(vf a, vf b, vf out[2]) {
  out[0] = vzip1q_f32(a, b);
  out[1] = vzip2q_f32(a, b);
}

INLINE void v_transpose(vf v[LANES]) {
  vf even[2], odd[2];
  v_zip(v[0], v[2], even);
  v_zip(v[1], v[3], odd);
  v_zip(even[0], odd[0], v);
  v_zip(even[1], odd[1], v + 2);
}
