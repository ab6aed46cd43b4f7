// Running what a capture has recorded on several devices, in place of finishing it.
#pragma once

#include "aten/tensor/aten.h"
#include "ir/sharding/placement.h"

typedef struct sy_replicated_call {
  int replicas, cores;
  const int64_t *devices; // as sy_replication_devices gives them
  int ninputs, nresults;
  // Each replica's in turn, contiguous and each alone in its cell. The capture was begun with the first replica's.
  const sy_tensor *inputs;
  sy_cell *const *returned;                              // the last that were recorded, in order, and contiguous
  const sy_sharding *input_shardings, *result_shardings; // NULL with one core
  uint64_t seed, draw;                                   // every replica draws other numbers from these
} sy_replicated_call;

// `results` has empty cells of the sizes of `returned`, each replica's in turn, and they are filled. The program stays
// in the context's cache, so recording the same again compiles nothing.
sy_error *sy_capture_replicate(sy_context *context, sy_capture *capture, const sy_replicated_call *call,
                               sy_cell *const *results);
// Call it before destroying the capture, whether or not that ran. The tensors that the function made have no one value,
// so any that it has left behind, such as a weight's gradient, must fail when used rather than read as zeros.
void sy_capture_disown(sy_context *context, sy_capture *capture, int ninputs);
