// Lazy expressions: trees of vector primitives over strided loads. Building one emits no step.
//
// f16 and bf16 are computed in f32, and the rounding of an intermediate result may be skipped. A reduce_precision is
// always honoured.
#pragma once

#include "host/core/step.h"

typedef enum sy_expr_kind {
  SY_EXPR_LOAD,
  SY_EXPR_IOTA,  // the offsets of its view themselves, in elements
  SY_EXPR_INPUT, // a parameter of an allocation that a step runs by itself
  SY_EXPR_CALL,
} sy_expr_kind;

// An expression is a function of the row-major position. Its type may differ from that of the value which it computes.
// An f32 expression may stand for an f16 or bf16 value whose rounding was skipped, and an f16 or bf16 expression for an
// f32 value that has not been widened yet.
typedef struct sy_expr {
  sy_expr_kind kind;
  sy_dtype dtype;
  bool uniform; // the same at every position; its layouts are empty
  int size;     // no less than the number of distinct nodes
  sy_array_view *view;
  sy_vector_fn fn;
  int cost; // of fn, in passes of a simple primitive
  int nargs;
  struct sy_expr *args[3];
  bool rounds_to_bf16;
  struct sy_expr *widened; // its conversion to f32, once made
  int visit, index;        // notes of the current walk
} sy_expr;

typedef struct sy_exprs {
  int n, capacity;
  sy_expr **v;
} sy_exprs;

sy_expr *sy_expr_load(sy_compiler *c, const sy_array_view *view);
sy_expr *sy_expr_constant(sy_compiler *c, sy_dtype dtype, int64_t count, const void *elements);
sy_expr *sy_expr_int(sy_compiler *c, sy_dtype dtype, int64_t value);
sy_expr *sy_expr_iota(sy_compiler *c, const sy_array_view *offsets, sy_dtype dtype);
sy_expr *sy_expr_input(sy_compiler *c, sy_dtype dtype);
sy_expr *sy_expr_call(sy_compiler *c, sy_vector_fn fn, sy_dtype dtype, int nargs, sy_expr *const *args);
sy_expr *sy_expr_as(sy_compiler *c, sy_expr *x, sy_dtype dtype); // converts, and never skips the rounding
sy_expr *sy_expr_bitcast(sy_compiler *c, sy_expr *x, sy_dtype dtype);
sy_expr *sy_expr_arithmetic(sy_compiler *c, sy_op op, sy_expr *a, sy_expr *b); // b is NULL for a unary op
sy_expr *sy_expr_total_order(sy_compiler *c, sy_expr *x);                      // a float as an integer that sorts alike
const void *sy_expr_scalar(const sy_expr *x);                                  // its one element, if it is a constant
// The distinct nodes under the roots, operands first. Sets each one's `index` to its place in the list.
sy_exprs sy_expr_nodes(sy_compiler *c, int nroots, sy_expr *const *roots);

int sy_op_cost(sy_op op, sy_dtype dtype); // in passes of a simple primitive
