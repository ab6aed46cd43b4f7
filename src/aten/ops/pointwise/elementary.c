// Exponentials, logarithms, roots, and the trigonometric and hyperbolic functions.
#include <math.h>

#include "aten/ops/pointwise/erf.h"
#include "aten/ops/pointwise/pointwise.h"

static sy_node *power_of_two(const sy_operands *o) { return sy_binary(SY_OP_POWER, sy_like(o->x[0], 2), o->x[0]); }

// Takes the logarithm in the base that `variant` gives. A quotient of logarithms can miss a whole number by an ulp,
// which floor() and ceil() would magnify, so the results for exact powers of the base are corrected.
static sy_node *logarithm(const sy_operands *o) {
  sy_node *x = o->x[0], *natural = sy_log(x), *y = sy_over(sy_real(natural), log(o->variant));
  if (sy_is_complex(o->dtype)) return sy_complex(y, sy_over(sy_imag(natural), log(o->variant)));
  sy_node *whole = sy_unary(SY_OP_ROUND_EVEN, y);
  return sy_select(sy_compare(SY_EQ, sy_binary(SY_OP_POWER, sy_like(x, o->variant), whole), x), whole, y);
}

// XLA takes a complex root on the upper side of the cut, whatever the sign of the zero.
static sy_node *root_on_its_side(sy_op op, sy_node *z) {
  sy_node *y = sy_unary(op, z);
  if (!sy_is_complex(z->type.dtype)) return y;
  return sy_complex(sy_real(y), sy_copy_sign(sy_imag(y), op == SY_OP_SQRT ? sy_imag(z) : sy_negate(sy_imag(z))));
}

static sy_node *root(const sy_operands *o) { return root_on_its_side((sy_op)o->variant, o->x[0]); }

static sy_node *log_plus_one(sy_node *x) { return sy_unary(SY_OP_LOG1P, x); }

static sy_node *arctangent_of(sy_node *y, sy_node *x) { return sy_binary(SY_OP_ATAN2, y, x); }

// Complex numbers are rotated, shifted and scaled part by part, which keeps infinities and the signs of zeros.
static sy_node *times_i(sy_node *z) { return sy_complex(sy_negate(sy_imag(z)), sy_real(z)); }

static sy_node *over_i(sy_node *z) { return sy_complex(sy_imag(z), sy_negate(sy_real(z))); }

static sy_node *shifted_root(sy_node *z, double shift) {
  return root_on_its_side(SY_OP_SQRT, sy_complex(sy_plus(sy_real(z), shift), sy_imag(z)));
}

static sy_node *halved(sy_node *x) {
  if (!sy_is_complex(x->type.dtype)) return sy_times(x, 0.5);
  return sy_complex(halved(sy_real(x)), halved(sy_imag(x)));
}

// From here on, x^2 + 1 is x^2 in f64.
#define HUGE_ARGUMENT 0x1p28

static sy_node *real_asinh(sy_node *x) {
  sy_node *size = sy_abs(x), *square = sy_square(x);
  sy_node *y = log_plus_one(sy_add(size, sy_div(square, sy_plus(sy_sqrt(sy_plus(square, 1)), 1))));
  return sy_copy_sign(sy_select(sy_is(size, SY_GT, HUGE_ARGUMENT), sy_plus(sy_log(size), M_LN2), y), x);
}

// The complex inverses follow Kahan, "Branch cuts for complex elementary functions" (1987).
static sy_node *complex_asin(sy_node *z) {
  sy_node *below = shifted_root(sy_negate(z), 1), *above = shifted_root(z, 1);
  return sy_complex(arctangent_of(sy_real(z), sy_real(sy_mul(below, above))),
                    real_asinh(sy_imag(sy_mul(sy_conj(below), above))));
}

static sy_node *other_leg(sy_node *x) { return sy_sqrt(sy_mul(sy_from(1, x), sy_plus(x, 1))); }

static sy_node *arcsine(const sy_operands *o) {
  return sy_is_complex(o->dtype) ? complex_asin(o->x[0]) : arctangent_of(o->x[0], other_leg(o->x[0]));
}

static sy_node *arccosine(const sy_operands *o) {
  if (!sy_is_complex(o->dtype)) return arctangent_of(other_leg(o->x[0]), o->x[0]);
  sy_node *below = shifted_root(sy_negate(o->x[0]), 1), *above = shifted_root(o->x[0], 1);
  return sy_complex(sy_times(arctangent_of(sy_real(below), sy_real(above)), 2),
                    real_asinh(sy_imag(sy_mul(sy_conj(above), below))));
}

static sy_node *hyperbolic_arcsine(const sy_operands *o) {
  return sy_is_complex(o->dtype) ? over_i(complex_asin(times_i(o->x[0]))) : real_asinh(o->x[0]);
}

static sy_node *hyperbolic_arccosine(const sy_operands *o) {
  sy_node *x = o->x[0];
  if (sy_is_complex(o->dtype)) {
    sy_node *below = shifted_root(x, -1), *above = shifted_root(x, 1);
    return sy_complex(real_asinh(sy_real(sy_mul(sy_conj(below), above))),
                      sy_times(arctangent_of(sy_imag(below), sy_real(above)), 2));
  }
  sy_node *excess = sy_plus(x, -1), *y = log_plus_one(sy_add(excess, sy_mul(sy_sqrt(excess), sy_sqrt(sy_plus(x, 1)))));
  return sy_select(sy_is(x, SY_GT, HUGE_ARGUMENT), sy_plus(sy_log(x), M_LN2), y);
}

