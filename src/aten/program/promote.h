// PyTorch's rules for the type and sizes of a result.
#pragma once

#include "aten/program/lowering.h"
#include "aten/tensor/dtypes.h"

sy_dtype sy_promote(sy_lowering *l, sy_dtype a, sy_dtype b);
// Returns the type to which tensors and scalars are promoted. Absent arguments are skipped.
sy_dtype sy_result_dtype(sy_lowering *l, int count, const sy_arg *const *args);
// Converts an argument to `dtype`, and returns it in the compute type of that. No plugin can skip the conversion's
// rounding.
sy_node *sy_read_rounded(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
// Reads the value of a fill as sy_read_as does. A tensor's value must fit `dtype`, just as a number must.
sy_node *sy_read_fill(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
// Returns `dtype` if it is a float or complex, and the default float type otherwise.
sy_dtype sy_float_dtype(const sy_lowering *l, sy_dtype dtype);
sy_list sy_broadcast_sizes(sy_lowering *l, sy_ints a, sy_ints b);
// Broadcasts as Tensor.expand does, and fails in PyTorch's words.
sy_node *sy_expand_checked(sy_lowering *l, sy_node *x, sy_ints sizes);
