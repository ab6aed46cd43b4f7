// The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function.
#include <math.h>

#include "aten/ops/common/series.h"
#include "aten/ops/pointwise/pointwise.h"

// The asymptotic series are used from SHIFT on. These are the Bernoulli numbers B2, B4 and so on.
enum { SHIFT = 10, MAX_TERMS = 10 };
static const double bernoulli[MAX_TERMS] = {1.0 / 6,       -1.0 / 30, 1.0 / 42,      -1.0 / 30,     5.0 / 66,
                                            -691.0 / 2730, 7.0 / 6,   -3617.0 / 510, 43867.0 / 798, -174611.0 / 330};

static int terms_for(const sy_node *x) { return x->type.dtype == SY_F64 ? MAX_TERMS : 4; }

static sy_node *off_whole(sy_node *x) { return sy_sub(x, sy_unary(SY_OP_ROUND_EVEN, x)); }

// Returns the sum of B(2k) / (2k x^(2k - 2)). If `integrated`, each term is also divided by 2k - 1.
static sy_node *stirling_series(sy_node *x, bool integrated) {
  double coefficients[MAX_TERMS];
  for (int k = 1; k <= MAX_TERMS; k++) coefficients[k - 1] = bernoulli[k - 1] / (2 * k * (integrated ? 2 * k - 1 : 1));
  return sy_polynomial(sy_reciprocal(sy_square(x)), terms_for(x), coefficients);
}

// Returns lgamma(x) / ((x - 1) (x - 2)), which has no zeros at 1 and 2, as a function of log(x).
static long double log_gamma_at(long double at, int variant) {
  (void)variant;
  long double x = expl(at);
  return logl(tgammal(x)) / ((x - 1) * (x - 2));
}

static sy_node *log_gamma(const sy_operands *o) {
  sy_node *x = o->x[0], *size = sy_abs(x), *log_size = sy_log(size), *small = sy_is(size, SY_LT, 1);
  sy_node *fitted =
      sy_approximate(sy_select(small, sy_unary(SY_OP_LOG1P, size), log_size), log_gamma_at, 0, 0, log(SHIFT));
  sy_node *near = sy_mul(sy_mul(sy_plus(size, -1), sy_select(small, size, sy_plus(size, -2))), fitted);
  near = sy_select(small, sy_sub(near, log_size), near);
  sy_node *far = sy_add(sy_mul(sy_plus(size, -0.5), sy_plus(log_size, -1)),
                        sy_plus(sy_div(stirling_series(size, true), size), (log(2 * M_PI) - 1) / 2));
  sy_node *y = sy_select(sy_is(size, SY_LT, SHIFT), near, far);
  sy_node *sine = sy_abs(sy_unary(SY_OP_SIN, sy_times(off_whole(x), M_PI)));
  sy_node *mirrored = sy_negate(sy_add(sy_add(sy_log(sy_over(sine, M_PI)), log_size), y));
  y = sy_select(sy_is(x, SY_LT, 0), mirrored, y);
  return sy_select(sy_is(size, SY_EQ, INFINITY), size, y);
}

static sy_node *digamma(const sy_operands *o) {
  sy_node *x = o->x[0], *negative = sy_is(x, SY_LT, 0), *at = sy_select(negative, sy_from(1, x), x);
  sy_node *far = sy_plus(at, SHIFT);
  sy_node *passed = sy_div(sy_plus(sy_div(stirling_series(far, false), far), 0.5), far);
  for (int k = SHIFT - 1; k >= 0; k--) passed = sy_add(passed, sy_reciprocal(k ? sy_plus(at, k) : at));
  sy_node *y = sy_sub(sy_log(far), passed), *offset = off_whole(x);
  sy_node *mirrored = sy_sub(y, sy_div(sy_like(x, M_PI), sy_unary(SY_OP_TAN, sy_times(offset, M_PI))));
  return sy_select(negative, sy_select(sy_is(offset, SY_EQ, 0), sy_like(x, NAN), mirrored), y);
}

// Computes zeta for q > 0 by the Euler-Maclaurin formula.
static sy_node *zeta_of_positive(sy_node *s, sy_node *q) {
  sy_node *far = sy_plus(q, SHIFT), *exponent = sy_negate(s), *tail = sy_like(q, 0);
  for (int k = terms_for(q); k >= 1; k--) {
    sy_node *growth = sy_mul(sy_div(sy_plus(s, 2 * k - 1), far), sy_div(sy_plus(s, 2 * k), far));
    tail = sy_plus(sy_over(sy_mul(tail, growth), (2 * k + 1) * (2 * k + 2)), bernoulli[k - 1]);
  }
  tail = sy_add(sy_plus(sy_mul(tail, sy_div(s, sy_times(far, 2))), 0.5), sy_div(far, sy_plus(s, -1)));
  sy_node *last = sy_binary(SY_OP_POWER, far, exponent),
          *sum = sy_select(sy_is(last, SY_EQ, 0), last, sy_mul(last, tail));
  for (int k = SHIFT - 1; k >= 0; k--) sum = sy_add(sum, sy_binary(SY_OP_POWER, sy_plus(q, k), exponent));
  return sum;
}

// The terms of a negative q that lie below zero are the difference of two more series.
static sy_node *zeta_of(sy_node *s, sy_node *q) {
  sy_node *negative = sy_is(q, SY_LE, 0), *whole = sy_unary(SY_OP_FLOOR, q);
  sy_node *starts[] = {sy_select(negative, sy_sub(q, whole), q), sy_sub(sy_plus(whole, 1), q), sy_from(1, q)}, *sums[3];
  for (int i = 0; i < 3; i++) starts[i] = sy_reshape(starts[i], SY_INTS(1, sy_type_count(&q->type)));
  sy_node *stacked = sy_concatenate(3, starts, 0);
  stacked = zeta_of_positive(sy_expand(sy_flatten(s), sy_dims(stacked)), stacked);
  for (int i = 0; i < 3; i++) sums[i] = sy_reshape(sy_slice_along(stacked, 0, i, 1), sy_dims(q));
  sy_node *below = sy_mul(sy_binary(SY_OP_POWER, sy_like(s, -1), s), sy_sub(sums[1], sums[2]));
  sy_node *y = sy_select(negative, sy_add(sums[0], below), sums[0]);
  y = sy_select(sy_and(negative, sy_compare(SY_EQ, q, whole)), sy_like(y, INFINITY), y);
  return sy_select(sy_is(s, SY_GT, 1), y, sy_select(sy_is(s, SY_EQ, 1), sy_like(y, INFINITY), sy_like(y, NAN)));
}

static sy_node *zeta(const sy_operands *o) { return zeta_of(o->x[0], o->x[1]); }

static sy_node *polygamma(const sy_operands *o) {
  int64_t order = o->args[0].integer;
  if (order == 0) return digamma(o);
  double s = (double)order + 1;
  return sy_times(zeta_of(sy_like(o->x[0], s), o->x[0]), order % 2 ? tgamma(s) : -tgamma(s));
}

static void lower_polygamma(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, a[0].integer >= 0, "polygamma(n, x) does not support negative n.");
  sy_pointwise_to_float(l, a);
}

const sy_aten_op sy_gamma_ops[] = {
    {"lgamma", "Tensor self", sy_pointwise_to_float, .formula = log_gamma},
    {"digamma", "Tensor self", sy_pointwise_to_float, .formula = digamma},
    {"polygamma", "int n, Tensor self", lower_polygamma, .formula = polygamma},
    {"special_zeta", SY_SELF_AND_OTHER, sy_pointwise_to_float, .formula = zeta},
    {0},
};
