// Cells that hold exactly one array, dense and row-major.
#pragma once

#include "aten/tensor/aten.h"

// The type of such a cell's buffer, in which complex numbers are pairs. The rank is at most SY_MAX_TENSOR_RANK.
sy_type sy_stored_type(const sy_type *type);
sy_type sy_tensor_type(const sy_tensor *tensor);
// The view of the whole array. It borrows the type's sizes, and fills in `strides`.
sy_tensor sy_dense_tensor(sy_cell *cell, const sy_type *type, int64_t *strides);
bool sy_is_dense(const sy_tensor *tensor); // whether its cell is such a one

// A new cell with the tensor's present elements. It shares the buffer of a dense tensor, which a later write then
// copies.
sy_error *sy_aten_snapshot(sy_context *context, const sy_tensor *tensor, sy_cell **out);
// A new cell for elements on the host; see sy_buffer_borrow.
sy_error *sy_aten_borrow(sy_context *context, const sy_type *type, const void *elements, void (*release)(void *owner),
                         void *owner, sy_cell **out);
