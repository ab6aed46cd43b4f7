// The frame that all pointwise ops share: type promotion, broadcasting, widening and the result's strides.
//
// In a pointwise op's signature, 'x' is an operand, which takes part in promotion, 'X' an exponent, which is fixed if
// it is a multiple of 0.5 up to 3, and 'c' a condition. A 'k' or 'u' is a coefficient: converted to the compute type,
// with no say in it. An 'f' is a coefficient that is rounded to the promoted type, and a 'b' an operand that bounds the
// result; a number in either place must fit the type (see number.h). An op takes complex numbers only if it has a 'z',
// which is otherwise an 'x'. Its formula may then give a real result.
#pragma once

#include "aten/ops/common/tables.h"
#include "aten/program/lowering.h"
#include "aten/program/nodes.h"

enum { SY_MAX_OPERANDS = 4 };

struct sy_operands {
  sy_lowering *l;
  const sy_arg *args;
  sy_node *x[SY_MAX_OPERANDS]; // by argument, broadcast and in the compute type; NULL where the argument is absent
  sy_dtype dtype;              // the promoted type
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
