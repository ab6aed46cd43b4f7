// Elementary functions of f32 vectors. The polynomials are minimax fits on the ranges that their comments give.
//
// The tests hold them to these errors in ulp, denormals included: 1.5 for exp, log and rsqrt; 2 for expm1 and log1p; 3
// for logistic, tanh and erf; 8 for GELU and erfc; and for GELU with tanh, 4 plus 6 times the magnitude of tanh's
// argument where that is negative. Both GELUs lose precision once the probability that multiplies x is denormal.
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/vector/routines.h"

static const float LOG2_E = 1.44269504F;
static const float LN2_HIGH = 0.693359375F, LN2_LOW = -2.12194440e-4F; // a small whole number times the first is exact
static const float ROUNDER = 0x1.8p23F; // adding it leaves the nearest whole number in the low bits

#define POLYNOMIAL(x, ...) v_horner(x, (const float[]){__VA_ARGS__}, SY_COUNT(((const float[]){__VA_ARGS__})))

INLINE vf v_horner(vf x, const float *highest_first, int count) {
  vf sum = v_splat(highest_first[0]);
  UNROLL for (int i = 1; i < count; i++) sum = v_fma(sum, x, v_splat(highest_first[i]));
  return sum;
}

INLINE vf v_clamp(vf x, float low, float high) { return v_min(v_splat(high), v_max(v_splat(low), x)); } // keeps NaN

// Splits x + small into n ln 2 + r with |r| < 0.35, and returns exp(r) - 1.
INLINE vf v_exp_parts(vf x, vf small, vf *n) {
  *n = v_fma(x + small, v_splat(LOG2_E), v_splat(ROUNDER)) - ROUNDER;
  vf r = v_fma(*n, v_splat(-LN2_LOW), v_fma(*n, v_splat(-LN2_HIGH), x) + small);
  return v_fma(r * r, POLYNOMIAL(r, 0.00139475835F, 0.0083672395F, 0.0416662656F, 0.166665375F, 0.5F), r);
}

INLINE vf v_exp(vf x) {
  vf n, rest = v_exp_parts(v_clamp(x, -105, 89), v_splat(-0.0F), &n);
  return v_ldexp(rest + 1, n);
}

// 2^x for x <= 0, with zero in place of anything below 2^-125: denormal weights would slow the next product down.
INLINE vf v_exp2_weight(vf x) {
  vf shifted = x + ROUNDER, r = x - (shifted - ROUNDER); // |r| <= 0.5
  vf power = POLYNOMIAL(r, 0.0013264725F, 0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1);
  return v_select(v_less(x, v_splat(-125)), v_splat(0), power * (vf)(((vu)shifted + 127) << 23));
}

INLINE vf v_expm1(vf x) {
  vf n, rest = v_exp_parts(v_clamp(x, -20, 89), v_splat(-0.0F), &n);
  vf half = v_ldexp(v_splat(0.5F), n); // 2^n itself may overflow where the result does not
  return v_select(v_equal(n, v_splat(0)), v_with_sign(rest, x), v_fma(rest, half, half - 0.5F) * 2);
}

INLINE vf v_tanh(vf x) {
  vf grown = v_expm1(v_min(v_splat(20), v_abs(x) * 2));
  return v_with_sign(grown / (grown + 2), x);
}

INLINE vf v_logistic(vf x) {
  vf small = v_exp(-v_abs(x));
  return v_select(v_less(x, v_splat(0)), small, v_splat(1)) / (small + 1);
}

