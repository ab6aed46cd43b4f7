// Exponentials, logarithms, roots, and the trigonometric and hyperbolic functions.
#include <math.h>

#include "aten/ops/fused.h"
#include "aten/ops/pointwise.h"

static sy_node *power_of_two(const sy_operands *o) { return sy_binary(SY_OP_POWER, sy_like(o->x[0], 2), o->x[0]); }

// In the base that `variant` gives. A quotient of logarithms can miss a whole number by an ulp, which floor() and
// ceil() would magnify, so exact powers of the base are set right.
static sy_node *logarithm(const sy_operands *o) {
  sy_node *x = o->x[0], *y = sy_over(sy_log(x), log(o->variant)), *whole = sy_unary(SY_OP_ROUND_EVEN, y);
  return sy_select(sy_compare(SY_EQ, sy_binary(SY_OP_POWER, sy_like(x, o->variant), whole), x), whole, y);
}

static sy_node *other_leg(sy_node *x) { return sy_unary(SY_OP_SQRT, sy_mul(sy_sub(sy_like(x, 1), x), sy_plus(x, 1))); }

static sy_node *arcsine(const sy_operands *o) { return sy_binary(SY_OP_ATAN2, o->x[0], other_leg(o->x[0])); }

static sy_node *arccosine(const sy_operands *o) { return sy_binary(SY_OP_ATAN2, other_leg(o->x[0]), o->x[0]); }

static sy_node *arctangent(const sy_operands *o) { return sy_binary(SY_OP_ATAN2, o->x[0], sy_like(o->x[0], 1)); }

static sy_node *hyperbolic_sine(const sy_operands *o) {
  return sy_times(sy_sub(sy_unary(SY_OP_EXPM1, o->x[0]), sy_unary(SY_OP_EXPM1, sy_negate(o->x[0]))), 0.5);
}

static sy_node *hyperbolic_cosine(const sy_operands *o) {
  return sy_times(sy_add(sy_exp(o->x[0]), sy_exp(sy_negate(o->x[0]))), 0.5);
}

static sy_node *hyperbolic_arctangent(const sy_operands *o) {
  return sy_times(sy_sub(sy_unary(SY_OP_LOG1P, o->x[0]), sy_unary(SY_OP_LOG1P, sy_negate(o->x[0]))), 0.5);
}

static sy_node *error_function(const sy_operands *o) { return sy_fused_erf(o->x[0]); }

const sy_aten_op sy_elementary_ops[] = {
    {"sqrt", sy_pointwise_to_float, "x", SY_OP_SQRT, .formula = sy_formula_unary},
    {"rsqrt", sy_pointwise_to_float, "x", SY_OP_RSQRT, .formula = sy_formula_unary},
    {"exp", sy_pointwise_to_float, "x", SY_OP_EXP, .formula = sy_formula_unary},
    {"expm1", sy_pointwise_to_float, "x", SY_OP_EXPM1, .formula = sy_formula_unary},
    {"exp2", sy_pointwise_to_float, "x", .formula = power_of_two},
    {"log", sy_pointwise_to_float, "x", SY_OP_LOG, .formula = sy_formula_unary},
    {"log1p", sy_pointwise_to_float, "x", SY_OP_LOG1P, .formula = sy_formula_unary},
    {"log2", sy_pointwise_to_float, "x", 2, .formula = logarithm},
    {"log10", sy_pointwise_to_float, "x", 10, .formula = logarithm},
    {"sin", sy_pointwise_to_float, "x", SY_OP_SIN, .formula = sy_formula_unary},
    {"cos", sy_pointwise_to_float, "x", SY_OP_COS, .formula = sy_formula_unary},
    {"tan", sy_pointwise_to_float, "x", SY_OP_TAN, .formula = sy_formula_unary},
    {"asin", sy_pointwise_to_float, "x", .formula = arcsine},
    {"acos", sy_pointwise_to_float, "x", .formula = arccosine},
    {"atan", sy_pointwise_to_float, "x", .formula = arctangent},
    {"atan2", sy_pointwise_to_float, "xx", SY_OP_ATAN2, .formula = sy_formula_binary},
    {"sinh", sy_pointwise_to_float, "x", .formula = hyperbolic_sine},
    {"cosh", sy_pointwise_to_float, "x", .formula = hyperbolic_cosine},
    {"tanh", sy_pointwise_to_float, "x", SY_OP_TANH, .formula = sy_formula_unary},
    {"atanh", sy_pointwise_to_float, "x", .formula = hyperbolic_arctangent},
    {"erf", sy_pointwise_to_float, "x", .formula = error_function},
    {0},
};
