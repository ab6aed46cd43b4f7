// The routines of attention_routines.h.
#pragma once

#include <float.h>

#include "host/kernels/vector/attention_routines.h"
#include "host/kernels/vector/loops/rows.h"

// Returns what to subtract from the scores of the queries from i on. A query's maximum is raised, and its sum and
// outputs rescaled, only if a weight would otherwise pass 2^headroom.
INLINE vf v_raise_base(const sy_softmax_panel *panel, int64_t i, vf top, float headroom) {
  const float scale = panel->scale * LOG2_E;
  const vf before = v_load(panel->maxima + i);
  const vmask grows = v_less(v_splat(headroom), (top - before) * scale);
  const vf after = v_select(grows, top, before), base = v_finite_base(after);
  if (!v_any(grows)) return base;
  const vf fade = v_exp2_weight((before - base) * scale);
  v_store(panel->maxima + i, after);
  v_store(panel->denominators + i, v_load(panel->denominators + i) * fade);
  if (panel->credits) v_store(panel->credits + i, v_load(panel->credits + i) * fade * fade);
  float *output = panel->outputs + i;
  for (int64_t j = panel->value_depth; j > 0; j--, output += PANEL_WIDTH) v_store(output, v_load(output) * fade);
  return base;
}

// The search for the largest score passes over NaN, which comes back in the sum.
INLINE void raise_bases(int vectors, const sy_softmax_panel *panel, int64_t i, float headroom, vf base[]) {
  const float *scores = panel->scores + i, *last = scores + (panel->keys - 1) * PANEL_WIDTH;
  vf even[PANEL_VECTORS], odd[PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) even[j] = odd[j] = v_max(v_load(last + j * LANES), v_splat(-INFINITY));
  for (; scores < last; scores += 2 * PANEL_WIDTH) {
    UNROLL for (int j = 0; j < vectors; j++) {
      even[j] = v_max(v_load(scores + j * LANES), even[j]);
      odd[j] = v_max(v_load(scores + PANEL_WIDTH + j * LANES), odd[j]);
    }
  }
  UNROLL for (int j = 0; j < vectors; j++) base[j] =
      v_raise_base(panel, i + j * LANES, v_max(even[j], odd[j]), headroom);
}

static void softmax_step(const sy_softmax_panel *panel) {
  const float scale = panel->scale * LOG2_E;
  for (int64_t i = 0; i < panel->queries; i += LANES) {
    vf base, sum = v_splat(0);
    raise_bases(1, panel, i, 0, &base);
    float *score = panel->scores + i;
    for (int64_t left = panel->keys; left > 0; left--, score += PANEL_WIDTH) {
      const vf weight = v_exp2_weight((v_load(score) - base) * scale);
      v_store(score, weight);
      sum += weight;
    }
    v_store(panel->denominators + i, v_load(panel->denominators + i) + sum);
  }
}

// 2^(x * scale) to 18 bits, or zero where x is below `least`.
INLINE vf v_rough_exp2(vf x, vf scale, vf least) {
  const vf rounder = v_splat(ROUNDER + 127), shifted = v_fma(x, scale, rounder);
  const vf r = v_fma(x, scale, rounder - shifted); // |r| <= 0.5
  const vf power =
      POLYNOMIAL(r, 0.00958285345F, 0.0559064276F, 0.240240986F, 0.693124193F, 1) * (vf)((vu)shifted << 23);
  return v_select(v_less(x, least), v_splat(0), power);
}

INLINE vu v_integer_weight(const float *weight, vf factor, const sy_key_factors *factors, int64_t key) {
  return (vu) __builtin_convertvector(v_fma(v_load(weight) * factors->norms[key], factor, v_splat(factors->draws[key])),
                                      vi);
}

// Packs the weights of some vectors of queries into pairs, in place, and pays for that from their credits.
INLINE void round_weights(int vectors, const sy_softmax_panel *panel, int64_t i, const sy_key_factors *factors,
                          float *scales) {
  vf factor[PANEL_VECTORS];
  UNROLL for (int j = 0; j < vectors; j++) {
    const vf squares = v_load(scales + i + j * LANES), unit = v_sqrt(squares) * (1 / SY_WEIGHTS_NORM);
    factor[j] = 1 / unit;
    v_store(scales + i + j * LANES, unit * (1 / SY_NORM_RANGE));
    v_store(panel->credits + i + j * LANES, v_load(panel->credits + i + j * LANES) - squares * factors->cost);
  }
  const int64_t keys = panel->keys;
  float *weights = panel->scores + i, *pair = weights;
  for (int64_t key = 0; key + 2 <= keys; key += 2, weights += 2 * PANEL_WIDTH, pair += PANEL_WIDTH) {
    vu pairs[PANEL_VECTORS];
    UNROLL for (int j = 0; j < vectors; j++) {
      pairs[j] = v_integer_weight(weights + j * LANES, factor[j], factors, key) |
                 v_integer_weight(weights + PANEL_WIDTH + j * LANES, factor[j], factors, key + 1) << 16;
    }
    UNROLL for (int j = 0; j < vectors; j++) v_store(pair + j * LANES, (vf)pairs[j]);
  }
  for (int j = 0; j < vectors && keys % 2; j++)
    v_store(pair + j * LANES, (vf)v_integer_weight(weights + j * LANES, factor[j], factors, keys - 1));
}

