// Sums, products, quotients, powers, rounding and clamping.
#include <math.h>

#include "aten/ops/pointwise/pointwise.h"
#include "aten/program/number.h"
#include "aten/program/promote.h"

// Multiplies x by the coefficient that is argument number `place`.
static sy_node *scaled(const sy_operands *o, sy_node *x, int place) {
  return !o->x[place] || sy_is_fixed_at(&o->args[place], 1) ? x : sy_mul(x, o->x[place]);
}

static sy_node *add(const sy_operands *o) {
  return sy_binary(o->dtype == SY_BOOL ? SY_OP_OR : SY_OP_ADD, o->x[0], scaled(o, o->x[1], 2));
}

static sy_node *subtract(const sy_operands *o) { return sy_sub(o->x[0], scaled(o, o->x[1], 2)); }

static sy_node *subtract_from(const sy_operands *o) { return sy_sub(o->x[1], scaled(o, o->x[0], 2)); }

static sy_node *add_combined(const sy_operands *o) {
  return sy_add(o->x[0], sy_binary((sy_op)o->variant, scaled(o, o->x[1], 3), o->x[2]));
}

// Interpolates from the nearer end, so that both ends are exact.
static sy_node *lerp(const sy_operands *o) {
  if (!sy_is_inexact(sy_dtype_of(&o->args[0]))) {
    return sy_fail(o->l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(sy_dtype_of(&o->args[0])));
  }
  sy_node *weight = o->x[2], *span = sy_sub(o->x[1], o->x[0]), *near_start = sy_is(sy_abs(weight), SY_LT, 0.5);
  return sy_add(sy_select(near_start, o->x[0], o->x[1]),
                sy_mul(span, sy_select(near_start, weight, sy_plus(weight, -1))));
}

static sy_node *truncated(sy_node *x) {
  return sy_select(sy_is(x, SY_LT, 0), sy_unary(SY_OP_CEIL, x), sy_unary(SY_OP_FLOOR, x));
}

static sy_node *checked_divisor(const sy_operands *o) {
  if (!sy_is_float(o->dtype)) sy_fail_if(o->l, sy_is(o->x[1], SY_EQ, 0), SY_INVALID, "ZeroDivisionError");
  return o->x[1];
}

static sy_node *truncated_remainder(const sy_operands *o) {
  return sy_binary(SY_OP_REMAINDER, o->x[0], checked_divisor(o));
}

// Marks the elements for which truncating division and flooring division differ.
static sy_node *opposes(sy_node *rest, sy_node *divisor) {
  return sy_and(sy_is(rest, SY_NE, 0), sy_xor(sy_is(rest, SY_LT, 0), sy_is(divisor, SY_LT, 0)));
}

static sy_node *floored_remainder(const sy_operands *o) {
  sy_node *rest = truncated_remainder(o);
  return sy_select(opposes(rest, o->x[1]), sy_add(rest, o->x[1]), rest);
}

// In a floored or truncated division of narrow floats, PyTorch's CPU kernel rounds after each step, unless the divisor
// is a single number.
static sy_node *step_result(const sy_operands *o, sy_node *x) {
  sy_ints divisors = sy_sizes_of(&o->args[1]);
  return sy_is_half(o->dtype) && sy_product(divisors.n, divisors.v) > 1 ? sy_round_to(x, o->dtype) : x;
}

static sy_node *floored_quotient(const sy_operands *o) {
  sy_node *a = o->x[0], *b = o->x[1], *rest = truncated_remainder(o);
  sy_node *quotient = step_result(o, sy_div(step_result(o, sy_sub(a, rest)), b));
  quotient = step_result(o, sy_sub(quotient, sy_convert(opposes(rest, b), a->type.dtype)));
  if (!sy_is_float(o->dtype)) return quotient;
  sy_node *below = sy_unary(SY_OP_FLOOR, quotient), *plain = sy_div(a, b);
  sy_node *nearest = sy_select(sy_is(sy_sub(quotient, below), SY_GT, 0.5), sy_plus(below, 1), below);
  // A quotient by zero, and the sign of a quotient that is zero, are those of true division.
  return sy_select(sy_is(b, SY_EQ, 0), plain, sy_select(sy_is(quotient, SY_EQ, 0), sy_times(plain, 0), nearest));
}

