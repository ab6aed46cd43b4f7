// A function of tensors, run once on stand-ins and from then on launched as one program, with no calls in between.
// Every call is thread-safe, but one capture is recorded by one thread.
#pragma once

#include "aten/tensor/aten.h"

typedef enum sy_fit {
  SY_FITS,        // it covers its cell, so it can be an input of a capture
  SY_FITS_PACKED, // it is small enough for a copy by sy_aten_pack to stand for it
  SY_DOES_NOT_FIT,
} sy_fit;

sy_error *sy_capture_fit(const sy_tensor *tensor, sy_fit *out);
// Calls `take` with bytes that are equal for all inputs that one capture can serve. Runs deferred calls first.
sy_error *sy_capture_key(sy_context *context, int count, const sy_tensor *inputs,
                         void (*take)(void *user, const void *key, size_t bytes), void *user);

// Gives a stand-in for each input's cell, the same one where they share a cell; the caller releases each. Calls that
// name the capture are then recorded in it. Such a call fails if it needs a tensor's contents.
sy_error *sy_capture_begin(sy_context *context, int count, const sy_tensor *inputs, sy_cell **stand_ins,
                           sy_capture **out);
// The same for inputs that are not at hand. Each will be dense and row-major, and fill a cell of its own.
sy_error *sy_capture_declare(sy_context *context, int count, const sy_type *inputs, sy_cell **stand_ins,
                             sy_capture **out);
// Compiles. `returned` are the distinct cells, other than stand-ins, that the function's results are views of.
sy_error *sy_capture_finish(sy_capture *capture, int count, sy_cell *const *returned);
bool sy_capture_writes(const sy_capture *capture, int input);
uint64_t sy_capture_draws(const sy_capture *capture);      // how many of its calls are random
int64_t sy_capture_bytes(const sy_capture *capture);       // that a finished one holds: its program and its constants
int64_t sy_context_cache_bound(const sy_context *context); // the most bytes that a cache of captures should hold

typedef struct sy_replay {
  const sy_tensor *inputs;
  uint64_t seed, first_draw;
  sy_cell **returned; // receives new cells, which are the caller's
} sy_replay;

sy_error *sy_capture_replay(sy_capture *capture, const sy_replay *replay);
void sy_capture_destroy(sy_capture *capture);
