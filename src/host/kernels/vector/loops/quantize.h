// Turning f32 into the blocks of 16-bit integers that int16.h describes, and measuring them for the guards.
#pragma once

#include "host/kernels/vector/loops/functions.h"

// A value is first made a 32-bit integer with 16 bits of fraction. Adding a draw of 16 bits and dropping the fraction
// then rounds it without bias.
enum { FRACTION_BITS = 16 };

static const uint32_t ROW_DRAWS = 0x3c6ef372, COLUMN_DRAWS = 0xa54ff53a; // so that a and b get different draws
static const float LARGEST_SQUARES = 0x1p80F;

static void fill_draws(uint32_t draws[SY_INT16_BLOCK], uint32_t first) {
  const vu position = v_lane_indices();
  for (uint32_t i = 0; i < SY_INT16_BLOCK; i += LANES) {
    vu x = (position + first + i) * 0x9e3779b1;
    x = (x ^ x >> 15) * 0x85ebca77;
    x = (x ^ x >> 13) * 0xc2b2ae3d;
    v_store(draws + i, (vf)(x >> FRACTION_BITS));
  }
}

// The limits leave room for every value to be rounded away from zero. The floor keeps products of scales normal.
INLINE vf v_least_scale(vf squares, vf largest) {
  return v_max(v_max(v_sqrt(squares) * (1.0F / 46300), largest * (1.0F / 32766)), v_splat(0x1p-55F));
}

INLINE vf v_next_power_of_two(vf x) { return (vf)(((vu)x + 0x7fffff) & 0x7f800000); }

// The log2 of a positive normal number is this many of LOG_UNIT, less 127. That is exact for a power of two, and
// otherwise up to 0.09 too low. The sum of a block's steps fits in 31 bits.
INLINE vi v_log_steps(vf x) { return (vi)((vu)x >> 8); }
static const float LOG_UNIT = 0x1p-15F;
INLINE vf v_low_log2(vf x) { return __builtin_convertvector(v_log_steps(x), vf) * LOG_UNIT - 127; }

// The state of quantising a block. For a panel, each lane is one column's block. For a row, the lanes share one block.
typedef struct block_state {
  vf scale;
  vf factor;         // turns a value into fixed point
  vf value_noise;    // of a value that is not whole
  vf noise, fourths; // sums over its values; this and the next take squares in fixed point, with their floor
  vi logs;
} block_state;

INLINE block_state block_of(vf scale) {
  return (block_state){scale, (1 << FRACTION_BITS) / scale, .value_noise = scale * scale * 0.25F};
}

INLINE vu v_fixed_point(vf x, const block_state *b) { return (vu) __builtin_convertvector(x * b->factor, vi); }

// A value below 2^-16 of the scale counts as whole. The guard of outputs allows for its loss.
INLINE vf v_noise(vf x, const block_state *b) {
  return (vf)((v_fixed_point(x, b) << FRACTION_BITS != 0) & (vi)b->value_noise);
}

// Counts the first n lanes of x in the block's sums, and returns their noise. The other lanes are zeros.
INLINE vf count_values(block_state *b, vf x, int64_t n) {
  const vf fixed = x * b->factor, noise = v_noise(x, b);
  const vf square = v_keep(v_fma(fixed, fixed, v_splat(SY_SQUARE_FLOOR * 0x1p32F)), n, 0);
  b->noise += noise;
  b->fourths = v_fma(square, square, b->fourths);
  b->logs += v_log_steps(square);
  return noise;
}

// The sums over the blocks of a line so far. The last three are in units of the largest scale.
typedef struct line_totals {
  vf largest, scale, squares;
  vf logs, fourths, noise_squares;
} line_totals;

_Static_assert(sizeof(line_totals) == SY_COLUMN_FIGURES * sizeof(vf), "a column's sums lie where its figures will");

// Changes the unit of sums over `depth` values, for a block that may have a larger scale.
INLINE void raise_scale(line_totals *line, vf scale, float depth) {
  scale = v_max(line->scale, scale);
  const vf ratio = line->scale / scale, squared = ratio * ratio;
  line->scale = scale;
  line->logs += 2 * v_low_log2(ratio) * depth;
  line->fourths *= squared * squared;
  line->noise_squares *= squared * squared;
}

// `inverse` is that of the line's scale. On average, a lane has `depth` of the block's values.
INLINE void add_block(line_totals *line, const block_state *b, vf inverse, float depth) {
  const vf ratio = b->scale * inverse, squared = ratio * ratio;
  line->logs += __builtin_convertvector(b->logs, vf) * LOG_UNIT + (2 * v_low_log2(ratio) - (127 + 32)) * depth;
  line->fourths += b->fourths * 0x1p-64F * squared * squared;
  line->noise_squares += b->noise * inverse * inverse * squared * 0.25F;
}

