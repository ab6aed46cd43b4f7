// Keeps autograd from saving more of a layer's tensors than it does on other devices.
#pragma once

#include <ATen/core/Tensor.h>

namespace systolic {

// Returns a view of a leaf, and any other tensor as it is. Assigning a parameter's `data`, as Module.to does, leaves
// its views as they were, so a saved view still has the forward pass's values and type.
at::Tensor view_if_leaf(const at::Tensor &tensor);

} // namespace systolic
