// A tape holds the calls into which one op decomposes. It is recorded once on stand-ins, and then played on any tensors
// with the same types, sizes and strides. Playing only records the calls again, in the caller's capture or among the
// deferred calls, so they join the program that those become. Every function here is thread-safe, but one tape is
// recorded by one thread.
#pragma once

#include "aten/aten.h"

typedef struct sy_tape sy_tape;

// `stand_ins` are distinct cells that were never written. The tensors that stand for the inputs have no offset in them.
sy_error *sy_tape_begin(sy_context *context, int count, sy_cell *const *stand_ins, sy_tape **out);
sy_capture *sy_tape_capture(const sy_tape *tape); // the capture in which the calls are to be recorded
// `returned` are the distinct cells of the results, none of them a stand-in.
sy_error *sy_tape_finish(sy_tape *tape, int count, sy_cell *const *returned);
uint64_t sy_tape_draws(const sy_tape *tape); // how many of its calls are random
int64_t sy_tape_bytes(const sy_tape *tape);  // of the host's memory, with the signatures that it keeps alive

typedef struct sy_playback {
  const sy_tensor *inputs;
  uint64_t seed, first_draw;
  sy_timing timing; // even with SY_AT_ONCE the calls are deferred, for the caller to flush
  sy_capture *capture;
  sy_cell **returned; // receives new cells, which are the caller's
} sy_playback;

sy_error *sy_tape_play(sy_tape *tape, const sy_playback *playback);
void sy_tape_destroy(sy_tape *tape);
