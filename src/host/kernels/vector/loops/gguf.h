// Decoding GGUF's quantised weights. Each value is worked out in f32.
//
//   Q8_0   a scale in f16, and 32 signed bytes; a value is scale * byte
//   Q4_K   d and dmin in f16; 12 bytes that hold a scale and a minimum of 6 bits for each of eight groups; and four
//          runs of 32 bytes, each with one group in its low nibbles and the next in its high ones. A value is
//          d * scale * nibble - dmin * minimum
#pragma once

#include "host/kernels/vector/loops/int8.h"

enum { GROUP_VECTORS = SY_GGUF_GROUP / LANES, Q4_K_GROUPS = 8, BYTES_AHEAD = 4096 };

// For a product with few rows, with the lanes along k. The weights go from their blocks to the sums in registers.

INLINE vf v_splat_f16(const char *from) {
  uint16_t bits;
  memcpy(&bits, from, sizeof bits);
  return v_from_f16((vu){0} + bits);
}

// The columns follow each other, so this runs on into the next. The address may lie outside the operand.
INLINE void fetch_blocks_ahead(const char *at) {
  __builtin_prefetch((const void *)((uintptr_t)at + BYTES_AHEAD), 0, 2);
}

// One or two rows of a, and their sums. Each has several, so that a multiply-add need not wait for the one before it.
enum { DOT_CHAINS = 4 };
typedef struct gguf_dots {
  const float *a;
  int64_t a_stride;
  vf sums[2][DOT_CHAINS];
} gguf_dots;

INLINE void add_weights(int rows, gguf_dots *d, int chain, int64_t k, vf weights) {
  UNROLL for (int r = 0; r < rows; r++) {
    vf *sum = &d->sums[r][chain % DOT_CHAINS];
    *sum = v_fma(v_load(d->a + r * d->a_stride + k), weights, *sum);
  }
}

INLINE void dot_q8_0(int rows, gguf_dots *d, const char *from, int64_t count) {
  for (int64_t k = 0; k < count; k += SY_GGUF_GROUP, from += sy_gguf_block_bytes(SY_ENCODING_Q8_0)) {
    const vf scale = v_splat_f16(from) * 0x1p-24F; // the bytes are converted from the top of their lanes
    fetch_blocks_ahead(from);
    UNROLL for (int j = 0; j < GROUP_VECTORS; j++) {
      const vi codes = (vi)(v_load_bits(1, from + 2 + j * LANES, LANES) << 24);
      add_weights(rows, d, j, k + j * LANES, __builtin_convertvector(codes, vf) * scale);
    }
  }
}

// Bytes 0-3 hold the scales of the first four groups in their low 6 bits, and bytes 4-7 the minima. Those of the last
// four groups have their low 4 bits in the nibbles of bytes 8-11, and their high 2 bits at the top of the former bytes.
INLINE void q4_k_factors(const char *from, float scales[SY_MOST_LANES], float minima[SY_MOST_LANES]) {
  uint32_t words[3];
  memcpy(words, from + 4, sizeof words);
  UNROLL for (int which = 0; which < 2; which++) {
    const uint32_t high = (words[2] >> 4 * which & 0x0f0f0f0f) | (words[which] >> 2 & 0x30303030);
    const vf factor = v_splat_f16(from + 2 * which);
    for (int first = 0; first < Q4_K_GROUPS; first += LANES) {
      const vu group = v_lane_indices() + (uint32_t)first, in_low = (vu)(group < 4);
      const vu codes = ((in_low & words[which]) | (~in_low & high)) >> (group % 4 * 8) & 0x3f;
      v_store((which ? minima : scales) + first, __builtin_convertvector((vi)codes, vf) * (which ? -factor : factor));
    }
  }
}

