// Matrix-vector products, and those with a few rows. Reading b is all the work, so b is not packed.
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/vector/routines.h"

enum { STREAMS = 4 }; // lines of b that are read side by side

// The address may lie outside the operand.
INLINE void fetch_at(const char *base, int64_t offset) {
  __builtin_prefetch((const void *)((uintptr_t)base + (uintptr_t)offset), 0, 2);
}

INLINE void dots_step(sy_dtype dtype, int rows, vf accumulators[2][STREAMS], const float *a, int64_t a_stride,
                      const char *const lines[STREAMS], int64_t i, int64_t n) {
  UNROLL for (int j = 0; j < STREAMS; j++) {
    vf x = v_read(dtype, lines[j], i, n);
    UNROLL for (int r = 0; r < rows; r++) accumulators[r][j] =
        v_fma(v_load(a + r * a_stride + i), x, accumulators[r][j]);
  }
}

// Multiplies one or two rows of a with a few contiguous columns of b.
INLINE void dots(sy_dtype dtype, int rows, float *c, int64_t c_stride, const float *a, int64_t a_stride, sy_block b) {
  const char *lines[STREAMS];
  // The next call's columns are fetched meanwhile: as one stream if nothing lies between them, which is faster.
  const bool dense = b.column_stride == b.rows * bytes_of(dtype);
  const int64_t ahead = STREAMS * b.column_stride, across = dense ? SY_CACHE_LINE : b.column_stride;
  const int64_t along = (dense ? STREAMS : 1) * bytes_of(dtype);
  vf accumulators[2][STREAMS] = {0};
  UNROLL for (int j = 0; j < STREAMS; j++) lines[j] = b.data + sy_min64(j, b.columns - 1) * b.column_stride;
  const int64_t line = SY_CACHE_LINE / bytes_of(dtype), whole = b.rows / line * line;
  for (int64_t k = 0; k < whole; k += line) {
    UNROLL for (int j = 0; j < STREAMS; j++) fetch_at(b.data, ahead + j * across + k * along);
    UNROLL for (int i = 0; i < line; i += LANES) dots_step(dtype, rows, accumulators, a, a_stride, lines, k + i, LANES);
  }
  EACH_VECTOR(b.rows - whole, dots_step(dtype, rows, accumulators, a, a_stride, lines, whole + i, n));
  UNROLL for (int r = 0; r < rows; r++) {
    UNROLL for (int j = 0; j < STREAMS; j++) {
      if (j < b.columns) c[r * c_stride + j] += v_sum(accumulators[r][j]);
    }
  }
}

INLINE vf scaled_lines(sy_dtype dtype, int lines, const vf factors[], sy_block b, int64_t i, int64_t n) {
  vf sum = factors[0] * v_read(dtype, b.data, i, n);
  UNROLL for (int j = 1; j < lines; j++) sum = v_fma(factors[j], v_read(dtype, b.data + j * b.row_stride, i, n), sum);
  return sum;
}

// Multiplies one row of a with a few contiguous rows of b.
INLINE void add_lines(sy_dtype dtype, int lines, float *c, const float *a, sy_block b) {
  vf factors[STREAMS];
  UNROLL for (int j = 0; j < lines; j++) factors[j] = v_splat(a[j]);
  const int64_t line = SY_CACHE_LINE / bytes_of(dtype), ahead = 2 * STREAMS * b.row_stride;
  EACH_VECTOR(b.columns, {
    if (i % line == 0) {
      UNROLL for (int j = 0; j < lines; j++) fetch_at(b.data, j * b.row_stride + i * bytes_of(dtype) + ahead);
    }
    v_store(c + i, v_load(c + i) + scaled_lines(dtype, lines, factors, b, i, n));
  });
}

INLINE void gemv_as(sy_dtype dtype, float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows,
                    sy_block b) {
  if (b.row_stride == bytes_of(dtype)) {
    for (int64_t j = 0; j < b.columns; j += STREAMS) {
      sy_block part = sy_block_part(b, 0, b.rows, j, b.columns - j);
      int64_t r = 0;
      for (; r + 2 <= rows; r += 2) dots(dtype, 2, c + r * c_stride + j, c_stride, a + r * a_stride, a_stride, part);
      if (r < rows) dots(dtype, 1, c + r * c_stride + j, c_stride, a + r * a_stride, a_stride, part);
    }
    return;
  }
  for (int64_t k = 0; k < b.rows; k += b.rows - k >= STREAMS ? STREAMS : 1) {
    sy_block part = sy_block_part(b, k, b.rows - k, 0, b.columns);
    for (int64_t r = 0; r < rows; r++) {
      if (part.rows >= STREAMS) {
        add_lines(dtype, STREAMS, c + r * c_stride, a + r * a_stride + k, part);
      } else {
        add_lines(dtype, 1, c + r * c_stride, a + r * a_stride + k, part);
      }
    }
  }
}

static void gemv(float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows, const sy_block *b) {
  FOR_DTYPE(b->dtype, gemv_as, c, c_stride, a, a_stride, rows, *b);
}
