// Householder reflectors, 1 - tau v v', and the QR factorisation. They act on the rows of a matrix, so QR takes its
// matrix by columns.
#pragma once

#include "host/linalg/dense.h"

// Reflector j has zeros before column j + offset, a 1 there, and after that the elements of row j of `vectors`.
typedef struct sy_reflectors {
  sy_dense vectors;
  const double *taus;
  int64_t offset;
} sy_reflectors;

// Finds the reflector that clears all but the first element of x, which reaches to the end of a row. It returns tau,
// and replaces x by what is left of it, followed by the rest of v.
double sy_make_reflector(sy_workspace w, double *x, int64_t length);

// Writes the v of reflector j into a row, from the last aligned column before its 1.
void sy_expand_reflector(const sy_reflectors *h, int64_t j, double *v);

// The workspace, in doubles, that the following functions need for `count` reflectors, on a matrix whose sizes are at
// most `longest`.
int64_t sy_reflectors_workspace(int64_t count, int64_t longest);

// geqrf, on a matrix whose columns are the rows of `t`.
void sy_dense_qr(sy_workspace w, sy_dense t, double *taus);

// Multiplies x from the right by the transpose of the product of the reflectors. If x is the identity, saying so saves
// a third of the work.
void sy_apply_reflectors(sy_workspace w, const sy_reflectors *h, sy_dense x, bool identity);