INLINE void dot_q4_k(int rows, gguf_dots *d, const char *from, int64_t count) {
  float scales[SY_MOST_LANES], minima[SY_MOST_LANES];
  for (int64_t k = 0; k < count; from += sy_gguf_block_bytes(SY_ENCODING_Q4_K)) {
    q4_k_factors(from, scales, minima);
    for (int group = 0; group < Q4_K_GROUPS; group += 2, k += 2 * SY_GGUF_GROUP) {
      const char *run = from + 16 + group / 2 * SY_GGUF_GROUP;
      fetch_blocks_ahead(run);
      UNROLL for (int j = 0; j < GROUP_VECTORS; j++) {
        const vu bytes = v_load_bits(1, run + j * LANES, LANES);
        UNROLL for (int high = 0; high < 2; high++) {
          const vf codes = __builtin_convertvector((vi)(high ? bytes >> 4 : bytes & 15), vf);
          add_weights(rows, d, 2 * j + high, k + high * SY_GGUF_GROUP + j * LANES,
                      v_fma(codes, v_splat(scales[group + high]), v_splat(minima[group + high])));
        }
      }
    }
  }
}

INLINE void dot_column(int rows, float *c, int64_t c_stride, gguf_dots d, const sy_gguf_part *b, const char *from) {
  if (b->encoding == SY_ENCODING_Q8_0) {
    dot_q8_0(rows, &d, from, b->k.count);
  } else {
    dot_q4_k(rows, &d, from, b->k.count);
  }
  UNROLL for (int r = 0; r < rows; r++) c[r * c_stride] +=
      v_sum((d.sums[r][0] + d.sums[r][1]) + (d.sums[r][2] + d.sums[r][3]));
}

static void gemv_gguf(float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows,
                      const sy_gguf_part *b) {
  const char *from = b->data + b->k.start / sy_gguf_block_values(b->encoding) * sy_gguf_block_bytes(b->encoding);
  for (int64_t column = 0; column < b->columns; column++, c++, from += b->column_stride) {
    int64_t r = 0;
    for (; r + 2 <= rows; r += 2)
      dot_column(2, c + r * c_stride, c_stride, (gguf_dots){a + r * a_stride, .a_stride = a_stride}, b, from);
    if (r < rows) dot_column(1, c + r * c_stride, c_stride, (gguf_dots){.a = a + r * a_stride}, b, from);
  }
}

// Into a panel, with the lanes along the columns. The raw bytes are transposed first, as 32-bit words, which takes a
// fraction of the shuffles that the decoded values would.

// The words that hold `bytes` bytes of up to LANES columns.
INLINE void transpose_words(vu *words, const sy_gguf_part *b, int64_t column, int64_t offset, int64_t bytes) {
  const sy_block raw = {b->data + column * b->column_stride + offset, SY_U8, bytes,
                        sy_min64(LANES, b->columns - column),         1,     b->column_stride};
  pack_bytes((float *)words, LANES, 1, &raw, false);
}

// Rounds to the 8 significant bits of bf16, by Veltkamp's splitting.
INLINE vf v_round_to_bf16(vf x) {
  const vf factor = v_splat(0x1p16F);
  return v_fma(-x, factor, v_fma(x, factor, x));
}

// Writes values i and i + 1 of a group.
INLINE void store_two(bool round, bool pairs, float *group, int i, vf first, vf second) {
  if (round) first = v_round_to_bf16(first), second = v_round_to_bf16(second);
  if (pairs) {
    v_store(group + i / 2 * PANEL_WIDTH, (vf)((vu)first >> 16 | ((vu)second & 0xffff0000U)));
  } else {
    v_store(group + i * PANEL_WIDTH, first);
    v_store(group + (i + 1) * PANEL_WIDTH, second);
  }
}

// Byte `index` of the words, signed and times 2^24.
INLINE vf v_top_byte(const vu *words, int index) {
  const vu word = words[index / 4] << (24 - index % 4 * 8);
  return __builtin_convertvector((vi)(index % 4 ? word & 0xff000000U : word), vf);
}

// A block is eight and a half words, so every other one starts at byte 2 of a word.
INLINE void pack_q8_0_block(bool round, bool pairs, float *to, const vu *words, int start) {
  const vf scale = v_from_f16(words[0] >> 8 * start & 0xffff) * 0x1p-24F;
  UNROLL for (int i = 0; i < SY_GGUF_GROUP; i += 2) store_two(
      round, pairs, to, i, v_top_byte(words, start + 2 + i) * scale, v_top_byte(words, start + 3 + i) * scale);
}

