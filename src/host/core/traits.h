// Questions about nodes and types that several parts of the compiler ask.
#pragma once

#include "host/kernels/kernels.h"
#include "ir/core/control.h"

sy_type sy_type_of(sy_dtype dtype, sy_ints dims);
static inline sy_ints sy_type_dims(const sy_type *type) { return (sy_ints){type->rank, type->dims}; }

static inline bool sy_is_kernel_dtype(sy_dtype dtype) { return dtype == SY_F32 || dtype == SY_BF16 || dtype == SY_F16; }

static inline bool sy_is_view_op(const sy_node *node) {
  return node->op == SY_OP_BROADCAST || node->op == SY_OP_TRANSPOSE || node->op == SY_OP_SLICE ||
         node->op == SY_OP_REVERSE || node->op == SY_OP_DYNAMIC_SLICE;
}

// Whether the node has no elements to compute and no side effect. The results of one op have equal sizes, except those
// of control flow and manual computations.
static inline bool sy_is_empty(const sy_node *node) {
  return sy_type_count(&node->type) == 0 && (node->nresults == 1 || (!node->nregions && node->op != SY_OP_MANUAL)) &&
         !sy_has_side_effect(node);
}

static inline bool sy_rounds_like(const sy_node *reduce_precision, sy_dtype dtype) {
  return sy_attr(reduce_precision, SY_EXPONENT_BITS) == sy_dtypes[dtype].exponent_bits &&
         sy_attr(reduce_precision, SY_MANTISSA_BITS) == sy_dtypes[dtype].mantissa_bits;
}

static inline bool sy_ints_contain(sy_ints list, int64_t value) {
  for (int i = 0; i < list.n; i++) {
    if (list.v[i] == value) return true;
  }
  return false;
}

// Whether a vector primitive computes the node. That includes the composites for erf, erfc, GELU and Threefry.
bool sy_is_pointwise(const sy_node *node);
sy_special sy_special_of(const sy_node *node);  // SY_SPECIAL_COUNT if it is none of those composites
sy_op sy_operator_of(const sy_node *reduction); // SY_OP_COUNT unless its region is one commutative operator
