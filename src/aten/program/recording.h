// A recording lists calls that have been checked and whose results have cells, but that have not run. Together they
// become one program. A zeroed sy_recording is empty and ready.
#pragma once

#include "aten/program/growable.h"
#include "aten/program/recipe.h"
#include "runtime/target/target.h"

typedef struct sy_recorded_call {
  sy_recipe *signature;
  int first_place, first_result;
} sy_recorded_call;

typedef struct sy_recording {
  int nsteps, nslots, nplaces;
  sy_growable steps;
  sy_growable cells; // by slot; each is held, and knows its slot here
  // These three have an entry for each place. `wiring` holds the slot of each tensor, and the signature's serial in the
  // place of the random key, so it identifies the whole graph.
  sy_growable wiring, offsets, numbers;
  int64_t input_bytes; // in the buffers of its cells
  bool contracts;      // it includes a matrix product, a convolution or attention
  bool attends;        // it includes attention
} sy_recording;

static inline sy_recorded_call *sy_recorded_calls(const sy_recording *recording) { return recording->steps.items; }
static inline sy_cell **sy_cells(const sy_recording *recording) { return (sy_cell **)recording->cells.items; }

// Gives the cell a slot, if it has none. A cell is in one recording at most.
sy_error *sy_recording_hold(sy_recording *recording, sy_cell *cell);
// Opens a lowering with a base for each slot, which the caller may adjust before sy_recording_lower.
sy_error *sy_recording_open(const sy_recording *recording, const sy_target *target, const int64_t *offsets,
                            sy_lowering *l);
// Returns a recorded call with its cells and numbers filled in. Calls with one signature share the memory, so the
// result is valid only until this function is called again.
const sy_call *sy_restore_call(const sy_recording *recording, const sy_recorded_call *step);
void sy_recording_lower(const sy_recording *recording, sy_lowering *l);
void sy_recording_clear(sy_recording *recording);   // keeps its memory for the next calls
void sy_recording_destroy(sy_recording *recording); // leaves it empty
