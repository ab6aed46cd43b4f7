// The 8-bit product with a b so narrow that most lanes of a tile would be idle. Here the lanes lie along k, and each
// output is a dot product. Whoever includes this defines v_step, as for tile.h.
#pragma once

#include "host/kernels/ukernels/loops/common.h"

INLINE vf v_add_words(vf a, vf b) { return (vf)((vu)a + (vu)b); }

// The dot products of some rows of a with one packed column of b, or with a column of ones if that is NULL.
INLINE void dots(int rows, const sy_tiles *t, int64_t row, const float *column, fetcher *f, uint32_t results[MR]) {
  const char *a = t->a + row * t->a_stride;
  const int64_t a_stride = t->a_stride;
  vf totals[MR] = {0};
  EACH_VECTOR(t->steps, {
    const vf b = column ? v_load(column + i) : (vf)((vu){0} + 0x01010101);
    if (f) fetch_for_steps(f, LANES);
    UNROLL for (int r = 0; r < rows; r++) totals[r] = v_step(v_read(SY_F32, a + r * a_stride, i, n), b, totals[r]);
  });
  UNROLL for (int r = 0; r < rows; r++) results[r] = ((vu)v_across(v_add_words, totals[r]))[0];
}

// What the products of each row lack because of b_offset: that times the sum of the row.
INLINE void find_offsets(int rows, const sy_tiles *t, int64_t row, uint32_t offsets[MR]) {
  dots(rows, t, row, NULL, NULL, offsets);
  UNROLL for (int r = 0; r < rows; r++) offsets[r] *= (uint32_t)t->b_offset;
}

INLINE void narrow_strip(int rows, const sy_tiles *t, fetcher *f, int64_t row) {
  uint32_t offsets[MR] = {0}, results[MR];
  if (t->b_offset) find_offsets(rows, t, row, offsets);
  for (int64_t column = 0; column < t->columns; column++) {
    dots(rows, t, row, t->b + column * sy_round_up(t->steps, LANES), f, results);
    UNROLL for (int r = 0; r < rows; r++) {
      float *c = t->c + (row + r) * t->c_stride + column;
      uint32_t before = 0;
      if (t->add) memcpy(&before, c, sizeof before);
      results[r] += before + offsets[r];
      memcpy(c, &results[r], sizeof *c);
    }
  }
}

static void multiply_narrow(const sy_tiles *t) {
  fetcher f = fetcher_for(t);
  int64_t row = 0;
  for (; row + MR <= t->rows; row += MR) narrow_strip(MR, t, &f, row);
  for (; row < t->rows; row++) narrow_strip(1, t, &f, row);
}
