// PyTorch's rules for the type and sizes of a result.
#pragma once

#include "aten/program/lowering.h"

const char *sy_dtype_name(sy_dtype dtype); // as PyTorch's messages spell it
bool sy_can_cast(sy_dtype from, sy_dtype to);
sy_dtype sy_promote(sy_lowering *l, sy_dtype a, sy_dtype b);
// Of tensors and scalars; absent arguments are passed over.
sy_dtype sy_result_dtype(sy_lowering *l, int count, const sy_arg *const *args);
// An argument converted to `dtype`, in the compute type of that. No plugin can skip the conversion's rounding.
sy_node *sy_read_rounded(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
// As sy_read_as, for the value of a fill: a tensor's must fit `dtype`, as sy_check_numbers has it for a number.
sy_node *sy_read_fill(sy_lowering *l, const sy_arg *arg, sy_dtype dtype);
// The type itself if it is a float, otherwise the default one.
sy_dtype sy_float_dtype(const sy_lowering *l, sy_dtype dtype);
sy_list sy_broadcast_sizes(sy_lowering *l, sy_ints a, sy_ints b);
// Broadcasts as Tensor.expand does, and fails in PyTorch's words.
sy_node *sy_expand_checked(sy_lowering *l, sy_node *x, sy_ints sizes);
