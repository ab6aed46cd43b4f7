// Comparisons, tests, bit operations and selection.
#include <math.h>

#include "aten/ops/pointwise/pointwise.h"

static sy_node *compare(const sy_operands *o) { return sy_compare((sy_direction)o->variant, o->x[0], o->x[1]); }

static sy_node *is_nan(const sy_operands *o) { return sy_is_nan(o->x[0]); }

// `variant` is the sign of the infinity that counts, or 0 for both.
static sy_node *is_infinite(const sy_operands *o) {
  if (!sy_is_inexact(o->dtype)) return sy_like(o->x[0], 0);
  if (sy_is_complex(o->dtype)) {
    return sy_or(sy_is(sy_abs(sy_real(o->x[0])), SY_EQ, INFINITY), sy_is(sy_abs(sy_imag(o->x[0])), SY_EQ, INFINITY));
  }
  return sy_is(o->variant ? o->x[0] : sy_abs(o->x[0]), SY_EQ, o->variant < 0 ? -INFINITY : INFINITY);
}

static sy_node *shift_right(const sy_operands *o) {
  return sy_binary(sy_is_signed(o->dtype) ? SY_OP_SHIFT_RIGHT_ARITHMETIC : SY_OP_SHIFT_RIGHT_LOGICAL, o->x[0], o->x[1]);
}

static sy_node *where(const sy_operands *o) { return sy_select(o->x[0], o->x[1], o->x[2]); }

static sy_node *masked_fill(const sy_operands *o) {
  if (sy_sizes_of(&o->args[2]).n) return sy_fail(o->l, SY_INVALID, "only a 0-dimensional value tensor is supported");
  return sy_select(o->x[1], o->x[2], o->x[0]);
}

static void lower_assert(sy_lowering *l, const sy_arg *a) {
  sy_node *holds = sy_read_as(l, &a[0], SY_BOOL);
  SY_EXPECT(l, sy_type_count(&holds->type) == 1, "Boolean value of a Tensor without exactly one value is ambiguous");
  bool worded = sy_given(&a[1]);
  sy_fail_if(l, sy_not(holds), SY_INVALID, "assertion failed%s%.*s", worded ? ": " : "", worded ? (int)a[1].count : 0,
             worded ? a[1].text : "");
}

const sy_aten_op sy_logic_ops[] = {
    {"eq.Tensor eq.Scalar", sy_pointwise_test, "zz", SY_EQ, .formula = compare},
    {"ne.Tensor ne.Scalar", sy_pointwise_test, "zz", SY_NE, .formula = compare},
    {"lt.Tensor lt.Scalar", sy_pointwise_test, "xx", SY_LT, .formula = compare},
    {"le.Tensor le.Scalar", sy_pointwise_test, "xx", SY_LE, .formula = compare},
    {"gt.Tensor gt.Scalar", sy_pointwise_test, "xx", SY_GT, .formula = compare},
    {"ge.Tensor ge.Scalar", sy_pointwise_test, "xx", SY_GE, .formula = compare},
    {"isnan", sy_pointwise_test, "z", .formula = is_nan},
    {"isinf", sy_pointwise_test, "z", 0, .formula = is_infinite},
    {"isposinf", sy_pointwise_test, "x", 1, .formula = is_infinite},
    {"isneginf", sy_pointwise_test, "x", -1, .formula = is_infinite},
    {"logical_not", sy_pointwise_logical, "x", SY_OP_NOT, .formula = sy_formula_unary},
    {"logical_and", sy_pointwise_logical, "xx", SY_OP_AND, .formula = sy_formula_binary},
    {"logical_or", sy_pointwise_logical, "xx", SY_OP_OR, .formula = sy_formula_binary},
    {"logical_xor", sy_pointwise_logical, "xx", SY_OP_XOR, .formula = sy_formula_binary},
    {"bitwise_not", sy_pointwise_bits, "x", SY_OP_NOT, .formula = sy_formula_unary},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", sy_pointwise_bits, "xx", SY_OP_AND,
     .formula = sy_formula_binary},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", sy_pointwise_bits, "xx", SY_OP_OR,
     .formula = sy_formula_binary},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", sy_pointwise_bits, "xx", SY_OP_XOR,
     .formula = sy_formula_binary},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
     "__lshift__.Tensor __lshift__.Scalar __ilshift__.Tensor __ilshift__.Scalar",
     sy_pointwise_bits, "xx", SY_OP_SHIFT_LEFT, .formula = sy_formula_binary},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor "
     "__rshift__.Tensor __rshift__.Scalar __irshift__.Tensor __irshift__.Scalar",
     sy_pointwise_bits, "xx", .formula = shift_right},
    {"where.self", sy_pointwise_choice, "czz", .formula = where},
    {"masked_fill.Scalar masked_fill.Tensor", sy_pointwise_into_self, "zcf", .formula = masked_fill},
    {"_assert_async _assert_async.msg", .lower = lower_assert},
    {0},
};
