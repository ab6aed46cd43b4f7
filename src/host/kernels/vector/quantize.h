// Turning f32 into the blocks of 16-bit integers that integers.h describes, and measuring them for the guards.
#pragma once

#include "host/kernels/vector/functions.h"

// A value is first made a 32-bit integer with 16 bits of fraction. Adding a draw of 16 bits and dropping the fraction
// then rounds it without bias.
enum { FRACTION_BITS = 16 };

static const uint32_t ROW_DRAWS = 0x3c6ef372, COLUMN_DRAWS = 0xa54ff53a; // so that a and b get different draws
static const float LARGEST_SQUARES = 0x1p80F;

static void fill_draws(uint32_t draws[SY_INTEGER_BLOCK], uint32_t first) {
  vu position;
  UNROLL for (int i = 0; i < LANES; i++) position[i] = (uint32_t)i;
  for (uint32_t i = 0; i < SY_INTEGER_BLOCK; i += LANES) {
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

// One block of a line in each lane, or a share of one block of one line. The first three are known before its values
// are rounded. The last two take the squares of the fixed-point values, with their floor.
typedef struct block {
  vf squares, largest, scale;
  vf factor, value_noise; // what turns a value into fixed point, and its noise unless it is whole
  vf noise, fourths;
  vi logs;
} block;

INLINE block block_of(vf squares, vf largest, vf scale) {
  return (block){squares, largest, scale, (1 << FRACTION_BITS) / scale, .value_noise = scale * scale * 0.25F};
}

INLINE vu v_fixed_point(vf x, const block *b) { return (vu) __builtin_convertvector(x * b->factor, vi); }

// A value below 2^-16 of the scale counts as whole. The guard of outputs allows for its loss.
INLINE vf v_noise(vf x, const block *b) {
  return (vf)((v_fixed_point(x, b) << FRACTION_BITS != 0) & (vi)b->value_noise);
}

// Counts the first n lanes of x in the block's sums, and returns their noise. The other lanes are zeros.
INLINE vf count_values(block *b, vf x, int64_t n) {
  const vf fixed = x * b->factor, noise = v_noise(x, b);
  const vf square = v_keep(v_fma(fixed, fixed, v_splat(SY_SQUARE_FLOOR * 0x1p32F)), n, 0);
  b->noise += noise;
  b->fourths = v_fma(square, square, b->fourths);
  b->logs += v_log_steps(square);
  return noise;
}

// The sums over the blocks of a line so far. The last three are in units of the largest scale.
typedef struct line_sums {
  vf largest, scale, squares;
  vf logs, fourths, noise_squares;
} line_sums;

_Static_assert(sizeof(line_sums) == SY_COLUMN_FIGURES * sizeof(vf), "a column's sums lie where its figures will");

// On average, a lane had `done` values before this block and has `depth` in it.
INLINE void add_block(line_sums *line, const block *b, float done, float depth) {
  const vf scale = v_max(line->scale, b->scale), inverse = 1 / scale;
  const vf old_ratio = line->scale * inverse, ratio = b->scale * inverse, before = old_ratio * old_ratio,
           now = ratio * ratio;
  line->largest = v_max(line->largest, b->largest);
  line->scale = scale;
  line->squares += b->squares;
  line->logs += __builtin_convertvector(b->logs, vf) * LOG_UNIT + (2 * v_low_log2(ratio) - (127 + 32)) * depth +
                2 * v_low_log2(old_ratio) * done;
  line->fourths = line->fourths * before * before + b->fourths * 0x1p-64F * now * now;
  line->noise_squares = line->noise_squares * before * before + b->noise * inverse * inverse * now * 0.25F;
}

// The figures of sy_row_figures for a line in each lane. `unit` is the squared scale, so 1, or 0 for a line of zeros.
typedef struct line_figures {
  vf unit, scale, noise_norm, energy, squares_norm, geometric_energy;
} line_figures;

INLINE line_figures figures_of(const line_sums *line, int64_t depth) {
  const vf unit = v_select(v_equal(line->largest, v_splat(0)), v_splat(0), v_splat(1)), inverse = 1 / line->scale;
  return (line_figures){unit,
                        line->scale,
                        unit * v_sqrt(line->noise_squares),
                        unit * (line->squares * inverse * inverse + (float)depth * SY_SQUARE_FLOOR),
                        unit * v_sqrt(line->fourths),
                        unit * v_exp2_weight(line->logs / (float)depth - 32) * ((float)depth * 0x1p32F)};
}

INLINE block quantize_block(int16_t *to, const float *from, int64_t depth, const uint32_t *draws, bool any_scale) {
  vf squares = v_splat(0), largest = v_splat(0);
  for (int64_t i = 0; i < depth; i += LANES) {
    const vf x = v_load(from + i);
    squares = v_fma(x, x, squares);
    largest = v_max(largest, v_abs(x));
  }
  squares = v_across(v_add, squares);
  largest = v_across(v_max, largest);
  const vf least = v_least_scale(squares, largest);
  block b = block_of(squares, largest, any_scale ? least : v_next_power_of_two(least));
  EACH_VECTOR(depth, {
    const vf x = v_load(from + i);
    v_store_bits(2, to + i, (v_fixed_point(x, &b) + (vu)v_load(draws + i)) >> FRACTION_BITS, LANES);
    count_values(&b, x, n);
  });
  return b;
}

static void finish_row(sy_row_figures *row, line_sums line, float noise, int64_t depth) {
  line.logs = v_across(v_add, line.logs);
  line.fourths = v_across(v_add, line.fourths);
  line.noise_squares = v_across(v_add, line.noise_squares);
  const line_figures f = figures_of(&line, depth);
  const float ratio = noise == 0 && line.squares[0] == 0 ? -INFINITY : noise / line.squares[0];
  *row = (sy_row_figures){ratio, f.scale[0], f.noise_norm[0], f.energy[0], f.squares_norm[0], f.geometric_energy[0]};
}

static void quantize_rows(const sy_integer_rows *r) {
  enum { ROWS = 2 * SY_TILE_ROWS }; // that use the same draws before the next are made
  const int64_t blocks = sy_integer_blocks(r->depth);
  for (int64_t top = 0; top < r->rows; top += ROWS) {
    const int64_t rows = sy_min64(ROWS, r->rows - top);
    line_sums lines[ROWS];
    vf noise[ROWS];
    for (int64_t i = 0; i < rows; i++) lines[i] = (line_sums){0}, noise[i] = v_splat(0);
    for (int64_t k = 0; k < r->depth; k += SY_INTEGER_BLOCK) {
      const int64_t depth = sy_min64(SY_INTEGER_BLOCK, r->depth - k);
      uint32_t draws[SY_INTEGER_BLOCK];
      fill_draws(draws, ROW_DRAWS + (uint32_t)(r->first + k));
      for (int64_t i = 0, row = top; i < rows; i++, row++) {
        const block b = quantize_block(r->to + row * r->to_stride + k, r->from + row * r->from_stride + k, depth, draws,
                                       r->any_scale);
        r->scales[row * blocks + k / SY_INTEGER_BLOCK] = b.scale[0];
        add_block(&lines[i], &b, (float)k / LANES, (float)depth / LANES);
        noise[i] += b.squares[0] <= LARGEST_SQUARES ? b.noise : v_splat(NAN);
      }
    }
    for (int64_t i = 0; i < rows; i++) finish_row(&r->figures[top + i], lines[i], v_sum(noise[i]), r->depth);
  }
}

INLINE void measure_line(int vectors, const float *from, vf squares[2], vf largest[2]) {
  UNROLL for (int j = 0; j < vectors; j++) {
    const vf x = v_load(from + j * LANES);
    squares[j] = v_fma(x, x, squares[j]);
    largest[j] = v_max(largest[j], v_abs(x));
  }
}

// Line k of one or two vectors of a panel.
INLINE void quantize_line(int vectors, vu fixed[2], const float *from, int64_t k, const uint32_t *draws,
                          block blocks[2], float *profile) {
  vf x[2];
  UNROLL for (int j = 0; j < vectors; j++) {
    x[j] = v_load(from + k * PANEL_WIDTH + j * LANES);
    fixed[j] = v_fixed_point(x[j], &blocks[j]) + draws[k];
  }
  if (!profile) return;
  vf squares = v_load(profile + 2 * k * LANES), noise = v_load(profile + (2 * k + 1) * LANES);
  UNROLL for (int j = 0; j < vectors; j++) {
    squares = v_fma(x[j], x[j], squares);
    noise += count_values(&blocks[j], x[j], LANES);
  }
  v_store(profile + 2 * k * LANES, squares);
  v_store(profile + (2 * k + 1) * LANES, noise);
}

INLINE bool quantize_vectors(int vectors, const sy_integer_panel *p, int64_t column, const uint32_t *draws) {
  const float *from = p->from + column;
  float *to = p->to + column, *profile = p->profile;
  const int64_t depth = p->depth, paired = depth / 2 * 2;
  vf squares[2][2] = {0}, largest[2][2] = {0}, total = v_splat(0);
  for (int64_t k = 0; k < paired; k += 2) {
    UNROLL for (int i = 0; i < 2; i++) measure_line(vectors, from + (k + i) * PANEL_WIDTH, squares[i], largest[i]);
  }
  if (paired < depth) measure_line(vectors, from + paired * PANEL_WIDTH, squares[0], largest[0]);
  block blocks[2];
  UNROLL for (int j = 0; j < vectors; j++) {
    const vf sum = squares[0][j] + squares[1][j], most = v_max(largest[0][j], largest[1][j]);
    blocks[j] = block_of(sum, most, v_next_power_of_two(v_least_scale(sum, most)));
    v_store(p->scales + column + j * LANES, blocks[j].scale);
    total += sum;
  }
  vu even[2], odd[2];
  for (int64_t k = 0; k < paired; k += 2, to += PANEL_WIDTH) {
    quantize_line(vectors, even, from, k, draws, blocks, profile);
    quantize_line(vectors, odd, from, k + 1, draws, blocks, profile);
    UNROLL for (int j = 0; j < vectors; j++) v_store(to + j * LANES, (vf)(even[j] >> 16 | (odd[j] & 0xffff0000)));
  }
  if (paired < depth) {
    quantize_line(vectors, even, from, paired, draws, blocks, profile);
    UNROLL for (int j = 0; j < vectors; j++) v_store(to + j * LANES, (vf)(even[j] >> 16));
  }
  if (profile) {
    UNROLL for (int j = 0; j < vectors; j++)
        add_block((line_sums *)p->figures + column / LANES + j, &blocks[j], (float)p->done, (float)depth);
  }
  return v_sum(total) <= LARGEST_SQUARES;
}

static bool quantize_panel(const sy_integer_panel *p) {
  uint32_t draws[SY_INTEGER_BLOCK];
  fill_draws(draws, COLUMN_DRAWS + (uint32_t)p->first);
  bool tame = true;
  for (int64_t column = 0; column < p->columns; column += 2 * LANES) {
    tame &= p->columns - column > LANES ? quantize_vectors(2, p, column, draws) : quantize_vectors(1, p, column, draws);
  }
  return tame;
}
