// Python numbers as elements of a tensor's type.
#pragma once

#include "aten/tensor/aten.h"

// The element that the real or the imaginary part of a number becomes, converted as PyTorch converts it.
uint64_t sy_number_bits(const sy_scalar *number, bool imaginary, sy_dtype dtype);

// The largest finite value of a real type, and the least.
double sy_largest(sy_dtype dtype);
double sy_lowest(sy_dtype dtype);

// Refuses a number that the first argument's type cannot hold, if its role is `fill`, `bound` or, for integers,
// `exponent`. A bound or an exponent is exempt if it promotes the result to another type.
sy_error *sy_check_numbers(const sy_call *call);
