// Attention's operands as the 16-bit integers of vector/int16.h. A key head's k and v are packed once, for all of its
// queries. They serve bf16 and f32 at DEFAULT precision, with at least 96 queries for each key head and 16 channels.
//
// Both products are scaled so that the noise of a whole row stays within the contract's bound for bf16, on any data:
//
// - Each channel of k is divided by a power of two near its RMS over the head, and q's is multiplied by it. No channel
//   can then be large in q and small in the products.
// - Each key's values are divided by a power of two near their norm, and its weights are multiplied by it. A weight's
//   size then says how much its key adds to the output.
//
// Values that are not finite, or too far from 1 for that scaling, are left to f32: for k the whole head, for v the
// block of keys, and for q the panel. Keys behind a mask take part in the scaling, so they can change an output's last
// bit.
//
// Each output of the second product has its own bound as well: a variance of (2u)^2 times the sum of its squared
// products. A query keeps a credit, which is how much variance all of its outputs can still take. With x for its
// weights times the keys' norms, a block of keys adds gain * (the geometric mean of x^2) - fee * sum(x^2), if that is
// positive, and multiplying the block as integers takes away cost * sum(x^2). The three factors are those of the
// block's worst channel, each channel in a unit of its own. A panel in which a query cannot pay takes the block in f32.
// Flat attention thus runs mostly on integers, and peaked or masked attention mostly in f32.
#pragma once

#include "host/kernels/attention/head.h"

// Which products take integers, and where the parts of a packed head lie.
typedef struct sy_head_layout {
  bool scores, values;
  int64_t balance_at, key_scales_at, keys_at, values_at, block_bytes;
  int64_t bytes, spare_bytes; // of a packed head, and of the `spare` of the calls below
} sy_head_layout;

sy_head_layout sy_head_layout_for(const sy_kernels *kernels, const sy_attention *at, bool scores_take_pairs);

typedef struct sy_packed_head {
  const sy_head_layout *layout;
  char *data;
} sy_packed_head;

// One block of SY_INT16_BLOCK keys.
typedef struct sy_packed_values {
  sy_key_factors factors;
  _Alignas(SY_CACHE_LINE) bool usable;
  // [value_depth][SY_INT16_BLOCK], and then each row's scale, and then each row's figures
  _Alignas(SY_CACHE_LINE) int16_t integers[];
} sy_packed_values;

static inline sy_packed_values *sy_values_of(sy_packed_head packed, int64_t key) {
  return (sy_packed_values *)(packed.data + packed.layout->values_at +
                              key / SY_INT16_BLOCK * packed.layout->block_bytes);
}

static inline float *sy_value_scales(sy_packed_values *values, int64_t depth) {
  return (float *)(values->integers + depth * SY_INT16_BLOCK);
}

void sy_pack_keys(const sy_head *h, sy_packed_head packed, float *spare);
void sy_pack_values(const sy_head *h, sy_packed_head packed, sy_interval keys, float *spare); // one block
// Works out the gain, fee and cost of each block, once all of them are packed.
void sy_price_values(const sy_head *h, sy_packed_head packed, float *spare);
// Packs one panel, once the keys are packed. If it returns false, these queries' scores must be worked out in f32.
bool sy_pack_queries(const sy_head *h, sy_packed_head packed, sy_interval queries, float *panel, float *scales,
                     float *spare);

// Tiles whose `a` is some of the packed keys.
sy_tiles sy_key_tiles(const sy_attention *at, sy_packed_head packed, sy_interval keys);
