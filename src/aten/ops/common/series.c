#include "aten/ops/common/series.h"

#include <math.h>

enum { NODES = 64 };

// Computes the function's Chebyshev coefficients, and returns how many of them matter at a precision of `bits`.
static int fit(sy_reference function, int variant, long double middle, long double radius, int bits,
               long double *coefficients) {
  long double largest = 0;
  for (int node = 0; node < NODES; node++) {
    long double u = cosl(acosl(-1) * (node + 0.5L) / NODES), value = function(middle + radius * u, variant);
    long double before = u, current = 1;
    for (int n = 0; n < NODES; n++) {
      coefficients[n] += value * current * (n ? 2 : 1) / NODES;
      long double next = 2 * u * current - before;
      before = current;
      current = next;
    }
    largest = fmaxl(largest, fabsl(value));
  }
  int count = NODES;
  while (count > 1 && fabsl(coefficients[count - 1]) < ldexpl(largest, -bits - 4)) count--;
  return count;
}

sy_node *sy_approximate(sy_node *x, sy_reference function, int variant, double low, double high) {
  double middle = (high + low) / 2, radius = (high - low) / 2;
  long double coefficients[NODES] = {0};
  int count = fit(function, variant, middle, radius, sy_dtypes[x->type.dtype].mantissa_bits, coefficients);
  sy_node *u = sy_times(sy_plus(sy_clip(x, low, high), -middle), 1 / radius);
  sy_node *next = sy_like(x, 0), *after = next;
  for (int n = count - 1; n >= 0; n--) { // Clenshaw's recurrence
    sy_node *sum = sy_plus(sy_sub(sy_mul(n ? sy_times(u, 2) : u, next), after), (double)coefficients[n]);
    after = next;
    next = sum;
  }
  return next;
}

sy_node *sy_polynomial(sy_node *x, int count, const double *coefficients) {
  sy_node *sum = sy_like(x, coefficients[count - 1]);
  for (int n = count - 2; n >= 0; n--) sum = sy_plus(sy_mul(sum, x), coefficients[n]);
  return sum;
}
