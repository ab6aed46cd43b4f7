// Helpers on top of the vector layer, for the vector loops and the micro-kernels. It follows an instruction set's
// header.
#pragma once

#include <math.h>

enum { PANEL_WIDTH = PANEL_VECTORS * LANES };

// Runs a statement for each vector of `total` elements, with `i` its first element and `n` its length. All but the last
// see n as a constant.
#define EACH_VECTOR(total, ...)                   \
  do {                                            \
    const int64_t each_total = (total);           \
    int64_t i = 0;                                \
    for (; i + LANES <= each_total; i += LANES) { \
      const int64_t n = LANES;                    \
      __VA_ARGS__;                                \
    }                                             \
    if (i < each_total) {                         \
      const int64_t n = each_total - i;           \
      __VA_ARGS__;                                \
    }                                             \
  } while (0)

// Calls an inline function with the type as a constant first argument, so that its loops do not test it.
#define FOR_DTYPE(dtype, function, ...)                 \
  ((dtype) == SY_BF16  ? function(SY_BF16, __VA_ARGS__) \
   : (dtype) == SY_F32 ? function(SY_F32, __VA_ARGS__)  \
                       : function(SY_F16, __VA_ARGS__))

static const uint32_t SIGN_BIT = 0x80000000U;

INLINE vf v_abs(vf x) { return (vf)((vu)x & ~SIGN_BIT); }
INLINE vf v_with_sign(vf magnitude, vf x) { return (vf)((vu)magnitude | ((vu)x & SIGN_BIT)); }
INLINE vmask v_is_number(vf x) { return v_equal(x, x); }

// x in the first n lanes, and `rest` in the others.
INLINE vf v_keep(vf x, int64_t n, float rest) { return n == LANES ? x : v_select(v_first(n), x, v_splat(rest)); }

INLINE vf v_add(vf a, vf b) { return a + b; }

// Combines all lanes of x with `op`, and returns the result in every lane.
INLINE vf v_across(vf (*op)(vf, vf), vf x) {
  UNROLL for (int width = LANES; width > 1; width /= 2) {
    vf halves[2];
    v_zip(x, x, halves);
    x = op(halves[0], halves[1]);
  }
  return x;
}

INLINE float v_sum(vf x) { return v_across(v_add, x)[0]; }

INLINE vu v_to_bf16(vf x) {
  vu bits = (vu)x;
  return (vu)v_select(v_is_number(x), (vf)(bits + 0x7fff + (bits >> 16 & 1)), (vf)(bits | 0x400000)) >> 16;
}

INLINE int bytes_of(sy_dtype dtype) { return dtype == SY_F32 ? 4 : 2; }

// n elements of f16, bf16 or f32, from element i on.
INLINE vf v_read(sy_dtype dtype, const void *from, int64_t i, int64_t n) {
  if (dtype == SY_F32) return (vf)v_load_bits(4, (const char *)from + i * 4, n);
  vu bits = v_load_bits(2, (const char *)from + i * 2, n);
  return dtype == SY_BF16 ? (vf)(bits << 16) : v_from_f16(bits);
}

INLINE void v_write(sy_dtype dtype, void *to, int64_t i, int64_t n, vf x) {
  if (dtype == SY_F32) {
    v_store_bits(4, (char *)to + i * 4, (vu)x, n);
  } else {
    v_store_bits(2, (char *)to + i * 2, dtype == SY_BF16 ? v_to_bf16(x) : v_to_f16(x), n);
  }
}