// log(x) + small. With x = 2^e (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s).
INLINE vf v_log_plus(vf x, vf small) {
  const uint32_t root_half = 0x3f3504f3;
  vmask denormal = v_less(x, v_splat(0x1p-126F));
  vu bits = (vu)v_select(denormal, x * 0x1p24F, x) - root_half;
  vf e = __builtin_convertvector((vi)bits >> 23, vf) - v_select(denormal, v_splat(24), v_splat(0));
  vf f = (vf)((bits & 0x7fffff) + root_half) - 1, s = f / (f + 2), z = s * s;
  vf tail = v_fma(z, POLYNOMIAL(z, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3), -f);
  vf y = v_fma(e, v_splat(LN2_HIGH), f + v_fma(s, tail, v_fma(e, v_splat(LN2_LOW), small)));
  y = v_select(v_less(x, v_splat(INFINITY)), y, x);
  y = v_select(v_less(x, v_splat(0)), v_splat(NAN), y);
  return v_select(v_equal(x, v_splat(0)), v_splat(-INFINITY), y);
}

INLINE vf v_log(vf x) { return v_log_plus(x, v_splat(-0.0F)); }

INLINE vf v_log1p(vf x) {
  vf sum = x + 1;
  return v_select(v_equal(sum, v_splat(1)), x, v_log_plus(sum, (x - (sum - 1)) / sum));
}

// The chance that a standard normal variable exceeds unit * x >= 0, where unit^2 / 2 is `rate`, a power of two. x is
// split so that the larger part of its square is exact.
INLINE vf v_scaled_tail(vf x, float unit, float rate) {
  x = v_min(v_splat(14.5F / unit), x);
  vf high = (vf)((vu)x & 0xfffff000U), t = 4 / (x * unit + 4); // t in [0.21, 1]
  vf n, rest = v_exp_parts(high * high * -rate, (high - x) * (high + x) * rate, &n);
  vf ratio = t * POLYNOMIAL(t, 0.016892463F, -0.0645374805F, 0.0558802038F, 0.0226099286F, 0.0177355204F, 0.0838507935F,
                            0.0730129555F, 0.0952878296F, 0.0995214656F, 0.0997463316F);
  return v_ldexp(v_fma(ratio, rest, ratio), n);
}

INLINE vf v_normal_tail(vf x) { return v_scaled_tail(x, 1, 0.5F); }

INLINE vf v_erfc(vf x) {
  vf tail = 2 * v_scaled_tail(v_abs(x), 1.41421356F, 1);
  return v_select(v_less(x, v_splat(0)), 2 - tail, tail);
}

INLINE vf v_erf(vf x) {
  vf size = v_abs(x);
  vf near = size * POLYNOMIAL(x * x, 7.85385928e-05F, -0.000801019312F, 0.00518832775F, -0.026853811F, 0.112835854F,
                              -0.37612626F, 1.12837911F); // |x| < 1
  vf far = v_fma(v_normal_tail(size * 1.41421356F), v_splat(-2), v_splat(1));
  return v_with_sign(v_select(v_less(size, v_splat(1)), near, far), x);
}

INLINE vf v_gelu(vf x) {
  vf tail = v_normal_tail(v_abs(x));
  return x * v_select(v_less(x, v_splat(0)), tail, 1 - tail);
}

// (1 + tanh(u)) / 2 is logistic(2 u), which does not cancel.
INLINE vf v_gelu_cubic(vf x, vf linear, vf cubic) { return x * v_logistic(x * v_fma(cubic, x * x, linear)); }
INLINE vf v_gelu_tanh(vf x) { return v_gelu_cubic(x, v_splat(1.59576912F), v_splat(0.0713548163F)); }

INLINE vf v_rsqrt(vf x) { return 1 / v_sqrt(x); }

INLINE vf v_sign(vf x) { return v_select(v_less(v_splat(0), v_abs(x)), v_with_sign(v_splat(1), x), x); }

// These two keep NaN, and put -0 below 0.
INLINE vf v_maximum(vf a, vf b) {
  vf larger = (vf)((vu)v_max(a, b) & (vu)v_max(b, a));
  return v_select(v_is_number(a) & v_is_number(b), larger, a + b);
}

INLINE vf v_minimum(vf a, vf b) { return (vf)((vu)v_min(a, b) | (vu)v_min(b, a)); }
