#include "host/kernels/attention/head.h"

#include <math.h>

sy_block sy_head_tokens(const sy_head *h, const char *data, const int64_t strides[4], sy_interval tokens,
                        int64_t depth) {
  const sy_dtype dtype = h->all->attention->dtype;
  const int64_t bytes = sy_dtype_bytes(dtype);
  data += (h->image * strides[0] + tokens.start * strides[1] + h->index * strides[2]) * bytes;
  return (sy_block){data, dtype, tokens.count, depth, strides[1] * bytes, strides[3] * bytes};
}

sy_block sy_head_queries(const sy_head *h, sy_interval queries) {
  const sy_attention *at = h->all->attention;
  return sy_head_tokens(h, h->all->q, at->q_strides, queries, at->depth);
}

sy_block sy_head_keys(const sy_head *h, sy_interval keys) {
  const sy_attention *at = h->all->attention;
  const sy_head shared = {h->all, h->image, .index = h->index / sy_heads_per_key(at)};
  return sy_head_tokens(&shared, h->all->k, at->k_strides, keys, at->depth);
}

sy_block sy_head_values(const sy_head *h, sy_interval keys) {
  const sy_attention *at = h->all->attention;
  const sy_head shared = {h->all, h->image, .index = h->index / sy_heads_per_key(at)};
  return sy_head_tokens(&shared, h->all->v, at->v_strides, keys, at->value_depth);
}

void sy_scale_floats(const sy_routines *routines, float *values, int64_t count, float scale) {
  if (scale == 1) return;
  const sy_norm_affine scaling = {&(sy_row_map){.scale = scale}, .out_dtype = SY_F32};
  routines->affine(&scaling, values, &(sy_block){(const char *)values, SY_F32, 1, count, 0, SY_FLOAT_BYTES});
}

static const char *mask_of(const sy_head *h, int64_t key, sy_interval queries) {
  const int64_t *strides = h->all->attention->mask_strides;
  return h->all->mask + h->image * strides[0] + h->index * strides[1] + queries.start * strides[2] + key * strides[3];
}

sy_interval sy_unmasked_keys(const sy_head *h, sy_interval keys, sy_interval queries) {
  const sy_attention *at = h->all->attention;
  const size_t distinct = at->mask_strides[2] ? (size_t)queries.count : 1;
  while (at->has_mask && keys.count > 0 && !memchr(mask_of(h, keys.start + keys.count - 1, queries), 1, distinct))
    keys.count--;
  return keys;
}

static void apply_mask(const sy_head *h, float *scores, sy_interval keys, sy_interval queries, float hidden) {
  const sy_routines *routines = h->all->routines;
  const int64_t *strides = h->all->attention->mask_strides;
  const char *shown = mask_of(h, keys.start, queries);
  float line[SY_WIDEST_PANEL];
  for (int i = 0; i < SY_WIDEST_PANEL; i++) line[i] = hidden;
  for (int64_t key = 0; key < keys.count; key++, scores += routines->panel_width, shown += strides[3]) {
    if (strides[2]) {
      routines->select[SY_FLOAT_BYTES](queries.count, scores, shown, scores, line);
    } else if (!*shown) {
      memcpy(scores, line, (size_t)queries.count * sizeof *line);
    }
  }
}

void sy_adjust_scores(const sy_head *h, float *scores, sy_interval keys, sy_interval queries, float scale) {
  const sy_attention *at = h->all->attention;
  const sy_routines *routines = h->all->routines;
  const int64_t width = routines->panel_width;
  sy_scale_floats(routines, scores, keys.count * width, scale);
  if (at->has_bias) {
    const int64_t bytes = sy_dtype_bytes(at->bias_dtype), *strides = at->bias_strides;
    int64_t offset =
        h->image * strides[0] + h->index * strides[1] + queries.start * strides[2] + keys.start * strides[3];
    const sy_block bias = {h->all->bias + offset * bytes,
                           at->bias_dtype,
                           keys.count,
                           queries.count,
                           strides[3] * bytes,
                           strides[2] * bytes};
    routines->widen(scores, width, &bias, true);
  }
  const float fill = h->fills ? at->fill : -INFINITY;
  if (at->has_mask) apply_mask(h, scores, keys, queries, fill);
  for (int64_t key = keys.count - 1; at->causal && key >= 0 && keys.start + key > queries.start; key--) {
    int64_t hidden = sy_min64(queries.count, keys.start + key - queries.start);
    for (int64_t i = 0; i < hidden; i++) scores[key * width + i] = fill;
  }
}

void sy_start_softmax(float *maxima, float *denominators, int64_t queries) {
  for (int64_t i = 0; i < sy_round_up(queries, SY_MOST_LANES); i++) maxima[i] = -INFINITY, denominators[i] = 0;
}
