// The vector primitives that work on 64-bit lanes: those of i64, and the 32-bit ones that are computed in f64.
//
// The f32 functions are Taylor series that are accurate to about 2^-30, so their results are within 0.52 ulp, and are
// the same for every instruction set. Rare arguments, such as infinities and very large angles, are left to libm.
#pragma once

#include "host/kernels/vector/loops/pointwise.h"

enum { WIDE_LANES = LANES / 2 };

typedef double vd __attribute__((vector_size(LANES * 4)));
typedef double vdd __attribute__((vector_size(LANES * 8))); // two of them, which a vf or a vi converts to
typedef int64_t vl __attribute__((vector_size(LANES * 4)));
typedef uint64_t vul __attribute__((vector_size(LANES * 4)));

static const double WIDE_ROUNDER = 0x1.8p52; // adding it leaves the nearest whole number in the low bits

INLINE vl w_select(vl mask, vl yes, vl no) { return (yes & mask) | (no & ~mask); }
INLINE vd w_splat(double x) { return x - (vd){0}; }
INLINE vd w_choose(vl mask, vd yes, vd no) { return (vd)w_select(mask, (vl)yes, (vl)no); }

#define SERIES(x, ...) w_horner(x, (const double[]){__VA_ARGS__}, SY_COUNT(((const double[]){__VA_ARGS__})))

INLINE vd w_horner(vd x, const double *highest_first, int count) {
  vd sum = w_splat(highest_first[0]);
  UNROLL for (int i = 1; i < count; i++) sum = sum * x + highest_first[i];
  return sum;
}

// Applies an f64 function to each half of the lanes, and rounds its results to f32.
INLINE vf v_in_f64(vd (*function)(vd, vd), vf a, vf b) {
  union {
    vdd whole;
    vd halves[2];
  } x = {__builtin_convertvector(a, vdd)}, y = {__builtin_convertvector(b, vdd)};
  UNROLL for (int i = 0; i < 2; i++) x.halves[i] = function(x.halves[i], y.halves[i]);
  return __builtin_convertvector(x.whole, vf);
}

// Replaces the lanes of `result` that are not `usual` by what libm gives.
INLINE vf v_unless_rare(vmask usual, vf result, double (*libm)(double, double), vf a, vf b) {
  if (!v_any((vmask)~usual)) return result;
  const vu keep = v_truth(usual);
  for (int i = 0; i < LANES; i++) result[i] = keep[i] ? result[i] : (float)libm(a[i], b[i]);
  return result;
}

INLINE vmask v_is_finite(vf x) { return v_less(v_abs(x), v_splat(INFINITY)); }

// sin(x + turn * pi) for |x| < 2^24. The first part of pi has 27 bits, so its product with the multiple is exact.
INLINE vd w_sine(vd x, vd turn) {
  const vd rounded = x * M_1_PI + turn + WIDE_ROUNDER, multiple = rounded - WIDE_ROUNDER - turn;
  const vd r = x - multiple * 0x1.921fb54p+1 - multiple * 0x1.10b4611a62633p-29; // |r| <= pi / 2
  const vd sine =
      r * SERIES(r * r, 1.0 / 6227020800, -1.0 / 39916800, 1.0 / 362880, -1.0 / 5040, 1.0 / 120, -1.0 / 6, 1);
  return (vd)((vul)sine ^ (vul)rounded << 63);
}

INLINE vd w_tangent(vd x, vd half) { return w_sine(x, w_splat(0)) / w_sine(x, half); }

static double libm_sin(double x, SY_UNUSED double turn) { return sin(x); }
static double libm_cos(double x, SY_UNUSED double turn) { return cos(x); }
static double libm_tan(double x, SY_UNUSED double turn) { return tan(x); }

INLINE vf v_periodic(vd (*function)(vd, vd), double (*libm)(double, double), vf x, float turn) {
  return v_unless_rare(v_less(v_abs(x), v_splat(0x1p24F)), v_in_f64(function, x, v_splat(turn)), libm, x, x);
}

// The angle of the point (x, y) for y >= 0. Reflections and a rotation bring it within pi / 8 of an axis.
INLINE vd w_angle(vd y, vd x) {
  const vd size = (vd)((vl)x & INT64_MAX);
  const vl steep = y > size;
  const vd low = w_choose(steep, size, y), high = w_choose(steep, y, size);
  const vl rotated = low > high * (M_SQRT2 - 1);
  const vd t = w_choose(rotated, low - high, low) / w_choose(rotated, low + high, high);
  vd angle =
      t * SERIES(t * t, -1.0 / 19, 1.0 / 17, -1.0 / 15, 1.0 / 13, -1.0 / 11, 1.0 / 9, -1.0 / 7, 1.0 / 5, -1.0 / 3, 1);
  angle = w_choose(rotated, angle + M_PI_4, angle);
  angle = w_choose(steep, M_PI_2 - angle, angle);
  return w_choose(x < 0, M_PI - angle, angle);
}

