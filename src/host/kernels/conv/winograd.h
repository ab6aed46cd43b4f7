// 3x3 convolution by Winograd's method, in f32.
//
// The image is cut into tiles of 2x2, 4x4 or 6x6 outputs, which take 2.25, 4 or 5.06 times fewer multiplications.
// Inputs and weights are transformed to the points of conv_routines.h, where the convolution is one matrix product for
// each point: products[tile, filter] = inputs[tile, channel] weights[channel, filter]. One operand is transformed once,
// for all tasks to read, and each task transforms its own part of the other. The planes of a window in three dimensions
// count as more channels. An input that is a nearest upsampling by two is read in place, and needs one point fewer
// along each axis.
//
// Rounding errors mix within a tile and grow with its size. A size is allowed only where white noise would be six times
// within the precision's bound, so f16 and HIGH get smaller tiles. A tile is computed again by the direct method if:
//
// - one of its windows has too little of the energy of its inputs, as beside a spike or in a patch of zeros;
// - a filter is sparse, as the identity is;
// - one of its pixels has outputs that are too small beside the terms that were added to make them;
// - anything is not finite, or the terms are outside about 2^-68 to 2^36. An infinity or NaN thus reaches only the
//   outputs that it touches.
//
// The third test takes a pixel's outputs for the norm of their products. So where products of one sign make the outputs
// the larger, the bound is relative to the outputs.
#pragma once

#include "host/kernels/conv/conv.h"
#include "host/kernels/vector/conv_routines.h"

enum {
  SY_WINOGRAD_NC = SY_WIDEST_PANEL, // filters in a task that transforms weights
  SY_WINOGRAD_KC = 64,              // channels that such a task transforms at a time
};

typedef struct sy_winograd {
  sy_product_plan plan;
  sy_conv conv;

  // These depend only on the shape, so the number of threads changes no bit.
  const sy_kernels *kernels;
  const sy_ukernel *ukernel;   // f32
  int side, points;            // along each axis of a tile
  int64_t down, across, tiles; // in a column of a plane, in a row, and in all
  bool shares_weights;         // all tasks read the transformed weights; otherwise they read the transformed inputs
  int64_t channels;            // those of the input, for each plane of the window
  int64_t judged;              // filters whose results are judged together
  float least_window_share;    // the least mean energy of a window's pixels, as a share of that of its tile's
  float least_share;           // the least energy of an output, as a share of that of its tile's terms

  int64_t round, block;                    // the most tiles whose inputs are shared at once, and in a task
  int64_t own_at, staged_at, worker_bytes; // each worker's scratch
  int64_t shared_bytes;

  // Set for each run, in a copy of the plan.
  sy_conv_operands operands;
  char *scratch;
} sy_winograd;

// Plans with tiles of this side, 2, 4 or 6, whether or not that is the cheapest way.
const sy_product_plan *sy_winograd_prepare(sy_arena *arena, const sy_machine *machine, const sy_conv *conv, int side,
                                           bool shares_weights);

// A matrix for each point. Strides count floats.
typedef struct sy_points {
  float *data;
  int64_t point, row;
} sy_points;

// The stages on either side of the products. Each works in `staged`, and its matrices start at the intervals given.
int64_t sy_winograd_staging_bytes(const sy_winograd *job);
void sy_winograd_inputs(const sy_winograd *job, sy_interval tiles, sy_interval channels, sy_points to, float *staged);
void sy_winograd_weights(const sy_winograd *job, sy_interval channels, sy_interval panel, sy_points to, float *staged);
void sy_winograd_finish(const sy_winograd *job, sy_interval tiles, sy_interval filters, sy_points from, float *staged,
                        int worker);

// Whether the taps of all the channels of a filter lie at one stride.
static inline bool sy_winograd_is_flat(const sy_conv *conv) {
  const int64_t *strides = conv->weight_strides;
  return strides[3] == 3 * strides[4] && strides[1] == 9 * strides[4];
}
