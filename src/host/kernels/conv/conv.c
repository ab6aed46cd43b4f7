// Convolution takes the first of these methods that suits it. Each reads any layout and takes an epilogue.
//
//   matmul        one tap, channels last: the product of a linear layer
//   transposed    a dilated input: one plain convolution for each phase of the output, so that no zero is multiplied
//   correlation   few positions of a large window, as in a weight's gradient, with up to 64 filters
//   depthwise     one filter for each channel, in one or two dimensions
//   first layer   up to four channels, last in the input and in the output
//   Winograd      one group, 3x3 at step 1, below HIGHEST precision, where a model of the costs favours it
//   direct        all the rest: the matrix product's driver, with patches of the input packed as it goes
#include "host/kernels/conv/conv.h"

// Describes the images as a matrix with a row for each position and a column for each channel. Returns false unless the
// channels are contiguous and the positions evenly spaced.
static bool as_rows(const sy_conv *conv, const int64_t *strides, sy_matrix *matrix) {
  int64_t rows = 1;
  matrix->column_stride = strides[1];
  for (int d = SY_CONV_SPATIAL_DIMS - 1; d >= -1; d--) {
    const int64_t size = d < 0 ? conv->batch : conv->out_sizes[d], stride = strides[d < 0 ? 0 : 2 + d];
    if (rows == 1) matrix->row_stride = stride;
    if (size > 1 && stride != rows * matrix->row_stride) return false;
    rows *= size;
  }
  return strides[1] == 1;
}

// A window of one tap over channels-last images is a linear layer.
static bool as_matmul(const sy_conv *conv, sy_gemm *gemm) {
  bool pointwise = conv->groups == 1 && !conv->doubled;
  for (int d = 0; d < SY_CONV_SPATIAL_DIMS; d++) {
    pointwise &= conv->window[d] == 1 && conv->steps[d] == 1 && conv->pad_low[d] == 0 && conv->in_dilations[d] == 1 &&
                 conv->in_sizes[d] == conv->out_sizes[d];
  }
  *gemm = (sy_gemm){.batches = {1, 1},
                    .m = conv->batch * sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes),
                    .n = conv->out_channels,
                    .k = conv->in_channels,
                    .a = {.dtype = conv->dtype},
                    .b = {conv->dtype, {0}, conv->weight_strides[1], conv->weight_strides[0]},
                    .c = {.dtype = conv->out_dtype},
                    .bias = {conv->bias_dtype, .column_stride = 1},
                    .has_bias = conv->has_bias,
                    .precision = conv->precision};
  return pointwise && as_rows(conv, conv->in_strides, &gemm->a) && as_rows(conv, conv->out_strides, &gemm->c);
}

const sy_product_plan *sy_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv) {
  static const sy_conv_method *const methods[] = {&sy_correlation_method, &sy_depthwise_method, &sy_first_layer_method,
                                                  &sy_winograd_method};
  sy_gemm gemm;
  if (conv->dtype == SY_F64) return sy_plain_conv_prepare(arena, machine, conv);
  if (as_matmul(conv, &gemm)) return sy_gemm_prepare(arena, machine, &gemm);
  if (sy_conv_has_phases(conv)) return sy_transposed_conv_prepare(arena, machine, conv, sy_conv_prepare);
  for (int i = 0; i < SY_COUNT(methods); i++) {
    if (methods[i]->suits(machine->kernels, conv)) return methods[i]->prepare(arena, machine, conv);
  }
  return sy_direct_conv_prepare(arena, machine, conv);
}

bool sy_conv_gains_by_doubling(const sy_machine *machine, const sy_conv *conv) {
  sy_conv doubled = *conv;
  doubled.doubled = true;
  return sy_winograd_method.suits(machine->kernels, &doubled);
}
