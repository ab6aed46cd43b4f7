// 3x3 convolution by Winograd's method, in f32.
//
// The image is cut into square tiles. Inputs and weights are transformed to the points of transforms.h, where the
// convolution is one matrix product for each point: products[tile, filter] = inputs[tile, channel] weights[channel,
// filter]. One operand is transformed once, for all tasks to read, and each task transforms its own part of the other.
// The planes of a window in three dimensions count as more channels.
//
// Rounding errors spread over a tile, so one is computed again directly if some window of its inputs is small beside
// the rest, if a filter is sparse, if some of its results are small beside their terms, or if they are not finite.
#pragma once

#include "host/kernels/conv/conv.h"
#include "host/kernels/vector/conv_routines.h"

enum {
  SY_WINOGRAD_SPAN = SY_WIDEST_PANEL, // filters in a task that transforms weights
  SY_WINOGRAD_STRETCH = 64,           // channels that such a task transforms at a time
};

typedef struct sy_winograd {
  // Given by the client: a plan needs only the first.
  const sy_conv *conv;
  sy_conv_operands operands;

  // These depend only on the shape, so the number of threads changes no bit.
  const sy_kernels *kernels;
  int side, points;            // along each axis of a tile
  int64_t down, across, tiles; // in a column of a plane, in a row, and in all
  bool shares_weights;         // or else the inputs
  int64_t channels;            // those of the input, for each plane of the window
  int64_t judged;              // filters whose results are judged together
  float least_window_share;    // of the mean energy of a tile's pixels, for those of one window
  float least_share;           // of a tile's energy, for an output to be accurate

  sy_pool *pool;
  int64_t round, block;                    // the most tiles whose inputs are shared at once, and in a task
  int64_t own_at, staged_at, worker_bytes; // each worker's scratch
  int64_t shared_bytes;
  char *scratch;
} sy_winograd;

void sy_winograd_cut(sy_winograd *job, const sy_kernels *kernels, int side, bool shares_weights); // into tiles
size_t sy_winograd_divide(sy_winograd *job, sy_pool *pool); // returns the bytes of scratch
void sy_winograd_run(sy_winograd *job, void *scratch);

// A matrix for each point. Strides count floats.
typedef struct sy_points {
  float *data;
  int64_t point, row;
} sy_points;

// The stages on either side of the products. Each works in `staged`, and its matrices start at the spans given.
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
