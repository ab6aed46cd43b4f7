// Orders of dimensions in memory, outermost first, chosen as PyTorch chooses them.
#pragma once

#include "aten/tensor/aten.h"
#include "aten/tensor/list.h"

static inline sy_ints sy_sizes(const sy_tensor *tensor) { return (sy_ints){tensor->rank, tensor->sizes}; }
static inline int64_t sy_numel(const sy_tensor *tensor) { return sy_product(tensor->rank, tensor->sizes); }

bool sy_is_contiguous(const sy_tensor *tensor);
bool sy_is_channels_last(const sy_tensor *tensor); // what suggest_memory_format() would say

// By falling stride. A dimension of size 1 or stride 0 keeps its place.
sy_list sy_storage_order(const sy_tensor *tensor);
sy_list sy_format_order(int rank, bool channels_last);
// For the result of a pointwise op on tensors that broadcast to `sizes`.
sy_list sy_pointwise_order(sy_ints sizes, int count, const sy_tensor *const *tensors);

void sy_dense_strides(sy_ints sizes, sy_ints order, int64_t *strides);
// The sizes with 1 in place of each dimension that only repeats its elements.
sy_list sy_distinct_sizes(const sy_tensor *tensor);
