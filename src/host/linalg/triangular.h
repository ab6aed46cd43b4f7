// Triangular systems and the factorisations that give them. Each halves its problem recursively, so nearly all of its
// work is in matrix products. None allocates.
#pragma once

#include "host/linalg/dense.h"

// Replaces the upper triangle of a symmetric matrix by u, where a = u' u. What lies below the diagonal is left
// undefined. The rows are NaN from the one at which the matrix stops being positive definite.
void sy_dense_cholesky(sy_workspace w, sy_dense a);

// Replaces b by the solution of l x = b. Only the lower triangle of l is read.
void sy_dense_solve(sy_workspace w, sy_dense l, bool unit_diagonal, sy_dense b);

// getrf, with partial pivoting, on a matrix that is given by its columns: each row of `t` is one. Pivots count from 0.
void sy_dense_lu(sy_workspace w, sy_dense t, int32_t *pivots);
