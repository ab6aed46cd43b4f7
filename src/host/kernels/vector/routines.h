// The routines that are compiled once for each instruction set, from loops/. The kernels are plain C on top of them.
#pragma once

#include "host/kernels/block.h"
#include "host/kernels/vector/int16.h"

// The map of a norm: out = ((in - center) * scale + shift) * weight + bias.
typedef struct sy_row_map {
  float center, scale, shift;
} sy_row_map;

typedef struct sy_norm_affine {
  const sy_row_map *maps;    // one for each row, or NULL to leave out the scale and shift, and use `centers`
  const float *centers;      // one for each column
  const void *weight, *bias; // one for each column, or NULL
  sy_dtype out_dtype, weight_dtype, bias_dtype;
} sy_norm_affine;

// A copy of a matrix of elements of any size. Strides count elements.
typedef struct sy_plane {
  int bytes;
  int64_t rows, columns, from_row, from_column, to_row, to_column;
} sy_plane;

// Turns 32-bit integers into floats in place: x = x * column_scales[j] * row_scales[i] + row_bias[i]. It takes whole
// vectors of each row and of the column scales.
typedef struct sy_dequantizing {
  float *values;
  int64_t rows, columns, stride;
  const float *row_scales, *column_scales, *row_bias;
} sy_dequantizing;

// The sizes of a block of GGUF's Q8_0 or Q4_K. Both give each 32 values a scale.
enum { SY_GGUF_GROUP = 32 };
static inline int64_t sy_gguf_block_values(sy_encoding encoding) { return encoding == SY_ENCODING_Q8_0 ? 32 : 256; }
static inline int64_t sy_gguf_block_bytes(sy_encoding encoding) { return encoding == SY_ENCODING_Q8_0 ? 34 : 144; }

// A part of a matrix whose columns are runs of GGUF's blocks. Its start and length along k are whole groups.
typedef struct sy_gguf_part {
  const char *data; // the start of its first column, at k = 0
  sy_encoding encoding;
  int64_t columns, column_stride; // the stride counts bytes
  sy_interval k;
} sy_gguf_part;

typedef struct sy_routines {
  int lanes, panel_width; // the second is the nr of the micro-kernels that go with these routines

  // The vector primitives, on f32 unless they say otherwise. Those that are NULL fall back on scalar.h.
  sy_vector_fn arithmetic[SY_OP_COUNT], fold[SY_OP_COUNT], special[SY_SPECIAL_COUNT], compare[SY_GE + 1];
  sy_vector_fn to_f32[SY_DTYPE_COUNT], from_f32[SY_DTYPE_COUNT], reduce_precision, multiply_c64;
  sy_vector_fn compare_i32[SY_GE + 1], on_i32[SY_OP_COUNT], to_i32[SY_DTYPE_COUNT], fold_i32[SY_OP_COUNT], i32_to_byte;
  sy_vector_fn compare_i64[SY_GE + 1], on_i64[SY_OP_COUNT], to_i64[SY_DTYPE_COUNT], fold_i64[SY_OP_COUNT];
  sy_vector_fn on_long_words[SY_OP_COUNT]; // i64 and u64 alike
  sy_vector_fn on_words[SY_OP_COUNT];      // i32 and u32 alike
  sy_vector_fn on_bytes[SY_OP_COUNT];      // i8 and u8 alike
  sy_vector_fn select[9], fill[5];         // by the bytes of an element

  // Converts a block of floats to f32: to = from, or to += from. Each row of `to` is written in whole vectors, as if
  // zeros followed that of `from`. Without `add`, f32 is moved bit for bit, so it may stand for any 32 bits.
  void (*widen)(float *to, int64_t to_stride, const sy_block *from, bool add);
  // The reverse of widen, which rounds once. It reads whole vectors.
  void (*narrow)(const sy_block *to, const float *from, int64_t from_stride);
  // Copies the rows that start at from + offsets[i] into some columns of a panel, and writes zeros up to the end of the
  // last vector. It reads up to a vector either side of the rows. With `pairs`, two rows of values that are exact in
  // bf16 make one line of the panel.
  void (*gather_rows)(float *panel, const float *from, const int32_t *offsets, int64_t rows, sy_interval columns,
                      bool pairs);
  // Returns false, having done nothing, if no vector loop suits the plane's strides.
  bool (*copy_plane)(const sy_plane *plane, char *to, const char *from);
  // c += a b for the few rows of a, straight from b, whose rows or columns are contiguous.
  void (*gemv)(float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows, const sy_block *b);

  // Packs the bytes from[4 s .. 4 s + 3, j] into the 32 bits at to[s * step_stride + j * column_stride]. One of the two
  // strides is 1, and whole vectors may be written along it. Zeros follow the last row. With `flip`, each byte's top
  // bit is inverted, which turns a signed x into the unsigned x + 128, and back.
  void (*pack_bytes)(float *to, int64_t step_stride, int64_t column_stride, const sy_block *from, bool flip);
  // Rotates and quantises one contiguous row as sy_quantized_linear says, and returns its scale. `spare` and `to` have
  // room for the row in multiples of SY_MOST_LANES elements.
  float (*quantize_int8)(int8_t *to, const sy_block *row, int64_t rotation, float *spare);
  void (*dequantize)(const sy_dequantizing *block);
  // As gemv, for a part that starts and ends with whole blocks.
  void (*gemv_gguf)(float *c, int64_t c_stride, const float *a, int64_t a_stride, int64_t rows, const sy_gguf_part *b);
  // Decodes b into a panel, of f32 or of pairs of bf16. With `round`, which pairs need, the values are rounded to bf16.
  void (*pack_gguf)(float *panel, const sy_gguf_part *b, bool round, bool pairs);

  // The loops of the guarded product on 16-bit integers; see int16.h and gemm/guarded.c.
  void (*quantize_rows)(const sy_int16_rows *rows);
  bool (*quantize_panel)(const sy_int16_panel *panel); // false if a column is not finite, or its norm passes 2^40
  // Sums the lanes of a profile into a budget, and clears the profile. It takes whole vectors of k.
  void (*fold_profile)(const sy_noise_budget *budget, float *profile, int64_t depth, float tolerance);
  // Whether a row that got these scales keeps within a budget. The row is followed by zeros up to a whole vector.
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

  // Transforms up to `lanes` neighbouring lines, with the scratch that sy_fourier_scratch asks for.
  void (*fourier)(const sy_fourier *f, float *out, const float *in, int64_t lines, void *scratch);
  // Works on `rows` entries of the outer dimension, and on a part of the outputs or, if transposed, of the inner ones.
  void (*taps)(const sy_tap_sums *sums, sy_tap_operands operands, int64_t rows, sy_interval part);
  // For up to `lanes` rows with no inner dimension. The scratch has a vector for each input and each output.
  void (*taps_in_lanes)(const sy_tap_sums *sums, sy_tap_operands operands, int64_t rows, void *scratch);

  const struct sy_attention_routines *attention; // see attention_routines.h
  const struct sy_conv_routines *conv;           // see conv_routines.h
} sy_routines;

extern const sy_routines sy_routines_portable, sy_routines_neon, sy_routines_avx2, sy_routines_avx512;
