// Moves up to LANES rows into vectors that hold one element of each row, and back. A loop along the rows then works on
// all of them at once.
#pragma once

#include "host/kernels/simd/common.h"

INLINE void square_to_lanes(vf *to, const float *from, int64_t stride, int64_t rows, int64_t n) {
  vf square[LANES];
  UNROLL for (int r = 0; r < LANES; r++) square[r] = v_read(SY_F32, from, sy_min64(r, rows - 1) * stride, n);
  v_transpose(square);
  UNROLL for (int k = 0; k < LANES; k++) {
    if (k < n) to[k] = square[k];
  }
}

INLINE void square_from_lanes(float *to, int64_t stride, int64_t rows, const vf *from, int64_t n) {
  vf square[LANES];
  UNROLL for (int k = 0; k < LANES; k++) square[k] = from[sy_min64(k, n - 1)];
  v_transpose(square);
  UNROLL for (int r = 0; r < LANES; r++) {
    if (r < rows) v_write(SY_F32, to, r * stride, n, square[r]);
  }
}

// The rows are dense. The lanes past the last row repeat it.
static void rows_to_lanes(vf *to, const float *from, int64_t rows, int64_t length) {
  EACH_VECTOR(length, square_to_lanes(to + i, from + i, length, rows, n));
}

static void rows_from_lanes(float *to, const vf *from, int64_t rows, int64_t length) {
  EACH_VECTOR(length, square_from_lanes(to + i, length, rows, from + i, n));
}
