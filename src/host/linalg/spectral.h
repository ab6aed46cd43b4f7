// The symmetric eigenproblem and the singular value decomposition.
//
// Reflectors reduce the matrix to a tridiagonal or bidiagonal one, and the implicitly shifted QR iteration makes that
// diagonal. An off-diagonal element counts as zero once it is below `tolerance` times its neighbours on the diagonal.
// Both functions destroy their matrix. They return false if it is not finite or the iteration does not converge.
//
// Vectors are rows of matrices that the caller has set to the identity. One whose `at` is NULL is not computed.
#pragma once

#include "host/linalg/dense.h"

// The workspace, in doubles, that either function needs for a matrix of these sizes.
int64_t sy_spectral_workspace(int64_t shorter, int64_t longer);

// Reads the upper triangle of `a`. The values are in rising order.
bool sy_dense_eigh(sy_workspace w, sy_dense a, double tolerance, double *values, sy_dense vectors);

// Decomposes a matrix with at least as many rows as columns, whose columns are the rows of `t`. The values are in
// falling order. `left` has t.rows vectors, or t.columns of them for a full basis.
bool sy_dense_svd(sy_workspace w, sy_dense t, double tolerance, double *values, sy_dense left, sy_dense right);
