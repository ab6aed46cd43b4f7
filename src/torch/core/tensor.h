// Converts between PyTorch's tensors and the C core's.
#pragma once

#include <ATen/core/Tensor.h>

#include "torch/core/session.h"

namespace systolic {

std::optional<sy_dtype> find_dtype(c10::ScalarType type);
sy_dtype to_dtype(c10::ScalarType type); // throws for a type that the device lacks

inline c10::Allocator *allocator() { return c10::GetAllocator(kTpu); }
c10::DataPtr own_cell(sy_cell *cell);
c10::Storage own_storage(sy_cell *cell);
sy_cell *cell_of(const c10::Storage &storage);

// The result points at the sizes and strides of the tensor, which must outlive it.
sy_tensor describe(const at::Tensor &tensor);
c10::DimVector packed_strides(const at::Tensor &tensor); // see sy_packed_strides
at::Tensor make_tensor(c10::Storage storage, c10::ScalarType dtype, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                       int64_t offset = 0);
// The tensor takes ownership of the result's cell.
at::Tensor make_tensor(const sy_result &result);

} // namespace systolic
