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
    {"eq.Tensor eq.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_EQ, .formula = compare, .takes_complex = true},
    {"ne.Tensor ne.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_NE, .formula = compare, .takes_complex = true},
    {"lt.Tensor lt.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_LT, .formula = compare},
    {"le.Tensor le.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_LE, .formula = compare},
    {"gt.Tensor gt.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_GT, .formula = compare},
    {"ge.Tensor ge.Scalar", SY_SELF_AND_OTHER, sy_pointwise_test, SY_GE, .formula = compare},
    {"isnan", "Tensor self", sy_pointwise_test, .formula = is_nan, .takes_complex = true},
    {"isinf", "Tensor self", sy_pointwise_test, .formula = is_infinite, .takes_complex = true},
    {"isposinf", "Tensor self", sy_pointwise_test, 1, .formula = is_infinite},
    {"isneginf", "Tensor self", sy_pointwise_test, -1, .formula = is_infinite},
    {"logical_not", "Tensor self", sy_pointwise_logical, SY_OP_NOT, .formula = sy_formula_unary},
    {"logical_and", SY_SELF_AND_OTHER, sy_pointwise_logical, SY_OP_AND, .formula = sy_formula_binary},
    {"logical_or", SY_SELF_AND_OTHER, sy_pointwise_logical, SY_OP_OR, .formula = sy_formula_binary},
    {"logical_xor", SY_SELF_AND_OTHER, sy_pointwise_logical, SY_OP_XOR, .formula = sy_formula_binary},
    {"bitwise_not", "Tensor self", sy_pointwise_bits, SY_OP_NOT, .formula = sy_formula_unary},
    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor", SY_SELF_AND_OTHER, sy_pointwise_bits, SY_OP_AND,
     .formula = sy_formula_binary},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor", SY_SELF_AND_OTHER, sy_pointwise_bits, SY_OP_OR,
     .formula = sy_formula_binary},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor", SY_SELF_AND_OTHER, sy_pointwise_bits, SY_OP_XOR,
     .formula = sy_formula_binary},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor __lshift__.Tensor "
     "__lshift__.Scalar",
     SY_SELF_AND_OTHER, sy_pointwise_bits, SY_OP_SHIFT_LEFT, .formula = sy_formula_binary},
    {"__ilshift__.Tensor __ilshift__.Scalar", "Tensor! self, Tensor|Scalar other", sy_pointwise_bits, SY_OP_SHIFT_LEFT,
     .formula = sy_formula_binary},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor __rshift__.Tensor "
     "__rshift__.Scalar",
     SY_SELF_AND_OTHER, sy_pointwise_bits, .formula = shift_right},
    {"__irshift__.Tensor __irshift__.Scalar", "Tensor! self, Tensor|Scalar other", sy_pointwise_bits,
     .formula = shift_right},
    {"where.self", "condition Tensor condition, Tensor|Scalar self, Tensor|Scalar other", sy_pointwise_choice,
     .formula = where, .takes_complex = true},
    {"masked_fill.Scalar masked_fill.Tensor", "Tensor self, condition Tensor mask, fill Tensor|Scalar value",
     sy_pointwise_into_self, .formula = masked_fill, .takes_complex = true},
    {"_assert_async", "Tensor self -> ()", .lower = lower_assert},
    {"_assert_async.msg", "Tensor self, str assert_msg -> ()", .lower = lower_assert},
    {0},
};
