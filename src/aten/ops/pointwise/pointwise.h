// The frame that all pointwise ops share: type promotion, broadcasting, widening and the result's strides.
//
// The formula is given every Tensor and Scalar argument that is neither `fixed` nor `unused`. Those with no role, and
// an `exponent` or a `bound`, take part in type promotion. A `coefficient` or `multiplier` is only converted to the
// compute type, a `fill` is rounded to the promoted type, and a `condition` stays bool. An op takes complex numbers
// only if its row says so, and its formula may then give a real result.
#pragma once

#include "aten/ops/common/tables.h"
#include "aten/program/lowering.h"
#include "ir/algorithms/nodes.h"

// The parameters of most binary ops. Either may be a Python number.
#define SY_SELF_AND_OTHER "Tensor|Scalar self, Tensor|Scalar other"

enum { SY_MAX_FORMULA_OPERANDS = 5 };

struct sy_operands {
  sy_lowering *l;
  const sy_arg *args;
  sy_node *x[SY_MAX_FORMULA_OPERANDS]; // in order, broadcast and in the compute type; NULL for an argument that is none
  sy_dtype dtype;                      // the promoted type
  int variant;
};

// These differ in the types that they take and compute in.
void sy_pointwise(sy_lowering *l, const sy_arg *args);
void sy_pointwise_number(sy_lowering *l, const sy_arg *args);   // no bool
void sy_pointwise_bits(sy_lowering *l, const sy_arg *args);     // no float
void sy_pointwise_floats(sy_lowering *l, const sy_arg *args);   // only float
void sy_pointwise_to_float(sy_lowering *l, const sy_arg *args); // integers become the default float
void sy_pointwise_bound(sy_lowering *l, const sy_arg *args);    // rounds each operand to the promoted type first
// The next two are for results that jump. They take no bool, and round each operand to the promoted type first.
void sy_pointwise_step(sy_lowering *l, const sy_arg *args);
void sy_pointwise_quotient(sy_lowering *l, const sy_arg *args);  // a 0-d second operand keeps its precision
void sy_pointwise_test(sy_lowering *l, const sy_arg *args);      // rounds to the promoted type first; gives bool
void sy_pointwise_logical(sy_lowering *l, const sy_arg *args);   // on truth values; gives bool
void sy_pointwise_choice(sy_lowering *l, const sy_arg *args);    // only selects, so nothing is widened
void sy_pointwise_into_self(sy_lowering *l, const sy_arg *args); // the same, in the type of the first argument

// Formulas that apply the sy_op in `variant`.
sy_node *sy_formula_unary(const sy_operands *o);
sy_node *sy_formula_binary(const sy_operands *o);
