// Has autograd save no more of a layer's tensors than it does on other devices.
#pragma once

#include <ATen/core/Tensor.h>

namespace systolic {

// A view of a leaf, or else the tensor itself. Assigning a parameter's `data`, as Module.to does, leaves its views as
// they were, so a saved view still has the forward pass's values and type.
at::Tensor view_if_leaf(const at::Tensor &tensor);

void register_linear_autograd();

} // namespace systolic