// Turns the scores of some vectors of queries into weights, and adds what they earn to their credits. It leaves in
// `squares` each query's sum of (weight * norm)^2, and returns whether all of them can pay for integers. A weight times
// a norm lies between 2^-60 and 2^48, so its square is a normal number.
INLINE bool guarded_weights(int vectors, const sy_softmax_panel *panel, int64_t i, const sy_key_factors *factors,
                            float *squares) {
  const int64_t keys = panel->keys;
  const vf scale = v_splat(panel->scale * LOG2_E), least = v_max(-60 / scale, v_splat(-FLT_MAX));
  vf base[PANEL_VECTORS], sum[PANEL_VECTORS], energy[PANEL_VECTORS], logs[PANEL_VECTORS];
  bool paid = true;
  raise_bases(vectors, panel, i, 8, base);
  UNROLL for (int j = 0; j < vectors; j++) sum[j] = logs[j] = v_splat(0), energy[j] = v_splat(FLT_MIN);
  float *scores = panel->scores + i;
  for (int64_t key = 0; key < keys; key++, scores += PANEL_WIDTH) {
    const float norm = factors->norms[key];
    UNROLL for (int j = 0; j < vectors; j++) {
      const vf score = v_load(scores + j * LANES) - base[j];
      const vf weight = v_rough_exp2(score, scale, least), x = weight * norm;
      v_store(scores + j * LANES, weight);
      sum[j] += weight;
      logs[j] += score;
      energy[j] = v_fma(x, x, energy[j]);
    }
  }
  const float gain = keys == factors->count ? factors->gain : 0;
  UNROLL for (int j = 0; j < vectors; j++, i += LANES) {
    const vf mean = v_exp2_weight(2 * (logs[j] * scale / (float)keys + factors->mean_log - 48)) * 0x1p96F;
    const vf price = energy[j] * factors->cost;
    const vf credit = v_load(panel->credits + i) + v_max(mean * gain - energy[j] * factors->fee, v_splat(0));
    v_store(panel->credits + i, credit);
    v_store(panel->denominators + i, v_load(panel->denominators + i) + sum[j]);
    v_store(squares + i, energy[j]);
    paid &= !v_any(~v_less_equal(price, credit) & v_first(sy_min64(LANES, panel->queries - i)));
  }
  return paid;
}

// A whole panel is taken row by row, which suits the cache and keeps more in flight.
static bool integer_softmax_step(const sy_softmax_panel *panel, const sy_key_factors *factors, float *scales) {
  if (panel->queries > PANEL_WIDTH - LANES) {
    const bool paid = guarded_weights(PANEL_VECTORS, panel, 0, factors, scales);
    if (paid) round_weights(PANEL_VECTORS, panel, 0, factors, scales);
    return paid;
  }
  bool paid = true;
  for (int64_t i = 0; i < panel->queries; i += LANES) paid &= guarded_weights(1, panel, i, factors, scales);
  for (int64_t i = 0; paid && i < panel->queries; i += LANES) round_weights(1, panel, i, factors, scales);
  return paid;
}

static void softmax_end(const sy_softmax_panel *panel) {
  for (int64_t i = 0; i < panel->queries; i += LANES) {
    const vf sum = v_load(panel->denominators + i), factor = 1 / sum;
    const vmask blind = v_equal(sum, v_splat(0));
    float *output = panel->outputs + i;
    for (int64_t j = panel->value_depth; j > 0; j--, output += PANEL_WIDTH) {
      v_store(output, v_select(blind, v_splat(0), v_load(output) * factor));
    }
  }
}

// The forward pass may have rounded a score otherwise, so one can lie a little above its base.
static void softmax_gradient(const sy_gradient_panel *panel) {
  const int64_t keys = panel->keys, stride = panel->stride;
  for (int64_t i = 0; i < panel->queries; i += LANES) {
    const vf base = v_finite_base(v_load(panel->bases + i)), factor = v_load(panel->factors + i);
    const vf expected = v_load(panel->expected + i);
    const float *scores = panel->scores + i;
    float *gradients = panel->gradients + i, *weight_rows = panel->weight_rows + i, *rows = panel->gradient_rows + i;
    for (int64_t key = 0; key < keys; key++) {
      const vf weight = v_exp2_weight(v_min(v_splat(0), (v_load(scores + key * PANEL_WIDTH) - base) * LOG2_E)) * factor;
      const vf gradient = weight * (v_load(gradients + key * PANEL_WIDTH) - expected);
      v_store(gradients + key * PANEL_WIDTH, gradient);
      v_store(weight_rows + key * stride, weight);
      v_store(rows + key * stride, gradient);
    }
  }
}

static void add_squares(const sy_float_matrix *columns, float *totals) {
  const sy_float_matrix c = *columns;
  for (int64_t i = 0; i < c.count; i += LANES) {
    vf sum = v_splat(0);
    for (int64_t row = 0; row < c.rows; row++) {
      const vf x = v_load(c.data + row * c.stride + i);
      sum += x * x;
    }
    v_store(totals + i, v_load(totals + i) + sum);
  }
}

static void scale_columns(const sy_float_matrix *columns, const float *factors) {
  const sy_float_matrix c = *columns;
  for (float *row = c.data; row < c.data + c.rows * c.stride; row += c.stride) {
    for (int64_t i = 0; i < c.count; i += LANES) v_store(row + i, v_load(row + i) * v_load(factors + i));
  }
}

static const sy_attention_routines attention_routines = {softmax_step,     integer_softmax_step, softmax_end,
                                                         softmax_gradient, add_squares,          scale_columns};
