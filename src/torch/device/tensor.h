// PyTorch's tensors as the C core's, and back.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch/device/session.h"

namespace systolic {

std::optional<sy_dtype> find_dtype(c10::ScalarType type);
sy_dtype to_dtype(c10::ScalarType type); // throws for a type that the device lacks

c10::Allocator *allocator();
c10::DataPtr own_cell(sy_cell *cell);
c10::Storage own_storage(sy_cell *cell);
sy_cell *cell_of(const c10::Storage &storage);

// Borrows from the tensor.
sy_tensor describe(const at::Tensor &tensor);
c10::DimVector packed_strides(const at::Tensor &tensor); // see sy_packed_strides
at::Tensor make_tensor(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                       int64_t offset = 0);
// Takes the result's cell.
at::Tensor make_tensor(const sy_result &result);

} // namespace systolic
