// What the families of matrix products share.
#pragma once

#include "aten/program/lowering.h"

// The type of a product's result. `out_dtype` may be absent, name the operands' own type, or ask for f32 from halves.
sy_dtype sy_product_dtype(sy_lowering *l, sy_dtype operands, const sy_arg *out_dtype);

// A matrix with the dimension that a product sums over.
typedef struct sy_factor {
  sy_node *node;
  int inner;
} sy_factor;

// Returns the same factor in the order in which it is stored. A plugin might otherwise copy a whole weight to transpose
// it.
sy_factor sy_as_stored_factor(sy_node *matrix, int inner);

static inline bool sy_is_fp8(sy_dtype dtype) { return sy_is_float(dtype) && sy_dtype_bytes(dtype) == 1; }

// What one scale of an fp8 matrix covers. The numbers are those of PyTorch's ScalingType.
typedef enum sy_scaling { SY_TENSOR_WISE = 0, SY_ROW_WISE = 1, SY_ROW_BLOCKS = 4, SY_SQUARE_BLOCKS = 5 } sy_scaling;

// For the "v2" ops. `lists` are an operand's three arguments: its scales, their recipes and their swizzles.
sy_scaling sy_scaling_of(sy_lowering *l, const sy_arg *lists);
void sy_check_contraction(sy_lowering *l, const sy_arg *dims);
