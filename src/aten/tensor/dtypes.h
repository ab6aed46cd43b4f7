// What PyTorch says about element types: their names, their categories and their ranges.
#pragma once

#include "base/dtype.h"

const char *sy_dtype_name(sy_dtype dtype); // as PyTorch's messages spell it

// Type promotion never moves to a lower category. From the lowest, they are bool, integer, float and complex.
static inline int sy_dtype_category(sy_dtype dtype) {
  return dtype == SY_BOOL ? 0 : sy_is_integer(dtype) ? 1 : sy_is_float(dtype) ? 2 : 3;
}

static inline bool sy_can_cast(sy_dtype from, sy_dtype to) { return sy_dtype_category(from) <= sy_dtype_category(to); }

// These return the largest and the least finite value of a real type.
double sy_largest(sy_dtype dtype);
double sy_lowest(sy_dtype dtype);