static sy_node *atanh_of(sy_node *x) { return halved(sy_sub(log_plus_one(x), log_plus_one(sy_negate(x)))); }

static sy_node *hyperbolic_arctangent(const sy_operands *o) { return atanh_of(o->x[0]); }

static sy_node *arctangent(const sy_operands *o) {
  return sy_is_complex(o->dtype) ? over_i(atanh_of(times_i(o->x[0]))) : arctangent_of(o->x[0], sy_like(o->x[0], 1));
}

// Half of exp(|x|) may be finite where exp(|x|) is not.
static sy_node *unless_large(sy_node *x, sy_node *moderate) {
  sy_node *size = sy_abs(x), *half_way = sy_exp(halved(size));
  return sy_select(sy_is(size, SY_GT, 80), sy_mul(halved(half_way), half_way), moderate);
}

static sy_node *hyperbolic_sine(const sy_operands *o) {
  sy_node *x = o->x[0];
  if (sy_is_complex(o->dtype)) return over_i(sy_unary(SY_OP_SIN, times_i(x)));
  sy_node *rise = sy_unary(SY_OP_EXPM1, sy_abs(x));
  return sy_copy_sign(unless_large(x, halved(sy_add(rise, sy_div(rise, sy_plus(rise, 1))))), x);
}

static sy_node *hyperbolic_cosine(const sy_operands *o) {
  sy_node *x = o->x[0];
  if (sy_is_complex(o->dtype)) return sy_unary(SY_OP_COS, times_i(x));
  return unless_large(x, halved(sy_add(sy_exp(x), sy_exp(sy_negate(x)))));
}

static sy_node *error_function(const sy_operands *o) { return sy_fused_erf(o->x[0]); }

const sy_aten_op sy_elementary_ops[] = {
    {"sqrt", "Tensor self", sy_pointwise_to_float, SY_OP_SQRT, .formula = root, .takes_complex = true},
    {"rsqrt", "Tensor self", sy_pointwise_to_float, SY_OP_RSQRT, .formula = root, .takes_complex = true},
    {"exp", "Tensor self", sy_pointwise_to_float, SY_OP_EXP, .formula = sy_formula_unary, .takes_complex = true},
    {"expm1", "Tensor self", sy_pointwise_to_float, SY_OP_EXPM1, .formula = sy_formula_unary, .takes_complex = true},
    {"exp2", "Tensor self", sy_pointwise_to_float, .formula = power_of_two, .takes_complex = true},
    {"log", "Tensor self", sy_pointwise_to_float, SY_OP_LOG, .formula = sy_formula_unary, .takes_complex = true},
    {"log1p", "Tensor self", sy_pointwise_to_float, SY_OP_LOG1P, .formula = sy_formula_unary, .takes_complex = true},
    {"log2", "Tensor self", sy_pointwise_to_float, 2, .formula = logarithm, .takes_complex = true},
    {"log10", "Tensor self", sy_pointwise_to_float, 10, .formula = logarithm, .takes_complex = true},
    {"sin", "Tensor self", sy_pointwise_to_float, SY_OP_SIN, .formula = sy_formula_unary, .takes_complex = true},
    {"cos", "Tensor self", sy_pointwise_to_float, SY_OP_COS, .formula = sy_formula_unary, .takes_complex = true},
    {"tan", "Tensor self", sy_pointwise_to_float, SY_OP_TAN, .formula = sy_formula_unary, .takes_complex = true},
    {"asin", "Tensor self", sy_pointwise_to_float, .formula = arcsine, .takes_complex = true},
    {"acos", "Tensor self", sy_pointwise_to_float, .formula = arccosine, .takes_complex = true},
    {"atan", "Tensor self", sy_pointwise_to_float, .formula = arctangent, .takes_complex = true},
    {"atan2", SY_SELF_AND_OTHER, sy_pointwise_to_float, SY_OP_ATAN2, .formula = sy_formula_binary},
    {"sinh", "Tensor self", sy_pointwise_to_float, .formula = hyperbolic_sine, .takes_complex = true},
    {"cosh", "Tensor self", sy_pointwise_to_float, .formula = hyperbolic_cosine, .takes_complex = true},
    {"tanh", "Tensor self", sy_pointwise_to_float, SY_OP_TANH, .formula = sy_formula_unary, .takes_complex = true},
    {"asinh", "Tensor self", sy_pointwise_to_float, .formula = hyperbolic_arcsine, .takes_complex = true},
    {"acosh", "Tensor self", sy_pointwise_to_float, .formula = hyperbolic_arccosine, .takes_complex = true},
    {"atanh", "Tensor self", sy_pointwise_to_float, .formula = hyperbolic_arctangent, .takes_complex = true},
    {"erf", "Tensor self", sy_pointwise_to_float, .formula = error_function},
    {0},
};
