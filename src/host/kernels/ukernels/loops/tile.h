// The body of a micro-kernel, written once over the vector layer. A file that includes it first defines:
//
//   MR                          the rows of its tile; the columns are the layer's PANEL_WIDTH
//   v_step(a, b, accumulator)   adds one step along k, lane by lane
//   INT16_STEPS or INT8_STEPS   if a step multiplies integers
//
// It may also define MATRIX_STEPS and v_matrix_step, as explained at two_steps.
#pragma once

#include "host/kernels/ukernels/loops/common.h"
#if defined(INT8_STEPS)
#include "host/kernels/ukernels/loops/dots.h"
#endif

INLINE void clear(int vectors, vf accumulators[MR][PANEL_VECTORS]) {
  UNROLL for (int i = 0; i < MR; i++) { UNROLL for (int j = 0; j < vectors; j++) accumulators[i][j] = v_splat(0); }
}

INLINE void one_step(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                     const float *b) {
  vf line[PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) line[j] = v_load(b + j * LANES);
  UNROLL for (int i = 0; i < rows; i++) {
    const vf factor = v_broadcast(a + i * a_stride);
    UNROLL for (int j = 0; j < vectors; j++) accumulators[i][j] = v_step(factor, line[j], accumulators[i][j]);
  }
}

INLINE void unrolled_steps(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                           const float *b, int64_t steps) {
  for (; steps >= 4; steps -= 4, a += 4 * SY_STEP_BYTES, b += 4 * PANEL_WIDTH) {
    UNROLL for (int i = 0; i < 4; i++)
        one_step(rows, vectors, accumulators, a + i * SY_STEP_BYTES, a_stride, b + i * PANEL_WIDTH);
  }
  for (; steps > 0; steps--, a += SY_STEP_BYTES, b += PANEL_WIDTH)
    one_step(rows, vectors, accumulators, a, a_stride, b);
}

#if defined(MATRIX_STEPS)
// Arm's matrix instructions multiply two steps of two rows with two steps of two columns, and give a 2x2 block. So each
// two lines of a panel are zipped, which puts a column's two steps side by side. An odd last line stays as it is.
static void interleave(float *panel, int64_t steps, int64_t columns) {
  for (; steps >= 2; steps -= 2, panel += 2 * PANEL_WIDTH) {
    for (int64_t j = 0; j < columns; j += LANES) {
      vf zipped[2];
      v_zip(v_load(panel + j), v_load(panel + PANEL_WIDTH + j), zipped);
      v_store(panel + j, zipped[0]);
      v_store(panel + PANEL_WIDTH + j, zipped[1]);
    }
  }
}

// For an even i, accumulators[i][j] is the block of the first two columns of vector j, and [i + 1][j] of the last two.
INLINE void two_steps(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                      const float *b) {
  vf factors[MR / 2];
  UNROLL for (int i = 0; i < rows; i += 2) {
    const uint8_t *first = (const uint8_t *)a + i * a_stride, *second = i + 1 < rows ? first + a_stride : first;
    factors[i / 2] = (vf)vcombine_u8(vld1_u8(first), vld1_u8(second));
  }
  UNROLL for (int j = 0; j < 2 * vectors; j++) {
    const vf columns = v_load(b + j % 2 * PANEL_WIDTH + j / 2 * LANES);
    UNROLL for (int i = 0; i < rows; i += 2) accumulators[i + j % 2][j / 2] =
        v_matrix_step(factors[i / 2], columns, accumulators[i + j % 2][j / 2]);
  }
}

INLINE void all_steps(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                      const float *b, int64_t steps, fetcher *f) {
  for (; steps >= 2; steps -= 2, a += 2 * SY_STEP_BYTES, b += 2 * PANEL_WIDTH) {
    fetch_for_steps(f, 2);
    two_steps(rows, vectors, accumulators, a, a_stride, b);
  }
  UNROLL for (int i = 0; i < rows; i += 2) {
    UNROLL for (int j = 0; j < vectors; j++) {
      const uint64x2_t left = (uint64x2_t)accumulators[i][j], right = (uint64x2_t)accumulators[i + 1][j];
      accumulators[i][j] = (vf)vzip1q_u64(left, right);
      accumulators[i + 1][j] = (vf)vzip2q_u64(left, right);
    }
  }
  if (steps) one_step(rows, vectors, accumulators, a, a_stride, b);
}
#elif defined(INT8_STEPS)
INLINE void all_steps(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                      const float *b, int64_t steps, fetcher *f) {
  enum { BURST = 32 }; // steps between two rounds of fetching
  for (; steps > 0; steps -= BURST, a += BURST * SY_STEP_BYTES, b += BURST * PANEL_WIDTH) {
    fetch_for_steps(f, BURST);
    unrolled_steps(rows, vectors, accumulators, a, a_stride, b, sy_min64(BURST, steps));
  }
}
#else
INLINE void all_steps(int rows, int vectors, vf accumulators[MR][PANEL_VECTORS], const char *a, int64_t a_stride,
                      const float *b, int64_t steps, fetcher *f) {
  for (; steps > 0; steps -= f->interval) {
    fetch_line(f);
    for (const float *end = b + sy_min64(steps, f->interval) * PANEL_WIDTH; b < end;
         a += SY_STEP_BYTES, b += PANEL_WIDTH)
      one_step(rows, vectors, accumulators, a, a_stride, b);
  }
}
#endif

