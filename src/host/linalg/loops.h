// The inner loops of dense linear algebra in f64. vector_loops.h defines them once, for each instruction set.
//
// No loop has a tail: each runs on to the end of a vector, which is at most SY_DENSE_PADDING elements long. So a length
// is either a multiple of that, or reaches the end of a row, after which the matrices have that many zeros.
#pragma once

#include <stdint.h>

enum { SY_DENSE_PADDING = 8, SY_ROTATED_COLUMNS = 16 };

// c[m, n] -= a[m, k] b[k, n]. The rows of b and c are contiguous.
typedef struct sy_dense_update {
  int64_t m, n, k;
  double *c;
  const double *a, *b;
  int64_t c_stride, a_row_stride, a_column_stride, b_stride;
} sy_dense_update;

// A Givens rotation. It turns (x, y) into (cosine x + sine y, cosine y - sine x).
typedef struct sy_givens {
  double cosine, sine;
} sy_givens;

typedef struct sy_dense_loops {
  void (*update)(const sy_dense_update *update);
  double (*dot)(int64_t n, const double *x, const double *y);
  void (*axpy)(int64_t n, double alpha, const double *x, double *y);
  void (*divide)(int64_t n, double *x, double divisor);
  // Multiplies each of `rows` rows by 1 - tau v v'.
  void (*reflect)(int64_t rows, int64_t n, double *x, int64_t stride, const double *v, double tau);
  // For row i of a symmetric matrix that is stored from its diagonal block of SY_DENSE_PADDING on: subtracts its share
  // of v w' + w v', and then adds its share of the product of the matrix and u to p.
  void (*symmetric_row)(int64_t i, int64_t n, double *row, const double *v, const double *w, const double *u,
                        double *p);
  // Rotates rows 0 and 1, then rows 1 and 2, and so on, in SY_ROTATED_COLUMNS columns.
  void (*rotate)(double *x, int64_t stride, int64_t count, const sy_givens *rotations);
} sy_dense_loops;

extern const sy_dense_loops sy_dense_loops_portable, sy_dense_loops_avx2, sy_dense_loops_avx512;
