// Ops on the representation of floats, and on the divisors of integers.
#include <math.h>

#include "aten/ops/pointwise/pointwise.h"
#include "aten/program/promote.h"
#include "ir/algorithms/loop.h"

static sy_dtype integers_of_width(int bytes, bool is_signed) {
  sy_dtype dtype = is_signed ? SY_I8 : SY_U8;
  while (sy_dtype_bytes(dtype) < bytes) dtype++;
  return dtype;
}

static sy_node *bits_of(sy_node *x) { return sy_bitcast(x, integers_of_width(sy_dtype_bytes(x->type.dtype), true)); }

static sy_node *sign_bit(const sy_operands *o) {
  return sy_is_float(o->dtype) ? sy_sign_bit(o->x[0]) : sy_is(o->x[0], SY_LT, 0);
}

static sy_node *copy_sign(const sy_operands *o) { return sy_copy_sign(o->x[0], o->x[1]); }

static sy_node *hypotenuse(const sy_operands *o) { return sy_hypot(o->x[0], o->x[1]); }

// Maps the bits of a float to an integer that rises with the float, and is 0 for both zeros.
static sy_node *rank_of(sy_node *bits) {
  sy_node *size = sy_and(bits, sy_like(bits, INFINITY));
  return sy_select(sy_is(bits, SY_LT, 0), sy_negate(size), size);
}

static sy_node *next_after(const sy_operands *o) {
  if (!sy_is_float(o->dtype)) return sy_fail(o->l, SY_INVALID, "not implemented for '%s'", sy_dtype_name(o->dtype));
  sy_node *from = bits_of(o->x[0]), *to = bits_of(o->x[1]), *start = rank_of(from), *goal = rank_of(to);
  sy_node *grows = sy_compare(SY_EQ, sy_compare(SY_LT, start, goal), sy_is(start, SY_GT, 0));
  sy_node *bits = sy_select(grows, sy_plus(from, 1), sy_plus(from, -1));
  bits = sy_select(sy_is(start, SY_EQ, 0), sy_plus(sy_and(to, sy_like(to, -INFINITY)), 1), bits);
  sy_node *y = sy_bitcast(sy_select(sy_compare(SY_EQ, start, goal), to, bits), o->dtype);
  return sy_select(sy_or(sy_is_nan(o->x[0]), sy_is_nan(o->x[1])), sy_like(y, NAN), y);
}

static void lower_frexp(sy_lowering *l, const sy_arg *a) {
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[0])), "torch.frexp() only supports floating-point dtypes");
  sy_node *x = sy_as_stored(l, sy_read_wide(l, &a[0]), sy_dtype_of(&a[0]));
  int width = sy_dtypes[x->type.dtype].mantissa_bits;
  int64_t all_ones = (1 << sy_dtypes[x->type.dtype].exponent_bits) - 1, of_half = all_ones / 2 - 1;
  sy_node *subnormal = sy_is(sy_abs(x), SY_LT, ldexp(1, (int)-of_half));
  sy_node *bits = bits_of(sy_select(subnormal, sy_times(x, ldexp(1, width)), x));
  sy_node *field = sy_and(bits, sy_like_int(bits, all_ones << width));
  sy_node *mantissa = sy_bitcast(sy_add(sy_sub(bits, field), sy_like_int(bits, of_half << width)), x->type.dtype);
  sy_node *biased = sy_convert(sy_binary(SY_OP_SHIFT_RIGHT_LOGICAL, field, sy_like_int(bits, width)), SY_I32);
  sy_node *special = sy_or(sy_is(biased, SY_EQ, 0), sy_is(biased, SY_EQ, (double)all_ones));
  sy_node *exponent = sy_plus(sy_select(subnormal, sy_plus(biased, -width), biased), (double)-of_half);
  sy_yield_like(l, sy_convert(sy_select(special, x, mantissa), sy_dtype_of(&a[0])), &a[0]);
  sy_yield_like(l, sy_select(special, sy_like(exponent, 0), exponent), &a[0]);
}

