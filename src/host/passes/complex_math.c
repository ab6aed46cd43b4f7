#include "host/passes/complex_math.h"

#include <math.h>

static sy_node *minus(sy_node *x) { return sy_unary(SY_OP_NEGATE, x); }
static sy_node *size_of(sy_node *x) { return sy_unary(SY_OP_ABS, x); }
static sy_node *sine(sy_node *x) { return sy_unary(SY_OP_SIN, x); }
static sy_node *cosine(sy_node *x) { return sy_unary(SY_OP_COS, x); }
static sy_node *square(sy_node *x) { return sy_mul(x, x); }
static sy_node *plus(sy_node *x, double value) { return sy_add(x, sy_like(x, value)); }
static sy_node *times(sy_node *x, double value) { return sy_mul(x, sy_like(x, value)); }
static sy_node *is(sy_node *x, sy_direction direction, double value) {
  return sy_compare(direction, x, sy_like(x, value));
}
static sy_node *both(sy_node *a, sy_node *b) { return sy_binary(SY_OP_AND, a, b); }

static sy_complex_parts constant(sy_complex_parts like, double value) {
  return (sy_complex_parts){sy_like(like.re, value), sy_like(like.re, 0)};
}
static sy_complex_parts negated(sy_complex_parts z) { return (sy_complex_parts){minus(z.re), minus(z.im)}; }
static sy_complex_parts times_i(sy_complex_parts z) { return (sy_complex_parts){minus(z.im), z.re}; }
static sy_complex_parts over_i(sy_complex_parts z) { return (sy_complex_parts){z.im, minus(z.re)}; }
static sy_complex_parts sum(sy_complex_parts z, sy_complex_parts w) {
  return (sy_complex_parts){sy_add(z.re, w.re), sy_add(z.im, w.im)};
}
static sy_node *is_zero(sy_complex_parts z) { return both(is(z.re, SY_EQ, 0), is(z.im, SY_EQ, 0)); }

static sy_complex_parts choose(sy_node *condition, sy_complex_parts yes, sy_complex_parts no) {
  return (sy_complex_parts){sy_select(condition, yes.re, no.re), sy_select(condition, yes.im, no.im)};
}

static sy_complex_parts product(sy_complex_parts z, sy_complex_parts w) {
  return (sy_complex_parts){sy_sub(sy_mul(z.re, w.re), sy_mul(z.im, w.im)),
                            sy_add(sy_mul(z.re, w.im), sy_mul(z.im, w.re))};
}

// Smith's method. Both numbers are first divided by i if that makes the divisor's real part its larger one.
static sy_complex_parts quotient(sy_complex_parts z, sy_complex_parts w) {
  sy_node *turns = sy_compare(SY_LT, size_of(w.re), size_of(w.im)), *by_zero = is_zero(w);
  z = choose(turns, over_i(z), z);
  w = choose(turns, over_i(w), w);
  sy_node *ratio = sy_div(w.im, w.re), *zero = sy_like(ratio, 0);
  sy_node *divisor = sy_select(by_zero, zero, sy_add(w.re, sy_mul(w.im, ratio)));
  z = choose(by_zero, z, (sy_complex_parts){sy_add(z.re, sy_mul(z.im, ratio)), sy_sub(z.im, sy_mul(z.re, ratio))});
  return (sy_complex_parts){sy_div(z.re, divisor), sy_div(z.im, divisor)};
}

// A factor that is zero stays so even if the other has overflowed.
static sy_node *scaled(sy_node *factor, sy_node *large) {
  return sy_select(is(factor, SY_EQ, 0), factor, sy_mul(factor, large));
}

static sy_complex_parts exponential(sy_complex_parts z) {
  sy_node *size = sy_unary(SY_OP_EXP, z.re);
  return (sy_complex_parts){sy_mul(cosine(z.im), size), scaled(sine(z.im), size)};
}

static sy_complex_parts exponential_minus_one(sy_complex_parts z) {
  sy_node *versine = times(square(sine(times(z.im, 0.5))), 2);
  return (sy_complex_parts){sy_sub(sy_mul(sy_unary(SY_OP_EXPM1, z.re), cosine(z.im)), versine), exponential(z).im};
}

// `below` is the real part minus one, which may be known more exactly than the real part.
static sy_complex_parts logarithm_with(sy_complex_parts z, sy_node *below) {
  sy_node *excess = sy_add(sy_mul(below, plus(z.re, 1)), square(z.im)); // of the squared size over 1
  sy_node *near = times(sy_unary(SY_OP_LOG1P, excess), 0.5), *far = sy_unary(SY_OP_LOG, sy_hypot(z.re, z.im));
  return (sy_complex_parts){sy_select(is(size_of(excess), SY_LT, 0.5), near, far), sy_binary(SY_OP_ATAN2, z.im, z.re)};
}

static sy_complex_parts logarithm(sy_complex_parts z) { return logarithm_with(z, plus(z.re, -1)); }

