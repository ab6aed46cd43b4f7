// The inner loops of convolution that each instruction set supplies: the transforms of Winograd's method for 3x3
// windows, and a depthwise filter.
//
// A tile of side x side outputs is a polynomial product, which is evaluated at side + 2 points along each axis: 0,
// infinity, and the last `side` of 1/2, -1/2, 2, -2, 1, -1. Channels lie along the vector lanes.
#pragma once

#include "host/kernels/vector/routines.h"

enum { SY_LARGEST_SIDE = 6, SY_MOST_POINTS = SY_LARGEST_SIDE + 2 };

// A run of square grids, `next` apart. Each cell of a grid holds the channels of one pixel, tap or point. Strides count
// floats.
typedef struct sy_pixel_grid {
  float *data;
  int64_t row, column, next;
} sy_pixel_grid;

typedef struct sy_transform {
  int side;     // 2, 4 or 6
  bool doubled; // each input stands for 2x2, and a tile's first is the second of its pair: the point -1 is left out
  sy_pixel_grid from, to;
  int64_t count, width; // of the squares and of a cell, which is read and written in whole vectors
} sy_transform;

// Sums of squares over the channels of one tile, by which its rounding errors are judged.
typedef struct sy_tile_energy {
  float terms;                                     // of the products, each at its largest weight in an output
  float outputs[SY_LARGEST_SIDE][SY_LARGEST_SIDE]; // without the bias
  bool blank;                                      // every product is zero
} sy_tile_energy;

// A row of outputs, each the bias plus the sum over the taps of weights[tap] * from[offsets[tap]], channel by channel.
typedef struct sy_filter {
  sy_pixel_grid from, to;
  const float *weights, *bias; // cells like those of `to`
  const int32_t *offsets;
  int64_t taps, count, width;
} sy_filter;

typedef struct sy_conv_routines {
  // From 3x3 taps to the points, for at most SY_MOST_LANES filters. A sparse filter gets a NaN among them: each of its
  // outputs reads too few inputs to be sure of outweighing the errors of their neighbours.
  void (*weights)(const sy_transform *transform);
  // The same for an even count, from bf16: each cell holds two taps, and each two squares are nine cells in a row.
  void (*paired_weights)(const sy_transform *transform);
  void (*inputs)(const sy_transform *transform); // from the pixels that a tile reads to the points
  // Adds to totals[i] the squares of line i of `count` lines, which are read and summed a whole vector of them at a
  // time.
  void (*add_energies)(float *totals, const float *lines, int64_t stride, int64_t count, int64_t width);
  // From the points of one tile to its outputs.
  void (*outputs)(const sy_transform *transform, const float *bias, sy_tile_energy *energy);
  void (*filter)(const sy_filter *filter);
} sy_conv_routines;
