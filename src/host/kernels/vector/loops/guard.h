// The inner loops of the two guards of products on integers, which gemm/guarded.c derives.
#pragma once

#include "host/kernels/vector/loops/quantize.h"

// The guard of rows

// Returns in lane i the sum of the lanes of vector 2 i, and clears those vectors.
INLINE vf take_totals(float *from) {
  vf v[LANES];
  UNROLL for (int i = 0; i < LANES; i++) {
    v[i] = v_load(from + 2 * i * LANES);
    v_store(from + 2 * i * LANES, v_splat(0));
  }
  v_transpose(v);
  UNROLL for (int i = 1; i < LANES; i++) v[0] += v[i];
  return v[0];
}

static void fold_profile(const sy_noise_budget *budget, float *profile, int64_t depth, float tolerance) {
  for (int64_t k = 0; k < depth; k += LANES, profile += 2 * LANES * LANES) {
    const vf energy = take_totals(profile);
    v_store(budget->energy + k, energy);
    v_store(budget->margin + k, energy * (tolerance * tolerance) - take_totals(profile + LANES));
  }
}

// What is left over must be too large for underflow to have changed its sign, and must not have overflowed.
static bool row_fits(const sy_noise_budget *budget, const float *row, const float *scales, int64_t depth) {
  vf allowed = v_splat(0), noise = v_splat(0);
  for (int64_t start = 0; start < depth; start += SY_INT16_BLOCK) {
    const block_state b = block_of(v_splat(*scales++));
    for (int64_t k = start, end = sy_min64(depth, start + SY_INT16_BLOCK); k < end; k += LANES) {
      const vf x = v_load(row + k);
      allowed = v_fma(x * x, v_load(budget->margin + k), allowed);
      noise = v_fma(v_noise(x, &b), v_load(budget->energy + k), noise);
    }
  }
  const float left = v_sum(allowed - noise);
  return left > 0x1p-100F && left < INFINITY;
}

// The guard of outputs

_Static_assert(3 * KC_STEPS <= SY_LONGEST_LINE, "a block along k has at most 2.5 times KC_STEPS values");

enum { POSITION_MASK = SY_LONGEST_LINE - 1, SAMPLES_AT_ONCE = 4, GUARDED_VECTORS = 4 };

// A sample is a magnitude whose last bits give way to its position, so one maximum finds both. Each is the largest of
// every 64th value. The rounds of a knockout tournament then bring the larger ones to the front.
static void pick_samples(uint32_t samples[SY_ROW_SAMPLES], const float *row, int64_t depth) {
  const vu lane = v_lane_indices();
  for (int64_t first = 0; first < SY_ROW_SAMPLES; first += LANES) {
    vf best = v_splat(0);
    for (int64_t k = first; k < depth; k += SY_ROW_SAMPLES) {
      const vu position = (vu)v_keep((vf)(lane + (uint32_t)k), sy_min64(LANES, depth - k), 0);
      best = v_max(best, (vf)(((vu)v_load(row + k) & ~(SIGN_BIT | POSITION_MASK)) | position));
    }
    v_store(samples + first, best);
  }
  UNROLL for (int half = SY_ROW_SAMPLES / 2; half >= SAMPLES_AT_ONCE; half /= 2) {
    for (int i = 0; i < half; i++) {
      const uint32_t x = samples[i], y = samples[half + i];
      samples[i] = x > y ? x : y;
      samples[half + i] = x > y ? y : x;
    }
  }
}

// The last vector gets the largest of each figure, relative to its column's geometric mean.
static void finish_columns(const sy_guarded_columns *columns) {
  const int64_t vectors = sy_ceil_div(columns->count, LANES);
  line_figures worst = {0};
  for (int64_t j = 0; j < vectors; j++) {
    float *place = columns->figures + j * SY_COLUMN_FIGURES * LANES;
    line_totals totals;
    memcpy(&totals, place, sizeof totals);
    const line_figures f = figures_of(&totals, columns->depth);
    memcpy(place, &f, sizeof f);
    const vf inverse = (float)columns->depth / v_max(f.geometric_energy, v_splat(0x1p-40F));
    worst.unit = v_max(worst.unit, f.unit * inverse);
    worst.noise_norm = v_max(worst.noise_norm, f.noise_norm * inverse);
    worst.energy = v_max(worst.energy, f.energy * inverse);
    worst.squares_norm = v_max(worst.squares_norm, f.squares_norm * inverse);
  }
  memcpy(columns->figures + vectors * SY_COLUMN_FIGURES * LANES, &worst, sizeof worst);
}