INLINE vf v_atan2(vf y, vf x) {
  const vf extent = v_abs(x) + v_abs(y);
  const vf angle = v_with_sign(v_in_f64(w_angle, v_abs(y), x), y);
  return v_unless_rare(v_less(v_splat(0), extent) & v_is_finite(extent), angle, atan2, y, x);
}

// x^y for x > 0. With x = 2^e m and s = (m - 1) / (m + 1), log(m) = 2 atanh(s).
INLINE vd w_power(vd x, vd y) {
  const uint64_t one = (uint64_t)1023 << 52, root_half = 0x3fe6a09e667f3bcd;
  const vul exponent = ((vul)x + (one - root_half)) >> 52;
  const vd e = (vd)(exponent | (vul)w_splat(0x1p52)) - (0x1p52 + 1023), m = (vd)((vul)x - (exponent << 52) + one);
  const vd s = (m - 1) / (m + 1);
  vd t = y * (e + s * (2 * M_LOG2E) * SERIES(s * s, 1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1));
  t = w_choose(t > 200, w_splat(200), w_choose(t < -200, w_splat(-200), t));
  const vd rounded = t + WIDE_ROUNDER, r = (t - (rounded - WIDE_ROUNDER)) * M_LN2;
  const vd power = SERIES(r, 1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1);
  return (vd)((vul)power + ((vul)rounded << 52));
}

INLINE vf v_power(vf x, vf y) {
  const vf zero = v_splat(0), of_zero = v_select(v_less(y, zero), v_splat(INFINITY), zero);
  vf power = v_in_f64(w_power, v_abs(x), y);
  power = v_select(v_equal(x, zero) & (vmask)~v_equal(y, zero), of_zero, power);
  const vmask whole = v_equal(v_floor(y), y), odd = whole & v_less(v_floor(y * 0.5F) * 2, y);
  power = v_select(v_less(x, zero) & (vmask)~whole, v_splat(NAN), v_select(odd, v_with_sign(power, x), power));
  return v_unless_rare(v_is_finite(x) & v_is_finite(y), power, pow, x, y);
}

// x modulo y, for x >= 0 and y > 0. It is exact while the quotient has at most 29 bits.
INLINE vd w_modulo(vd x, vd y) {
  const vd rest = x - (x / y + WIDE_ROUNDER - WIDE_ROUNDER) * y;
  return w_choose(rest < 0, rest + y, rest);
}

INLINE vf v_remainder(vf x, vf y) {
  const vf rest = v_with_sign(v_in_f64(w_modulo, v_abs(x), v_abs(y)), x);
  return v_unless_rare(v_less(v_abs(x), v_abs(y) * 0x1p28F) & v_is_finite(y), rest, fmod, x, y);
}

// The lanes past the end hold 1, which no function finds rare.
#define USUAL_AT(operand) v_keep(F32_AT(operand), n, 1)

F32_PRIMITIVE(sin_f32, v_periodic(w_sine, libm_sin, F32_AT(a), 0))
F32_PRIMITIVE(cos_f32, v_periodic(w_sine, libm_cos, F32_AT(a), 0.5F))
F32_PRIMITIVE(tan_f32, v_periodic(w_tangent, libm_tan, F32_AT(a), 0.5F))
F32_PRIMITIVE(atan2_f32, v_atan2(F32_AT(a), USUAL_AT(b)))
F32_PRIMITIVE(power_f32, v_power(F32_AT(a), F32_AT(b)))
F32_PRIMITIVE(remainder_f32, v_remainder(F32_AT(a), USUAL_AT(b)))

// Of the n elements of 8 bytes from element i on, these load or store the first or the second WIDE_LANES.
INLINE vl w_load(const void *from, int64_t i, int64_t n, int64_t half) {
  const int64_t words = sy_min64(2 * n - half * LANES, LANES);
  return words > 0 ? (vl)v_load_bits(4, (const char *)from + (i + half * WIDE_LANES) * 8, words) : (vl){0};
}

