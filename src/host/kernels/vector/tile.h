// The register tile of the matrix product. Whoever includes this defines v_step(a, b, sum), which adds one step along
// k.
#pragma once

#include "host/kernels/vector/common.h"

INLINE void tile_step(int rows, int vectors, vf sums[SY_TILE_ROWS][PANEL_VECTORS], const char *a, int64_t a_stride,
                      const float *b) {
  vf line[PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) line[j] = v_load(b + j * LANES);
  UNROLL for (int i = 0; i < rows; i++) {
    uint32_t bits;
    memcpy(&bits, a + i * a_stride, sizeof bits);
    vf factor = (vf)((vu){0} + bits);
    UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = v_step(factor, line[j], sums[i][j]);
  }
}

INLINE void tile(int rows, int vectors, const sy_tiles *t, const char *a, const float *b, float *c) {
  const int64_t a_stride = t->a_stride, c_stride = t->c_stride;
  vf sums[SY_TILE_ROWS][PANEL_VECTORS];
  UNROLL for (int i = 0; i < rows; i++) { UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = v_splat(0); }
  for (const float *end = b + t->steps * PANEL_WIDTH; b < end; a += 4, b += PANEL_WIDTH) {
    tile_step(rows, vectors, sums, a, a_stride, b);
  }
  const bool add = t->add;
  UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
    UNROLL for (int j = 0; j < vectors; j++) {
      v_store(c + j * LANES, add ? sums[i][j] + v_load(c + j * LANES) : sums[i][j]);
    }
  }
}

// A strip of a stays in the L1 cache while the panels of b pass by.
INLINE void strip(int rows, const sy_tiles *t, const char *a, float *c) {
  const float *b = t->b;
  for (int64_t left = t->columns; left > 0; left -= PANEL_WIDTH, b += t->steps * PANEL_WIDTH, c += PANEL_WIDTH) {
    if (left > PANEL_WIDTH - LANES) {
      tile(rows, PANEL_VECTORS, t, a, b, c);
    } else if (PANEL_VECTORS > 3 && left > 2 * LANES) {
      tile(rows, 3, t, a, b, c);
    } else if (PANEL_VECTORS > 2 && left > LANES) {
      tile(rows, 2, t, a, b, c);
    } else {
      tile(rows, 1, t, a, b, c);
    }
  }
}

static void multiply(const sy_tiles *t) {
  for (int64_t row = 0; row < t->rows;) {
    const char *a = t->a + row * t->a_stride;
    float *c = t->c + row * t->c_stride;
    int64_t left = t->rows - row;
    if (left >= SY_TILE_ROWS) {
      strip(SY_TILE_ROWS, t, a, c);
      row += SY_TILE_ROWS;
    } else if (left >= 4) {
      strip(4, t, a, c);
      row += 4;
    } else if (left >= 2) {
      strip(2, t, a, c);
      row += 2;
    } else {
      strip(1, t, a, c);
      row += 1;
    }
  }
}
