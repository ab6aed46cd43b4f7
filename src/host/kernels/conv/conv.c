// Convolution: choosing its method.
#include "host/kernels/conv/conv.h"

#include "host/kernels/gemm/plain.h"

// The positions of all images as the rows of a matrix whose columns are the channels. False unless evenly spaced.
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

static bool is_matmul(const sy_kernels *kernels, const sy_conv *conv) {
  (void)kernels;
  return as_matmul(conv, &(sy_gemm){0});
}

static size_t matmul_scratch(const sy_machine *machine, const sy_conv *conv) {
  sy_gemm gemm;
  as_matmul(conv, &gemm);
  return sy_gemm_scratch(machine, &gemm);
}

static void run_matmul(const sy_machine *machine, const sy_conv *conv, const sy_conv_operands *o, void *scratch) {
  sy_gemm gemm;
  as_matmul(conv, &gemm);
  if (o->out.epilogue) {
    sy_gemm_run_into(machine, &gemm, o->out.epilogue, o->in, o->weight, o->bias, scratch);
  } else {
    sy_gemm_run(machine, &gemm, o->out.data, o->in, o->weight, o->bias, scratch);
  }
}

const sy_conv_method *sy_conv_method_for(const sy_kernels *kernels, const sy_conv *conv) {
  static const sy_conv_method by_matmul = {is_matmul, matmul_scratch, run_matmul};
  static const sy_conv_method *const methods[] = {&by_matmul,      &sy_by_correlation, &sy_by_phases,
                                                  &sy_by_channels, &sy_by_stem,        &sy_by_winograd};
  for (int i = 0; i < SY_COUNT(methods); i++) {
    if (methods[i]->suits(kernels, conv)) return methods[i];
  }
  return &sy_by_patches;
}

bool sy_conv_gains_by_doubling(const sy_machine *machine, const sy_conv *conv) {
  sy_conv doubled = *conv;
  doubled.doubled = true;
  return sy_by_winograd.suits(machine->kernels, &doubled);
}

int64_t sy_conv_line(const sy_machine *machine, const sy_conv *conv) {
  const sy_conv_method *method = sy_conv_method_for(machine->kernels, conv);
  if (conv->out_strides[1] == 1 && conv->out_channels > 1)
    return conv->out_channels / (method == &sy_by_channels ? 1 : conv->groups);
  if (method == &sy_by_correlation) return conv->out_strides[0] == 1 ? conv->batch : 1;
  if (method == &sy_by_phases) return conv->in_dilations[SY_X] == 1 ? conv->out_sizes[SY_X] : 1;
  return method == &sy_by_patches ? sy_product(SY_CONV_SPATIAL_DIMS, conv->out_sizes) : conv->out_sizes[SY_X];
}

size_t sy_conv_scratch(const sy_machine *machine, const sy_conv *conv) {
  return conv->dtype == SY_F64 ? 0 : sy_conv_method_for(machine->kernels, conv)->scratch(machine, conv);
}

static void run(const sy_machine *machine, const sy_conv *conv, const sy_conv_operands *operands, void *scratch) {
  sy_conv_method_for(machine->kernels, conv)->run(machine, conv, operands, scratch);
}

void sy_conv_run(const sy_machine *machine, const sy_conv *conv, void *out, const void *in, const void *weight,
                 const void *bias, void *scratch) {
  if (conv->dtype == SY_F64) {
    sy_wide_conv(machine->pool, conv, out, in, weight, bias);
  } else {
    run(machine, conv, &(sy_conv_operands){in, weight, bias, {NULL, out, conv->out_dtype}}, scratch);
  }
}

void sy_conv_run_into(const sy_machine *machine, const sy_conv *conv, const sy_epilogue *epilogue, const void *in,
                      const void *weight, const void *bias, void *scratch) {
  run(machine, conv, &(sy_conv_operands){in, weight, bias, {.epilogue = epilogue}}, scratch);
}
