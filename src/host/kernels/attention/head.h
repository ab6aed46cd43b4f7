// What attention's forward and backward passes share: one head's operands, and its scores.
//
// Scores are held transposed, with the queries as the columns of a panel: scores' = k q'. So q is packed once, k is
// read in place, and the scores come out of one product as the packed operand of the next.
#pragma once

#include "host/kernels/ukernels/ukernel.h"
#include "host/kernels/vector/attention_routines.h"

typedef struct sy_heads {
  const sy_attention *attention;
  const sy_routines *routines;
  const char *q, *k, *v, *bias, *mask;
} sy_heads;

typedef struct sy_head {
  const sy_heads *all;
  int64_t image, index; // among the query heads
  bool fills;           // a hidden score is the attention's `fill`, and not -inf
} sy_head;

static inline int64_t sy_heads_per_key(const sy_attention *at) { return at->heads / at->key_heads; }

// The multiply-adds of the forward pass, with something added for idle lanes.
static inline double sy_attention_work(const sy_attention *at) {
  return (double)(at->batch * at->heads * (at->queries + SY_MOST_LANES)) *
         (double)(at->keys * (at->depth + at->value_depth));
}

// Some tokens of an array [B, tokens, H, depth] of the operands' type, as rows.
sy_block sy_head_tokens(const sy_head *h, const char *data, const int64_t strides[4], sy_interval tokens,
                        int64_t depth);
sy_block sy_head_queries(const sy_head *h, sy_interval queries);
sy_block sy_head_keys(const sy_head *h, sy_interval keys);
sy_block sy_head_values(const sy_head *h, sy_interval keys);

// Cuts `keys` off after the last that any of the queries sees under a causal mask. The count is not positive if they
// see none.
static inline sy_interval sy_visible_keys(const sy_attention *at, sy_interval keys, sy_interval queries) {
  if (at->causal) keys.count = sy_min64(keys.count, queries.start + queries.count - keys.start);
  return keys;
}

// The same for the explicit mask.
sy_interval sy_unmasked_keys(const sy_head *h, sy_interval keys, sy_interval queries);

void sy_scale_floats(const sy_routines *routines, float *values, int64_t count, float scale);
// Turns a panel of products into scores: multiplies them by `scale`, adds the bias and applies the masks.
void sy_adjust_scores(const sy_head *h, float *scores, sy_interval keys, sy_interval queries, float scale);
// Sets the maxima and denominators of an online softmax that has seen no key, in whole vectors.
void sy_start_softmax(float *maxima, float *denominators, int64_t queries);
