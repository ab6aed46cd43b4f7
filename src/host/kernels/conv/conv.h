// The methods of convolution in f16, bf16 and f32, and what they share.
#pragma once

#include "host/kernels/gemm/driver.h"
#include "host/kernels/vector/conv_routines.h"

enum { SY_Z, SY_Y, SY_X }; // the spatial dimensions

typedef struct sy_conv_operands {
  const char *in, *weight, *bias;
  sy_destination out;
} sy_conv_operands;

typedef struct sy_conv_method {
  bool (*suits)(const sy_kernels *kernels, const sy_conv *conv);
  size_t (*scratch)(const sy_machine *machine, const sy_conv *conv);
  void (*run)(const sy_machine *machine, const sy_conv *conv, const sy_conv_operands *operands, void *scratch);
} sy_conv_method;

extern const sy_conv_method sy_by_correlation, sy_by_phases, sy_by_channels, sy_by_stem, sy_by_winograd;
extern const sy_conv_method sy_by_patches; // suits every convolution

const sy_conv_method *sy_conv_method_for(const sy_kernels *kernels, const sy_conv *conv);

// A box in one plane of an image.
typedef struct sy_pixels {
  int64_t image, z;
  sy_interval rows, columns, channels;
} sy_pixels;

// Stored pixels of the input as f32, one to a cell, with zeros for those that lie outside it.
void sy_stage_pixels(const sy_routines *routines, const sy_conv *conv, const char *in, const sy_pixels *box,
                     sy_pixel_grid to);
void sy_stage_bias(const sy_routines *routines, const sy_conv *conv, const char *bias, sy_interval channels, float *to);
int64_t sy_output_offset(const sy_conv *conv, const sy_pixels *box);
void sy_deliver_pixels(const sy_routines *routines, const sy_conv *conv, const sy_destination *out,
                       const sy_pixels *box, sy_pixel_grid from, int worker);
