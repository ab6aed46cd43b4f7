// A linear layer whose weight is GGUF's blocks of Q8_0 or Q4_K. The adapter for Diffusers' GGUFLinear calls it.
#include "aten/ops/common/tables.h"
#include "aten/program/lowering.h"
#include "aten/program/promote.h"
#include "ir/algorithms/composite.h"

// In these functions `blocks` is u8, with one block in each row.

static sy_node *low_bits(sy_node *x, int count) { return sy_and(x, sy_like_int(x, (1 << count) - 1)); }

// Multiplies each row of x by the little-endian f16 at a place in its block. The bytes are joined by arithmetic, since
// a bitcast from pairs of them may cost a TPU a change of layout.
static sy_node *times_half(sy_node *x, sy_node *blocks, int64_t place) {
  sy_node *low = sy_convert(sy_slice_along(blocks, 1, place, 1), SY_U16);
  sy_node *high = sy_convert(sy_slice_along(blocks, 1, place + 1, 1), SY_U16);
  sy_node *factor = sy_widen(sy_bitcast(sy_or(low, sy_shift_left(high, 8)), SY_F16));
  return sy_mul(sy_convert(x, SY_F32), sy_expand(factor, sy_dims(x)));
}

// A scale, and 32 signed bytes.
static sy_node *decode_q8_0(sy_node *blocks) {
  return times_half(sy_bitcast(sy_slice_along(blocks, 1, 2, 32), SY_I8), blocks, 0);
}

// The 6-bit factors of a block's eight runs. Four bytes at `place` hold the first four, and the top bits of the others.
static sy_node *run_factors(sy_node *blocks, int64_t place, sy_node *low_nibbles) {
  sy_node *bytes = sy_slice_along(blocks, 1, place, 4);
  sy_node *halves[] = {low_bits(bytes, 6), sy_or(low_nibbles, sy_shift_left(sy_shift_right(bytes, 6), 4))};
  return sy_concatenate(2, halves, 1);
}

// A scale and an offset, the factors by which each run of 32 values takes those two, and 256 nibbles. Each 32 bytes
// hold one run in their low nibbles and the next in their high ones.
static sy_node *decode_q4_k(sy_node *blocks) {
  int64_t count = blocks->type.dims[0];
  sy_node *shared = sy_slice_along(blocks, 1, 12, 4);
  sy_node *scales = times_half(run_factors(blocks, 4, low_bits(shared, 4)), blocks, 0);
  sy_node *offsets = times_half(run_factors(blocks, 8, sy_shift_right(shared, 4)), blocks, 2);
  sy_node *bytes = sy_reshape(sy_slice_along(blocks, 1, 16, 128), SY_INTS(count, 4, 32));
  sy_node *runs = sy_concatenate(2, (sy_node *[]){low_bits(bytes, 4), sy_shift_right(bytes, 4)}, 2);
  runs = sy_convert(sy_reshape(runs, SY_INTS(count, 8, 32)), SY_F32);
  return sy_sub(sy_mul(runs, sy_broadcast_like(scales, runs, SY_INTS(2))),
                sy_broadcast_like(offsets, runs, SY_INTS(2)));
}

static sy_node *gguf_linear(sy_node *x, sy_node *weight, sy_node *bias, int64_t format, sy_precision precision) {
  sy_composite_builder c = {0};
  x = sy_composite_pass(&c, x);
  weight = sy_composite_pass(&c, weight);
  bias = sy_composite_pass(&c, bias);

  int64_t bytes = sy_gguf_block_of((double)format).bytes;
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the format has been checked
  sy_node *blocks = sy_reshape(weight, SY_INTS(sy_type_count(&weight->type) / bytes, bytes));
  sy_node *values = sy_convert(format == SY_GGUF_Q8_0 ? decode_q8_0(blocks) : decode_q4_k(blocks), x->type.dtype);
  values = sy_reshape(values, SY_INTS(weight->type.dims[0], x->type.dims[1]));
  sy_dot_dims dims = {.lhs_contract = SY_INTS(1), .rhs_contract = SY_INTS(1)};
  sy_node *y = sy_dot(x, values, &dims, SY_F32, precision);
  if (bias) y = sy_add(y, sy_broadcast_along(sy_convert(bias, SY_F32), sy_dims(y), 1));
  y = sy_convert(y, x->type.dtype);

  sy_setting settings[] = {{"format", (double)format}, {"bias", bias != NULL}, {"precision", precision}};
  return sy_composite_finish(&c, SY_COMPOSITE_GGUF_LINEAR, 1, &y, SY_COUNT(settings), settings);
}

