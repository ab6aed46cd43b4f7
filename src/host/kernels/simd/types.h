// Vectors of LANES 32-bit values, on which C's operators work lane by lane. The header of each instruction set defines
// LANES, the PANEL_VECTORS and KC_STEPS of its micro-kernels, and the name of its ROUTINES. It then includes this, and
// supplies the rest:
//
//   vmask                          what a comparison gives; &, | and ~ work on it
//   v_first(n)                     true in the first n lanes
//   v_less, v_less_equal, v_equal  false where either is NaN
//   v_any(m)                       whether it is true in any lane
//   v_select(m, a, b)              m ? a : b
//   v_fma(a, b, c)                 a * b + c, fused where the processor can
//   v_max(a, b), v_min(a, b)       b where either is NaN or they are equal
//   v_sqrt, v_floor, v_ceil, v_round_even
//   v_ldexp(x, n)                  x * 2^n for a whole n of at most 250 either way, rounded once
//   v_load_bits, v_store_bits      the first n elements of 1, 2 or 4 bytes, one to a lane; other lanes load as zero
//   v_from_f16, v_to_f16           between f32 and the bits of f16
//   v_transpose(v)                 of LANES vectors
//   v_evens(a, b)                  the even lanes of a, then those of b
//   v_swap_lanes(x, d)             lane i gets lane i ^ d, for a power of two d below LANES
//   v_zip(a, b, out)               a0 b0 a1 b1 ... in two vectors
#pragma once

#include "host/kernels/block.h"

typedef float vf __attribute__((vector_size(LANES * 4)));
typedef int32_t vi __attribute__((vector_size(LANES * 4)));
typedef uint32_t vu __attribute__((vector_size(LANES * 4)));

#ifdef SY_SANITIZED // instrumenting every unrolled copy would take minutes
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#endif

INLINE vf v_splat(float x) { return x - (vf){0}; } // subtracting keeps the sign of a zero

INLINE vu v_lane_indices(void) {
  vu indices;
  UNROLL for (int i = 0; i < LANES; i++) indices[i] = (uint32_t)i;
  return indices;
}

// With memcpy instead, GCC passes a vector that is used twice through the stack.
typedef float loose_vf __attribute__((vector_size(LANES * 4), aligned(1), may_alias));

INLINE vf v_load(const void *from) { return *(const loose_vf *)from; }
INLINE void v_store(void *to, vf value) { *(loose_vf *)to = value; }

#ifndef HAS_LDEXP
INLINE vf v_ldexp(vf x, vf n) {
  vi whole = __builtin_convertvector(n, vi), half = whole >> 1;
  return x * (vf)(((vu)half + 127) << 23) * (vf)(((vu)whole - (vu)half + 127) << 23);
}
#endif