INLINE void w_store(void *to, int64_t i, int64_t n, int64_t half, vl x) {
  const int64_t words = sy_min64(2 * n - half * LANES, LANES);
  if (words > 0) v_store_bits(4, (char *)to + (i + half * WIDE_LANES) * 8, (vu)x, words);
}

INLINE vu v_low_words(vl first, vl second) { return (vu)v_evens((vf)first, (vf)second); }

// Joins each low word with its high word.
INLINE vl w_join(vu low, vu high, int64_t half) {
  vf halves[2];
  v_zip((vf)low, (vf)high, halves);
  return (vl)halves[half];
}

INLINE vl w_extend(vu x, int64_t half) { return w_join(x, (vu)((vi)x >> 31), half); }
INLINE vl w_add(vl a, vl b) { return (vl)((vul)a + (vul)b); }
INLINE vl w_maximum(vl a, vl b) { return w_select(a > b, a, b); }
INLINE vl w_minimum(vl a, vl b) { return w_select(a < b, a, b); }

#define I64_AT(operand) w_load(operand, i, n, half)
#define I64_PRIMITIVE(name, value)                                                                             \
  static SY_PRIMITIVE(name) {                                                                                  \
    EACH_VECTOR(count, UNROLL for (int64_t half = 0; half < 2; half++) w_store(out, i, n, half, (vl)(value))); \
  }
#define I64_COMPARISON(name, op) \
  BITS_PRIMITIVE(name, 1,        \
                 v_low_words(w_load(a, i, n, 0) op w_load(b, i, n, 0), w_load(a, i, n, 1) op w_load(b, i, n, 1)) & 1)

I64_PRIMITIVE(add_i64, w_add(I64_AT(a), I64_AT(b)))
I64_PRIMITIVE(subtract_i64, (vul)I64_AT(a) - (vul)I64_AT(b))
I64_PRIMITIVE(multiply_i64, ((vul)I64_AT(a)) * (vul)I64_AT(b))
I64_PRIMITIVE(maximum_i64, w_maximum(I64_AT(a), I64_AT(b)))
I64_PRIMITIVE(minimum_i64, w_minimum(I64_AT(a), I64_AT(b)))
I64_PRIMITIVE(not_i64, ~I64_AT(a))
I64_PRIMITIVE(and_i64, I64_AT(a) & I64_AT(b))
I64_PRIMITIVE(or_i64, I64_AT(a) | I64_AT(b))
I64_PRIMITIVE(xor_i64, I64_AT(a) ^ I64_AT(b))
I64_PRIMITIVE(shift_left_i64, ((vul)I64_AT(a) << (I64_AT(b) & 63)) & (vul)((vul)I64_AT(b) < 64))
I64_PRIMITIVE(shift_right_i64, ((vul)I64_AT(a) >> (I64_AT(b) & 63)) & (vul)((vul)I64_AT(b) < 64))
I64_PRIMITIVE(shift_arithmetic_i64, I64_AT(a) >> ((I64_AT(b) | ((vul)I64_AT(b) > 63)) & 63))
I64_PRIMITIVE(u32_to_i64, w_join(BITS_AT(4, a), (vu){0}, half))
I64_PRIMITIVE(select_8, w_select(w_extend(-BITS_AT(1, a), half), I64_AT(b), I64_AT(c)))
I64_PRIMITIVE(i32_to_i64, w_extend(BITS_AT(4, a), half))
I64_PRIMITIVE(u8_to_i64, w_extend(BITS_AT(1, a), half))
BITS_PRIMITIVE(i64_to_i32, 4, v_low_words(w_load(a, i, n, 0), w_load(a, i, n, 1)))

I64_COMPARISON(equal_i64, ==)
I64_COMPARISON(not_equal_i64, !=)
I64_COMPARISON(less_i64, <)
I64_COMPARISON(less_equal_i64, <=)
I64_COMPARISON(greater_i64, >)
I64_COMPARISON(greater_equal_i64, >=)

INLINE void fold_i64(vl (*op)(vl, vl), int64_t identity, int64_t count, void *out, const void *in) {
  vl totals[2] = {(vl){0} + identity, (vl){0} + identity};
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    UNROLL for (int64_t half = 0; half < 2; half++) totals[half] = op(totals[half], w_load(in, i, LANES, half));
  }
  const vl both = op(totals[0], totals[1]);
  vl total = w_load(out, 0, 1, 0);
  for (int lane = 0; lane < WIDE_LANES; lane++) total = op(total, (vl){0} + both[lane]);
  for (; i < count; i++) total = op(total, (vl){0} + SY_AT(int64_t, in, i));
  w_store(out, 0, 1, 0, total);
}

