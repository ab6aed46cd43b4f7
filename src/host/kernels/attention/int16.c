#include "host/kernels/attention/int16.h"

#include <float.h>
#include <math.h>

// With smaller sizes, quantising costs more than it saves.
enum { FEWEST_QUERIES = 96, FEWEST_VALUES = 32, FEWEST_KEYS = 128, SHALLOWEST = 16 };

enum { CHUNK = 32 }; // keys that are widened at a time

// A score's error is a relative error of its weight, whatever the score's size. So integers are used only while the
// deviation of every score is sure to be below this, which is 2u for bf16.
static const float SCORE_DEVIATION = 0x1p-9F;

static const float LEAST_BALANCE = 0x1p-40F;

static int64_t key_pitch(const sy_attention *at) { return sy_round_up(at->depth, SY_MOST_LANES); }

sy_head_layout sy_head_layout_for(const sy_kernels *kernels, const sy_attention *at, bool scores_take_pairs) {
  sy_head_layout layout = {0};
  if (!kernels->ukernels[SY_GEMM_INT16] || at->precision != SY_PRECISION_DEFAULT || at->dtype == SY_F16 ||
      at->queries * sy_heads_per_key(at) < FEWEST_QUERIES) {
    return layout;
  }
  layout.scores = !scores_take_pairs && !at->exact_scores && at->keys >= FEWEST_KEYS && at->depth >= SHALLOWEST &&
                  at->depth <= SY_LONGEST_LINE;
  layout.values = at->keys >= FEWEST_VALUES && at->value_depth >= SHALLOWEST;
  const int64_t pitch = key_pitch(at);
  if (layout.scores) {
    layout.balance_at = sy_reserve(&layout.bytes, (pitch + 1) * SY_FLOAT_BYTES);
    layout.key_scales_at = sy_reserve(&layout.bytes, at->keys * sy_int16_blocks(at->depth) * SY_FLOAT_BYTES);
    layout.keys_at = sy_reserve(&layout.bytes, at->keys * pitch * (int64_t)sizeof(int16_t));
    layout.spare_bytes = 2 * SY_WIDEST_PANEL * pitch * SY_FLOAT_BYTES;
  }
  if (layout.values) {
    const int64_t row_bytes = SY_INT16_BLOCK * sizeof(int16_t) + SY_FLOAT_BYTES + sizeof(sy_row_figures);
    sy_reserve(&layout.block_bytes, (int64_t)sizeof(sy_packed_values) + at->value_depth * row_bytes);
    layout.values_at = sy_reserve(&layout.bytes, sy_int16_blocks(at->keys) * layout.block_bytes);
    layout.spare_bytes = sy_max64(layout.spare_bytes, at->value_depth * SY_INT16_BLOCK * SY_FLOAT_BYTES);
  }
  return layout;
}

// The factors by which each channel of q is multiplied. After them comes the largest scale of any key, or NaN if the
// keys are unusable.
static float *balance_of(sy_packed_head packed) { return (float *)(packed.data + packed.layout->balance_at); }

// The power of two at or below the root of a normal number.
static float root_exponent(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  bits = ((bits >> 23) + 127) / 2 << 23;
  memcpy(&x, &bits, sizeof x);
  return x;
}

static sy_float_matrix widened(const sy_routines *routines, float *to, int64_t stride, sy_block from) {
  routines->widen(to, stride, &from, false);
  return (sy_float_matrix){to, from.rows, from.columns, stride};
}

// Returns false if a channel's squares are not finite.
static bool find_balance(const sy_head *h, float *balance, float *spare) {
  const sy_attention *at = h->all->attention;
  const sy_routines *routines = h->all->routines;
  memset(balance, 0, (size_t)key_pitch(at) * sizeof *balance);
  for (int64_t key = 0; key < at->keys; key += CHUNK) {
    const sy_interval keys = sy_interval_part((sy_interval){0, at->keys}, key, CHUNK);
    const sy_float_matrix k = widened(routines, spare, key_pitch(at), sy_head_keys(h, keys));
    routines->attention->add_squares(&k, balance);
  }
  for (int64_t d = 0; d < key_pitch(at); d++) {
    if (!isfinite(balance[d])) return false;
    const float mean = balance[d] / (float)at->keys, least = LEAST_BALANCE * LEAST_BALANCE;
    balance[d] = root_exponent(mean > least ? mean : least);
  }
  return true;
}

