// The register tile of the matrix product. Whoever includes this defines v_step(a, b, sum), which adds one step along
// k.
#pragma once

#include "host/kernels/vector/common.h"

// How far the fetching of sy_tiles.ahead has got.
typedef struct fetcher {
  uintptr_t at, end; // within a run
  const sy_ahead *ahead, *last;
  int64_t run, interval; // the steps between fetches
} fetcher;

INLINE fetcher fetcher_for(const sy_tiles *t) {
  const int64_t lines = t->ahead[0].runs * t->ahead[0].lines + t->ahead[1].runs * t->ahead[1].lines;
  const int64_t steps = sy_ceil_div(t->rows, SY_TILE_ROWS) * sy_ceil_div(t->columns, PANEL_WIDTH) * t->steps;
  return (fetcher){.ahead = t->ahead, .last = t->ahead + 1, .interval = lines ? sy_max64(2, steps / lines) : t->steps};
}

INLINE void fetch_line(fetcher *f) {
  if (__builtin_expect(f->at == f->end, 0)) {
    for (; f->run == f->ahead->runs; f->ahead++, f->run = 0) {
      if (f->ahead == f->last) return;
    }
    f->at = (uintptr_t)f->ahead->start + (uintptr_t)(f->run++ * f->ahead->stride);
    f->end = f->at + (uintptr_t)f->ahead->lines * SY_CACHE_LINE;
  }
  __builtin_prefetch((const void *)f->at, 0, 2);
  f->at += SY_CACHE_LINE;
}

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

INLINE void tile(int rows, int vectors, const sy_tiles *t, fetcher *f, const char *a, const float *b, float *c) {
  const int64_t a_stride = t->a_stride, c_stride = t->c_stride;
  vf sums[SY_TILE_ROWS][PANEL_VECTORS];
  UNROLL for (int i = 0; i < rows; i++) { UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = v_splat(0); }
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int j = 0; j < vectors * LANES; j += SY_CACHE_LINE / SY_FLOAT_BYTES)
        __builtin_prefetch(c + i * c_stride + j, 1);
  }
  for (int64_t left = t->steps; left > 0; left -= f->interval) {
    fetch_line(f);
    for (const float *end = b + sy_min64(left, f->interval) * PANEL_WIDTH; b < end; a += 4, b += PANEL_WIDTH) {
      tile_step(rows, vectors, sums, a, a_stride, b);
    }
  }
  const bool add = t->add;
  UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
    UNROLL for (int j = 0; j < vectors; j++) {
      v_store(c + j * LANES, add ? sums[i][j] + v_load(c + j * LANES) : sums[i][j]);
    }
  }
}

// A strip of a stays in the L1 cache while the panels of b pass by.
INLINE void strip(int rows, const sy_tiles *t, fetcher *f, const char *a, float *c) {
  const float *b = t->b;
  for (int64_t left = t->columns; left > 0; left -= PANEL_WIDTH, b += t->steps * PANEL_WIDTH, c += PANEL_WIDTH) {
    if (left > PANEL_WIDTH - LANES) {
      tile(rows, PANEL_VECTORS, t, f, a, b, c);
    } else if (PANEL_VECTORS > 3 && left > 2 * LANES) {
      tile(rows, 3, t, f, a, b, c);
    } else if (PANEL_VECTORS > 2 && left > LANES) {
      tile(rows, 2, t, f, a, b, c);
    } else {
      tile(rows, 1, t, f, a, b, c);
    }
  }
}

static void multiply(const sy_tiles *t) {
  fetcher state = fetcher_for(t), *f = &state;
  for (int64_t row = 0; row < t->rows;) {
    const char *a = t->a + row * t->a_stride;
    float *c = t->c + row * t->c_stride;
    int64_t left = t->rows - row;
    if (left >= SY_TILE_ROWS) {
      strip(SY_TILE_ROWS, t, f, a, c);
      row += SY_TILE_ROWS;
    } else if (left >= 4) {
      strip(4, t, f, a, c);
      row += 4;
    } else if (left >= 2) {
      strip(2, t, f, a, c);
      row += 2;
    } else {
      strip(1, t, f, a, c);
      row += 1;
    }
  }
}
