// Dense matrices of f64, and the workspace in which the factorisations of this folder run.
//
// The factorisations are LAPACK's in meaning, and work in f64 whatever the program's type. As with the kernels, running
// cannot fail and gives the same bits with any number of threads.
#pragma once

#include "host/kernels/kernels.h"
#include "host/linalg/loops.h"

// Row-major. Each row is followed by at least SY_DENSE_PADDING zeros, and has room for a whole number of
// SY_ROTATED_COLUMNS.
typedef struct sy_dense {
  double *at;
  int64_t rows, columns, stride;
} sy_dense;

// Functions take a workspace by value, so what they allocate is free again when they return.
typedef struct sy_workspace {
  const sy_dense_loops *loops;
  sy_pool *pool; // may be NULL
  double *free;
} sy_workspace;

const sy_dense_loops *sy_dense_loops_for(const sy_kernels *kernels);

// An odd number of cache lines, so that the elements of a column fall into different cache sets.
static inline int64_t sy_dense_stride(int64_t columns) {
  return sy_round_up(columns, SY_ROTATED_COLUMNS) + SY_DENSE_PADDING;
}

sy_dense sy_dense_zeros(sy_workspace *w, int64_t rows, int64_t columns); // takes rows * sy_dense_stride(columns)
sy_dense sy_dense_identity(sy_workspace *w, int64_t rows, int64_t columns);

static inline double *sy_dense_row(sy_dense x, int64_t row) { return x.at + row * x.stride; }

// Rows `first` up to `end`.
static inline sy_dense sy_dense_rows(sy_dense x, int64_t first, int64_t end) {
  return (sy_dense){sy_dense_row(x, first), end - first, x.columns, x.stride};
}

// The last column at or before this one at which a vector is aligned.
static inline int64_t sy_aligned_column(int64_t column) { return column - column % SY_DENSE_PADDING; }

// Runs the update, on several threads if it is large.
void sy_dense_subtract_product(sy_workspace w, const sy_dense_update *update);