INLINE void pack_q8_0(bool round, bool pairs, float *to, const sy_gguf_part *b, int64_t column) {
  enum { BLOCKS = 14, BYTES = 34 }; // blocks that are transposed together
  const int64_t floats = (SY_GGUF_GROUP >> pairs) * PANEL_WIDTH, count = b->k.count / SY_GGUF_GROUP;
  vu words[BLOCKS * BYTES / 4];
  for (int64_t first = 0; first < count; first += BLOCKS) {
    const int64_t blocks = sy_min64(BLOCKS, count - first);
    transpose_words(words, b, column, (b->k.start / SY_GGUF_GROUP + first) * BYTES, blocks * BYTES);
    for (int64_t i = 0; i < blocks; i++, to += floats) {
      if (i % 2) {
        pack_q8_0_block(round, pairs, to, words + i * BYTES / 4, 2);
      } else {
        pack_q8_0_block(round, pairs, to, words + i * BYTES / 4, 0);
      }
    }
  }
}

// A group's scale (which = 0) or minimum (which = 1) times its factor, from the four words of a block's header.
INLINE vf v_q4_k_factor(const vu *header, uint32_t group, int which) {
  const vu low = header[1 + which], high = (header[3] >> 4 * which & 0x0f0f0f0f) | (low >> 2 & 0x30303030);
  const vu code = (group < 4 ? low : high) >> (group % 4 * 8) & 0x3f;
  return __builtin_convertvector((vi)code, vf) * v_from_f16(header[0] >> 16 * which & 0xffff);
}

// A nibble is converted where it lies in its word, and the scale makes up for its place.
INLINE vf v_q4_k_value(vu word, int byte, vf scale, vf minimum) {
  return v_fma(__builtin_convertvector((vi)(word & 15U << 8 * byte), vf), scale * (1.0F / (float)(1 << 8 * byte)),
               -minimum);
}

INLINE void pack_q4_k(bool round, bool pairs, float *to, const sy_gguf_part *b, int64_t column) {
  enum { HEADER_WORDS = 4, RUN_WORDS = SY_GGUF_GROUP / 4, BYTES = 144 };
  const int64_t end = (b->k.start + b->k.count) / SY_GGUF_GROUP;
  vu words[BYTES / 4];
  for (int64_t at = b->k.start / SY_GGUF_GROUP; at < end;) {
    const int64_t block = at / Q4_K_GROUPS, groups = sy_min64(Q4_K_GROUPS, end - block * Q4_K_GROUPS);
    const int64_t skipped = at % Q4_K_GROUPS / 2 * RUN_WORDS, runs = sy_ceil_div(groups, 2);
    transpose_words(words, b, column, block * BYTES, 4 * HEADER_WORDS);
    transpose_words(words + HEADER_WORDS + skipped, b, column, block * BYTES + 4 * (HEADER_WORDS + skipped),
                    4 * (runs * RUN_WORDS - skipped));
    for (uint32_t group = at % Q4_K_GROUPS; group < groups;
         group++, at++, to += (SY_GGUF_GROUP >> pairs) * PANEL_WIDTH) {
      const vf scale = v_q4_k_factor(words, group, 0), minimum = v_q4_k_factor(words, group, 1);
      UNROLL for (int i = 0; i < SY_GGUF_GROUP; i += 2) {
        const vu word = words[HEADER_WORDS + group / 2 * RUN_WORDS + i / 4] >> (group % 2 * 4);
        store_two(round, pairs, to, i, v_q4_k_value(word, i % 4, scale, minimum),
                  v_q4_k_value(word, i % 4 + 1, scale, minimum));
      }
    }
  }
}

INLINE void pack_gguf_as(bool round, bool pairs, float *panel, const sy_gguf_part *b) {
  for (int64_t column = 0; column < b->columns; column += LANES) {
    if (b->encoding == SY_ENCODING_Q8_0) {
      pack_q8_0(round, pairs, panel + column, b, column);
    } else {
      pack_q4_k(round, pairs, panel + column, b, column);
    }
  }
}

static void pack_gguf(float *panel, const sy_gguf_part *b, bool round, bool pairs) {
  if (pairs) {
    pack_gguf_as(true, true, panel, b);
  } else if (round) {
    pack_gguf_as(true, false, panel, b);
  } else {
    pack_gguf_as(false, false, panel, b);
  }
}
