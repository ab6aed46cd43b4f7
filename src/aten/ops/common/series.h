// Smooth functions as polynomials in StableHLO. The coefficients are worked out while lowering, in long double.
#pragma once

#include "ir/algorithms/nodes.h"

typedef long double (*sy_reference)(long double x, int variant);

// Interpolates `function` at Chebyshev's nodes between `low` and `high`, with as many terms as the type of x can tell
// apart. The error is a few ulp of the function's largest value. x is clipped to the interval.
sy_node *sy_approximate(sy_node *x, sy_reference function, int variant, double low, double high);
sy_node *sy_polynomial(sy_node *x, int count, const double *coefficients); // the constant term first
