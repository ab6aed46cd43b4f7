// Views of matrices, and the arithmetic of dividing work and scratch memory, which all the kernels share.
#pragma once

#include "host/kernels/kernels.h"

enum {
  SY_MOST_LANES = 16,   // f32 values in the widest vector
  SY_WIDEST_PANEL = 64, // the largest nr of any micro-kernel
  SY_CACHE_LINE = 64,
  SY_FLOAT_BYTES = 4,
  SY_SMALL_PASS = 1 << 16,    // a pass over fewer elements than this is not worth waking a thread for
  SY_SMALL_PRODUCT = 1 << 20, // and neither is a product of fewer multiply-adds than this
};

// The indices start, start + 1, ..., start + count - 1.
typedef struct sy_interval {
  int64_t start, count;
} sy_interval;

// The part of `whole` that starts `offset` into it and has at most `most` indices.
static inline sy_interval sy_interval_part(sy_interval whole, int64_t offset, int64_t most) {
  return (sy_interval){whole.start + offset, sy_min64(most, whole.count - offset)};
}

// Part `index` of `parts` nearly equal parts of `size`. All but the last are a whole number of `unit`s long.
static inline sy_interval sy_part(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  if (parts == 1) return (sy_interval){0, size};
  int64_t units = sy_ceil_div(size, unit), start = units * index / parts * unit;
  return (sy_interval){start, sy_min64(size, units * (index + 1) / parts * unit) - start};
}

static inline int64_t sy_largest_part(int64_t size, int64_t unit, int64_t parts) {
  return sy_ceil_div(size, unit * parts) * unit;
}

// A matrix in memory. Here, unlike in kernels.h, strides count bytes.
typedef struct sy_block {
  const char *data;
  sy_dtype dtype;
  int64_t rows, columns, row_stride, column_stride;
} sy_block;

static inline sy_block sy_block_part(sy_block block, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  block.data += row * block.row_stride + column * block.column_stride;
  block.rows = rows;
  block.columns = columns;
  return block;
}

static inline sy_block sy_block_transposed(sy_block block) {
  return (sy_block){block.data, block.dtype, block.columns, block.rows, block.column_stride, block.row_stride};
}

// The floats from one row of a scratch matrix to the next. It is an odd number of cache lines, so that the rows fall in
// different sets of the cache.
static inline int64_t sy_row_pitch(int64_t columns) { return sy_round_up(columns, SY_MOST_LANES) | SY_MOST_LANES; }

// Takes an aligned part of a scratch area of which `used` bytes are taken, and returns the part's offset.
static inline int64_t sy_reserve(int64_t *used, int64_t bytes) {
  int64_t offset = *used;
  *used += sy_round_up(bytes, SY_SCRATCH_ALIGNMENT);
  return offset;
}
