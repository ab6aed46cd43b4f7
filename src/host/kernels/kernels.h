// What the host plugin asks of its kernels.
//
// A kernel takes a description that is filled in when a program is compiled. Matmul, convolution and attention turn it
// into a plan, once; the others work from the description. Running cannot fail, allocates nothing, touches no byte
// outside its operands, and gives the same bits with any number of threads. Small problems run on the calling thread.
// Strides count elements; those of an input may be 0 or negative. Unless a kernel says otherwise, its element types are
// any of f16, bf16 and f32, arithmetic is in f32, and no output overlaps an input.
//
// The subfolders, each of which uses only those before it:
//
//   simd       a thin vector layer for each instruction set
//   vector     the inner loops, written once over that layer; the vector primitives and strided copies
//   ukernels   the micro-kernels of the matrix product, their packers, and the table that chooses among them
//   gemm       the blocked, threaded driver of the product, and matmul on top of it
//   conv, attention, norm
#pragma once

#include "base/arena.h"
#include "base/pool.h"
#include "base/type.h"
#include "ir/core/ops.h"

typedef struct sy_kernels sy_kernels; // the routines and micro-kernels of one instruction set

// The best instruction set that the processor runs, at or below `cap`, which is NULL or a name from ukernels/table.c.
// Different sets may give results that differ by as much as the precision level allows.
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

