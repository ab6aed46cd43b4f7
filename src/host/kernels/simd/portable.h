// The vector layer of simd/types.h in plain C, for any processor.
#pragma once

#include <math.h>

enum { LANES = 4, PANEL_VECTORS = 2, KC_STEPS = 256 };
#define ROUTINES sy_routines_portable

#include "host/kernels/simd/types.h"

typedef vi vmask;

INLINE vmask v_first(int64_t n) { return (vi){0, 1, 2, 3} < (int)n; }
INLINE vmask v_less(vf a, vf b) { return a < b; }
INLINE vmask v_less_equal(vf a, vf b) { return a <= b; }
INLINE vmask v_equal(vf a, vf b) { return a == b; }
INLINE bool v_any(vmask mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
INLINE vf v_select(vmask mask, vf a, vf b) { return (vf)((mask & (vi)a) | (~mask & (vi)b)); }
INLINE vf v_fma(vf a, vf b, vf c) { return a * b + c; }
INLINE vf v_max(vf a, vf b) { return v_select(a > b, a, b); }
INLINE vf v_min(vf a, vf b) { return v_select(a < b, a, b); }

INLINE vf v_map(float (*f)(float), vf x) { return (vf){f(x[0]), f(x[1]), f(x[2]), f(x[3])}; }
INLINE vf v_sqrt(vf x) { return v_map(sqrtf, x); }
INLINE vf v_floor(vf x) { return v_map(floorf, x); }
INLINE vf v_ceil(vf x) { return v_map(ceilf, x); }
INLINE vf v_round_even(vf x) { return v_map(rintf, x); }

typedef uint8_t v_bytes __attribute__((vector_size(LANES)));
typedef uint16_t v_halves __attribute__((vector_size(LANES * 2)));

typedef union v_raw {
  v_bytes one;
  v_halves two;
  vu four;
} v_raw;

INLINE vu v_load_bits(int bytes, const void *from, int64_t n) {
  v_raw raw = {.four = {0}};
  memcpy(&raw, from, (size_t)(n * bytes));
  if (bytes == 4) return raw.four;
  return bytes == 2 ? __builtin_convertvector(raw.two, vu) : __builtin_convertvector(raw.one, vu);
}

INLINE void v_store_bits(int bytes, void *to, vu bits, int64_t n) {
  v_raw raw = {.four = bits};
  if (bytes == 2) raw.two = __builtin_convertvector(bits, v_halves);
  if (bytes == 1) raw.one = __builtin_convertvector(bits, v_bytes);
  memcpy(to, &raw, (size_t)(n * bytes));
}

static vf v_from_f16(vu bits) {
  vf x = {0};
  for (int i = 0; i < LANES; i++) x[i] = sy_f16_to_f32((uint16_t)bits[i]);
  return x;
}

static vu v_to_f16(vf x) {
  vu bits = {0};
  for (int i = 0; i < LANES; i++) bits[i] = sy_f32_to_f16(x[i]);
  return bits;
}

INLINE vf v_evens(vf a, vf b) { return (vf){a[0], a[2], b[0], b[2]}; }

INLINE vf v_swap_lanes(vf x, int d) { return (vf){x[d], x[1 ^ d], x[2 ^ d], x[3 ^ d]}; }

INLINE void v_zip(vf a, vf b, vf out[2]) {
  out[0] = (vf){a[0], b[0], a[1], b[1]};
  out[1] = (vf){a[2], b[2], a[3], b[3]};
}

INLINE void v_transpose(vf v[LANES]) {
  vf even[2], odd[2];
  v_zip(v[0], v[2], even);
  v_zip(v[1], v[3], odd);
  v_zip(even[0], odd[0], v);
  v_zip(even[1], odd[1], v + 2);
}
