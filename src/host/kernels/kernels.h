// What the host plugin's executor asks of its kernels.
//
// A kernel is a static description, filled in at compile time, and two calls: *_scratch says how many bytes it needs,
// and *_run does the work on given pointers. Running cannot fail, allocates nothing, touches no byte outside its
// operands, and gives the same bits with any number of threads. Small problems run on the calling thread.
// Strides count elements; those of an input may be 0 or negative. Unless a kernel says otherwise, its element types are
// any of f16, bf16 and f32, arithmetic is in f32, and no output overlaps an input.
#pragma once

#include "base/pool.h"
#include "base/type.h"
#include "ir/core/ops.h"

typedef struct sy_kernels sy_kernels; // the table of one instruction set

// The best table that the processor runs, at or below `cap`, which is NULL or a name from table.c.
sy_error *sy_kernels_select(const char *cap, const sy_kernels **out);
const char *sy_kernels_name(const sy_kernels *kernels);

typedef struct sy_machine {
  const sy_kernels *kernels;
  sy_pool *pool; // may be NULL
} sy_machine;

enum { SY_SCRATCH_ALIGNMENT = 64 };

// Vector primitives: n contiguous elements at any alignment. `out` may be one of the inputs if their widths are equal.
// A bool is a byte, 0 or 1. Results follow the StableHLO specification and, where it is silent, XLA: x / 0 is all ones,
// x % 0 is x, an overlong shift shifts every bit out, and a float saturates on its way to an integer. Each lookup gives
// NULL for what is not valid. Apart from convert and select they exist for compute types only: not f16, bf16, fp8 or
// complex.
typedef void (*sy_vector_fn)(int64_t n, void *out, const void *a, const void *b, const void *c);

// f32 only.
typedef enum sy_special {
  SY_SPECIAL_ERF,
  SY_SPECIAL_ERFC,
  SY_SPECIAL_GELU,
  SY_SPECIAL_GELU_TANH,
  SY_SPECIAL_GELU_CUBIC, // a * logistic(b * a + c * a^3)
  SY_SPECIAL_COUNT
} sy_special;

sy_vector_fn sy_vector_arithmetic(const sy_kernels *kernels, sy_op op, sy_dtype dtype); // SY_OP_ABS .. the shifts
sy_vector_fn sy_vector_special(const sy_kernels *kernels, sy_special function);
sy_vector_fn sy_vector_compare(const sy_kernels *kernels, sy_direction direction, sy_dtype dtype);
sy_vector_fn sy_vector_select(const sy_kernels *kernels, int element_bytes); // a ? b : c
sy_vector_fn sy_vector_fill(const sy_kernels *kernels, int element_bytes);   // n copies of *a
// Any pair of real types of which at least one is a compute type.
sy_vector_fn sy_vector_convert(const sy_kernels *kernels, sy_dtype from, sy_dtype to);
// f32 or f64; b points at two ints, the exponent bits and the mantissa bits.
sy_vector_fn sy_vector_reduce_precision(const sy_kernels *kernels, sy_dtype dtype);
// *out = op(*out, a[0], ..., a[n-1]) for add, multiply, maximum, minimum, and, or, xor.
sy_vector_fn sy_vector_fold(const sy_kernels *kernels, sy_op op, sy_dtype dtype);

// A strided copy of elements of 1, 2, 4, 8 or 16 bytes: slices, broadcasts and blocked transposes.
typedef struct sy_copy {
  int element_bytes, rank;
  int64_t sizes[SY_MAX_RANK], from_strides[SY_MAX_RANK], to_strides[SY_MAX_RANK];
} sy_copy;

void sy_copy_simplify(sy_copy *copy); // orders and merges dimensions; call it once, before any run
void sy_copy_run(const sy_machine *machine, const sy_copy *copy, void *to, const void *from);

// Finished f32 sums of a matmul or convolution, bias included, while they are still in the cache. values[i * stride +
// j] belongs at element offset + i * out_stride + j of the output, as its strides lay it out. The taker may change
// them.
typedef struct sy_accumulators {
  float *values;
  int64_t lines, length, stride; // length is at most SY_LONGEST_ACCUMULATORS
  int64_t offset, out_stride;
} sy_accumulators;