static SY_PRIMITIVE(fold_add_i64) { fold_i64(w_add, 0, count, out, a); }
static SY_PRIMITIVE(fold_maximum_i64) { fold_i64(w_maximum, INT64_MIN, count, out, a); }
static SY_PRIMITIVE(fold_minimum_i64) { fold_i64(w_minimum, INT64_MAX, count, out, a); }

// A quotient of two i32 is never so near a whole number that its rounding to f64 reaches it. Dividing by 0 gives -1,
// and the one quotient that overflows wraps.
INLINE vu v_quotient(vi x, vi y) {
  const vi zero = y == 0, negates = y == -1, divisor = (y & ~(zero | negates)) - (zero | negates);
  const vdd quotient = __builtin_convertvector(x, vdd) / __builtin_convertvector(divisor, vdd);
  return (((vu) __builtin_convertvector(quotient, vi) ^ (vu)negates) - (vu)negates) | (vu)zero;
}

INLINE vu v_modulus(vi x, vi y) { return (vu)x - v_quotient(x, y) * (vu)y; }

BITS_PRIMITIVE(divide_i32, 4, v_quotient((vi)BITS_AT(4, a), (vi)BITS_AT(4, b)))
BITS_PRIMITIVE(remainder_i32, 4, v_modulus((vi)BITS_AT(4, a), (vi)BITS_AT(4, b)))

// Most i64 are small. The next primitives compute in i32 whenever all that a vector holds allows it, and otherwise
// leave that vector to the plain loop.

INLINE bool v_is_zero(vu x) { return !v_any(v_less(v_splat(0), (vf)((vu)(x != 0) & (vu)v_splat(1)))); }

// Reads n elements of i64 as i32. Sets bits in *lost unless they are all from -2^30 up to 2^30.
INLINE vi w_read_small(const void *from, int64_t i, int64_t n, vu *lost) {
  const vl first = w_load(from, i, n, 0), second = w_load(from, i, n, 1);
  *lost |= (vu)((((vul)first + (1U << 30)) | ((vul)second + (1U << 30))) >> 31);
  return (vi)v_low_words(first, second);
}

INLINE void w_write_small(void *to, int64_t i, int64_t n, vu x) {
  UNROLL for (int64_t half = 0; half < 2; half++) w_store(to, i, n, half, w_extend(x, half));
}

INLINE void divide_small(sy_op op, int64_t i, int64_t n, int64_t *out, const int64_t *a, const int64_t *b) {
  vu lost = {0};
  const vi x = w_read_small(a, i, n, &lost), y = w_read_small(b, i, n, &lost);
  if (v_is_zero(lost)) {
    w_write_small(out, i, n, op == SY_OP_DIVIDE ? v_quotient(x, y) : v_modulus(x, y));
  } else {
    sy_scalar_arithmetic(op, SY_I64)(n, out + i, a + i, b + i, NULL);
  }
}

INLINE void small_to_f32(int64_t i, int64_t n, float *out, const int64_t *a) {
  vu lost = {0};
  const vi x = w_read_small(a, i, n, &lost);
  if (v_is_zero(lost)) {
    v_write(SY_F32, out, i, n, __builtin_convertvector(x, vf));
  } else {
    sy_scalar_convert(SY_I64, SY_F32)(n, out + i, a + i, NULL, NULL);
  }
}

INLINE void f32_to_small(int64_t i, int64_t n, int64_t *out, const float *a) {
  const vf x = F32_AT(a);
  if (v_any((vmask)~v_less(v_abs(x), v_splat(0x1p31F)))) {
    sy_scalar_convert(SY_F32, SY_I64)(n, out + i, a + i, NULL, NULL);
  } else {
    w_write_small(out, i, n, (vu) __builtin_convertvector(x, vi));
  }
}

static SY_PRIMITIVE(divide_i64) { EACH_VECTOR(count, divide_small(SY_OP_DIVIDE, i, n, out, a, b)); }
static SY_PRIMITIVE(remainder_i64) { EACH_VECTOR(count, divide_small(SY_OP_REMAINDER, i, n, out, a, b)); }
static SY_PRIMITIVE(i64_to_f32) { EACH_VECTOR(count, small_to_f32(i, n, out, a)); }
static SY_PRIMITIVE(f32_to_i64) { EACH_VECTOR(count, f32_to_small(i, n, out, a)); }
