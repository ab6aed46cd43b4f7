// Exact 8-bit products with vpmaddubsw, for x86 processors without VNNI. It follows tile.h.
//
// That instruction adds two products of an unsigned and a signed byte in 16 bits, and saturates. It is exact if the two
// signed bytes sum to at most 128 in magnitude. So each strip of a is copied, and a step with a larger pair is halved
// in the copy. The other halves are multiplied afterwards, one row at a time. Normally distributed weights need that
// for about one step in a hundred, and uniform bytes for almost half of them.
//
// The including file defines v_large_pairs(x), with a bit for each lane of x that has such a pair.
#pragma once

#include "host/kernels/ukernels/tile.h"

typedef int8_t step_bytes __attribute__((vector_size(SY_STEP_BYTES)));

// The steps of one row that were halved, and what was taken from them.
typedef struct remainders {
  int count;
  uint16_t steps[SY_MOST_STEPS];
  step_bytes values[SY_MOST_STEPS];
} remainders;

// The loop over the row has no branch on the data, since that would be mispredicted.
static void split_row(step_bytes *to, const char *from, int64_t steps, remainders *rest) {
  enum { WORD = 64 };
  uint64_t large[SY_MOST_STEPS / WORD];
  for (int64_t first = 0; first < steps; first += WORD) {
    uint64_t bits = 0;
    EACH_VECTOR(sy_min64(WORD, steps - first), {
      const vf x = v_read(SY_F32, from, first + i, n);
      v_store(to + first + i, x);
      bits |= (uint64_t)v_large_pairs(x) << i;
    });
    large[first / WORD] = bits;
  }
  int count = 0;
  for (int64_t first = 0; first < steps; first += WORD) {
    for (uint64_t bits = large[first / WORD]; bits; bits &= bits - 1, count++) {
      const int64_t step = first + __builtin_ctzll(bits);
      const step_bytes half = to[step] >> 1;
      rest->steps[count] = (uint16_t)step;
      rest->values[count] = to[step] - half;
      to[step] = half;
    }
  }
  rest->count = count;
}

INLINE void add_to_vectors(int vectors, const sy_tiles *t, const remainders *rest, uint32_t offset, float *c,
                           int64_t column) {
  const float *lines[2 * PANEL_VECTORS];
  vf accumulators[2 * PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) {
    const int64_t first = column + j * LANES, within = first % PANEL_WIDTH;
    lines[j] = t->b + (first - within) * t->steps + within;
    accumulators[j] = (vf)((vu)v_load(c + first) + offset);
  }
  for (int i = 0; i < rest->count; i++) {
    const vf factor = v_broadcast(&rest->values[i]);
    UNROLL for (int j = 0; j < vectors; j++) accumulators[j] =
        v_step(factor, v_load(lines[j] + rest->steps[i] * PANEL_WIDTH), accumulators[j]);
  }
  UNROLL for (int j = 0; j < vectors; j++) v_store(c + column + j * LANES, accumulators[j]);
}

static void add_remainders(const sy_tiles *t, const remainders *rest, float *c) {
  int32_t total = 0;
  for (int i = 0; i < rest->count; i++)
    total += rest->values[i][0] + rest->values[i][1] + rest->values[i][2] + rest->values[i][3];
  const uint32_t offset = (uint32_t)total * (uint32_t)t->b_offset;
  int64_t column = 0;
  for (; column + 2 * PANEL_WIDTH <= t->columns; column += 2 * PANEL_WIDTH)
    add_to_vectors(2 * PANEL_VECTORS, t, rest, offset, c, column);
  for (; column < t->columns; column += LANES) add_to_vectors(1, t, rest, offset, c, column);
}

static void multiply_exactly(const sy_tiles *t) {
  enum { PITCH = SY_MOST_STEPS + SY_MOST_LANES };
  _Alignas(SY_CACHE_LINE) step_bytes copy[MR][PITCH];
  remainders rest[MR];
  sy_tiles part = *t;
  part.a = (const char *)copy;
  part.a_stride = sizeof copy[0];
  for (int64_t row = 0; row < t->rows; row += MR, part.c += MR * t->c_stride) {
    part.rows = sy_min64(MR, t->rows - row);
    for (int64_t i = 0; i < part.rows; i++) split_row(copy[i], t->a + (row + i) * t->a_stride, t->steps, &rest[i]);
    multiply(&part);
    for (int64_t i = 0; i < part.rows; i++) {
      if (rest[i].count) add_remainders(t, &rest[i], part.c + i * t->c_stride);
    }
  }
}
