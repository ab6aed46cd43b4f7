// The steps of the matrix factorisations and triangular_solve, which compute in f64, and that of fft.
//
// Each matrix of a batch is copied into scratch, worked on there by host/linalg, and copied out. Threads share a batch
// by matrices, and a single large matrix by its products. Complex matrices, which only cholesky and triangular_solve
// take, are solved by plain substitution.
#pragma once

#include "host/exec/plan.h"

typedef enum sy_linalg_method {
  SY_LINALG_CHOLESKY,
  SY_LINALG_SOLVE,
  SY_LINALG_LU,
  SY_LINALG_QR,
  SY_LINALG_HOUSEHOLDER_PRODUCT,
  SY_LINALG_EIGH,
  SY_LINALG_SVD,
} sy_linalg_method;

// The operands of the step. The results and the inputs are dense, and in the order of the op's own. A result that
// nothing uses is NULL.
enum {
  SY_LINALG_SCRATCH = 0,
  SY_LINALG_RESULTS = 1,
  SY_LINALG_INPUTS = SY_LINALG_RESULTS + 3,
  SY_LINALG_OPERANDS = SY_LINALG_INPUTS + 2
};

// A matrix as it is read from each array of a batch, in elements. The strides may be negative.
typedef struct sy_matrix_access {
  int64_t rows, columns, first, row_stride, column_stride;
} sy_matrix_access;

typedef struct sy_linalg_step {
  sy_linalg_method method;
  sy_dtype dtype;
  int64_t count, per_tile; // matrices
  // For cholesky and triangular_solve, the matrix is read so that its triangle is the lower one, and the right-hand
  // sides so that they are columns.
  sy_matrix_access matrix, sides;
  bool conjugates, unit_diagonal;
  int64_t reflectors; // of a Householder product
  bool full_basis;    // of an SVD
} sy_linalg_step;

static inline sy_matrix_access sy_row_major_access(int64_t rows, int64_t columns) {
  return (sy_matrix_access){rows, columns, 0, columns, 1};
}

static inline sy_matrix_access sy_transposed_access(sy_matrix_access a) {
  return (sy_matrix_access){a.columns, a.rows, a.first, a.column_stride, a.row_stride};
}

int64_t sy_linalg_scratch(const sy_linalg_step *s); // the doubles that one thread needs
void sy_run_linalg(const sy_machine *machine, const void *params, char *const *operands);

// The parameters are an sy_fourier. The operands are the output, the scratch and the input.
void sy_run_fft(const sy_machine *machine, const void *params, char *const *operands);