static sy_node *rounded_quotient(const sy_operands *o) {
  if (sy_text_is(&o->args[2], "floor")) return floored_quotient(o);
  sy_node *quotient = sy_div(o->x[0], sy_given(&o->args[2]) ? checked_divisor(o) : o->x[1]);
  return sy_given(&o->args[2]) && sy_is_float(o->dtype) ? truncated(step_result(o, quotient)) : quotient;
}

static void lower_divide_with_mode(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, !sy_given(&a[2]) || sy_text_is(&a[2], "floor") || sy_text_is(&a[2], "trunc"),
            "expected rounding_mode to be one of None, 'trunc', or 'floor'");
  SY_EXPECT(l, !sy_given(&a[2]) || (!sy_is_complex(sy_dtype_of(&a[0])) && !sy_is_complex(sy_dtype_of(&a[1]))),
            "a rounding_mode is not implemented for complex numbers");
  (sy_given(&a[2]) ? sy_pointwise_quotient : sy_pointwise_to_float)(l, a);
}

static sy_node *reciprocal(const sy_operands *o) { return sy_reciprocal(o->x[0]); }

static sy_node *power(const sy_operands *o) {
  sy_node *x = o->x[0];
  double exponent = o->args[1].fixed ? sy_fixed_or(&o->args[1], NAN) : NAN;
  if (exponent == 0) return sy_like(x, 1);
  if (exponent == 1) return x;
  if (exponent == 2) return sy_square(x);
  if (exponent == 3) return sy_mul(sy_square(x), x);
  if (exponent < 0 && !sy_is_inexact(o->dtype)) {
    return sy_fail(o->l, SY_INVALID, "Integers to negative integer powers are not allowed.");
  }
  if (exponent == 0.5) return sy_sqrt(x);
  if (exponent == -0.5) return sy_unary(SY_OP_RSQRT, x);
  if (exponent == -1) return sy_reciprocal(x);
  if (exponent == -2) return sy_reciprocal(sy_square(x));
  if (o->dtype == SY_BOOL) return sy_or(x, sy_not(o->x[1]));
  return sy_binary(SY_OP_POWER, x, o->x[1]);
}

static sy_node *absolute(const sy_operands *o) { return sy_abs(o->x[0]); }

// NaN gives 0, unlike in StableHLO.
static sy_node *sign(const sy_operands *o) {
  sy_node *x = o->x[0];
  if (o->dtype == SY_BOOL) return x;
  if (sy_is_complex(o->dtype)) return sy_unary(SY_OP_SIGN, x);
  return sy_sub(sy_convert(sy_is(x, SY_GT, 0), x->type.dtype), sy_convert(sy_is(x, SY_LT, 0), x->type.dtype));
}

static sy_node *to_whole(const sy_operands *o) { return sy_is_float(o->dtype) ? sy_formula_unary(o) : o->x[0]; }

static sy_node *toward_zero(const sy_operands *o) { return sy_is_float(o->dtype) ? truncated(o->x[0]) : o->x[0]; }

static sy_node *fraction(const sy_operands *o) {
  sy_node *x = sy_as_stored(o->l, o->x[0], o->dtype);
  return sy_sub(x, truncated(x));
}

static sy_node *round_decimals(const sy_operands *o) {
  int64_t decimals = o->args[1].integer;
  double unit = pow(10, fabs((double)decimals));
  sy_node *x = sy_as_stored(o->l, o->x[0], o->dtype);
  if (decimals < 0) return sy_times(sy_unary(SY_OP_ROUND_EVEN, sy_over(x, unit)), unit);
  return sy_over(sy_unary(SY_OP_ROUND_EVEN, sy_times(x, unit)), unit);
}

static sy_node *clamp(const sy_operands *o) {
  if (!o->x[1] && !o->x[2]) return sy_fail(o->l, SY_INVALID, "At least one of 'min' or 'max' must not be None");
  sy_node *x = o->x[1] ? sy_max(o->x[0], o->x[1]) : o->x[0];
  return o->x[2] ? sy_min(x, o->x[2]) : x;
}

static sy_node *extreme_ignoring_nan(const sy_operands *o) {
  return sy_select(sy_is_nan(o->x[0]), o->x[1], sy_select(sy_is_nan(o->x[1]), o->x[0], sy_formula_binary(o)));
}

