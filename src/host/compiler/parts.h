// Complex arithmetic as real arithmetic on the two parts.
#pragma once

#include "ir/core/build.h"

typedef struct sy_parts {
  sy_node *re, *im; // `im` is NULL for a real value
} sy_parts;

// A pointwise op other than a comparison, selection or conversion. `w` is the second operand, if it has one.
sy_parts sy_parts_op(sy_op op, sy_parts z, sy_parts w);