// An integer exponent is applied in three steps, since 2^n may be out of range where x 2^n is not.
static sy_node *scaled_by_power(const sy_operands *o) {
  sy_node *x = o->x[0], *n = o->x[1], *two = sy_like(n, 2);
  if (sy_is_inexact(sy_dtype_of(&o->args[1])) || sy_is_complex(o->dtype))
    return sy_mul(x, sy_binary(SY_OP_POWER, two, n));
  double reach = 3 * (ldexp(1, sy_dtypes[x->type.dtype].exponent_bits - 1) - 2);
  n = sy_clip(sy_expand(sy_read_as(o->l, &o->args[1], x->type.dtype), sy_dims(x)), -reach, reach);
  for (int steps = 3; steps > 0; steps--) {
    sy_node *step = sy_unary(SY_OP_ROUND_EVEN, sy_over(n, steps));
    x = sy_mul(x, sy_binary(SY_OP_POWER, two, step));
    n = sy_sub(n, step);
  }
  return x;
}

// Euclid's algorithm with the remainder of least size, which shrinks by 1 + sqrt(2) with each step in the worst case.
static sy_node *common_divisor(const sy_operands *o) {
  if (o->dtype == SY_BOOL) return sy_fail(o->l, SY_INVALID, "not implemented for 'Bool'");
  int bytes = sy_dtype_bytes(o->dtype), steps = (int)(8 * bytes / log2(1 + M_SQRT2)) + 2;
  sy_dtype sizes = integers_of_width(bytes, false);
  sy_node *a = sy_convert(sy_abs(o->x[0]), sizes), *b = sy_convert(sy_abs(o->x[1]), sizes);
  sy_list both = sy_broadcast_sizes(o->l, sy_dims(a), sy_dims(b));
  a = sy_expand(a, SY_VIEW(both));
  b = sy_expand(b, SY_VIEW(both));
  sy_loop loop = sy_loop_begin(sy_is(b, SY_NE, 0), steps);
  a = sy_loop_carry(&loop, a);
  b = sy_loop_carry(&loop, b);
  sy_node *rest = sy_binary(SY_OP_REMAINDER, a, sy_max(b, sy_like(b, 1))), *next = sy_min(rest, sy_sub(b, rest));
  sy_loop_set(&loop, a, sy_select(sy_is(b, SY_EQ, 0), a, b));
  sy_loop_set(&loop, b, next);
  sy_loop_continue(&loop, sy_is(next, SY_NE, 0));
  sy_loop_end(&loop);
  return sy_convert(sy_loop_result(&loop, a), o->dtype);
}

static sy_node *common_multiple(const sy_operands *o) {
  sy_node *divisor = common_divisor(o);
  divisor = sy_select(sy_is(divisor, SY_EQ, 0), sy_like(divisor, 1), divisor);
  sy_node *factor = sy_div(o->x[0], divisor);
  // The CPU multiplies narrow integers as i32, so their product wraps only after it has lost its sign.
  return sy_dtype_bytes(o->dtype) < 4 ? sy_mul(sy_abs(factor), sy_abs(o->x[1])) : sy_abs(sy_mul(factor, o->x[1]));
}

const sy_aten_op sy_representation_ops[] = {
    {"signbit", "Tensor self", sy_pointwise_test, .formula = sign_bit},
    {"copysign.Tensor copysign.Scalar", SY_SELF_AND_OTHER, sy_pointwise_to_float, .formula = copy_sign},
    {"hypot", SY_SELF_AND_OTHER, sy_pointwise_floats, .formula = hypotenuse},
    {"nextafter", SY_SELF_AND_OTHER, sy_pointwise_choice, .formula = next_after},
    {"frexp.Tensor", "Tensor self -> (Tensor, Tensor)", .lower = lower_frexp},
    {"ldexp.Tensor", "Tensor self, Tensor other", sy_pointwise_to_float, .formula = scaled_by_power,
     .takes_complex = true},
    {"gcd", SY_SELF_AND_OTHER, sy_pointwise_bits, .formula = common_divisor},
    {"lcm", SY_SELF_AND_OTHER, sy_pointwise_bits, .formula = common_multiple},
    {0},
};