static sy_complex_parts root(sy_complex_parts z) {
  sy_node *large = sy_unary(SY_OP_SQRT, sy_add(times(sy_hypot(z.re, z.im), 0.5), times(size_of(z.re), 0.5)));
  sy_node *small = sy_select(is(large, SY_EQ, 0), large, sy_div(size_of(z.im), times(large, 2)));
  sy_complex_parts y = choose(is(z.re, SY_GE, 0), (sy_complex_parts){large, small}, (sy_complex_parts){small, large});
  return choose(is(size_of(z.im), SY_EQ, INFINITY), (sy_complex_parts){size_of(z.im), z.im},
                (sy_complex_parts){y.re, sy_copy_sign(y.im, z.im)});
}

static sy_node *hyperbolic_sine(sy_node *x) {
  return times(sy_sub(sy_unary(SY_OP_EXPM1, x), sy_unary(SY_OP_EXPM1, minus(x))), 0.5);
}

static sy_node *hyperbolic_cosine(sy_node *x) {
  return times(sy_add(sy_unary(SY_OP_EXP, x), sy_unary(SY_OP_EXP, minus(x))), 0.5);
}

// From here on, the real part of the hyperbolic tangent is 1 in f64.
#define SATURATED 20.0

static sy_complex_parts hyperbolic_tangent(sy_complex_parts z) {
  sy_node *rise = hyperbolic_sine(z.re), *turn = sy_mul(sine(z.im), cosine(z.im));
  sy_node *divisor = sy_add(square(rise), square(cosine(z.im)));
  sy_complex_parts near = {sy_div(sy_mul(rise, hyperbolic_cosine(z.re)), divisor), sy_div(turn, divisor)};
  sy_complex_parts far = {sy_unary(SY_OP_SIGN, z.re),
                          sy_mul(times(turn, 4), sy_unary(SY_OP_EXP, times(size_of(z.re), -2)))};
  return choose(is(size_of(z.re), SY_GT, SATURATED), far, near);
}

static sy_complex_parts parts_as(sy_complex_parts z, sy_dtype dtype) {
  return (sy_complex_parts){sy_convert(z.re, dtype), sy_convert(z.im, dtype)};
}

// The exponential multiplies the logarithm's rounding by the size of its argument, so they are worked out in f64.
static sy_complex_parts power(sy_complex_parts z, sy_complex_parts w) {
  sy_complex_parts wide = exponential(product(parts_as(w, SY_F64), logarithm(parts_as(z, SY_F64))));
  sy_complex_parts y = choose(both(is_zero(z), is(w.re, SY_GT, 0)), constant(z, 0), parts_as(wide, z.re->type.dtype));
  return choose(is_zero(w), constant(z, 1), y);
}

static sy_complex_parts direction_of(sy_complex_parts z) {
  sy_node *size = sy_hypot(z.re, z.im);
  return choose(is_zero(z), z, (sy_complex_parts){sy_div(z.re, size), sy_div(z.im, size)});
}

static sy_complex_parts arctangent(sy_complex_parts y, sy_complex_parts x) {
  return over_i(logarithm(quotient(sum(x, times_i(y)), root(sum(product(x, x), product(y, y))))));
}

// The maximum or minimum in lexicographic order.
static sy_complex_parts extreme(sy_direction better, sy_complex_parts z, sy_complex_parts w) {
  return choose(
      sy_select(sy_compare(SY_EQ, z.re, w.re), sy_compare(better, z.im, w.im), sy_compare(better, z.re, w.re)), z, w);
}

sy_complex_parts sy_complex_op(sy_op op, sy_complex_parts z, sy_complex_parts w) {
  switch (op) {
  case SY_OP_ABS: return (sy_complex_parts){sy_hypot(z.re, z.im), NULL};
  case SY_OP_NEGATE: return negated(z);
  case SY_OP_SIGN: return direction_of(z);
  case SY_OP_SQRT: return root(z);
  case SY_OP_RSQRT: return quotient(constant(z, 1), root(z));
  case SY_OP_EXP: return exponential(z);
  case SY_OP_EXPM1: return exponential_minus_one(z);
  case SY_OP_LOG: return logarithm(z);
  case SY_OP_LOG1P: return logarithm_with((sy_complex_parts){plus(z.re, 1), z.im}, z.re);
  case SY_OP_LOGISTIC: return quotient(constant(z, 1), sum(constant(z, 1), exponential(negated(z))));
  case SY_OP_TANH: return hyperbolic_tangent(z);
  case SY_OP_SIN:
    return (sy_complex_parts){scaled(sine(z.re), hyperbolic_cosine(z.im)), sy_mul(cosine(z.re), hyperbolic_sine(z.im))};
  case SY_OP_COS:
    return (sy_complex_parts){sy_mul(cosine(z.re), hyperbolic_cosine(z.im)),
                              minus(scaled(sine(z.re), hyperbolic_sine(z.im)))};
  case SY_OP_TAN: return over_i(hyperbolic_tangent(times_i(z)));
  case SY_OP_ADD: return sum(z, w);
  case SY_OP_SUBTRACT: return (sy_complex_parts){sy_sub(z.re, w.re), sy_sub(z.im, w.im)};
  case SY_OP_MULTIPLY: return product(z, w);
  case SY_OP_DIVIDE: return quotient(z, w);
  case SY_OP_POWER: return power(z, w);
  case SY_OP_ATAN2: return arctangent(z, w);
  default: return extreme(op == SY_OP_MAXIMUM ? SY_GT : SY_LT, z, w); // the shape rules leave only these two
  }
}
