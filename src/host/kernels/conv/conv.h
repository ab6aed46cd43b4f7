// The methods of convolution, and what they share. conv.c lists them.
#pragma once

#include "host/kernels/gemm/driver.h"
#include "host/kernels/gemm/output.h"
#include "host/kernels/vector/conv_routines.h"

enum { SY_Z, SY_Y, SY_X }; // the spatial dimensions

typedef struct sy_conv_operands {
  const char *in, *weight, *bias;
  sy_product_output out;
} sy_conv_operands;

static inline sy_conv_operands sy_conv_operands_of(const sy_conv *conv, const sy_product_operands *given) {
  return (sy_conv_operands){given->left, given->right, given->bias, {given->epilogue, given->out, conv->out_dtype}};
}

typedef const sy_product_plan *sy_conv_planner(sy_arena *arena, const sy_machine *machine, const sy_conv *conv);

typedef struct sy_conv_method {
  bool (*suits)(const sy_kernels *kernels, const sy_conv *conv);
  sy_conv_planner *prepare;
} sy_conv_method;

extern const sy_conv_method sy_correlation_method, sy_depthwise_method, sy_first_layer_method, sy_winograd_method;
sy_conv_planner sy_direct_conv_prepare; // suits every convolution of f16, bf16 and f32
sy_conv_planner sy_plain_conv_prepare;  // f64

// The direct method, planned on the spot and run on the calling thread. Winograd's method redoes single tiles with it.
size_t sy_direct_conv_scratch(const sy_kernels *kernels, const sy_conv *conv);
void sy_direct_conv_run(const sy_kernels *kernels, const sy_conv *conv, const sy_conv_operands *operands,
                        void *scratch);

// A convolution with a dilated input, as a plain one for each phase of the output. `prepare_phase` plans those.
bool sy_conv_has_phases(const sy_conv *conv);
const sy_product_plan *sy_transposed_conv_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv,
                                                  sy_conv_planner *prepare_phase);

// The input index that a tap of the window meets at an output index, or -1 for padding or a gap left by dilation.
static inline int64_t sy_conv_source(const sy_conv *conv, int dim, int64_t output, int64_t tap) {
  int64_t index = output * conv->steps[dim] + tap * conv->window_dilations[dim] - conv->pad_low[dim];
  if (conv->in_dilations[dim] != 1) index = index % conv->in_dilations[dim] ? -1 : index / conv->in_dilations[dim];
  return index >= 0 && index < conv->in_sizes[dim] ? index : -1;
}

// The `line` of a plan: this many channels if they are last in the output, and otherwise this many positions.
static inline int64_t sy_conv_line(const sy_conv *conv, int64_t channels, int64_t positions) {
  return conv->out_strides[1] == 1 && conv->out_channels > 1 ? channels : positions;
}

// A box in one plane of an image.
typedef struct sy_pixels {
  int64_t image, z;
  sy_interval rows, columns, channels;
} sy_pixels;

// Copies stored pixels of the input into a grid of f32, with zeros for those that lie outside the input.
void sy_stage_pixels(const sy_routines *routines, const sy_conv *conv, const char *in, const sy_pixels *box,
                     sy_pixel_grid to);
void sy_stage_bias(const sy_routines *routines, const sy_conv *conv, const char *bias, sy_interval channels, float *to);
int64_t sy_output_offset(const sy_conv *conv, const sy_pixels *box);
void sy_deliver_pixels(const sy_routines *routines, const sy_conv *conv, const sy_product_output *out,
                       const sy_pixels *box, sy_pixel_grid from, int worker);