enum { SY_LONGEST_ACCUMULATORS = 1024 };

// Takes the place of writing the output. Each element is handed over once, in no set order, on the pool's threads;
// `worker` is as for an sy_task.
typedef struct sy_epilogue {
  void (*take)(const void *context, const sy_accumulators *sums, int worker);
  const void *context;
} sy_epilogue;

enum { SY_GEMM_BATCH_DIMS = 2 };

typedef struct sy_matrix {
  sy_dtype dtype;
  int64_t batch_strides[SY_GEMM_BATCH_DIMS], row_stride, column_stride;
} sy_matrix;

// c[m, n] = a[m, k] b[k, n] + bias[m, n], rounded once. a and b have one type, and c's columns are contiguous. It also
// takes f64, i32 and i64, with all operands of that type. k may be 0.
typedef struct sy_gemm {
  int64_t batches[SY_GEMM_BATCH_DIMS], m, n, k; // an unused batch dimension is 1
  sy_matrix a, b, c, bias;
  bool has_bias;
  bool swapped; // it is the transpose of the product that was asked for, whose rows the precision is a bound on
  sy_precision precision;
} sy_gemm;

size_t sy_gemm_scratch(const sy_machine *machine, const sy_gemm *gemm);
void sy_gemm_run(const sy_machine *machine, const sy_gemm *gemm, void *c, const void *a, const void *b,
                 const void *bias, void *scratch);
// For f16, bf16 and f32 operands, with the same scratch. c's type is not used.
void sy_gemm_run_into(const sy_machine *machine, const sy_gemm *gemm, const sy_epilogue *epilogue, const void *a,
                      const void *b, const void *bias, void *scratch);

enum { SY_CONV_SPATIAL_DIMS = 3 };

// Spatial dimensions that are not used come first, with sizes, strides and dilations of 1 and no padding. The input and
// weight have one type; it also takes f64 throughout. Channels-first and channels-last are both fast.
typedef struct sy_conv {
  sy_dtype dtype, bias_dtype, out_dtype;
  int64_t batch, groups, in_channels, out_channels; // channels over all groups
  int64_t in_sizes[SY_CONV_SPATIAL_DIMS], window[SY_CONV_SPATIAL_DIMS], out_sizes[SY_CONV_SPATIAL_DIMS];
  int64_t steps[SY_CONV_SPATIAL_DIMS], pad_low[SY_CONV_SPATIAL_DIMS]; // padding may be negative
  int64_t in_dilations[SY_CONV_SPATIAL_DIMS], window_dilations[SY_CONV_SPATIAL_DIMS];
  int64_t in_strides[2 + SY_CONV_SPATIAL_DIMS], out_strides[2 + SY_CONV_SPATIAL_DIMS]; // batch, channel, spatial...
  int64_t weight_strides[2 + SY_CONV_SPATIAL_DIMS]; // out channel, in channel, spatial...
  bool has_bias;                                    // one contiguous value for each output channel
  sy_precision precision;
  bool doubled; // the input is upsampled: each stored element stands for 2x2 of the last two dimensions of in_sizes
} sy_conv;

bool sy_conv_correlates(const sy_conv *conv); // it has few positions of a large window, and a method that suits that
bool sy_conv_gains_by_doubling(const sy_machine *machine, const sy_conv *conv); // over reading an upsampled copy
int64_t sy_conv_line(const sy_machine *machine, const sy_conv *conv); // neighbours in the output that finish together
size_t sy_conv_scratch(const sy_machine *machine, const sy_conv *conv);
void sy_conv_run(const sy_machine *machine, const sy_conv *conv, void *out, const void *in, const void *weight,
                 const void *bias, void *scratch);
// For f16, bf16 and f32 operands, with the same scratch. out_dtype is not used.
void sy_conv_run_into(const sy_machine *machine, const sy_conv *conv, const sy_epilogue *epilogue, const void *in,
                      const void *weight, const void *bias, void *scratch);

