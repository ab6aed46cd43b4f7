// What the families of matrix products share.
#pragma once

#include "aten/lowering.h"

// The type of a product's result. `out_dtype` may be absent, name the operands' own type, or ask for f32 from halves.
sy_dtype sy_product_dtype(sy_lowering *l, sy_dtype operands, const sy_arg *out_dtype);

// A matrix with the dimension that a product sums over.
typedef struct sy_factor {
  sy_node *node;
  int inner;
} sy_factor;

// The same factor, in the order in which it is stored. A plugin might otherwise copy a whole weight to transpose it.
sy_factor sy_as_stored_factor(sy_node *matrix, int inner);
