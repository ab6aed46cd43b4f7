// Decoding GGUF's quantised weights. Each value is worked out in f32 and rounded once, to the type that is asked for.
//
//   Q8_0   a scale in f16, and 32 signed bytes; a value is scale * byte
//   Q4_K   d and dmin in f16; 12 bytes that hold a scale and a minimum of 6 bits for each of eight groups; and four
//   runs
//          of 32 bytes, each with one group in its low nibbles and the next in its high ones. A value is
//          d * scale * nibble - dmin * minimum
#pragma once

#include "host/kernels/simd/common.h"
#include "host/kernels/vector/routines.h"

enum { GROUP_VECTORS = SY_GGUF_GROUP / LANES, Q4_K_GROUPS = 8, ROWS_AHEAD = 4 };

INLINE vf v_splat_f16(const char *from) {
  uint16_t bits;
  memcpy(&bits, from, sizeof bits);
  return v_from_f16((vu){0} + bits);
}

INLINE void fetch_rows_ahead(const char *at, int64_t stride) {
  __builtin_prefetch((const void *)((uintptr_t)at + (uintptr_t)(ROWS_AHEAD * stride)), 0, 2);
}

INLINE void decode_q8_0(sy_dtype dtype, char *to, const char *row, int64_t stride, int64_t first, int64_t count) {
  const int64_t bytes = sy_gguf_block_bytes(SY_ENCODING_Q8_0);
  const char *from = row + first / SY_GGUF_GROUP * bytes;
  for (int64_t i = 0; i < count; i += SY_GGUF_GROUP, from += bytes) {
    const vf scale = v_splat_f16(from) * 0x1p-24F; // the bytes are converted from the top of their lanes
    fetch_rows_ahead(from, stride);
    UNROLL for (int j = 0; j < GROUP_VECTORS; j++) {
      const vi codes = (vi)(v_load_bits(1, from + 2 + j * LANES, LANES) << 24);
      v_write(dtype, to, i + j * LANES, LANES, __builtin_convertvector(codes, vf) * scale);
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

INLINE void decode_q4_k(sy_dtype dtype, char *to, const char *row, int64_t stride, int64_t first, int64_t count) {
  float scales[SY_MOST_LANES], minima[SY_MOST_LANES];
  for (int64_t i = 0; i < count;) {
    const uint64_t start = (uint64_t)(first + i) / SY_GGUF_GROUP;
    const char *from = row + (int64_t)(start / Q4_K_GROUPS) * sy_gguf_block_bytes(SY_ENCODING_Q4_K);
    q4_k_factors(from, scales, minima);
    for (uint32_t group = start % Q4_K_GROUPS; group < Q4_K_GROUPS && i < count; group++, i += SY_GGUF_GROUP) {
      const char *run = from + 16 + group / 2 * SY_GGUF_GROUP;
      const vf scale = v_splat(scales[group]), minimum = v_splat(minima[group]);
      fetch_rows_ahead(run, stride);
      UNROLL for (int j = 0; j < GROUP_VECTORS; j++) {
        const vi codes = (vi)(v_load_bits(1, run + j * LANES, LANES) >> (group % 2 * 4) & 15);
        v_write(dtype, to, i + j * LANES, LANES, v_fma(__builtin_convertvector(codes, vf), scale, minimum));
      }
    }
  }
}

static void decode_gguf(const sy_block *to, sy_encoding encoding, const char *from, int64_t from_stride,
                        int64_t first) {
  for (int64_t row = 0; row < to->rows; row++, from += from_stride) {
    char *line = (char *)to->data + row * to->row_stride;
    if (encoding == SY_ENCODING_Q8_0) {
      FOR_DTYPE(to->dtype, decode_q8_0, line, from, from_stride, first, to->columns);
    } else {
      FOR_DTYPE(to->dtype, decode_q4_k, line, from, from_stride, first, to->columns);
    }
  }
}
