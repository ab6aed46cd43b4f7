// The loops around the 8-bit micro-kernels: packing bytes, rotating and quantising activations, and scaling results.
#pragma once

#include "host/kernels/vector/loops/blocks.h"
#include "host/kernels/vector/loops/functions.h"
#include "host/kernels/vector/scalar.h"

// One step of n columns, from any strides. The step may be the last, with fewer than four rows.
INLINE vu v_gather_step(const sy_block *from, int64_t step, int64_t column, int64_t n, uint32_t flip) {
  const char *first = from->data + 4 * step * from->row_stride + column * from->column_stride;
  vu words = {0};
  for (int64_t i = 0; i < sy_min64(4, from->rows - 4 * step); i++, first += from->row_stride) {
    uint8_t gathered[LANES] = {0};
    for (int64_t j = 0; from->column_stride != 1 && j < n; j++) gathered[j] = (uint8_t)first[j * from->column_stride];
    const vu line = from->column_stride == 1 ? v_load_bits(1, first, n) : v_load_bits(1, gathered, LANES);
    words |= (line ^ (flip & 0xff)) << (uint32_t)(8 * i);
  }
  return words;
}

INLINE void transpose_steps(float *to, int64_t step_stride, const char *from, int64_t column_stride, int64_t columns,
                            int64_t steps, uint32_t flip) {
  vf v[LANES];
  read_transposed(SY_F32, v, from, column_stride, columns, steps);
  UNROLL for (int s = 0; s < LANES; s++) {
    if (s < steps) v_store(to + s * step_stride, (vf)((vu)v[s] ^ flip));
  }
}

// Where a column's bytes are contiguous, whole steps move as 32-bit words. Returns how many steps that was.
INLINE int64_t pack_words(float *to, int64_t step_stride, int64_t column_stride, sy_block from, uint32_t flip) {
  const int64_t steps = from.row_stride == 1 ? from.rows / 4 : 0;
  for (int64_t column = 0; column < from.columns; column += column_stride == 1 ? LANES : 1) {
    const char *line = from.data + column * from.column_stride;
    if (column_stride != 1) {
      EACH_VECTOR(steps, v_store(to + column * column_stride + i, (vf)((vu)v_read(SY_F32, line, i, n) ^ flip)));
    } else if (from.columns - column >= LANES) {
      EACH_VECTOR(steps, transpose_steps(to + i * step_stride + column, step_stride, line + 4 * i, from.column_stride,
                                         LANES, n, flip));
    } else {
      for (int64_t i = 0; i < steps; i += LANES) {
        transpose_steps(to + i * step_stride + column, step_stride, line + 4 * i, from.column_stride,
                        from.columns - column, sy_min64(LANES, steps - i), flip);
      }
    }
  }
  return steps;
}

static void pack_bytes(float *to, int64_t step_stride, int64_t column_stride, const sy_block *from, bool flip) {
  const uint32_t mask = flip ? 0x80808080U : 0;
  const sy_block block = *from;
  for (int64_t step = pack_words(to, step_stride, column_stride, block, mask); 4 * step < block.rows; step++) {
    float *line = to + step * step_stride;
    EACH_VECTOR(block.columns, {
      const vu words = v_gather_step(&block, step, i, n, mask);
      if (column_stride == 1) v_store(line + i, (vf)words);
      for (int64_t j = 0; column_stride != 1 && j < n; j++) SY_AT(uint32_t, line, (i + j) * column_stride) = words[j];
    });
  }
}

// The regular Hadamard matrix of order 4 maps x to y[i] = (x[i] + x[i ^ 1]) + (x[i ^ 2] - x[i ^ 3]), over 2. A rotation
// of order 4^p applies that to each base-4 digit of the index in turn. The lowest two digits lie within a chunk of
// sixteen values, which stays in registers.
enum { CHUNK_VALUES = 16, CHUNK_VECTORS = CHUNK_VALUES / LANES };

// Vector j of the chunk whose value i is that of x at i ^ distance.
INLINE vf v_partner(const vf x[CHUNK_VECTORS], int j, int distance) {
  return distance < LANES ? v_swap_lanes(x[j], distance) : x[j ^ distance / LANES];
}

