// A capture runs a function of tensors once on stand-ins, which are cells without contents, and records its calls. From
// then on it launches all of them as one program. Every function here is thread-safe, but one capture is recorded by
// one thread.
#pragma once

#include "aten/aten.h"

typedef enum sy_fit {
  SY_FITS,        // it covers its cell, so it can be an input of a capture
  SY_FITS_PACKED, // it is small enough for a copy by sy_aten_pack to stand for it
  SY_DOES_NOT_FIT,
} sy_fit;

sy_error *sy_capture_fit(const sy_tensor *tensor, sy_fit *out);
// Calls `take` with a key that is equal for all inputs that one capture can serve. It launches any deferred calls
// first.
sy_error *sy_capture_key(sy_context *context, int count, const sy_tensor *inputs,
                         void (*take)(void *user, const void *key, size_t bytes), void *user);

// Creates a stand-in for each input's cell, which the caller releases. Inputs that share a cell share a stand-in. Calls
// that name the capture are then recorded in it, and fail if they need a tensor's contents.
sy_error *sy_capture_begin(sy_context *context, int count, const sy_tensor *inputs, sy_cell **stand_ins,
                           sy_capture **out);
// Does the same for inputs of which only the types are known. Each must later be dense, in a cell of its own.
sy_error *sy_capture_declare(sy_context *context, int count, const sy_type *inputs, sy_cell **stand_ins,
                             sy_capture **out);
// Compiles the recorded calls. `returned` lists the distinct cells, other than stand-ins, of which the function's
// results are views.
sy_error *sy_capture_finish(sy_capture *capture, int count, sy_cell *const *returned);
bool sy_capture_writes(const sy_capture *capture, int input);
uint64_t sy_capture_draws(const sy_capture *capture); // how many of its calls are random
int64_t sy_capture_bytes(const sy_capture *capture);  // of a finished capture's program and constants

typedef struct sy_replay {
  const sy_tensor *inputs;
  uint64_t seed, first_draw;
  sy_cell **returned; // receives new cells, which are the caller's
} sy_replay;

sy_error *sy_capture_replay(sy_capture *capture, const sy_replay *replay);
void sy_capture_destroy(sy_capture *capture);

// Returns the calls that an unfinished capture holds. Only the rest of src/aten uses this.
struct sy_recording *sy_capture_recording(sy_capture *capture);
