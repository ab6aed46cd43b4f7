// PyTorch's rules for the type and sizes of a result.
#pragma once

#include "aten/lowering.h"

const char *sy_dtype_name(sy_dtype dtype); // as PyTorch's messages spell it
bool sy_can_cast(sy_dtype from, sy_dtype to);
sy_dtype sy_promote(sy_lowering *l, sy_dtype a, sy_dtype b);
// Of tensors and scalars; absent arguments are passed over.
sy_dtype sy_result_dtype(sy_lowering *l, int count, const sy_arg *const *args);
// The type itself if it is a float, otherwise the default one.
sy_dtype sy_float_dtype(const sy_lowering *l, sy_dtype dtype);
sy_list sy_broadcast_sizes(sy_lowering *l, sy_ints a, sy_ints b);
// Broadcasts as Tensor.expand does, and fails in PyTorch's words.
sy_node *sy_expand_checked(sy_lowering *l, sy_node *x, sy_ints sizes);