// The figures of sy_row_figures for a line in each lane. `unit` is the squared scale, so 1, or 0 for a line of zeros.
typedef struct line_figures {
  vf unit, scale, noise_norm, energy, squares_norm, geometric_energy;
} line_figures;

INLINE line_figures figures_of(const line_totals *line, int64_t depth) {
  const vf unit = v_select(v_equal(line->largest, v_splat(0)), v_splat(0), v_splat(1)), inverse = 1 / line->scale;
  return (line_figures){unit,
                        line->scale,
                        unit * v_sqrt(line->noise_squares),
                        unit * (line->squares * inverse * inverse + (float)depth * SY_SQUARE_FLOOR),
                        unit * v_sqrt(line->fourths),
                        unit * v_exp2_weight(line->logs / (float)depth - 32) * ((float)depth * 0x1p32F)};
}

// Gives each block of a row its scale, and returns the row's largest magnitude and its sum of squares. That sum is NaN
// if a block's is too large.
INLINE line_totals scale_row(float *scales, const float *row, int64_t depth, bool any_scale) {
  line_totals line = {0};
  for (int64_t start = 0; start < depth; start += SY_INT16_BLOCK) {
    vf squares = v_splat(0), largest = v_splat(0);
    for (int64_t k = start, end = sy_min64(depth, start + SY_INT16_BLOCK); k < end; k += LANES) {
      const vf x = v_load(row + k);
      squares = v_fma(x, x, squares);
      largest = v_max(largest, v_abs(x));
    }
    squares = v_across(v_add, squares);
    largest = v_across(v_max, largest);
    const vf least = v_least_scale(squares, largest), scale = any_scale ? least : v_next_power_of_two(least);
    *scales++ = scale[0];
    line.scale = v_max(line.scale, scale);
    line.largest = v_max(line.largest, largest);
    line.squares += v_select(v_less_equal(squares, v_splat(LARGEST_SQUARES)), squares, v_splat(NAN));
  }
  return line;
}

// Where the result is not used, the compiler leaves out all that measures the row.
INLINE sy_row_figures quantize_row(int16_t *to, float *scales, const float *row, int64_t depth, const uint32_t *draws,
                                   bool any_scale) {
  line_totals line = scale_row(scales, row, depth, any_scale);
  const vf inverse = 1 / line.scale;
  vf noise = v_splat(0);
  for (int64_t k = 0; k < depth; k += SY_INT16_BLOCK) {
    const int64_t count = sy_min64(SY_INT16_BLOCK, depth - k);
    block_state b = block_of(v_splat(*scales++));
    EACH_VECTOR(count, {
      const vf x = v_load(row + k + i);
      v_store_bits(2, to + k + i, (v_fixed_point(x, &b) + (vu)v_load(draws + k + i)) >> FRACTION_BITS, LANES);
      count_values(&b, x, n);
    });
    add_block(&line, &b, inverse, (float)count / LANES);
    noise += b.noise;
  }
  line.logs = v_across(v_add, line.logs);
  line.fourths = v_across(v_add, line.fourths);
  line.noise_squares = v_across(v_add, line.noise_squares);
  const line_figures f = figures_of(&line, depth);
  const float sum = v_sum(noise), ratio = sum == 0 && line.squares[0] == 0 ? -INFINITY : sum / line.squares[0];
  return (sy_row_figures){ratio, f.scale[0], f.noise_norm[0], f.energy[0], f.squares_norm[0], f.geometric_energy[0]};
}

static void quantize_rows(const sy_int16_rows *r) {
  const int64_t blocks = sy_int16_blocks(r->depth);
  uint32_t draws[SY_LONGEST_LINE];
  for (int64_t k = 0; k < r->depth; k += SY_INT16_BLOCK) fill_draws(draws + k, ROW_DRAWS + (uint32_t)(r->first + k));
  for (int64_t i = 0; i < r->rows; i++) {
    int16_t *to = r->to + i * r->to_stride;
    const float *row = r->from + i * r->from_stride;
    if (r->figures) {
      r->figures[i] = quantize_row(to, r->scales + i * blocks, row, r->depth, draws, r->any_scale);
    } else {
      quantize_row(to, r->scales + i * blocks, row, r->depth, draws, r->any_scale);
    }
  }
}

// Vector j of the even or the odd line of a step of a panel.
INLINE vf v_line(bool pairs, const float *step, int odd, int j) {
  if (!pairs) return v_load(step + odd * PANEL_WIDTH + j * LANES);
  const vu both = (vu)v_load(step + j * LANES);
  return (vf)(odd ? both & 0xffff0000 : both << 16);
}