static sy_node *made_finite(const sy_operands *o, sy_node *x) {
  double largest = sy_largest(sy_part_dtype(o->dtype));
  sy_node *y = sy_select(sy_is_nan(x), sy_like(x, sy_fixed_or(&o->args[1], 0)), x);
  y = sy_select(sy_is(x, SY_EQ, INFINITY), sy_like(x, sy_fixed_or(&o->args[2], largest)), y);
  return sy_select(sy_is(x, SY_EQ, -INFINITY), sy_like(x, sy_fixed_or(&o->args[3], -largest)), y);
}

static sy_node *nan_to_num(const sy_operands *o) {
  sy_node *x = sy_as_stored(o->l, o->x[0], o->dtype);
  if (sy_is_complex(o->dtype)) return sy_complex(made_finite(o, sy_real(x)), made_finite(o, sy_imag(x)));
  return sy_is_float(o->dtype) ? made_finite(o, x) : x;
}

static sy_node *conjugate(const sy_operands *o) { return sy_conj(o->x[0]); }

// A real -0 has the angle 0, unlike a complex one.
static sy_node *angle(const sy_operands *o) {
  sy_node *x = o->x[0];
  if (sy_is_complex(o->dtype)) return sy_binary(SY_OP_ATAN2, sy_imag(x), sy_real(x));
  return sy_select(sy_is_nan(x), x, sy_select(sy_is(x, SY_LT, 0), sy_like(x, M_PI), sy_like(x, 0)));
}

enum { CARTESIAN, POLAR };

static sy_node *from_coordinates(const sy_operands *o) {
  if (sy_dtype_of(&o->args[0]) != sy_dtype_of(&o->args[1]) || sy_dtype_bytes(o->dtype) < 4) {
    return sy_fail(o->l, SY_INVALID, "Expected both inputs to be Float tensors, or both to be Double tensors");
  }
  if (sy_destination(o->l) && sy_destination(o->l)->dtype != sy_complex_dtype(o->dtype)) {
    return sy_fail(o->l, SY_INVALID, "Expected object of scalar type %s but got scalar type %s for argument 'out'",
                   sy_dtype_name(sy_complex_dtype(o->dtype)), sy_dtype_name(sy_destination(o->l)->dtype));
  }
  if (o->variant == CARTESIAN) return sy_complex(o->x[0], o->x[1]);
  return sy_complex(sy_mul(o->x[0], sy_unary(SY_OP_COS, o->x[1])), sy_mul(o->x[0], sy_unary(SY_OP_SIN, o->x[1])));
}