// The sum of squared products at which the outputs of this row and these columns are sure to be within the tolerance.
INLINE vf v_needed_squares(const sy_row_figures *a, const line_figures *b, float per_variance) {
  const vf a_energy = a->energy * b->unit;
  const vf variance = v_min(a->noise_norm * b->squares_norm, 0.25F * b->energy) +
                      v_min(a->squares_norm * b->noise_norm, 0.25F * a_energy);
  return v_fma(variance, v_splat(per_variance), (a_energy + b->energy) * SY_SQUARE_FLOOR);
}

INLINE bool v_any_positive(vf x) { return v_any(~v_less_equal(x, v_splat(0))); }

// A row's samples, taken apart once for all columns.
typedef struct unpacked_samples {
  float values[SY_ROW_SAMPLES];
  float shifts[SY_ROW_SAMPLES]; // as integers, they bring the half of a pair that a sample meets to the top
  uint32_t pairs_at[SY_ROW_SAMPLES], scales_at[SY_ROW_SAMPLES];
} unpacked_samples;

INLINE void unpack_samples(unpacked_samples *to, const uint32_t *samples, float scale) {
  for (int i = 0; i < SY_ROW_SAMPLES; i += LANES) {
    const vu sample = (vu)v_load(samples + i), k = sample & POSITION_MASK;
    v_store(to->values + i, (vf)(sample - k) * (0x1p-16F / scale));
    v_store(to->shifts + i, (vf)((~k & 1) << 4));
    v_store(to->pairs_at + i, (vf)(k / 2 * PANEL_WIDTH));
    v_store(to->scales_at + i, (vf)(k / SY_INT16_BLOCK * PANEL_WIDTH));
  }
}

// Whether the row's samples alone give some vectors of columns the squared products that they need. Past the last
// vector, that one is taken again.
INLINE bool samples_suffice(const sy_guarded_columns *c, int64_t first, const sy_row_figures *row,
                            const unpacked_samples *samples) {
  const int64_t steps = sy_ceil_div(c->depth, 2), blocks = sy_int16_blocks(c->depth);
  const float *pairs[GUARDED_VECTORS], *scales[GUARDED_VECTORS];
  vf lacking[GUARDED_VECTORS];
  UNROLL for (int j = 0; j < GUARDED_VECTORS; j++) {
    const int64_t column = sy_min64(first + j * LANES, (c->count - 1) & -LANES), within = column % PANEL_WIDTH;
    const line_figures *figures = (const line_figures *)c->figures + column / LANES;
    pairs[j] = c->panels + (column - within) * steps + within;
    scales[j] = c->scales + (column - within) * blocks + within;
    lacking[j] = v_needed_squares(row, figures, c->per_variance) * figures->scale * figures->scale;
  }
  for (int done = 0; done < SY_ROW_SAMPLES; done += SAMPLES_AT_ONCE) {
    UNROLL for (int i = 0; i < SAMPLES_AT_ONCE; i++) {
      const vf a = v_splat(samples->values[done + i]);
      const vu shift = (vu)v_splat(samples->shifts[done + i]);
      UNROLL for (int j = 0; j < GUARDED_VECTORS; j++) {
        const vu high = (vu)v_load(pairs[j] + samples->pairs_at[done + i]) << shift;
        const vf b = __builtin_convertvector((vi)high, vf) * v_load(scales[j] + samples->scales_at[done + i]);
        lacking[j] = v_fma(-(a * b), a * b, lacking[j]);
      }
    }
    if (!v_any_positive(v_max(v_max(lacking[0], lacking[1]), v_max(lacking[2], lacking[3])))) return true;
  }
  return false;
}

static bool outputs_fit(const sy_guarded_columns *columns, const sy_row_figures *row, const uint32_t *samples) {
  if (row->energy == 0) return true;
  const line_figures *worst = (const line_figures *)columns->figures + sy_ceil_div(columns->count, LANES);
  if (!v_any_positive(v_needed_squares(row, worst, columns->per_variance) - row->geometric_energy)) return true;
  unpacked_samples unpacked;
  unpack_samples(&unpacked, samples, row->scale);
  for (int64_t first = 0; first < columns->count; first += GUARDED_VECTORS * LANES) {
    if (!samples_suffice(columns, first, row, &unpacked)) return false;
  }
  return true;
}
