// The routines that are compiled once for each instruction set. The kernels are plain C on top of them.
#pragma once

#include "host/kernels/vector/int16.h"

enum {
  SY_TILE_ROWS = 6,     // rows of the register tile
  SY_MOST_LANES = 16,   // f32 values in the widest vector
  SY_WIDEST_PANEL = 64, // columns of the widest register tile
  SY_CACHE_LINE = 64,
  SY_FLOAT_BYTES = 4,     // also the bytes of a pair of bf16
  SY_SMALL_PASS = 1 << 16 // a pass over fewer elements than this is not worth waking a thread for
};

typedef struct sy_interval {
  int64_t start, count;
} sy_interval;

// A matrix of f16, bf16 or f32 in memory. Here, unlike in kernels.h, strides count bytes.
typedef struct sy_block {
  const char *data;
  sy_dtype dtype;
  int64_t rows, columns, row_stride, column_stride;
} sy_block;

static inline sy_block sy_block_part(sy_block block, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  block.data += row * block.row_stride + column * block.column_stride;
  block.rows = rows;
  block.columns = columns;
  return block;
}

static inline sy_block sy_block_transposed(sy_block block) {
  return (sy_block){block.data, block.dtype, block.columns, block.rows, block.column_stride, block.row_stride};
}

// Runs of bytes that will soon be read. The tile fetches them into the cache a line at a time, while it computes.
typedef struct sy_prefetch {
  const char *start;
  int64_t runs, lines, stride; // cache lines in each run; bytes from one run to the next
} sy_prefetch;

static inline sy_prefetch sy_prefetch_of_bytes(const void *start, int64_t bytes) {
  return (sy_prefetch){start, 1, sy_ceil_div(bytes, SY_CACHE_LINE), 0};
}

// c = a b, or c += a b. A step along k is 32 bits: one f32, two bf16 or two integers. The rows of a are contiguous. b
// is a run of panels, each [steps][panel_width]. Whole vectors of b are read and whole vectors of c are written.
typedef struct sy_tiles {
  const char *a;
  const float *b;
  float *c;
  int64_t a_stride, c_stride; // in bytes, in floats
  int64_t rows, columns, steps;
  bool add;
  sy_prefetch ahead[2];
  const float *a_scales, *b_scales; // of integers: [rows][blocks] and [panels][blocks][panel_width]
} sy_tiles;

typedef void (*sy_multiply_fn)(const sy_tiles *tiles);

// out = ((in - center) * scale + shift) * weight + bias
typedef struct sy_row_map {
  float center, scale, shift;
} sy_row_map;

typedef struct sy_norm_affine {
  const sy_row_map *maps;    // one for each row, or NULL to leave out the scale and shift, and use `centers`
  const float *centers;      // one for each column
  const void *weight, *bias; // one for each column, or NULL
  sy_dtype out_dtype, weight_dtype, bias_dtype;
} sy_norm_affine;

typedef struct sy_attention_routines sy_attention_routines; // see attention_table.h

// A copy of a matrix of elements of any size. Strides count elements.
typedef struct sy_plane {
  int bytes;
  int64_t rows, columns, from_row, from_column, to_row, to_column;
} sy_plane;