static float largest_of(const sy_routines *routines, const float *values, int64_t count) {
  float largest = 0;
  routines->fold[SY_OP_MAXIMUM](count, &largest, values, NULL, NULL);
  return largest;
}

void sy_pack_keys(const sy_head *h, sy_packed_head packed, float *spare) {
  const sy_attention *at = h->all->attention;
  const sy_routines *routines = h->all->routines;
  const int64_t pitch = key_pitch(at), blocks = sy_int16_blocks(at->depth);
  float *balance = balance_of(packed), *inverse = spare + CHUNK * pitch;
  float *scales = (float *)(packed.data + packed.layout->key_scales_at);
  int16_t *integers = (int16_t *)(packed.data + packed.layout->keys_at);
  balance[pitch] = NAN;
  if (!find_balance(h, balance, spare)) return;
  for (int64_t d = 0; d < pitch; d++) inverse[d] = 1 / balance[d];
  for (int64_t key = 0; key < at->keys; key += CHUNK) {
    const sy_interval keys = sy_interval_part((sy_interval){0, at->keys}, key, CHUNK);
    const sy_float_matrix k = widened(routines, spare, pitch, sy_head_keys(h, keys));
    routines->attention->scale_columns(&k, inverse);
    routines->quantize_rows(&(sy_int16_rows){spare, integers + key * pitch, scales + key * blocks, NULL, pitch, pitch,
                                             keys.count, at->depth, .any_scale = true});
  }
  balance[pitch] = largest_of(routines, scales, at->keys * blocks);
}

sy_tiles sy_key_tiles(const sy_attention *at, sy_packed_head packed, sy_interval keys) {
  const int64_t stride = key_pitch(at) * (int64_t)sizeof(int16_t);
  const float *scales = (const float *)(packed.data + packed.layout->key_scales_at);
  return (sy_tiles){.a = packed.data + packed.layout->keys_at + keys.start * stride,
                    .a_stride = stride,
                    .a_scales = scales + keys.start * sy_int16_blocks(at->depth),
                    .rows = keys.count,
                    .steps = sy_ceil_div(at->depth, 2)};
}

// A block's norm is below 2^15.5 times its scale and each value's noise is a quarter of the squared scale, so a block
// of q and one of k add at most (2^15 q_scale k_scale)^2 to the variance of their product.
bool sy_pack_queries(const sy_head *h, sy_packed_head packed, sy_interval queries, float *panel, float *scales,
                     float *spare) {
  const sy_attention *at = h->all->attention;
  const sy_routines *routines = h->all->routines;
  const int64_t pitch = key_pitch(at), width = routines->panel_width, blocks = sy_int16_blocks(at->depth);
  const float *balance = balance_of(packed), key_scale = balance[pitch];
  if (isnan(key_scale)) return false;
  const sy_float_matrix q = widened(routines, spare, pitch, sy_head_queries(h, queries));
  routines->attention->scale_columns(&q, balance);
  float *columns = spare + width * pitch, squares = 0;
  widened(routines, columns, width,
          (sy_block){(const char *)spare, SY_F32, at->depth, queries.count, SY_FLOAT_BYTES, pitch * SY_FLOAT_BYTES});
  for (int64_t block = 0, d = 0; block < blocks; block++, d += SY_INT16_BLOCK, scales += width) {
    const int64_t depth = sy_min64(SY_INT16_BLOCK, at->depth - d);
    const sy_int16_panel part = {columns + d * width, panel + d / 2 * width, scales, depth, queries.count, .first = d};
    if (!routines->quantize_panel(&part)) return false;
    const float largest = largest_of(routines, scales, queries.count);
    squares += largest * largest;
  }
  const float deviation = 0x1p15F * sqrtf(squares) * key_scale * fabsf(at->scale);
  return deviation <= SCORE_DEVIATION;
}