INLINE void rotate_chunk(vf x[CHUNK_VECTORS], int distance) {
  vf plus[CHUNK_VECTORS], minus[CHUNK_VECTORS];
  UNROLL for (int j = 0; j < CHUNK_VECTORS; j++) {
    const vf partner = v_partner(x, j, distance);
    plus[j] = x[j] + partner;
    minus[j] = x[j] - partner;
  }
  UNROLL for (int j = 0; j < CHUNK_VECTORS; j++) x[j] = plus[j] + v_partner(minus, j, 2 * distance);
}

INLINE void rotate_digit(float *x, int64_t count, int64_t distance) {
  for (float *group = x; group < x + count; group += 4 * distance) {
    for (float *p = group; p < group + distance; p += LANES) {
      const vf a = v_load(p), b = v_load(p + distance), c = v_load(p + 2 * distance), d = v_load(p + 3 * distance);
      v_store(p, (a + b) + (c - d));
      v_store(p + distance, (a + b) + (d - c));
      v_store(p + 2 * distance, (c + d) + (a - b));
      v_store(p + 3 * distance, (c + d) + (b - a));
    }
  }
}

INLINE void widen_chunk(sy_dtype dtype, float *to, const char *from, int64_t count, int64_t rotation, float factor) {
  vf x[CHUNK_VECTORS];
  UNROLL for (int j = 0; j < CHUNK_VECTORS; j++) {
    const int64_t n = sy_min64(LANES, count - j * LANES);
    x[j] = n > 0 ? v_read(dtype, from, j * LANES, n) * factor : v_splat(0);
  }
  if (rotation >= 4) rotate_chunk(x, 1);
  if (rotation >= 16) rotate_chunk(x, 4);
  UNROLL for (int j = 0; j < CHUNK_VECTORS; j++) v_store(to + j * LANES, x[j]);
}

// The halvings of all digits are applied first, as one exact factor, so that the sums on the way cannot overflow.
INLINE void widen_and_rotate(sy_dtype dtype, float *to, sy_block row, int64_t rotation) {
  const float factor = 1 / sqrtf((float)rotation);
  int64_t i = 0;
  for (; i + CHUNK_VALUES <= row.columns; i += CHUNK_VALUES) {
    const char *from = row.data + i * bytes_of(dtype);
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)row.row_stride), 0, 2);
    widen_chunk(dtype, to + i, from, CHUNK_VALUES, rotation, factor);
  }
  if (i < row.columns) widen_chunk(dtype, to + i, row.data + i * bytes_of(dtype), row.columns - i, rotation, factor);
  for (int64_t distance = CHUNK_VALUES; distance < rotation; distance *= 4) rotate_digit(to, row.columns, distance);
}

// Returns NaN if a value is not finite. Multiplying by zero is what finds those.
INLINE float peak_of(const float *x, int64_t count) {
  vf peaks[CHUNK_VECTORS] = {0}, zeros[CHUNK_VECTORS] = {0};
  for (int64_t i = 0; i < count; i += CHUNK_VALUES) {
    UNROLL for (int j = 0; j < CHUNK_VECTORS; j++) {
      const vf value = v_load(x + i + j * LANES);
      peaks[j] = v_max(v_abs(value), peaks[j]);
      zeros[j] = (vf)((vu)zeros[j] | (vu)(value * 0));
    }
  }
  UNROLL for (int j = 1; j < CHUNK_VECTORS; j++) peaks[0] = v_max(peaks[0], peaks[j]), zeros[0] += zeros[j];
  return v_across(v_max, peaks[0])[0] + v_sum(zeros[0]);
}

static float quantize_int8(int8_t *to, const sy_block *row, int64_t rotation, float *spare) {
  const int64_t count = row->columns;
  FOR_DTYPE(row->dtype, widen_and_rotate, spare, *row, rotation);
  const float peak = peak_of(spare, count);
  const vf factor = v_splat(127 / fmaxf(peak, 1e-30F));
  for (int64_t i = 0; i < count; i += LANES)
    v_store_bits(1, to + i, (vu)(v_load(spare + i) * factor + ROUNDER) & 0xff, LANES);
  return peak / 127;
}

static void dequantize(const sy_dequantizing *block) {
  const sy_dequantizing d = *block;
  for (int64_t row = 0; row < d.rows; row++) {
    float *line = d.values + row * d.stride;
    const vf scale = v_splat(d.row_scales[row]), bias = v_splat(d.row_bias[row]);
    for (int64_t i = 0; i < d.columns; i += LANES) {
      const vf x = __builtin_convertvector((vi)v_load(line + i), vf) * v_load(d.column_scales + i);
      v_store(line + i, v_fma(x, scale, bias));
    }
  }
}
