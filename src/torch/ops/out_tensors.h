// PyTorch's rules for the tensors that an op writes its results to, in place or by out=.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

namespace systolic {

// `values` are all of a call's arguments. This refuses a target that the CPU would, for its type or for overlapping an
// input.
void check_target(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, size_t place);

// Gives an out= tensor a result's sizes, and its strides too if those sizes are new to it.
void resize_target(const c10::FunctionSchema &schema, c10::ArrayRef<c10::IValue> values, const at::Tensor &target,
                   c10::IntArrayRef sizes, c10::IntArrayRef strides);

} // namespace systolic