INLINE void measure_line(int vectors, bool pairs, const float *step, int odd, vf squares[2], vf largest[2]) {
  UNROLL for (int j = 0; j < vectors; j++) {
    const vf x = v_line(pairs, step, odd, j);
    squares[j] = v_fma(x, x, squares[j]);
    largest[j] = v_max(largest[j], v_abs(x));
  }
}

// Quantises one step, which has one or two lines, for one or two vectors of a panel. `profile` is that of its first
// line.
INLINE void quantize_step(int vectors, bool pairs, bool guarded, int lines, float *to, const float *step,
                          const uint32_t *draws, block_state blocks[2], float *profile) {
  vf squares[2], noise[2];
  UNROLL for (int i = 0; guarded && i < lines; i++) {
    squares[i] = v_load(profile + 2 * i * LANES);
    noise[i] = v_load(profile + (2 * i + 1) * LANES);
  }
  UNROLL for (int j = 0; j < vectors; j++) {
    vu fixed[2] = {0};
    UNROLL for (int i = 0; i < lines; i++) {
      const vf x = v_line(pairs, step, i, j);
      fixed[i] = v_fixed_point(x, &blocks[j]) + draws[i];
      if (!guarded) continue;
      squares[i] = v_fma(x, x, squares[i]);
      noise[i] += count_values(&blocks[j], x, LANES);
    }
    v_store(to + j * LANES, (vf)(fixed[0] >> 16 | (fixed[1] & 0xffff0000)));
  }
  UNROLL for (int i = 0; guarded && i < lines; i++) {
    v_store(profile + 2 * i * LANES, squares[i]);
    v_store(profile + (2 * i + 1) * LANES, noise[i]);
  }
}

INLINE bool quantize_vectors(int vectors, bool pairs, bool guarded, const sy_int16_panel *p, int64_t column,
                             const uint32_t *draws) {
  const int64_t depth = p->depth, pitch = pairs ? PANEL_WIDTH : 2 * PANEL_WIDTH;
  const float *from = p->from + column, *end = from + depth / 2 * pitch;
  float *to = p->to + column, *profile = p->profile;
  vf squares[2][2] = {0}, largest[2][2] = {0}, total = v_splat(0);
  for (const float *step = from; step < end; step += pitch) {
    UNROLL for (int i = 0; i < 2; i++) measure_line(vectors, pairs, step, i, squares[i], largest[i]);
  }
  if (depth % 2) measure_line(vectors, pairs, end, 0, squares[0], largest[0]);
  block_state blocks[2];
  UNROLL for (int j = 0; j < vectors; j++) {
    squares[0][j] += squares[1][j];
    largest[0][j] = v_max(largest[0][j], largest[1][j]);
    blocks[j] = block_of(v_next_power_of_two(v_least_scale(squares[0][j], largest[0][j])));
    v_store(p->scales + column + j * LANES, blocks[j].scale);
    total += squares[0][j];
  }
  for (; from < end; from += pitch, to += PANEL_WIDTH, draws += 2) {
    quantize_step(vectors, pairs, guarded, 2, to, from, draws, blocks, profile);
    if (guarded) profile += 4 * LANES;
  }
  if (depth % 2) quantize_step(vectors, pairs, guarded, 1, to, from, draws, blocks, profile);
  UNROLL for (int j = 0; guarded && j < vectors; j++) {
    line_totals *line = (line_totals *)p->figures + column / LANES + j;
    line->squares += squares[0][j];
    line->largest = v_max(line->largest, largest[0][j]);
    raise_scale(line, blocks[j].scale, (float)p->done);
    add_block(line, &blocks[j], 1 / line->scale, (float)depth);
  }
  return v_sum(total) <= LARGEST_SQUARES;
}

static bool quantize_panel(const sy_int16_panel *p) {
  uint32_t draws[SY_INT16_BLOCK];
  fill_draws(draws, COLUMN_DRAWS + (uint32_t)p->first);
  bool tame = true;
  for (int64_t column = 0; column < p->columns; column += 2 * LANES) {
    if (p->columns - column <= LANES) {
      tame &= quantize_vectors(1, p->pairs, p->profile, p, column, draws);
    } else if (!p->profile) {
      tame &= quantize_vectors(2, p->pairs, false, p, column, draws);
    } else {
      tame &= p->pairs ? quantize_vectors(2, true, true, p, column, draws)
                       : quantize_vectors(2, false, true, p, column, draws);
    }
  }
  return tame;
}
