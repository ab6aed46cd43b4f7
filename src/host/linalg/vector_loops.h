// The loops of loops.h over the compiler's vector types. A file defines LANES, TILE_ROWS and the table's name, LOOPS,
// and then includes this.
#pragma once

#include "base/util.h"
#include "host/linalg/loops.h"

#define UNROLLED _Pragma("GCC unroll 16")

// A tile of the product is TILE_ROWS by TILE_VECTORS. DEPTH rows of its strip of b fit in the L1 cache.
enum { TILE_VECTORS = 3, DEPTH = 128, HEIGHT = 192 };

typedef double vector __attribute__((vector_size(LANES * sizeof(double)), aligned(sizeof(double)), may_alias));
#define AT(pointer) (*(vector *)(pointer))

static inline double total(vector x) {
  double lanes[LANES];
  AT(lanes) = x;
  UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

static inline __attribute__((always_inline)) void tile(const sy_dense_update *u, int64_t row, int64_t column,
                                                       int64_t first, int64_t depth, int rows, int vectors) {
  double *c = u->c + row * u->c_stride + column;
  const double *a = u->a + row * u->a_row_stride + first * u->a_column_stride, *b = u->b + first * u->b_stride + column;
  vector values[TILE_ROWS][TILE_VECTORS];
  UNROLLED for (int64_t i = 0; i < rows; i++) {
    UNROLLED for (int64_t j = 0; j < vectors; j++) values[i][j] = AT(c + i * u->c_stride + j * LANES);
  }
  for (int64_t k = 0; k < depth; k++, a += u->a_column_stride, b += u->b_stride) {
    UNROLLED for (int64_t i = 0; i < rows; i++) {
      UNROLLED for (int64_t j = 0; j < vectors; j++) values[i][j] -= a[i * u->a_row_stride] * AT(b + j * LANES);
    }
  }
  UNROLLED for (int64_t i = 0; i < rows; i++) {
    UNROLLED for (int64_t j = 0; j < vectors; j++) AT(c + i * u->c_stride + j * LANES) = values[i][j];
  }
}

static inline __attribute__((always_inline)) void strip(const sy_dense_update *u, int64_t row, int64_t column,
                                                        int64_t first, int vectors) {
  const int64_t depth = sy_min64(DEPTH, u->k - first), end = sy_min64(row + HEIGHT, u->m);
  for (; row + TILE_ROWS <= end; row += TILE_ROWS) tile(u, row, column, first, depth, TILE_ROWS, vectors);
  for (; row + 2 <= end; row += 2) tile(u, row, column, first, depth, 2, vectors);
  if (row < end) tile(u, row, column, first, depth, 1, vectors);
}

static void update(const sy_dense_update *given) {
  const sy_dense_update u = *given; // a copy, which the stores cannot alias
  for (int64_t first = 0; first < u.k; first += DEPTH) {
    for (int64_t row = 0; row < u.m; row += HEIGHT) {
      int64_t column = 0;
      for (; column + (TILE_VECTORS - 1) * LANES < u.n; column += TILE_VECTORS * LANES)
        strip(&u, row, column, first, TILE_VECTORS);
      for (; column < u.n; column += LANES) strip(&u, row, column, first, 1);
    }
  }
}

static inline double dot(int64_t n, const double *x, const double *y) {
  vector partial[4] = {0};
  int64_t i = 0;
  for (; i + 3 * LANES < n; i += 4 * LANES) {
    UNROLLED for (int64_t j = 0; j < 4; j++) partial[j] += AT(x + i + j * LANES) * AT(y + i + j * LANES);
  }
  for (; i < n; i += LANES) partial[0] += AT(x + i) * AT(y + i);
  return total((partial[0] + partial[1]) + (partial[2] + partial[3]));
}

static inline void axpy(int64_t n, double alpha, const double *x, double *y) {
  for (int64_t i = 0; i < n; i += LANES) AT(y + i) += alpha * AT(x + i);
}

static void divide(int64_t n, double *x, double divisor) {
  for (int64_t i = 0; i < n; i += LANES) AT(x + i) /= divisor;
}

static void reflect(int64_t rows, int64_t n, double *x, int64_t stride, const double *v, double tau) {
  for (int64_t i = 0; i < rows; i++, x += stride) axpy(n, -tau * dot(n, x, v), v, x);
}

static void symmetric_row(int64_t i, int64_t n, double *row, const double *v, const double *w, const double *u,
                          double *p) {
  const double own_v = v[i], own_w = w[i], own_u = u[i];
  const int64_t block = i - i % SY_DENSE_PADDING;
  vector along = {0};
  for (int64_t j = block; j < n; j += LANES) {
    const vector x = AT(row + j) - own_v * AT(w + j) - own_w * AT(v + j);
    AT(row + j) = x;
    along += x * AT(u + j);
    if (j >= block + SY_DENSE_PADDING) AT(p + j) += own_u * x; // the mirror image, which is not stored
  }
  p[i] += total(along);
}

static void rotate(double *x, int64_t stride, int64_t count, const sy_givens *rotations) {
  enum { VECTORS = SY_ROTATED_COLUMNS / LANES };
  vector carried[VECTORS];
  UNROLLED for (int64_t j = 0; j < VECTORS; j++) carried[j] = AT(x + j * LANES);
  for (int64_t i = 0; i < count; i++, x += stride) {
    const sy_givens r = rotations[i];
    UNROLLED for (int64_t j = 0; j < VECTORS; j++) {
      const vector next = AT(x + stride + j * LANES);
      AT(x + j * LANES) = r.cosine * carried[j] + r.sine * next;
      // The compiler fuses the first of two products into the sum, and only this one waits for the previous row.
      const vector dependent = r.sine * carried[j];
      carried[j] = r.cosine * next - dependent;
    }
  }
  UNROLLED for (int64_t j = 0; j < VECTORS; j++) AT(x + j * LANES) = carried[j];
}

const sy_dense_loops LOOPS = {update, dot, axpy, divide, reflect, symmetric_row, rotate};
