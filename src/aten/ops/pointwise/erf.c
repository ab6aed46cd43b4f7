#include "aten/ops/pointwise/erf.h"

#include <math.h>

#include "aten/ops/common/series.h"
#include "aten/ops/pointwise/pointwise.h"
#include "ir/algorithms/composite.h"

enum { MAX_TERMS = 20 };

// In f64, erf(x) rounds to 1 past SATURATED, and exp(-x^2 / 2) rounds to 0 past VANISHED.
#define SATURATED 6.0
#define VANISHED 40.0

// Below 1, erf is its Taylor series, which is x times a polynomial in x^2.
static sy_node *near_zero(sy_node *x, int terms) {
  double coefficients[MAX_TERMS], factor = M_2_SQRTPI;
  for (int n = 0; n < terms; n++) {
    coefficients[n] = factor / (2 * n + 1);
    factor /= -(n + 1);
  }
  return sy_mul(x, sy_polynomial(sy_square(x), terms, coefficients));
}

// erfc(x) exp(x^2) / t varies slowly as a function of t = 1 / (x + 2), so a polynomial fits it well.
static long double scaled_complement_at(long double t, int variant) {
  (void)variant;
  long double x = 1 / t - 2, sum = 0, term = 1 / (x * sqrtl(acosl(-1)));
  if (x < 10) return erfcl(x) * expl(x * x) / t;
  for (int n = 1; n <= MAX_TERMS; n++) { // the asymptotic series
    sum += term;
    term *= (0.5L - n) / (x * x);
  }
  return sum / t;
}

static sy_node *scaled_complement(sy_node *size, double low, double high) {
  sy_node *t = sy_reciprocal(sy_plus(size, 2));
  return sy_mul(sy_approximate(t, scaled_complement_at, 0, 1 / (high + 2), 1 / (low + 2)), t);
}

static sy_node *erf_series(sy_node *x) {
  sy_node *size = sy_abs(x);
  sy_node *far = sy_from(1, sy_mul(scaled_complement(size, 1, SATURATED), sy_exp(sy_negate(sy_square(x)))));
  far = sy_select(sy_is(x, SY_LT, 0), sy_negate(far), far);
  return sy_select(sy_is(size, SY_GE, 1), far, near_zero(x, x->type.dtype == SY_F64 ? 18 : 11));
}

sy_node *sy_fused_erf(sy_node *x) {
  sy_composite_builder c = {0};
  sy_node *y = erf_series(sy_composite_pass(&c, x));
  return sy_composite_finish(&c, SY_COMPOSITE_ERF, 1, &y, 0, NULL);
}

sy_node *sy_fused_gelu(sy_node *x, bool approximate) {
  sy_composite_builder c = {0};
  x = sy_composite_pass(&c, x);
  sy_node *odd = NULL;
  if (approximate) {
    sy_node *cubic = sy_add(x, sy_times(sy_mul(sy_square(x), x), 0.044715));
    odd = sy_unary(SY_OP_TANH, sy_times(cubic, sqrt(M_2_PI)));
  } else {
    odd = erf_series(sy_times(x, M_SQRT1_2));
  }
  sy_node *y = sy_mul(sy_times(x, 0.5), sy_plus(odd, 1));
  return sy_composite_finish(&c, SY_COMPOSITE_GELU, 1, &y, 1, &(sy_setting){"tanh", approximate});
}

// exp(rate x^2), for a rate that is a power of two. The leading bits of x are squared exactly, since the exponential
// would magnify a rounding.
static sy_node *gaussian(sy_node *x, double rate) {
  sy_node *size = sy_min(sy_abs(x), sy_like(x, VANISHED));
  sy_node *head = sy_over(sy_unary(SY_OP_FLOOR, sy_times(size, 64)), 64);
  sy_node *rest = sy_mul(sy_sub(size, head), sy_add(size, head));
  return sy_mul(sy_exp(sy_times(sy_square(head), rate)), sy_plus(sy_unary(SY_OP_EXPM1, sy_times(rest, rate)), 1));
}

