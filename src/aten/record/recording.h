// Calls that have been checked and given their results' cells, but not run. Together they become one program.
// Deferred eager calls and captured graphs are both recordings. A zeroed sy_recording is empty and ready.
#pragma once

#include "aten/program/recipe.h"
#include "aten/record/space.h"

typedef struct sy_step {
  sy_recipe *signature;
  int first_place, first_result;
} sy_step;

typedef struct sy_recording {
  int nsteps, nslots, nplaces;
  sy_space steps;
  sy_space cells; // by slot; each is held, and knows its slot here
  // By place. `wiring` has the slot of each tensor, and the signature's serial in the place of the random key, so that
  // it spells out the graph.
  sy_space wiring, offsets, numbers;
  int64_t input_bytes; // in the buffers of its cells
  bool contracts;      // one of its ops does
} sy_recording;

static inline sy_step *sy_steps(const sy_recording *recording) { return recording->steps.items; }
static inline sy_cell **sy_cells(const sy_recording *recording) { return (sy_cell **)recording->cells.items; }

sy_recording *sy_capture_recording(sy_capture *capture);

// Gives the cell a slot, if it has none. A cell is in one recording at most.
sy_error *sy_recording_hold(sy_recording *recording, sy_cell *cell);
// Adds a call that measures nothing. On failure no call was added.
sy_error *sy_record(sy_context *context, sy_recording *recording, const sy_call *call, sy_results *out);
// Opens a lowering with a base for each slot, which the caller may adjust before sy_recording_lower.
sy_error *sy_recording_open(const sy_recording *recording, const int64_t *offsets, sy_lowering *l);
// The step's call. Steps with one signature share it, so it holds only until the next is asked for.
const sy_call *sy_step_call(const sy_recording *recording, const sy_step *step);
void sy_recording_lower(const sy_recording *recording, sy_lowering *l);
void sy_recording_clear(sy_recording *recording);   // keeps its memory for the next calls
void sy_recording_destroy(sy_recording *recording); // leaves it empty