typedef struct sy_routines {
  int lanes, panel_width;
  int64_t block_steps; // a block of b of this depth and 256 columns fills about half of the L2 cache

  // Primitives, on f32 unless they say otherwise; those that are NULL fall back on scalar.h.
  sy_vector_fn arithmetic[SY_OP_COUNT], fold[SY_OP_COUNT], special[SY_SPECIAL_COUNT], compare[SY_GE + 1];
  sy_vector_fn to_f32[SY_DTYPE_COUNT], from_f32[SY_DTYPE_COUNT], reduce_precision;
  sy_vector_fn compare_i32[SY_GE + 1];
  sy_vector_fn on_words[SY_OP_COUNT]; // i32 and u32 alike
  sy_vector_fn on_bytes[SY_OP_COUNT]; // i8 and u8 alike
  sy_vector_fn select[5], fill[5];    // by the bytes of an element

  // to = from, or to += from. Each row of `to` is written in whole vectors, as if zeros followed that of `from`.
  // Without `add`, f32 is moved bit for bit, so it may stand for a pair of bf16.
  void (*widen)(float *to, int64_t to_stride, const sy_block *from, bool add);
  // The reverse, rounding once. It reads whole vectors.
  void (*narrow)(const sy_block *to, const float *from, int64_t from_stride);
  // Copies the rows that start at from + offsets[i] into some columns of a panel, and zeros up to the end of the last
  // vector. It reads up to a vector either side of them. With `pairs`, two rows of values that are exact in bf16 make
  // one step.
  void (*gather_rows)(float *panel, const float *from, const int32_t *offsets, int64_t rows, sy_interval columns,
                      bool pairs);
  bool (*copy_plane)(const sy_plane *plane, char *to, const char *from); // false: no vector loop suits these strides

  sy_multiply_fn multiply;
  // c += a b for the few rows of a, straight from b, whose rows or columns are contiguous.
  void (*multiply_few)(float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows, const sy_block *b);

  void (*quantize_rows)(const sy_int16_rows *rows);
  bool (*quantize_panel)(const sy_int16_panel *panel); // false: a column is not finite, or its norm passes 2^40
  // Sums the lanes of a profile into a budget, and leaves it zeros. It takes whole vectors of k.
  void (*fold_profile)(const sy_noise_budget *budget, float *profile, int64_t depth, float tolerance);
  // Whether a row that got these scales keeps within a budget. It is followed by zeros up to a whole vector.
  bool (*row_fits)(const sy_noise_budget *budget, const float *row, const float *scales, int64_t depth);
  // Keeps some of the largest values of such a row, with their positions.
  void (*pick_samples)(uint32_t samples[SY_ROW_SAMPLES], const float *row, int64_t depth);
  void (*finish_columns)(const sy_guarded_columns *columns); // completes their figures, after their last block
  // Whether each output of a finite row and these columns is sure to be within its bound.
  bool (*outputs_fit)(const sy_guarded_columns *columns, const sy_row_figures *row, const uint32_t *samples);

  // These three take contiguous rows. The first two add to first[] and second[] the sum of each row or column of
  // in - center, and that of its square. The output of the third is contiguous.
  void (*row_sums)(float *first, float *second, const float *centers, const sy_block *in);
  void (*column_sums)(float *first, float *second, const float *centers, const sy_block *in);
  void (*affine)(const sy_norm_affine *affine, void *out, const sy_block *in);
  // out = exp(in - max(in)), or exp(in) if all are -inf and `safe`. Returns the sum.
  double (*exponentials)(float *out, const void *in, sy_dtype dtype, int64_t n, bool safe);

  const sy_attention_routines *attention;
  const struct sy_transforms *transforms;
} sy_routines;

struct sy_kernels {
  const char *name;
  const sy_routines *routines;
  sy_multiply_fn multiply_pairs;    // on pairs of bf16, or NULL
  sy_multiply_fn multiply_integers; // on pairs of 16-bit integers, or NULL
};

extern const sy_routines sy_routines_portable, sy_routines_neon, sy_routines_avx2, sy_routines_avx512;
void sy_multiply_pairs_neon(const sy_tiles *tiles);
void sy_multiply_pairs_avx512(const sy_tiles *tiles);
void sy_multiply_integers_avx2(const sy_tiles *tiles);
void sy_multiply_integers_avx2_vnni(const sy_tiles *tiles);
void sy_multiply_integers_avx512_vnni(const sy_tiles *tiles);

// Hands out aligned parts of a scratch area, as offsets, so that planning and running share one layout.
static inline int64_t sy_reserve(int64_t *used, int64_t bytes) {
  int64_t offset = *used;
  *used += sy_round_up(bytes, SY_SCRATCH_ALIGNMENT);
  return offset;
}

// One of `parts` nearly equal parts of `size`. All but the last are a whole number of `unit`s.
static inline sy_interval sy_part(int64_t size, int64_t unit, int64_t parts, int64_t index) {
  if (parts == 1) return (sy_interval){0, size};
  int64_t units = sy_ceil_div(size, unit), start = units * index / parts * unit;
  return (sy_interval){start, sy_min64(size, units * (index + 1) / parts * unit) - start};
}

static inline int64_t sy_largest_part(int64_t size, int64_t unit, int64_t parts) {
  return sy_ceil_div(size, unit * parts) * unit;
}