// SY_COMPOSITE_ATTENTION of ir/core/composites.h, with strides in its order of dimensions. Both outputs are contiguous.
typedef struct sy_attention {
  sy_dtype dtype, bias_dtype;
  int64_t batch, queries, keys, heads, key_heads, depth, value_depth;
  int64_t q_strides[4], k_strides[4], v_strides[4], bias_strides[4];
  float scale;
  bool causal, has_bias;
  sy_precision precision;
  // The forward pass as plain ops compute it: a hidden score is `fill`, and its key still has a weight, be that zero.
  // A row of -inf gives NaN. Only then may there be a mask, of bools whose stride along the queries is 0 or 1.
  bool plain, has_mask;
  bool exact_scores; // q k' takes no integers, whatever the precision
  float fill;
  int64_t mask_strides[4];
} sy_attention;

size_t sy_attention_scratch(const sy_machine *machine, const sy_attention *attention);
void sy_attention_run(const sy_machine *machine, const sy_attention *attention, void *out, float *logsumexp,
                      const void *q, const void *k, const void *v, const void *bias, void *scratch);
void sy_masked_attention_run(const sy_machine *machine, const sy_attention *attention, void *out, float *logsumexp,
                             const void *q, const void *k, const void *v, const void *bias, const void *mask,
                             void *scratch);

// SY_COMPOSITE_ATTENTION_BACKWARD. The logsumexp and the gradients that it writes are contiguous.
typedef struct sy_attention_backward {
  sy_attention forward;
  int64_t y_strides[4], dy_strides[4];
} sy_attention_backward;

typedef struct sy_attention_gradients {
  void *dq, *dk, *dv; // each may be NULL, and so may dbias
  float *dbias;
  const void *q, *k, *v, *bias, *y, *dy;
  const float *logsumexp;
} sy_attention_gradients;

size_t sy_attention_backward_scratch(const sy_machine *machine, const sy_attention_backward *backward);
void sy_attention_backward_run(const sy_machine *machine, const sy_attention_backward *backward,
                               const sy_attention_gradients *operands, void *scratch);

typedef enum sy_row_op { SY_ROW_LAYER_NORM, SY_ROW_RMS_NORM, SY_ROW_SOFTMAX, SY_ROW_SAFE_SOFTMAX } sy_row_op;

// The composites that work along rows. Each row of the input is contiguous, and the rows lie at the given strides; the
// output, weight and bias are contiguous.
typedef struct sy_rowwise {
  sy_row_op op;
  sy_dtype dtype, out_dtype, weight_dtype, bias_dtype;
  int rank;
  int64_t sizes[SY_MAX_RANK], strides[SY_MAX_RANK], length;
  float epsilon;
} sy_rowwise;

typedef struct sy_norm_operands {
  void *out;
  float *mean, *rstd; // each may be NULL, here and for attention's logsumexp
  const void *in;
  const void *weight, *bias; // each may be NULL
} sy_norm_operands;

size_t sy_rowwise_scratch(const sy_machine *machine, const sy_rowwise *rows);
void sy_rowwise_run(const sy_machine *machine, const sy_rowwise *rows, const sy_norm_operands *operands, void *scratch);

// SY_COMPOSITE_GROUP_NORM, on contiguous operands.
typedef struct sy_group_norm {
  sy_dtype dtype, weight_dtype, bias_dtype;
  int64_t batch, channels, positions, groups;
  bool channels_last;
  float epsilon;
} sy_group_norm;

size_t sy_group_norm_scratch(const sy_machine *machine, const sy_group_norm *norm);
void sy_group_norm_run(const sy_machine *machine, const sy_group_norm *norm, const sy_norm_operands *operands,
                       void *scratch);
// With the same scratch. operands->out is not used.
void sy_group_norm_run_into(const sy_machine *machine, const sy_group_norm *norm, const sy_epilogue *epilogue,
                            const sy_norm_operands *operands, void *scratch);