// These take f32, except that Threefry takes u32.
typedef enum sy_special {
  SY_SPECIAL_ERF,
  SY_SPECIAL_ERFC,
  SY_SPECIAL_GELU,
  SY_SPECIAL_GELU_TANH,
  SY_SPECIAL_GELU_CUBIC,     // a * logistic(b * a + c * a^3)
  SY_SPECIAL_THREEFRY_FIRST, // the two words for the counter a and the keys b and c
  SY_SPECIAL_THREEFRY_SECOND,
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

// A block of finished f32 results, bias included, while it is still in the cache. values[i * stride + j] belongs at
// element offset + i * out_stride + j of the output, as its strides lay it out. An epilogue may change the values.
typedef struct sy_accumulators {
  float *values;
  int64_t lines, length, stride; // length is at most SY_LONGEST_ACCUMULATORS
  int64_t offset, out_stride;
} sy_accumulators;

enum { SY_LONGEST_ACCUMULATORS = 1024 };

// An epilogue writes the output in place of the kernel, so that an activation or a residual costs no pass over memory.
// It gets each element once, in no set order, on the pool's threads; `worker` is as for an sy_task.
typedef struct sy_epilogue {
  void (*take)(const void *context, const sy_accumulators *block, int worker);
  const void *context;
} sy_epilogue;

// The operands of a matmul, a convolution or a quantised linear layer.
typedef struct sy_product_operands {
  void *out;
  const sy_epilogue *epilogue; // if not NULL, `out` is not used; only for products that accumulate in f32
  const void *left, *right;    // a and b, or the input and the weight
  const void *bias;
  const float *scales; // those of a quantised weight
  const void *packed;  // NULL, or what sy_product_pack made of `right`
  void *scratch;
} sy_product_operands;

// The head of a product's plan, which holds its description, its micro-kernel and its division into tasks. A plan
// points only at static tables, so its `bytes` may be copied and compared.
typedef struct sy_product_plan sy_product_plan;

struct sy_product_plan {
  size_t bytes, scratch_bytes;
  int threads;  // that the scratch has room for
  int64_t line; // how many neighbours in the output reach an epilogue together, at best

  // Where packing `right` is estimated to take over 5% of a run, its packed form may be made once and kept.
  size_t packed_bytes;    // 0 if that does not pay
  uint64_t packed_layout; // plans that agree in this can share the packed form of one operand
  float packing_share;    // the estimate, between 0 and 1

  void (*run)(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands);
  void (*pack)(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands, void *to);
};

// The pool is NULL, or has no more threads than that of the machine that the plan was made for.
static inline void sy_product_run(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands) {
  plan->run(plan, plan->threads > 1 ? pool : NULL, operands);
}

// Writes packed_bytes at `to`, which is aligned like scratch. It uses only `right` and the scratch. A run gives the
// same bits with and without the packed form, and needs `right` in either case.
static inline void sy_product_pack(const sy_product_plan *plan, sy_pool *pool, const sy_product_operands *operands,
                                   void *to) {
  plan->pack(plan, plan->threads > 1 ? pool : NULL, operands, to);
}

enum { SY_GEMM_BATCH_DIMS = 2 };

typedef struct sy_matrix {
  sy_dtype dtype;
  int64_t batch_strides[SY_GEMM_BATCH_DIMS], row_stride, column_stride;
} sy_matrix;

// How a matmul's b is stored. All but the first are for f16, bf16 and f32, with no size of 0 and not `swapped`. Every
// batch then shares b, its strides are not used, and it never exists whole in its type.
typedef enum sy_encoding {
  SY_ENCODING_PLAIN,
  SY_ENCODING_Q8_0,     // GGUF's blocks of 32 values in 34 bytes; the columns follow each other, each in whole blocks
  SY_ENCODING_Q4_K,     // the same with GGUF's blocks of 256 values in 144 bytes
  SY_ENCODING_PRODUCED, // the operand is an sy_producer
} sy_encoding;

enum { SY_PRODUCED_UNIT = 8 };

// Makes columns of b just before they are packed. `make` writes `count` columns from `first` on, one after another,
// each contiguous and in b's type. `first` is a multiple of SY_PRODUCED_UNIT, and so is `count` unless it reaches the
// last column. It is called on the pool's threads, and may be asked for a column more than once.
typedef struct sy_producer {
  void (*make)(const void *context, int64_t first, int64_t count, char *to, char *scratch);
  const void *context;
} sy_producer;

// c[m, n] = a[m, k] b[k, n] + bias[m, n], rounded once. a and b have one type, c's columns are contiguous, and k may be
// 0. Besides floats of up to 32 bits, it takes:
//
// - f64, i32 and i64, with all operands of that type;
// - i8 or u8 for a, and either for b, with c in i32 and no bias. The result is exact, modulo 2^32.
typedef struct sy_gemm {
  int64_t batches[SY_GEMM_BATCH_DIMS], m, n, k; // an unused batch dimension is 1
  sy_matrix a, b, c, bias;
  bool has_bias;
  bool swapped; // it is the transpose of the product that was asked for, whose rows the precision is a bound on
  sy_precision precision;
  sy_encoding b_encoding;
  int64_t producer_bytes; // of scratch for each call of a producer's `make`
} sy_gemm;

// Each *_prepare makes a plan in the arena, or returns NULL if that is out of memory.
const sy_product_plan *sy_gemm_prepare(sy_arena *arena, const sy_machine *machine, const sy_gemm *gemm);

// A linear layer on 8-bit weights [n, k], whose input [m, k] is quantised as it is packed:
//
//   r = x H                H is block-diagonal; its blocks are Kronecker powers of a regular Hadamard matrix of order 4
//   q = round(r * 127 / peak), where peak is the largest magnitude in the row of r
//   y = (q w') * peak / 127 * scales + bias
//
// The weight is already rotated, and is read where it lies. A row of x that is not finite gives a row of NaN. All rows
// are contiguous, and so are the scales and the bias, which have n elements. k is at most 2^17.
typedef struct sy_quantized_linear {
  int64_t m, n, k;
  int64_t rotation; // the order of H's blocks: a power of four that divides k, and 1 for no rotation
  sy_dtype dtype, bias_dtype, out_dtype;
  int64_t in_stride, weight_stride, out_stride; // from one row to the next
  bool has_bias;
} sy_quantized_linear;

const sy_product_plan *sy_quantized_linear_prepare(sy_arena *arena, const sy_machine *machine,
                                                   const sy_quantized_linear *linear);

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

const sy_product_plan *sy_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv);
// Whether it has few positions of a large window, as a weight's gradient does, and gets the method made for that.
bool sy_conv_correlates(const sy_conv *conv);
// Whether setting `doubled` would be faster than convolving an upsampled copy.
bool sy_conv_gains_by_doubling(const sy_machine *machine, const sy_conv *conv);

