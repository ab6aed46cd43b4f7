// The error function in plain StableHLO, which has none, to about an ulp of f32 or f64.
#include <math.h>

#include "aten/nodes.h"
#include "aten/ops/fused.h"

enum { MAX_TERMS = 20 };

// Past this, erf rounds to 1 in f64.
#define SATURATED 6.0

// Below 1: the Taylor series, x times a polynomial in x^2.
static sy_node *near_zero(sy_node *x, int terms) {
  double coefficients[MAX_TERMS], factor = M_2_SQRTPI;
  for (int n = 0; n < terms; n++) {
    coefficients[n] = factor / (2 * n + 1);
    factor /= -(n + 1);
  }
  sy_node *square = sy_square(x), *sum = sy_like(x, coefficients[terms - 1]);
  for (int n = terms - 2; n >= 0; n--) sum = sy_plus(sy_mul(sum, square), coefficients[n]);
  return sy_mul(x, sum);
}

// From 1 on, erfc(x) exp(x^2) is a gentle function of t = 1 / (x + 2). It is interpolated at Chebyshev's nodes.
static sy_node *complement(sy_node *x, int terms) {
  const long double low = 1 / (SATURATED + 2), high = 1.0L / 3, middle = (high + low) / 2, radius = (high - low) / 2;
  long double coefficients[MAX_TERMS] = {0};
  for (int node = 0; node < terms; node++) {
    long double angle = acosl(-1) * (node + 0.5L) / terms, at = 1 / (middle + radius * cosl(angle)) - 2;
    long double value = erfcl(at) * expl(at * at);
    for (int n = 0; n < terms; n++) coefficients[n] += value * cosl(n * angle) * (n ? 2 : 1) / terms;
  }
  sy_node *u = sy_plus(sy_div(sy_like(x, (double)(1 / radius)), sy_plus(x, 2)), (double)(-middle / radius));
  sy_node *next = sy_like(x, 0), *after = next;
  for (int n = terms - 1; n >= 0; n--) { // Clenshaw's recurrence
    sy_node *sum = sy_plus(sy_sub(sy_mul(n ? sy_times(u, 2) : u, next), after), (double)coefficients[n]);
    after = next;
    next = sum;
  }
  return sy_mul(next, sy_exp(sy_negate(sy_square(x))));
}

sy_node *sy_erf_series(sy_node *x) {
  bool wide = x->type.dtype == SY_F64;
  sy_node *size = sy_abs(x);
  sy_node *far = sy_sub(sy_like(x, 1), complement(sy_clip(size, 1, SATURATED), wide ? 16 : 7));
  far = sy_select(sy_is(x, SY_LT, 0), sy_negate(far), far);
  return sy_select(sy_is(size, SY_GE, 1), far, near_zero(x, wide ? 18 : 11));
}