static bool is_zeros(const sy_float_matrix *v, int64_t column) {
  for (int64_t row = 0; row < v->rows; row++) {
    if (v->data[row * v->stride + column] != 0) return false;
  }
  return true;
}

static sy_row_figures *value_figures(sy_packed_values *values, int64_t depth) {
  return (sy_row_figures *)(sy_value_scales(values, depth) + depth);
}

void sy_pack_values(const sy_head *h, sy_packed_head packed, sy_interval keys, float *spare) {
  const sy_routines *routines = h->all->routines;
  const sy_float_matrix v = widened(routines, spare, SY_INT16_BLOCK, sy_block_transposed(sy_head_values(h, keys)));
  sy_packed_values *values = sy_values_of(packed, keys.start);
  float squares[SY_INT16_BLOCK] = {0}, inverse[SY_INT16_BLOCK] = {0};
  routines->attention->add_squares(&v, squares);
  float logs = 0;
  values->usable = false;
  for (int64_t i = 0; i < keys.count; i++) {
    const bool tame = squares[i] >= 1 / (SY_NORM_RANGE * SY_NORM_RANGE) && squares[i] <= SY_NORM_RANGE * SY_NORM_RANGE;
    if (!tame && !is_zeros(&v, i)) return;
    const float norm = tame ? root_exponent(squares[i]) : 0;
    inverse[i] = tame ? 1 / norm : 0;
    values->factors.norms[i] = norm * SY_NORM_RANGE;
    logs += tame ? (float)ilogbf(values->factors.norms[i]) : -INFINITY;
    values->factors.draws[i] = (float)((uint32_t)(keys.start + i) * 0x9e3779b9 >> 16) * 0x1p-16F; // the golden ratio
  }
  values->usable = true;
  values->factors.count = keys.count;
  values->factors.mean_log = logs / (float)keys.count;
  routines->attention->scale_columns(&v, inverse);
  routines->quantize_rows(&(sy_int16_rows){spare, values->integers, sy_value_scales(values, v.rows),
                                           value_figures(values, v.rows), v.stride, SY_INT16_BLOCK, v.rows, keys.count,
                                           keys.start, true});
}

// The most variance that a channel's output gets from a block, for weights whose squares sum to 1. One term is the
// noise of the weights, and the other that of the values.
static float channel_cost(const sy_row_figures *f) {
  return f->energy > 0 ? f->scale * f->scale * (f->energy / (SY_WEIGHTS_NORM * SY_WEIGHTS_NORM) + 1) / 4 : 0;
}

// A channel's unit is its largest cost in any block.
void sy_price_values(const sy_head *h, sy_packed_head packed, float *spare) {
  const sy_attention *at = h->all->attention;
  const float tolerance = SY_OUTPUT_TOLERANCE * sy_int16_tolerance(at->precision, at->dtype);
  float *units = spare;
  memset(units, 0, (size_t)at->value_depth * sizeof *units);
  for (int64_t key = 0; key < at->keys; key += SY_INT16_BLOCK) {
    sy_packed_values *values = sy_values_of(packed, key);
    const sy_row_figures *figures = value_figures(values, at->value_depth);
    for (int64_t d = 0; values->usable && d < at->value_depth; d++)
      units[d] = fmaxf(units[d], channel_cost(&figures[d]));
  }
  for (int64_t key = 0; key < at->keys; key += SY_INT16_BLOCK) {
    sy_packed_values *values = sy_values_of(packed, key);
    const sy_row_figures *figures = value_figures(values, at->value_depth);
    float energy = FLT_MAX, square = 0, cost = 0;
    for (int64_t d = 0; values->usable && d < at->value_depth; d++) {
      if (units[d] == 0) continue;
      const float squared_scale = figures[d].scale * figures[d].scale / units[d];
      energy = fminf(energy, figures[d].geometric_energy * squared_scale);
      square = fmaxf(square, squared_scale);
      cost = fmaxf(cost, channel_cost(&figures[d]) / units[d]);
    }
    values->factors.gain = tolerance * tolerance * energy;
    values->factors.fee = tolerance * tolerance * SY_SQUARE_FLOOR * square;
    values->factors.cost = cost;
  }
}
