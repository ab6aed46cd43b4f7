// The values that ATen ops work on: storages (cells), strided views of them (tensors), and Python numbers.
#pragma once

#include "base/error.h"
#include "base/type.h"

// A cell is a tensor's storage. It has a size, an address range that no other cell overlaps, and a device buffer once
// something has been written to it.
typedef struct sy_cell sy_cell;

sy_error *sy_cell_create(int64_t bytes, sy_cell **out);
void sy_cell_release(sy_cell *cell);
int64_t sy_cell_bytes(const sy_cell *cell);
uintptr_t sy_cell_address(const sy_cell *cell); // only for comparing, since no memory is mapped there
// Returns the live cell that contains an address, or NULL. It searches every cell, so it is meant for callers that have
// nothing but the address.
sy_cell *sy_cell_find(uintptr_t address);

// The program that reads a view may need one more dimension than the view has.
enum { SY_MAX_TENSOR_RANK = SY_MAX_RANK - 1 };
sy_error *sy_rank_check(int64_t rank);

// A tensor is a view of a cell, and owns nothing. Its strides and offset count elements and are never negative.
typedef struct sy_tensor {
  sy_cell *cell;
  const int64_t *sizes, *strides;
  int64_t offset;
  int rank;
  sy_dtype dtype;
} sy_tensor;

// Host memory is exchanged in a tensor's packed layout, which holds its distinct elements without gaps, in the order of
// its strides. This function fills in the strides of that layout and returns its number of elements.
int64_t sy_packed_strides(const sy_tensor *tensor, int64_t *strides);

// A tensor is dense if it is row-major and fills its cell.
bool sy_is_dense(const sy_tensor *tensor);
sy_type sy_tensor_type(const sy_tensor *tensor);
// Returns the dense tensor of a type in a cell. The tensor borrows the type's sizes and `strides`, which are filled in.
sy_tensor sy_dense_tensor(sy_cell *cell, const sy_type *type, int64_t *strides);
// Returns the type of the buffer that holds a dense tensor, in which a complex number is a pair of floats. The rank
// must be at most SY_MAX_TENSOR_RANK.
sy_type sy_stored_type(const sy_type *type);

// A scalar is a Python number, which is weak in type promotion, or the value of a 0-d tensor on the CPU.
typedef struct sy_scalar {
  sy_dtype dtype;
  bool weak;
  union {
    int64_t integer; // also holds a bool
    double real;
  };
  double imaginary;
} sy_scalar;
