// Runs what a capture has recorded on several devices, instead of finishing the capture.
#pragma once

#include "aten/aten.h"
#include "ir/core/placement.h"

typedef struct sy_replicated_call {
  int replicas, cores;
  const int64_t *devices; // as sy_replication_devices gives them
  int ninputs, nresults;
  // The inputs of each replica in turn, each contiguous and alone in its cell. The capture was begun with those of the
  // first replica.
  const sy_tensor *inputs;
  sy_cell *const *returned;                              // the last that were recorded, in order, and contiguous
  const sy_sharding *input_shardings, *result_shardings; // NULL with one core
  uint64_t seed, draw;                                   // every replica draws other numbers from these
} sy_replicated_call;

// Fills `results`, which lists for each replica in turn an empty cell for each of `returned`. The program stays in the
// context's cache, so recording the same calls again compiles nothing.
sy_error *sy_capture_replicate(sy_context *context, sy_capture *capture, const sy_replicated_call *call,
                               sy_cell *const *results);
// Call this before destroying the capture, whether or not it ran. A tensor that the function made has a different value
// on each replica. If one was left behind, such as a weight's gradient, using it must fail rather than give zeros.
void sy_capture_disown(sy_context *context, sy_capture *capture, int ninputs);
