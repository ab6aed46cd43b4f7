// Layouts of tensors. An order lists the dimensions as they lie in memory, outermost first, and is chosen as PyTorch
// chooses it.
#pragma once

#include "aten/tensor/tensor.h"
#include "ir/algorithms/list.h"

static inline sy_ints sy_sizes(const sy_tensor *tensor) { return (sy_ints){tensor->rank, tensor->sizes}; }
static inline int64_t sy_numel(const sy_tensor *tensor) { return sy_product(tensor->rank, tensor->sizes); }

bool sy_is_contiguous(const sy_tensor *tensor);
bool sy_is_channels_last(const sy_tensor *tensor); // what suggest_memory_format() would say

// Orders the dimensions by falling stride. A dimension of size 1 or stride 0 keeps its position.
sy_list sy_storage_order(const sy_tensor *tensor);
sy_list sy_format_order(int rank, bool channels_last);
// Returns the order of the result of a pointwise op on tensors that broadcast to `sizes`.
sy_list sy_pointwise_order(sy_ints sizes, int count, const sy_tensor *const *tensors);

void sy_dense_strides(sy_ints sizes, sy_ints order, int64_t *strides);
// Returns the sizes with 1 for each dimension of stride 0, which only repeats its elements.
sy_list sy_distinct_sizes(const sy_tensor *tensor);