static sy_node *complement(const sy_operands *o) {
  sy_node *x = o->x[0], *tail = sy_mul(scaled_complement(sy_abs(x), 0, INFINITY), gaussian(x, -1));
  return sy_select(sy_is(x, SY_LT, 0), sy_from(2, tail), tail);
}

static sy_node *erfcx(const sy_operands *o) {
  sy_node *x = o->x[0], *y = scaled_complement(sy_abs(x), 0, INFINITY);
  return sy_select(sy_is(x, SY_LT, 0), sy_sub(sy_times(gaussian(x, 1), 2), y), y);
}

// XLA's log1p loses two digits of f64 around -0.4, so it is given only small tails.
static sy_node *log_normal_distribution(const sy_operands *o) {
  sy_node *x = o->x[0], *scaled = sy_times(scaled_complement(sy_times(sy_abs(x), M_SQRT1_2), 0, INFINITY), 0.5);
  sy_node *below = sy_sub(sy_log(scaled), sy_mul(sy_times(x, 0.5), x)), *tail = sy_mul(scaled, gaussian(x, -0.5));
  sy_node *above =
      sy_select(sy_is(tail, SY_GT, 0.25), sy_log(sy_from(1, tail)), sy_unary(SY_OP_LOG1P, sy_negate(tail)));
  return sy_select(sy_is(x, SY_LT, 0), below, above);
}

// The inverse of erf varies slowly as a function of the depth w = -log(1 - erf(x)^2). This function finds x from w by
// bisection.
static long double at_depth(long double w) {
  long double low = sqrtl(w) / 2, high = sqrtl(w);
  for (int step = 0; step < 64; step++) {
    long double x = (low + high) / 2, tail = erfcl(x);
    long double depth = x < 1 ? -log1pl(-erfl(x) * erfl(x)) : -logl(tail * (2 - tail));
    *(depth < w ? &low : &high) = x;
  }
  return low;
}

enum { SHALLOW, DEEP };

// Returns x / erf(x) as a function of the depth, or for DEEP, x / sqrt(depth) as a function of the depth's logarithm.
static long double inverse_at(long double at, int variant) {
  if (variant == DEEP) return at_depth(expl(at)) / expl(at / 2);
  long double x = at_depth(at);
  return x / erfl(x);
}

// `rest` is 1 - y^2.
static sy_node *inverse(sy_node *y, sy_node *rest) {
  const double border = 5, deepest = y->type.dtype == SY_F64 ? 750 : 105;
  sy_node *depth = sy_negate(sy_log(rest));
  sy_node *deep = sy_mul(sy_approximate(sy_log(depth), inverse_at, DEEP, log(border), log(deepest)), sy_sqrt(depth));
  sy_node *shallow = sy_mul(sy_approximate(depth, inverse_at, SHALLOW, 0, border), y);
  return sy_select(sy_is(depth, SY_GT, border), sy_copy_sign(deep, y), shallow);
}

static sy_node *erfinv(const sy_operands *o) {
  return inverse(o->x[0], sy_mul(sy_from(1, o->x[0]), sy_plus(o->x[0], 1)));
}

static sy_node *normal_quantile(const sy_operands *o) {
  sy_node *p = o->x[0];
  return sy_times(inverse(sy_plus(sy_times(p, 2), -1), sy_mul(sy_times(p, 4), sy_from(1, p))), M_SQRT2);
}

const sy_aten_op sy_erf_ops[] = {
    {"erfc", "Tensor self", sy_pointwise_to_float, .formula = complement},
    {"erfinv", "Tensor self", sy_pointwise_to_float, .formula = erfinv},
    {"special_erfcx", "Tensor self", sy_pointwise_to_float, .formula = erfcx},
    {"special_log_ndtr", "Tensor self", sy_pointwise_to_float, .formula = log_normal_distribution},
    {"special_ndtri", "Tensor self", sy_pointwise_to_float, .formula = normal_quantile},
    {0},
};
