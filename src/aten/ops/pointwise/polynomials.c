// Orthogonal polynomials, by their recurrences. The degrees are data, so the highest is measured first.
#include "aten/ops/pointwise/pointwise.h"

// A row's `variant` is a family, with SHIFTED for the Chebyshev polynomials of 2x - 1.
enum { CHEBYSHEV_T, CHEBYSHEV_U, CHEBYSHEV_V, CHEBYSHEV_W, HERMITE_H, HERMITE_HE, LAGUERRE, LEGENDRE, SHIFTED };

// Degrees are rounded up to a multiple of DEGREE_STEP, so that few programs serve them all.
enum { DEGREE_STEP = 16, HIGHEST_DEGREE = 128 };

static sy_node *first_degree(int family, sy_node *x) {
  switch (family) {
  case CHEBYSHEV_U:
  case HERMITE_H: return sy_times(x, 2);
  case CHEBYSHEV_V: return sy_plus(sy_times(x, 2), -1);
  case CHEBYSHEV_W: return sy_plus(sy_times(x, 2), 1);
  case LAGUERRE: return sy_from(1, x);
  default: return x;
  }
}

// Returns the polynomial of degree k + 1, given those of degrees k and k - 1.
static sy_node *next_degree(int family, sy_node *x, int k, sy_node *last, sy_node *before) {
  switch (family) {
  case HERMITE_H: return sy_sub(sy_mul(sy_times(x, 2), last), sy_times(before, 2 * k));
  case HERMITE_HE: return sy_sub(sy_mul(x, last), sy_times(before, k));
  case LAGUERRE: return sy_over(sy_sub(sy_mul(sy_from(2 * k + 1, x), last), sy_times(before, k)), k + 1);
  case LEGENDRE: return sy_over(sy_sub(sy_mul(sy_times(x, 2 * k + 1), last), sy_times(before, k)), k + 1);
  default: return sy_sub(sy_mul(sy_times(x, 2), last), before);
  }
}

static void measure_degree(sy_lowering *l, const sy_arg *a) {
  sy_node *degrees = sy_read_as(l, &a[1], SY_F32);
  degrees = sy_select(sy_is_nan(degrees), sy_like(degrees, 0), degrees);
  sy_node *highest = sy_clip(sy_reduce_all(SY_OP_MAXIMUM, degrees), 1, 2 * HIGHEST_DEGREE);
  sy_yield(l, sy_convert(sy_unary(SY_OP_CEIL, sy_over(highest, DEGREE_STEP)), SY_I32));
}

// A degree is truncated to a whole number, and a negative one gives zero.
static sy_node *polynomial(const sy_operands *o) {
  int64_t highest = sy_measured(o->l).v[0] * DEGREE_STEP;
  if (highest > HIGHEST_DEGREE)
    return sy_fail(o->l, SY_UNIMPLEMENTED, "degrees past %d are not lowered", HIGHEST_DEGREE);
  int family = o->variant % SHIFTED;
  sy_node *x = o->variant & SHIFTED ? sy_plus(sy_times(o->x[0], 2), -1) : o->x[0];
  sy_node *before = sy_like(x, 1), *last = first_degree(family, x);
  sy_node *y = sy_convert(sy_is(o->x[1], SY_GT, -1), x->type.dtype);
  for (int k = 1; k <= highest; k++) {
    y = sy_select(sy_is(o->x[1], SY_GE, k), last, y);
    sy_node *next = next_degree(family, x, k, last, before);
    before = last;
    last = next;
  }
  return y;
}

#define FAMILY(name, variant) \
  {name, "Tensor x, Tensor n", sy_pointwise_to_float, variant, .formula = polynomial, .measure = measure_degree}

const sy_aten_op sy_polynomials_ops[] = {
    FAMILY("special_chebyshev_polynomial_t", CHEBYSHEV_T),
    FAMILY("special_chebyshev_polynomial_u", CHEBYSHEV_U),
    FAMILY("special_chebyshev_polynomial_v", CHEBYSHEV_V),
    FAMILY("special_chebyshev_polynomial_w", CHEBYSHEV_W),
    FAMILY("special_shifted_chebyshev_polynomial_t", SHIFTED | CHEBYSHEV_T),
    FAMILY("special_shifted_chebyshev_polynomial_u", SHIFTED | CHEBYSHEV_U),
    FAMILY("special_shifted_chebyshev_polynomial_v", SHIFTED | CHEBYSHEV_V),
    FAMILY("special_shifted_chebyshev_polynomial_w", SHIFTED | CHEBYSHEV_W),
    FAMILY("special_hermite_polynomial_h", HERMITE_H),
    FAMILY("special_hermite_polynomial_he", HERMITE_HE),
    FAMILY("special_laguerre_polynomial_l", LAGUERRE),
    FAMILY("special_legendre_polynomial_p", LEGENDRE),
    {0},
};