const sy_aten_op sy_arithmetic_ops[] = {
    {"add.Tensor add.Scalar", SY_SELF_AND_OTHER ", multiplier Scalar alpha", sy_pointwise, .formula = add,
     .takes_complex = true},
    {"sub.Tensor sub.Scalar", SY_SELF_AND_OTHER ", multiplier Scalar alpha", sy_pointwise_number, .formula = subtract,
     .takes_complex = true},
    {"rsub.Tensor rsub.Scalar", SY_SELF_AND_OTHER ", multiplier Scalar alpha", sy_pointwise_number,
     .formula = subtract_from, .takes_complex = true},
    {"mul.Tensor mul.Scalar", SY_SELF_AND_OTHER, sy_pointwise, SY_OP_MULTIPLY, .formula = sy_formula_binary,
     .takes_complex = true},
    {"div.Tensor div.Scalar", SY_SELF_AND_OTHER, sy_pointwise_to_float, SY_OP_DIVIDE, .formula = sy_formula_binary,
     .takes_complex = true},
    {"div.Tensor_mode div.Scalar_mode", SY_SELF_AND_OTHER ", str? rounding_mode", lower_divide_with_mode,
     .formula = rounded_quotient, .takes_complex = true},
    {"floor_divide floor_divide.Scalar", SY_SELF_AND_OTHER, sy_pointwise_quotient, .formula = floored_quotient},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", SY_SELF_AND_OTHER, sy_pointwise_step,
     .formula = floored_remainder},
    {"fmod.Tensor fmod.Scalar", SY_SELF_AND_OTHER, sy_pointwise_step, .formula = truncated_remainder},
    {"addcmul", "Tensor self, Tensor tensor1, Tensor tensor2, multiplier Scalar value", sy_pointwise_number,
     SY_OP_MULTIPLY, .formula = add_combined, .takes_complex = true},
    {"addcdiv", "Tensor self, Tensor tensor1, Tensor tensor2, multiplier Scalar value", sy_pointwise_floats,
     SY_OP_DIVIDE, .formula = add_combined, .takes_complex = true},
    {"lerp.Scalar lerp.Tensor", "Tensor self, Tensor end, Tensor|Scalar weight", sy_pointwise_floats, .formula = lerp,
     .takes_complex = true},
    {"reciprocal", "Tensor self", sy_pointwise_to_float, .formula = reciprocal, .takes_complex = true},
    {"pow.Tensor_Scalar", "Tensor self, exponent Scalar exponent", sy_pointwise, .formula = power,
     .takes_complex = true},
    {"pow.Tensor_Tensor pow.Scalar", "Tensor|Scalar self, Tensor|Scalar exponent", sy_pointwise_number,
     .formula = power, .takes_complex = true},
    {"neg", "Tensor self", sy_pointwise_number, SY_OP_NEGATE, .formula = sy_formula_unary, .takes_complex = true},
    {"abs", "Tensor self", sy_pointwise_number, .formula = absolute, .takes_complex = true},
    {"sign", "Tensor self", sy_pointwise, .formula = sign},
    {"sgn", "Tensor self", sy_pointwise, .formula = sign, .takes_complex = true},
    {"floor", "Tensor self", sy_pointwise_step, SY_OP_FLOOR, .formula = to_whole},
    {"ceil", "Tensor self", sy_pointwise_step, SY_OP_CEIL, .formula = to_whole},
    {"round", "Tensor self", sy_pointwise_step, SY_OP_ROUND_EVEN, .formula = to_whole},
    {"round.decimals", "Tensor self, int decimals", sy_pointwise_floats, .formula = round_decimals},
    {"trunc", "Tensor self", sy_pointwise_step, .formula = toward_zero},
    {"frac", "Tensor self", sy_pointwise_floats, .formula = fraction},
    {"maximum", SY_SELF_AND_OTHER, sy_pointwise_bound, SY_OP_MAXIMUM, .formula = sy_formula_binary},
    {"clamp_min.Tensor", "Tensor|Scalar self, Tensor|Scalar min", sy_pointwise_bound, SY_OP_MAXIMUM,
     .formula = sy_formula_binary},
    {"minimum", SY_SELF_AND_OTHER, sy_pointwise_bound, SY_OP_MINIMUM, .formula = sy_formula_binary},
    {"clamp_max.Tensor", "Tensor|Scalar self, Tensor|Scalar max", sy_pointwise_bound, SY_OP_MINIMUM,
     .formula = sy_formula_binary},
    {"clamp_min", "Tensor self, bound Scalar min", sy_pointwise_bound, SY_OP_MAXIMUM, .formula = sy_formula_binary},
    {"clamp_max", "Tensor self, bound Scalar max", sy_pointwise_bound, SY_OP_MINIMUM, .formula = sy_formula_binary},
    {"fmax", SY_SELF_AND_OTHER, sy_pointwise_bound, SY_OP_MAXIMUM, .formula = extreme_ignoring_nan},
    {"fmin", SY_SELF_AND_OTHER, sy_pointwise_bound, SY_OP_MINIMUM, .formula = extreme_ignoring_nan},
    {"clamp.Tensor", "Tensor self, Tensor? min, Tensor? max", sy_pointwise_bound, .formula = clamp},
    {"clamp", "Tensor self, bound Scalar? min, bound Scalar? max", sy_pointwise_bound, .formula = clamp},
    {"nan_to_num", "Tensor self, float? nan, float? posinf, float? neginf", sy_pointwise, .formula = nan_to_num,
     .takes_complex = true},
    {"_conj_physical", "Tensor self", sy_pointwise, .formula = conjugate, .takes_complex = true},
    {"conj_physical.out", "Tensor self, Tensor! out", sy_pointwise, .formula = conjugate, .takes_complex = true},
    {"angle", "Tensor self", sy_pointwise_to_float, .formula = angle, .takes_complex = true},
    {"complex", "Tensor|Scalar real, Tensor|Scalar imag", sy_pointwise_floats, CARTESIAN, .formula = from_coordinates},
    {"polar", "Tensor|Scalar abs, Tensor|Scalar angle", sy_pointwise_floats, POLAR, .formula = from_coordinates},
    {0},
};