// The rows of a that one row of tiles reads.
typedef struct strip {
  int64_t row;
  uint32_t offsets[MR]; // int8 only: b_offset times the sum of each row, which makes up for the offset
} strip;

#if defined(INT16_STEPS)
INLINE void scale_into(int rows, int vectors, bool add, vf accumulators[MR][PANEL_VECTORS], const float *a_scales,
                       int64_t blocks, const float *b_scales, float *c, int64_t c_stride) {
  UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
    const vf scale = v_splat(a_scales[i * blocks]);
    UNROLL for (int j = 0; j < vectors; j++) {
      const vf x = __builtin_convertvector((vi)accumulators[i][j], vf) * v_load(b_scales + j * LANES);
      v_store(c + j * LANES, add ? v_fma(x, scale, v_load(c + j * LANES)) : x * scale);
    }
  }
}

// Each block along k has scales of its own, so the accumulators are scaled and added to c after every block.
INLINE void tile(int rows, int vectors, const sy_tiles *t, fetcher *f, const strip *s, int64_t column) {
  enum { STEPS = SY_INT16_BLOCK / 2 };
  const int64_t a_stride = t->a_stride, c_stride = t->c_stride, blocks = sy_int16_blocks(2 * t->steps);
  const char *a = t->a + s->row * a_stride;
  const float *b = t->b + column * t->steps, *b_scales = t->b_scales + column * blocks;
  const float *a_scales = t->a_scales + s->row * blocks;
  float *c = t->c + s->row * c_stride + column;
  fetch_tile(rows, vectors, c, c_stride);
  for (int64_t done = 0; done < t->steps; done += STEPS, a_scales++, b_scales += PANEL_WIDTH) {
    fetch_for_steps(f, STEPS);
    vf accumulators[MR][PANEL_VECTORS];
    clear(vectors, accumulators);
    unrolled_steps(rows, vectors, accumulators, a + done * SY_STEP_BYTES, a_stride, b + done * PANEL_WIDTH,
                   sy_min64(STEPS, t->steps - done));
    if (done > 0 || t->add) {
      scale_into(rows, vectors, true, accumulators, a_scales, blocks, b_scales, c, c_stride);
    } else {
      scale_into(rows, vectors, false, accumulators, a_scales, blocks, b_scales, c, c_stride);
    }
  }
}
#else
INLINE void tile(int rows, int vectors, const sy_tiles *t, fetcher *f, const strip *s, int64_t column) {
  const int64_t c_stride = t->c_stride;
  float *c = t->c + s->row * c_stride + column;
  vf accumulators[MR][PANEL_VECTORS];
  clear(vectors, accumulators);
  fetch_tile(rows, vectors, c, c_stride);
  all_steps(rows, vectors, accumulators, t->a + s->row * t->a_stride, t->a_stride, t->b + column * t->steps, t->steps,
            f);
  const bool add = t->add;
  UNROLL for (int i = 0; i < rows; i++, c += c_stride) {
    UNROLL for (int j = 0; j < vectors; j++) {
#if defined(INT8_STEPS)
      const vu x = (vu)accumulators[i][j] + s->offsets[i];
      v_store(c + j * LANES, (vf)(add ? x + (vu)v_load(c + j * LANES) : x));
#else
      v_store(c + j * LANES, add ? accumulators[i][j] + v_load(c + j * LANES) : accumulators[i][j]);
#endif
    }
  }
}
#endif

// A strip of a stays in the L1 cache while the panels of b pass by.
INLINE void row_of_tiles(int rows, const sy_tiles *t, fetcher *f, int64_t row) {
  strip s = {.row = row};
#if defined(INT8_STEPS)
  if (t->b_offset) find_offsets(rows, t, row, s.offsets);
#endif
  for (int64_t column = 0; column < t->columns; column += PANEL_WIDTH) {
    const int64_t left = t->columns - column;
    if (left > PANEL_WIDTH - LANES) {
      tile(rows, PANEL_VECTORS, t, f, &s, column);
    } else if (PANEL_VECTORS > 3 && left > 2 * LANES) {
      tile(rows, 3, t, f, &s, column);
    } else if (PANEL_VECTORS > 2 && left > LANES) {
      tile(rows, 2, t, f, &s, column);
    } else {
      tile(rows, 1, t, f, &s, column);
    }
  }
}

static void multiply(const sy_tiles *t) {
  fetcher state = fetcher_for(t), *f = &state;
  for (int64_t row = 0; row < t->rows;) {
    const int64_t left = t->rows - row;
    if (left >= MR) {
      row_of_tiles(MR, t, f, row);
      row += MR;
    } else if (MR > 4 && left >= 4) {
      row_of_tiles(4, t, f, row);
      row += 4;
    } else if (left >= 2) {
      row_of_tiles(2, t, f, row);
      row += 2;
    } else {
      row_of_tiles(1, t, f, row);
      row += 1;
    }
  }
}
