// The register tile of the matrix product. Whoever includes this defines v_step(a, b, sum), which adds one step along
// k, and INTEGER_STEPS if that makes the sums 32-bit integers.
#pragma once

#include "host/kernels/simd/common.h"

// How far the fetching of sy_tiles.ahead has got.
typedef struct fetcher {
  uintptr_t at, end; // within a run
  const sy_prefetch *ahead, *last;
  int64_t run, interval; // the steps between fetches
  int64_t owed;          // the steps for which nothing has been fetched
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

INLINE void clear_sums(int rows, int vectors, vf sums[SY_TILE_ROWS][PANEL_VECTORS]) {
  UNROLL for (int i = 0; i < rows; i++) { UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = v_splat(0); }
}

INLINE void fetch_sums(int rows, int vectors, const float *c, int64_t c_stride) {
  UNROLL for (int i = 0; i < rows; i++) {
    UNROLL for (int j = 0; j < vectors * LANES; j += SY_CACHE_LINE / SY_FLOAT_BYTES)
        __builtin_prefetch(c + i * c_stride + j, 1);
  }
}

#ifdef INTEGER_STEPS
INLINE void scale_sums(int rows, int vectors, bool add, vf sums[SY_TILE_ROWS][PANEL_VECTORS], const float *a_scales,
                       int64_t blocks, const float *b_scales, float *c, int64_t c_stride) {
  UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
    const vf scale = v_splat(a_scales[i * blocks]);
    UNROLL for (int j = 0; j < vectors; j++) {
      const vf x = __builtin_convertvector((vi)sums[i][j], vf) * v_load(b_scales + j * LANES);
      v_store(c + j * LANES, add ? v_fma(x, scale, v_load(c + j * LANES)) : x * scale);
    }
  }
}

INLINE void tile(int rows, int vectors, const sy_tiles *t, fetcher *f, int64_t row, int64_t column) {
  enum { STEPS = SY_INT16_BLOCK / 2 };
  const int64_t a_stride = t->a_stride, c_stride = t->c_stride, blocks = sy_int16_blocks(2 * t->steps);
  const char *a = t->a + row * a_stride;
  const float *b = t->b + column * t->steps, *b_scales = t->b_scales + column * blocks;
  const float *a_scales = t->a_scales + row * blocks;
  float *c = t->c + row * c_stride + column;
  fetch_sums(rows, vectors, c, c_stride);
  for (int64_t done = 0; done < t->steps; done += STEPS, a_scales++, b_scales += PANEL_WIDTH) {
    for (f->owed += STEPS; f->owed >= f->interval; f->owed -= f->interval) fetch_line(f);
    vf sums[SY_TILE_ROWS][PANEL_VECTORS];
    clear_sums(rows, vectors, sums);
    int64_t left = sy_min64(STEPS, t->steps - done);
    for (; left >= 4; left -= 4, a += 16, b += 4 * PANEL_WIDTH) {
      UNROLL for (int i = 0; i < 4; i++) tile_step(rows, vectors, sums, a + 4 * i, a_stride, b + i * PANEL_WIDTH);
    }
    for (; left > 0; left--, a += 4, b += PANEL_WIDTH) tile_step(rows, vectors, sums, a, a_stride, b);
    if (done > 0 || t->add) {
      scale_sums(rows, vectors, true, sums, a_scales, blocks, b_scales, c, c_stride);
    } else {
      scale_sums(rows, vectors, false, sums, a_scales, blocks, b_scales, c, c_stride);
    }
  }
}
#else
INLINE void tile(int rows, int vectors, const sy_tiles *t, fetcher *f, int64_t row, int64_t column) {
  const int64_t a_stride = t->a_stride, c_stride = t->c_stride;
  const char *a = t->a + row * a_stride;
  const float *b = t->b + column * t->steps;
  float *c = t->c + row * c_stride + column;
  vf sums[SY_TILE_ROWS][PANEL_VECTORS];
  clear_sums(rows, vectors, sums);
  fetch_sums(rows, vectors, c, c_stride);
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
#endif

// A strip of a stays in the L1 cache while the panels of b pass by.
INLINE void strip(int rows, const sy_tiles *t, fetcher *f, int64_t row) {
  for (int64_t column = 0; column < t->columns; column += PANEL_WIDTH) {
    const int64_t left = t->columns - column;
    if (left > PANEL_WIDTH - LANES) {
      tile(rows, PANEL_VECTORS, t, f, row, column);
    } else if (PANEL_VECTORS > 3 && left > 2 * LANES) {
      tile(rows, 3, t, f, row, column);
    } else if (PANEL_VECTORS > 2 && left > LANES) {
      tile(rows, 2, t, f, row, column);
    } else {
      tile(rows, 1, t, f, row, column);
    }
  }
}

static void multiply(const sy_tiles *t) {
  fetcher state = fetcher_for(t), *f = &state;
  for (int64_t row = 0; row < t->rows;) {
    int64_t left = t->rows - row;
    if (left >= SY_TILE_ROWS) {
      strip(SY_TILE_ROWS, t, f, row);
      row += SY_TILE_ROWS;
    } else if (left >= 4) {
      strip(4, t, f, row);
      row += 4;
    } else if (left >= 2) {
      strip(2, t, f, row);
      row += 2;
    } else {
      strip(1, t, f, row);
      row += 1;
    }
  }
}