// SY_COMPOSITE_ATTENTION, with strides in its order of dimensions. Both outputs are contiguous.
typedef struct sy_attention {
  sy_dtype dtype, bias_dtype;
  int64_t batch, queries, keys, heads, key_heads, depth, value_depth;
  int64_t q_strides[4], k_strides[4], v_strides[4], bias_strides[4];
  float scale;
  bool causal, has_bias;
  sy_precision precision;
  // With `plain`, the forward pass does what plain ops would: a hidden score is `fill`, its key still has a weight even
  // if that is zero, and a row of -inf gives NaN. Only then may there be a mask, of bools whose stride along the
  // queries is 0 or 1.
  bool plain, has_mask;
  bool exact_scores; // q k' is not multiplied as 16-bit integers, whatever the precision
  float fill;
  int64_t mask_strides[4];
} sy_attention;

// The head of a plan for the forward or the backward pass. Its fields, and the pool of a run, are as for a product.
typedef struct sy_attention_plan {
  size_t bytes, scratch_bytes;
  int threads;
} sy_attention_plan;

typedef struct sy_attention_operands {
  void *out;
  float *logsumexp; // may be NULL
  const void *q, *k, *v, *bias, *mask;
  void *scratch;
} sy_attention_operands;

const sy_attention_plan *sy_attention_prepare(sy_arena *arena, const sy_machine *machine,
                                              const sy_attention *attention);
void sy_attention_run(const sy_attention_plan *plan, sy_pool *pool, const sy_attention_operands *operands);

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
  void *scratch;
} sy_attention_gradients;

const sy_attention_plan *sy_attention_backward_prepare(sy_arena *arena, const sy_machine *machine,
                                                       const sy_attention_backward *backward);
void sy_attention_backward_run(const sy_attention_plan *plan, sy_pool *pool, const sy_attention_gradients *operands);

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
  float *mean, *rstd; // each may be NULL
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

// The discrete Fourier transform along one dimension, in O(n log n) for any length. Many lines of f32 are transformed
// together in f32, one in each lane of a vector. Anything else is worked out in f64, one line at a time.
//
// Both arrays are dense, and [outer, their length, inner]. A real one has the transform's length and an `inner` of 1,
// and the complex one that goes with it has length / 2 + 1. The inverse divides by the length.
typedef struct sy_fourier {
  int64_t outer, length, inner;
  sy_dtype from, to;
  bool inverse;
  int64_t groups_per_tile; // a group is the lines that are transformed together
  const void *table;
} sy_fourier;

// Transforms whose keys are equal have equal tables.
int64_t sy_fourier_table_key(const sy_fourier *f);
size_t sy_fourier_table_bytes(const sy_fourier *f);
size_t sy_fourier_filling_scratch(const sy_fourier *f);
void sy_fourier_fill_table(const sy_fourier *f, void *table, void *scratch);

int64_t sy_fourier_groups(const sy_machine *machine, const sy_fourier *f);
size_t sy_fourier_scratch(const sy_machine *machine, const sy_fourier *f); // for each thread
void sy_fourier_run(const sy_machine *machine, const sy_fourier *f, void *out, const void *in, void *scratch);

// Weighted sums of a few inputs along one dimension, which is SY_COMPOSITE_TAPS in f32.
//
// All arrays are dense. The indices and weights are [width, outputs], x is [outer, inputs, inner], and y is [outer,
// outputs, inner]. The transposed map takes an array like y and gives one like x.
typedef struct sy_tap_sums {
  int64_t outer, inputs, outputs, inner, width;
  bool transposed;
} sy_tap_sums;

typedef struct sy_tap_operands {
  float *out;
  const float *in;
  const int32_t *indices;
  const float *weights;
} sy_tap_operands;

size_t sy_tap_sums_scratch(const sy_machine *machine, const sy_tap_sums *sums);
void sy_tap_sums_run(const sy_machine *machine, const sy_tap_sums *sums, const sy_tap_operands *operands,
                     void *scratch);
