// Running cholesky, triangular_solve and fft, all of which compute in f64.
//
// The first two work by substitution, with one thread for each matrix. Each matrix is read so that its triangle is the
// lower one.
#pragma once

#include "host/exec/plan.h"

// How the lines of one dense matrix are read: a line is a row of the triangle, or one right-hand side. In elements.
typedef struct sy_matrix_lines {
  int64_t count, size, first, apart, step;
} sy_matrix_lines;

// The operands of the step are the result, the scratch, the matrices and any right-hand sides.
typedef struct sy_triangular_step {
  sy_dtype dtype;
  int64_t count, per_tile, order;
  sy_matrix_lines matrix, sides;
  bool factors, conjugates, unit_diagonal;
} sy_triangular_step;

// The doubles that one line takes in the scratch, and that one thread needs in all.
int64_t sy_triangular_line(const sy_triangular_step *s);
int64_t sy_triangular_scratch(const sy_triangular_step *s);
void sy_run_triangular(const sy_machine *machine, const void *params, char *const *operands);

// The parameters are an sy_fourier. The operands are the output, the scratch and the input.
void sy_run_fft(const sy_machine *machine, const void *params, char *const *operands);
