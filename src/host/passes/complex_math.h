// Complex arithmetic as real arithmetic on the real and imaginary parts.
#pragma once

#include "ir/core/build.h"

typedef struct sy_complex_parts {
  sy_node *re, *im; // `im` is NULL for a real value
} sy_complex_parts;

// A pointwise op other than a comparison, selection or conversion. `w` is the second operand, if it has one.
sy_complex_parts sy_complex_op(sy_op op, sy_complex_parts z, sy_complex_parts w);