enum { INPUT, BLOCKS, BIAS, FORMAT };

static void check_arguments(sy_lowering *l, const sy_arg *a) {
  sy_dtype dtype = sy_dtype_of(&a[INPUT]);
  sy_gguf_block block = sy_gguf_block_of((double)a[FORMAT].integer);
  SY_EXPECT(l, block.values, "expected GGUF's type %d (Q8_0) or %d (Q4_K), but got %" PRId64, SY_GGUF_Q8_0,
            SY_GGUF_Q4_K, a[FORMAT].integer);
  SY_EXPECT(l, (dtype == SY_F32 || sy_is_half(dtype)) && sy_dtype_of(&a[BLOCKS]) == SY_U8,
            "expected floats of 16 or 32 bits times uint8, but got %s and %s", sy_dtype_name(dtype),
            sy_dtype_name(sy_dtype_of(&a[BLOCKS])));
  sy_ints x = sy_sizes_of(&a[INPUT]), weight = sy_sizes_of(&a[BLOCKS]);
  SY_EXPECT(l,
            x.n >= 1 && weight.n == 2 && weight.v[1] > 0 && weight.v[1] % block.bytes == 0 &&
                x.v[x.n - 1] == weight.v[1] / block.bytes * block.values,
            "input and weight shapes cannot be multiplied (%s and %s in bytes)", sy_show(x).text, sy_show(weight).text);
  if (!sy_given(&a[BIAS])) return;
  SY_EXPECT(l, sy_is_float(sy_dtype_of(&a[BIAS])) && sy_ints_equal(sy_sizes_of(&a[BIAS]), SY_INTS(weight.v[0])),
            "expected the bias to be floats of shape [%" PRId64 "]", weight.v[0]);
}

static void lower_gguf_linear(sy_lowering *l, const sy_arg *a) {
  check_arguments(l, a);
  if (sy_failed(l)) return;
  sy_dtype dtype = sy_dtype_of(&a[INPUT]);
  sy_list sizes = sy_list_of(sy_sizes_of(&a[INPUT]));
  // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): the input has at least one dimension
  sy_ints rows = SY_INTS(sy_product(sizes.n - 1, sizes.v), sizes.v[sizes.n - 1]);
  sizes.v[sizes.n - 1] = sy_sizes_of(&a[BLOCKS]).v[0];
  if (sy_product(sizes.n, sizes.v) == 0) {
    sy_yield(l, sy_splat(sy_main(l), dtype, SY_VIEW(sizes), 0));
    return;
  }
  sy_node *x = sy_reshape(sy_read(l, &a[INPUT]), rows), *weight = sy_read(l, &a[BLOCKS]);
  sy_node *bias = sy_given(&a[BIAS]) ? sy_read_as(l, &a[BIAS], dtype) : NULL;
  if (sy_failed(l)) return;
  sy_yield(l, sy_reshape(gguf_linear(x, weight, bias, a[FORMAT].integer, sy_precision_for(l, dtype)), SY_VIEW(sizes)));
}

const sy_aten_op sy_gguf_linear_ops[] = {
    {"systolic::gguf_linear", "Tensor input, Tensor blocks, Tensor? bias, int format", lower_gguf_linear,
     .contracts = true},
    {0},
};
